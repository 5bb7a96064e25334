"""The reference interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from circle.analysis.structure import require_sound
from circle.ir import Model, Operator, Tensor
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode, parse_opcode
from circle.ops import declaration_of
from circle.ops.registry import Function
from circle.runtime.feeding import Inputs, feed
from circle.runtime.plan import Observer, Plan
from circle.support import limits
from circle.support.errors import CircleError, about
from circle.support.text import counted

Kernels = Mapping[Opcode | str, Function]


class Interpreter:
    """Runs a model's main graph, or the `signature` with this key, with NumPy.

    The model must not change while this is in use.

    `kernels` maps an opcode, or a custom operator's code, to a function that takes the place of
    the reference kernel: inputs by position, and any options as keyword-only parameters.
    """

    def __init__(self, model: Model, *, kernels: Kernels | None = None, signature: str | None = None) -> None:
        require_sound(model)
        model.require_supported("cannot run a model that has")
        self._model = model
        self._graph = model.entry_point(signature).graph
        self._entry_index = model.graphs.index(self._graph)
        indices = [self._entry_index, *model.called_by(self._graph.operators)]
        operators = [op for index in indices for op in model.graphs[index].operators]
        replaced = _assign(kernels or {}, operators)
        if missing := sorted({op.kind for op in operators if not declaration_of(op) and op not in replaced}):
            raise CircleError(f"the interpreter has no kernel for {', '.join(missing)}")
        self._plans = {index: Plan(model.graphs[index], self._call, replaced) for index in indices}
        self._observer: Observer | None = None
        self._calls = 0

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self._graph.inputs

    @property
    def outputs(self) -> Sequence[Tensor]:
        return self._graph.outputs

    def run(self, inputs: Inputs, *, on_step: Observer | None = None) -> list[Array]:
        """The outputs in graph order, for inputs in graph order or by name.

        `on_step` is called after each operator, in subgraphs too.
        """
        values = feed(self.inputs, inputs)
        self._observer, self._calls = on_step, 0
        with np.errstate(all="ignore"):  # Infinities and NaNs are results, as on a device.
            outputs = self._plans[self._entry_index].run(values, on_step)
        # A result may be a view of an input, a weight or another result; the caller gets its own, row-major.
        seen = set(map(id, values))
        for index, (tensor, value) in enumerate(zip(self.outputs, outputs, strict=True)):
            is_own = value.base is None and id(value) not in seen and tensor.producer and len(self._plans) == 1
            if not is_own or not value.flags.c_contiguous:
                outputs[index] = value.copy()
            seen.add(id(value))
        return outputs

    def reset(self) -> None:
        """Set the variable tensors, which last from one run to the next, back to their start."""
        for plan in self._plans.values():
            plan.reset()

    def _call(self, index: int, inputs: Sequence[Array]) -> list[Array]:
        self._calls += 1
        if self._calls > limits.SUBGRAPH_CALLS:
            raise CircleError(f"stopped at the limit of {limits.SUBGRAPH_CALLS:,} subgraph calls and WHILE iterations")
        try:
            wanted = len(self._model.graphs[index].inputs)
            if len(inputs) != wanted:
                raise CircleError(f"it takes {counted(wanted, 'input')}, and got {len(inputs)}")
            return self._plans[index].run(inputs, self._observer)
        except CircleError:
            with about(f"subgraph {index}"):
                raise


def _assign(kernels: Kernels, operators: Sequence[Operator]) -> dict[Operator, Function]:
    custom = {op.custom_code for op in operators}
    by_key = {key if key in custom else parse_opcode(key): kernel for key, kernel in kernels.items()}
    keys = {op: op.custom_code or "" if op.opcode is Opcode.CUSTOM else op.opcode for op in operators}
    return {op: by_key[key] for op, key in keys.items() if key in by_key}
