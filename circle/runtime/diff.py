"""Comparing two models: what changed, whether the results did, and where they first part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from circle.analysis.structure import require_sound
from circle.ir import Model, Operator, Tensor
from circle.ir.arrays import Array
from circle.runtime.comparison import Difference, compare, compare_all
from circle.runtime.feeding import Inputs, feed
from circle.runtime.interpreter import Interpreter
from circle.runtime.plan import Step
from circle.runtime.seeding import seeded_inputs
from circle.support.errors import CircleError, about
from circle.support.text import counted, shape_text


@dataclass
class ModelDiff:
    # The operator counts that differ, as (in the first model, in the second).
    operator_counts: dict[str, tuple[int, int]]
    interface_changes: list[str]
    outputs: list[Difference]
    # On a mismatch, the first tensor of both models that differs, and the second model's operator for it.
    first_difference: tuple[Difference, Operator] | None = None

    @property
    def agrees(self) -> bool:
        return all(difference.agrees for difference in self.outputs)


def structural_diff(first: Model, second: Model) -> ModelDiff:
    """What differs without running anything."""
    for which, model in (("first", first), ("second", second)):
        with about(f"the {which} model"):
            require_sound(model)
    before, after = (Counter(op.kind for op in model.all_operators()) for model in (first, second))
    counts = {kind: (before[kind], after[kind]) for kind in sorted(before | after) if before[kind] != after[kind]}
    one, other = first.graph, second.graph
    return ModelDiff(
        counts, _changes("input", one.inputs, other.inputs) + _changes("output", one.outputs, other.outputs), []
    )


def diff(
    first: Model, second: Model, inputs: Inputs | None = None, *, seed: int = 0, tolerance: float | None = None
) -> ModelDiff:
    """Run both models on `inputs`, or on seeded ones. Models that cannot be compared are an error."""
    result, one, other = structural_diff(first, second), first.graph, second.graph
    if len(one.inputs) != len(other.inputs) or len(one.outputs) != len(other.outputs):
        raise CircleError("they cannot be compared: their numbers of inputs or outputs differ")
    with about("the first model"):
        runner = Interpreter(first)
        if inputs is None:
            # The model with fewer unknown dimensions decides the shapes.
            stricter = min((first, second), key=lambda model: sum(t.shape.count(None) for t in model.graph.inputs))
            inputs = _reordered(seeded_inputs(stricter, seed), stricter.graph.inputs, one.inputs)
        values = feed(one.inputs, inputs)
        expected = _reordered(runner.run(values), one.outputs, other.outputs)
    with about("the second model"):
        actual = Interpreter(second).run(_reordered(values, one.inputs, other.inputs))
    result.outputs = compare_all(other.outputs, actual, expected, tolerance)
    if not result.agrees:
        result.first_difference = _first_difference(first, second, values, tolerance)
    return result


def _reordered(values: Sequence[Array], tensors: Sequence[Tensor], counterparts: Sequence[Tensor]) -> list[Array]:
    """Values in the order of the other model's tensors: by name if all names pair up, else as they are."""
    by_name = {tensor.name: value for tensor, value in zip(tensors, values, strict=True)}
    names = [tensor.name for tensor in counterparts]
    return [by_name[name] for name in names] if sorted(names) == sorted(by_name) else list(values)


def _changes(noun: str, before: Sequence[Tensor], after: Sequence[Tensor]) -> list[str]:
    if len(before) != len(after):
        return [f"{counted(len(before), noun)} -> {len(after)}"]
    texts = ([f"'{t.name}' {t.dtype.name} {shape_text(t.shape)}" for t in tensors] for tensors in (before, after))
    return [f"{noun} {i}: {a} -> {b}" for i, (a, b) in enumerate(zip(*texts, strict=True)) if a != b]


def _first_difference(
    first: Model, second: Model, inputs: Sequence[Array], tolerance: float | None
) -> tuple[Difference, Operator] | None:
    names = [Counter(t.name for t in model.graph.tensors if t.producer) for model in (first, second)]
    common = {name for name, count in names[0].items() if count == 1 == names[1][name]}
    expected: dict[str, Array] = {}
    found: list[tuple[Difference, Operator]] = []

    def remember(step: Step) -> None:
        for tensor, value in zip(step.operator.outputs, step.outputs, strict=True):
            if step.graph is first.graph and tensor.name in common:
                expected[tensor.name] = value

    def check(step: Step) -> None:
        for tensor, value in zip(step.operator.outputs, step.outputs, strict=True):
            if not found and step.graph is second.graph and tensor.name in expected:
                difference = compare(tensor, value, expected.pop(tensor.name), tolerance)
                if not difference.agrees:
                    found.append((difference, step.operator))

    Interpreter(first).run(inputs, on_step=remember)
    Interpreter(second).run(_reordered(inputs, first.graph.inputs, second.graph.inputs), on_step=check)
    return found[0] if found else None


def require_same_results(before: Model, after: Model, inputs: Inputs | None, seed: int) -> list[Difference]:
    """The difference in each output of two models. A mismatch is an error."""
    with about("cannot verify"):
        result = diff(before, after, inputs, seed=seed)
    for difference in result.outputs:
        if not difference.agrees:
            start = f"; they first part at '{result.first_difference[0].name}'" if result.first_difference else ""
            raise CircleError(f"the passes changed the results: {difference.describe()}{start}")
    return result.outputs
