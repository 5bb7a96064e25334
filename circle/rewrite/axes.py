"""Proofs that an operator leaves leading axes whole and in order, also where their sizes are unknown."""

from __future__ import annotations

from typing import Any

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops import declaration_of
from circle.ops.shapes import SizeOf, broadcast, same_as_first, without_ones
from circle.ops.slicing import LATER, strided_index
from circle.rewrite.scope import Scope

SLICES = (Opcode.SLICE, Opcode.STRIDED_SLICE)
# Operators that move data along axes which an option or an operand names.
ALONG_AXES = (
    Opcode.CONCATENATION,
    Opcode.PACK,
    Opcode.UNPACK,
    Opcode.SPLIT,
    Opcode.SPLIT_V,
    Opcode.GATHER,
    Opcode.REVERSE_V2,
    Opcode.TRANSPOSE,
)
_AXIS_OPERANDS = {Opcode.SPLIT: 0, Opcode.SPLIT_V: 2, Opcode.REVERSE_V2: 1, Opcode.TRANSPOSE: 1}
# No dimension is larger: shapes are int32.
_NO_END = (1 << 31) - 1
_LONGEST_WALK = 64


def data_inputs(op: Operator) -> list[Tensor]:
    declaration = declaration_of(op)
    return declaration.inputs_in_role(op, "TF") if declaration else []


def first_moved_axis(scope: Scope, op: Operator) -> int:
    """The first axis that one of `ALONG_AXES` changes. It is 0 if that is not known."""
    shape = op.outputs[0].shape if op.opcode is Opcode.PACK else data_inputs(op)[0].shape
    if op.opcode in _AXIS_OPERANDS:
        value = scope.value(op.operands[_AXIS_OPERANDS[op.opcode]])
        axes = None if value is None else value.ravel().tolist()
    else:
        axes = None if op.opcode is Opcode.GATHER and op.option("batch_dims") else [op.option("axis")]
    if axes is None or not shape:
        return 0
    axes = [axis % len(shape) for axis in axes]
    if op.opcode is Opcode.TRANSPOSE:
        axes = [position for position, axis in enumerate(axes) if position != axis]
    elif op.opcode is Opcode.REVERSE_V2:
        axes = [axis for axis in axes if shape[axis] != 1]
    return min(axes, default=len(shape))


def slice_index(scope: Scope, op: Operator) -> list[Any] | None:
    """A slice as a NumPy index that names every axis. Bounds that are not known are `LATER` or `SizeOf`."""
    bounds = []
    for operand in op.operands[1:]:
        elements = scope.elements(operand)
        if elements is None:
            return None
        bounds.append([LATER if element is None else element for element in elements])
    if op.opcode is Opcode.SLICE:
        return [_span(start, size) for start, size in zip(*bounds, strict=True)]
    if not all(isinstance(stride, int) for stride in bounds[2]):
        return None
    return strided_index(op, len(op.operands[0].shape), *bounds)


def _span(start: object, size: object) -> slice:
    if size == -1:
        return slice(start, None)
    if isinstance(start, int) and isinstance(size, int):
        return slice(start, start + size)
    return slice(start, size if start == 0 else LATER)


def keeps_unknown_axes(op: Operator) -> bool:
    """Whether an EXPAND_DIMS or a SQUEEZE adds or drops only axes that are known to be 1."""
    return without_ones(op.operands[0].shape) == without_ones(op.outputs[0].shape)


def has_known_bounds(entry: object) -> bool:
    parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
    return all(part is None or isinstance(part, int) for part in parts)


