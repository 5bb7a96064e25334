"""Faults that a lucky draw has hidden from the sweep before. Each enters the table if its model still fails."""

from typing import Any, NamedTuple

import numpy as np

import circle
from circle.runtime.runners import CrashedError, RefusedError, open_runner
from circle.targets.table import COMPUTES, CRASHES, MISCOMPUTES, REFUSES, Fault
from conformance import storing

_NUMBERS = np.random.default_rng(0)


class Witness(NamedTuple):
    opcode: str
    parts: list[str]
    # A tuple is the shape of a float input, a function makes a tensor, and anything else is a constant.
    operands: list[Any]
    options: dict[str, Any]

    def outcome(self, runtime):
        build = circle.GraphBuilder()
        shapes = {f"x{number}": each for number, each in enumerate(self.operands) if isinstance(each, tuple)}
        operands = [_operand(build, f"x{number}", each) for number, each in enumerate(self.operands)]
        result = build.op(self.opcode, *operands, like=circle.Tensor(""), **self.options)
        build._infer_shapes(result.producer)
        model = build.model([result])
        inputs = [_NUMBERS.uniform(-3, 3, shape).astype(np.float32) for shape in shapes.values()]
        (wanted,) = circle.Interpreter(model).run(inputs)
        try:
            with open_runner(model, runtime, threads=1) as runner:
                (got,) = runner.run(inputs)
        except RefusedError:
            return REFUSES
        except CrashedError:
            return CRASHES
        is_right = got.shape == wanted.shape and np.abs(got - wanted).max() < 0.05 * np.abs(wanted).max()
        return COMPUTES if is_right else MISCOMPUTES


def _operand(build, name, description):
    if isinstance(description, tuple):
        return build.input(name, description)
    return description() if callable(description) else description


def _ggml(kind):
    return lambda: storing.weights("weights", _NUMBERS.uniform(-1, 1, (5, 64)), kind, 0)


def _ggml_layers(kind):
    types = f"FLOAT32 by {kind}"
    rank_5 = [(2, 3, 2, 2, 64), _ggml(kind), None]
    yield Witness("FULLY_CONNECTED", [types, "of rank 5 or more"], rank_5, {"keep_num_dims": True})
    for activation in ("RELU", "RELU6", "RELU_N1_TO_1", "TANH"):
        options = {"fused_activation_function": activation}
        yield Witness("FULLY_CONNECTED", [types, f"a fused {activation}"], [(3, 64), _ggml(kind), None], options)


_TABLE = "GGML_Q4_0 to FLOAT32"
_WIDE = [2, 3, 2, 2, 3, 2]
WITNESSES = [
    *_ggml_layers("GGML_Q4_0"),
    *_ggml_layers("GGML_Q8_0"),
    Witness("MAXIMUM", ["of rank 5 or more"], [(2, 3, 2, 2, 3)] * 2, {}),
    Witness("MINIMUM", ["of rank 5 or more"], [(2, 3, 2, 2, 3)] * 2, {}),
    Witness("STRIDED_SLICE", ["offset"], [(5, 3), [1, 0], [2, 3], [1, 1]], {"offset": True}),
    Witness("BROADCAST_TO", ["of rank 5 or more"], [(2, 1, 2, 1, 3), _WIDE[:5]], {}),
    Witness("BROADCAST_TO", ["of rank 6 or more"], [(2, 1, 2, 1, 3, 2), _WIDE], {}),
    Witness("BROADCAST_TO", ["a result of rank 5 or more"], [(1, 2, 1, 3), _WIDE[:5]], {}),
    Witness("BROADCAST_TO", ["a result of rank 6 or more"], [(1, 2, 1, 3, 2), _WIDE], {}),
    Witness("BROADCAST_TO", ["of rank 6 or more"], [(1, 2, 1, 2, 1, 2), [2, 2, 3, 2, 3, 2]], {}),
    Witness("BROADCAST_TO", ["a result of rank 6 or more"], [(2, 1, 2, 1, 2), [2, 2, 3, 2, 3, 2]], {}),
    Witness("TILE", ["of rank 6 or more"], [(2, 1, 2, 1, 3, 2), [1, 3, 1, 2, 1, 1]], {}),
    Witness("GATHER", [_TABLE, "axis"], [_ggml("GGML_Q4_0"), [1, 0]], {"axis": 1}),
    Witness("GATHER", [_TABLE, "negative axis"], [_ggml("GGML_Q4_0"), [1, 0]], {"axis": -1}),
    Witness("GATHER", [_TABLE, "indices of rank 4"], [_ggml("GGML_Q4_0"), [[[[[1, 0, 2]]]]]], {}),
]


def with_witnesses(entry, opcode, runtime):
    """The entry, with the faults that this opcode's witnesses show in forms that it would pass."""
    faults = list(entry.faults)
    for witness in WITNESSES:
        parts = frozenset(witness.parts)
        is_open = parts <= entry.types | entry.traits and not any(fault.parts <= parts for fault in faults)
        if witness.opcode == opcode and is_open and (outcome := witness.outcome(runtime)) != COMPUTES:
            faults.append(Fault(outcome, parts))
    return entry._replace(faults=tuple(faults))
