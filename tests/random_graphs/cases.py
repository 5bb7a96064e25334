"""From a seed to a whole model, with its inputs."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import circle
from random_graphs.dimensions import RUNS, Unknown, known_or, shape_in
from random_graphs.growing import take_step
from random_graphs.sketch import Draft, Sketch

MOST_STEPS = 5
_UNKNOWNS = [Unknown((1, 3)), Unknown((3, 1)), Unknown((2, 1)), Unknown((4, 2)), Unknown((1, 4))]


class Call(NamedTuple):
    """One run of an entry point. `signature` is None for a model that has none."""

    signature: str | None
    inputs: list
    output_shapes: list


@dataclass
class Case:
    model: circle.Model
    # The calls of one session go to one loaded model, in order, so that its state carries over.
    sessions: list[list[Call]]
    steps: list[str]


def _finish(sketch):
    """Make outputs of the last result, most unread ones, and a few others."""
    chance = sketch.draft.chance
    if not sketch.pool and not sketch.outputs:
        sketch.pool.append(sketch.op("NEG", sketch.input((2,))))
    chosen = [value for value in sketch.pool if chance.random() < (0.1 if value.tensor.consumers else 0.9)]
    if sketch.values and chance.random() < 0.05:
        chosen += [value for value in sketch.values if value.tensor.is_input][:1]
    sketch.outputs = list(dict.fromkeys([*sketch.outputs, *chosen, *sketch.pool[-1:]]))
    sketch.build.finish([value.tensor for value in sketch.outputs])


def _blur_stored_shapes(sketch):
    """Give intermediates the shapes that old converters store: 1 for an unknown dimension, or none at all."""
    chance = sketch.draft.chance
    share = chance.choice([0, 0, 0, 0.3, 1])
    is_rankless = chance.random() < 0.3
    for value in sketch.values:
        tensor = value.tensor
        if tensor.is_input or tensor.is_output or value.unranked or chance.random() >= share:
            continue
        tensor.shape = () if is_rankless else known_or(1, value.shape)
        tensor.has_rank = False


def _signature(key, graph):
    inputs = [(f"in{number}", tensor) for number, tensor in enumerate(graph.inputs)]
    outputs = [(f"out{number}", tensor) for number, tensor in enumerate(graph.outputs)]
    return circle.Signature(key, graph, inputs, outputs)


def _call(sketch, key, run):
    inputs = [sketch.draft.feeds[tensor][run] for tensor in sketch.build.graph.inputs]
    return Call(key, inputs, [shape_in(run, value.shape) for value in sketch.outputs])


def generate(seed, left_out=(), grow=take_step):
    """The case of a seed. `left_out` numbers steps to skip, which is how a fault is shrunk."""
    plan = random.Random(seed)
    draft = Draft(random.Random(seed), plan.sample(_UNKNOWNS, plan.choice([0, 0, 1, 1, 2])))
    keys = plan.choice([[None]] * 6 + [["only"], ["first", "second"]])
    seeds = [plan.getrandbits(32) for _ in range(plan.randint(1, MOST_STEPS))]
    entries = {}
    steps = []
    for key in keys:
        sketch = entries[key] = Sketch(draft)
        for step_seed in seeds:
            draft.chance.seed(f"{step_seed} {key}")
            steps.append("-" if len(steps) in left_out else grow(sketch, step_seed))
        draft.chance.seed(f"{seed} {key}")
        _finish(sketch)
        _blur_stored_shapes(sketch)
        # Signatures are mostly alike, as prefill and decode are, and so share weights.
        seeds = [plan.choice([each, each, plan.getrandbits(32)]) for each in seeds]
    signatures = [_signature(key, sketch.build.graph) for key, sketch in entries.items() if key is not None]
    repeats = 2 if draft.has_state else 1
    sessions = [[_call(sketch, key, run) for key, sketch in entries.items()] * repeats for run in RUNS]
    return Case(circle.Model(draft.graphs, signatures), sessions, steps)