class LeadingAxes:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._known: dict[tuple[SizeOf, bool], set[SizeOf]] = {}
        self._steps = 0

    def is_whole(self, entry: object, tensor: Tensor, axis: int) -> bool:
        """Whether an entry of an index takes all of an axis, in order."""
        size = tensor.shape[axis]
        if not isinstance(entry, slice):
            return False
        if size is not None:
            return has_known_bounds(entry) and range(size)[entry] == range(size)
        if entry.start not in (None, 0) or entry.step not in (None, 1):
            return False
        if isinstance(entry.stop, SizeOf):
            return self._equal(entry.stop, SizeOf(tensor, axis), exactly=True)
        return entry.stop is None or (isinstance(entry.stop, int) and entry.stop >= _NO_END)

    def kept_by_reshape(self, op: Operator, count: int) -> bool:
        """Whether a RESHAPE's first `count` dimensions are those of its input."""
        source, output = op.operands[0], op.outputs[0]
        sizes = self._scope.elements(op.operands[1]) if len(op.operands) > 1 else None
        if sizes is None or len(sizes) != len(output.shape) or source.shape[:count] != output.shape[:count]:
            return False
        # If no size is left to be worked out, sizes that are each no larger must all be equal.
        exactly = -1 in sizes[:count]
        return all(
            size == -1 or (isinstance(size, SizeOf) and self._equal(size, SizeOf(source, axis), exactly=exactly))
            for axis, size in enumerate(sizes[:count])
            if output.shape[axis] is None
        )

    def _equal(self, first: SizeOf, second: SizeOf, *, exactly: bool) -> bool:
        """Whether two sizes are equal or, unless `exactly`, the first is 1 and was broadcast to the second."""
        return not self._origins(first, exactly=True).isdisjoint(self._origins(second, exactly=exactly))

    def _origins(self, size: SizeOf, *, exactly: bool) -> set[SizeOf]:
        if (size, exactly) not in self._known:
            found = self._known[size, exactly] = {size}
            self._steps += 1
            for earlier in self._one_step_back(size, exactly) if self._steps < _LONGEST_WALK else ():
                found |= self._origins(earlier, exactly=exactly)
            self._steps -= 1
        return self._known[size, exactly]

    def _one_step_back(self, size: SizeOf, exactly: bool) -> list[SizeOf]:
        scope, op, axis = self._scope, size.tensor.producer, size.axis
        declaration = op and scope.is_understood(op) and declaration_of(op)
        if not op or not declaration or size.tensor.shape[axis : axis + 1] != (None,):
            return []
        source = op.operands[0]
        if declaration.infer is broadcast or op.opcode is Opcode.ROPE:
            aligned = [SizeOf(t, axis + len(t.shape) - len(size.tensor.shape)) for t in op.operands]
            unknown = [s for s in aligned if s.axis >= 0 and s.tensor.shape[s.axis] is None]
            return unknown if len(unknown) == 1 or not exactly else []
        if declaration.infer is same_as_first or (op.opcode is Opcode.FULLY_CONNECTED and op.option("keep_num_dims")):
            return (
                [SizeOf(source, axis)]
                if op.opcode is not Opcode.FULLY_CONNECTED or axis < len(source.shape) - 1
                else []
            )
        if op.opcode is Opcode.TRANSPOSE and (order := scope.value(op.operands[1])) is not None:
            return [SizeOf(source, int(order.flat[axis]) % len(source.shape))]
        if op.opcode in ALONG_AXES and axis < first_moved_axis(scope, op):
            return [SizeOf(tensor, axis) for tensor in data_inputs(op)]
        if op.opcode in SLICES and (index := slice_index(scope, op)):
            lined_up = all(isinstance(entry, slice) for entry in index[:axis])
            return [SizeOf(source, axis)] if lined_up and self.is_whole(index[axis], source, axis) else []
        if op.opcode in (Opcode.EXPAND_DIMS, Opcode.SQUEEZE) and keeps_unknown_axes(op):
            unknown_axes = [each for each, dim in enumerate(source.shape) if dim is None]
            return [SizeOf(source, unknown_axes[size.tensor.shape[:axis].count(None)])]
        if op.opcode is Opcode.RESHAPE and len(op.operands) > 1:
            sizes = scope.elements(op.operands[1]) or []
            if axis < len(sizes) and isinstance(given := sizes[axis], SizeOf):
                return [given]
        return []
