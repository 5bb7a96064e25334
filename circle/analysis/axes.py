"""Which axes an operator that moves data touches, as far as its constant operands tell."""

from __future__ import annotations

from typing import Any

from circle.analysis.inference import Specs
from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops import declaration_of
from circle.ops.slicing import LATER, strided_index

RESHAPES = (Opcode.RESHAPE, Opcode.SQUEEZE, Opcode.EXPAND_DIMS)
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


def data_inputs(op: Operator) -> list[Tensor]:
    declaration = declaration_of(op)
    return declaration.inputs_in_role(op, "TF") if declaration else []


def permutation(specs: Specs, transpose: Operator) -> list[int] | None:
    order = specs.integers(transpose.operands[1])
    if order is None:
        return None
    return [axis % len(order) for axis in order]


def _named_axes(specs: Specs, op: Operator) -> list[int] | None:
    if op.opcode in _AXIS_OPERANDS:
        return specs.integers(op.operands[_AXIS_OPERANDS[op.opcode]])
    if op.opcode is Opcode.GATHER and op.option("batch_dims"):
        return None
    return [op.option("axis")]


def first_moved_axis(specs: Specs, op: Operator) -> int:
    """The first axis that one of `ALONG_AXES` changes. It is 0 if that is not known."""
    counted_in = op.outputs[0] if op.opcode is Opcode.PACK else data_inputs(op)[0]
    shape = specs[counted_in].shape
    axes = _named_axes(specs, op)
    if axes is None or not shape:
        return 0
    axes = [axis % len(shape) for axis in axes]
    if op.opcode is Opcode.TRANSPOSE:
        axes = [position for position, axis in enumerate(axes) if position != axis]
    elif op.opcode is Opcode.REVERSE_V2:
        axes = [axis for axis in axes if shape[axis] != 1]
    return min(axes, default=len(shape))


def slice_index(specs: Specs, op: Operator) -> list[Any] | None:
    """A slice as a NumPy index that names every axis. Bounds that are not known are `LATER` or `SizeOf`."""
    bounds = []
    for operand in op.operands[1:]:
        elements = specs.elements(operand)
        if elements is None:
            return None
        bounds.append([LATER if element is None else element for element in elements])
    if op.opcode is Opcode.SLICE:
        return [_span(start, size) for start, size in zip(*bounds, strict=True)]
    if not all(isinstance(stride, int) for stride in bounds[2]):
        return None
    return strided_index(op, specs[op.operands[0]].rank, *bounds)


def _span(start: object, size: object) -> slice:
    if size == -1:
        return slice(start, None)
    if isinstance(start, int) and isinstance(size, int):
        return slice(start, start + size)
    # A size that is not known may turn out to be -1, which also means "to the end".
    return slice(start, size if start == 0 else LATER)


def has_known_bounds(entry: object) -> bool:
    parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
    return all(part is None or isinstance(part, int) for part in parts)
