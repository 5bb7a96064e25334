"""What a rule builds its replacement with."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from circle.analysis.inference import infer_outputs
from circle.builder import Operand, make_constant, make_operator
from circle.ir import Operator, Shape, Tensor, signature_of
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.rewrite.scope import Declined, Scope, require
from circle.schema import TensorType
from circle.support.errors import CircleError
from circle.targets import Target


class Build:
    """Adds operators to a graph. The driver takes them out again if the rule declines."""

    def __init__(self, scope: Scope, target: Target | None) -> None:
        self.scope, self.target = scope, target
        self.added: list[Operator] = []
        # What the rule wants the report to say of this rewrite.
        self.label = ""
        self.stem = ""
        self._names = {tensor.name for tensor in scope.graph.tensors}
        self._counts: dict[str, int] = {}
        self._shared: dict[Hashable, Tensor] = {}
        self._constants: dict[Hashable, Tensor] = {}

    def _name(self, kind: str) -> str:
        name = stem = f"{self.stem}/{kind}"
        while name in self._names:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._names.add(name)
        return name

    def constant(self, values: ArrayLike, dtype: TensorType | None = None) -> Tensor:
        """A constant. Asking for the same values again gives the same tensor."""
        tensor = make_constant("", values, dtype)
        key = tensor.dtype, tensor.shape, tensor.buffer and tensor.buffer.data
        if key not in self._constants:
            tensor.name, self._constants[key] = self._name("constant"), tensor
        return self._constants[key]

    def flat_value(self, tensor: Tensor) -> Array:
        value = self.scope.value(tensor)
        if value is None:
            raise Declined(f"'{tensor.name}' is not constant")
        return value.ravel()

    def op(self, opcode: Opcode, *inputs: Operand, dtype: TensorType | None = None, **options: Any) -> Tensor:
        """An operator with one output. Inputs that are not tensors become constants."""
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        return self._add(make_operator(opcode, operands, (), options), dtype)

    def changed(self, original: Operator, *inputs: Tensor | None, version: int = 1, **options: Any) -> Tensor:
        """An operator like `original`, with other inputs or options."""
        table = original.options or make_operator(original.opcode, (), (), {}).options
        op = original.copy(inputs=inputs, options=table and table.replace(**options), bare_options_tag=0)
        op.version = max(op.version, version)
        return self._add(op, original.outputs[0].dtype)

    def _add(self, op: Operator, dtype: TensorType | None) -> Tensor:
        output = Tensor(self._name(op.opcode.name.lower()), op.operands[0].dtype if dtype is None else dtype)
        if op.opcode is Opcode.RESHAPE:
            output.quantization = op.operands[0].quantization
        op.outputs = (output,)
        try:
            (spec,) = infer_outputs(op, self.scope.specs.of_inputs(op))
        except CircleError as error:
            raise Declined(f"the new {op.kind} would not fit: {error}") from None
        require(spec.known_shape is not None, f"the rank of the new {op.kind} is unknown")
        output.shape, self.scope.specs[output] = spec.shape, spec
        self.added.append(self.scope.graph.add_operator(op))
        return output

    def once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """The tensor that `make` builds, shared by all rewrites that ask with the same key."""
        tensor = self._shared.get(key)
        if tensor is None or not (tensor.producer or tensor.is_constant):
            tensor = self._shared[key] = make()
        return tensor

    def reshape(self, x: Tensor, shape: Sequence[int | None]) -> Tensor:
        """`x` in another shape, with no operator if none is needed, and never with two in a row.

        Where several dimensions are unknown, they are those of `x`, in order.
        """
        shape = tuple(shape)
        if x.shape == shape:
            return x
        require(0 not in shape, "the tensor is empty")
        if shape.count(None) > 1:
            return self._reshape_keeping_unknowns(x, shape)
        x = self.scope.before_reshapes(x)
        if x.shape == shape:
            return x
        if x.is_constant and not x.sparsity and None not in shape:
            return x.copy(name=self._name("constant"), shape=shape)
        return self.reshape_operator(x, shape)

    def reshape_operator(self, x: Tensor, shape: Shape) -> Tensor:
        sizes = signature_of(shape)
        return self.op(Opcode.RESHAPE, x, np.array(sizes, np.int32), new_shape=sizes)

    def _reshape_keeping_unknowns(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape == (1, *shape):
            return self.op(Opcode.SQUEEZE, x, squeeze_dims=[0])
        if shape == (1, *x.shape):
            return self.op(Opcode.EXPAND_DIMS, x, 0)
        require(x.shape.count(None) == shape.count(None), "too many dimensions are unknown")
        unknown = iter([axis for axis, size in enumerate(x.shape) if size is None])
        picks = [next(unknown) if size is None else len(x.shape) + i for i, size in enumerate(shape)]
        own = self.op(Opcode.SHAPE, x, dtype=TensorType.INT32, out_type=TensorType.INT32)
        sizes = self.op(Opcode.CONCATENATION, own, [size or 0 for size in shape])
        return self.op(Opcode.RESHAPE, x, self.op(Opcode.GATHER, sizes, picks))

    def columns(self, x: Tensor, start: int, stop: int) -> Tensor:
        """`x[..., start:stop]`."""
        leading = len(x.shape) - 1
        begin, end, mask = [0] * leading + [start], [0] * leading + [stop], (1 << leading) - 1
        return self.op(Opcode.STRIDED_SLICE, x, begin, end, [1] * len(x.shape), begin_mask=mask, end_mask=mask)
