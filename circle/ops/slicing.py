"""Operators that take a regular part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circle.ir import Operator, Shape
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops.registry import operator
from circle.ops.shapes import Dim, Spec, axis_in, ensure, same_as_first
from circle.schema import StridedSliceOptions
from circle.support.errors import CircleError

# In an index, an integer that is not known yet. None already means "no bound" and "a new axis".
LATER = "later"
_NO_MASKS = StridedSliceOptions()


def strided_index(
    op: Operator, rank: int, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any]
) -> list[Any]:
    """A STRIDED_SLICE as a NumPy index that names every axis: slices, integers, and None."""
    masks = op.options if isinstance(op.options, StridedSliceOptions) else _NO_MASKS
    index: list[Any] = []
    gap, named = None, 0
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << i
        if masks.ellipsis_mask & bit:
            ensure(gap is None, "it has more than one ellipsis")
            gap = len(index)
            continue
        if masks.new_axis_mask & bit:
            index.append(None)
            continue
        named += 1
        if masks.offset:
            stop = start + stop if isinstance(start, int) and isinstance(stop, int) else LATER
        if masks.shrink_axis_mask & bit:
            index.append((-1 if step != LATER and step < 0 else 0) if masks.begin_mask & bit else start)
        else:
            index.append(slice(None if masks.begin_mask & bit else start, None if masks.end_mask & bit else stop, step))
    if named > rank:
        raise CircleError(f"it slices {named} axes of a tensor of rank {rank}")
    gap = len(index) if gap is None else gap
    index[gap:gap] = [slice(None)] * (rank - named)
    return index


def _strided_slice_shape(x: Spec, *operands: Spec, op: Operator, offset: bool) -> Shape:
    begin, end, strides = ([LATER if value is None else value for value in spec.ints()] for spec in operands)
    ensure(len(begin) == len(end) == len(strides), "begin, end and strides differ in length")
    ensure(0 not in strides, "a stride is 0")
    result: list[Dim] = []
    sizes = iter(x.shape)
    for entry in strided_index(op, x.rank, begin, end, strides):
        size = 1 if entry is None else next(sizes)
        if entry is None:
            result.append(1)
        elif isinstance(entry, slice):
            unknown = size is None or LATER in (entry.start, entry.stop, entry.step)
            result.append(None if unknown else len(range(*entry.indices(size or 0))))
        elif size is not None and entry != LATER:
            ensure(-size <= entry < size, f"index {entry} is out of range for a dimension of {size}")
    return tuple(result)


@operator(Opcode.STRIDED_SLICE, "TI", infer=_strided_slice_shape, values="moved")
def strided_slice(x: Array, begin: Array, end: Array, strides: Array, *, op: Operator) -> Array:
    bounds = begin.ravel().tolist(), end.ravel().tolist(), strides.ravel().tolist()
    return x[(*strided_index(op, x.ndim, *bounds), ...)]


def _slice_shape(x: Spec, begin: Spec, size: Spec) -> Shape:
    ensure(len(begin.ints()) == len(size.ints()) == x.rank, "begin and size need one entry for each axis")
    result = []
    for whole, start, length in zip(x.shape, begin.ints(), size.ints(), strict=True):
        if whole is None or start is None:
            result.append(None if length == -1 else length)
            continue
        result.append(whole - start if length == -1 else length)
        fits = start >= 0 and start + (result[-1] or 0) <= whole
        ensure(fits, f"{length} elements from index {start} do not lie within a dimension of {whole}")
    return tuple(result)


@operator(Opcode.SLICE, "TI", infer=_slice_shape, values="moved")
def slice_of(x: Array, begin: Array, size: Array) -> Array:
    spans = zip(begin.ravel().tolist(), size.ravel().tolist(), strict=True)
    return x[tuple([slice(start, None if length == -1 else start + length) for start, length in spans])]


def _update_shape(x: Spec, update: Spec, start: Spec) -> Shape:
    ensure(update.rank == x.rank == len(start.ints()), "the update and the start need the input's rank")
    pairs = zip(update.shape, x.shape, strict=True)
    ensure(all(a is None or b is None or a <= b for a, b in pairs), "the update is larger than the input")
    return x.shape


@operator(Opcode.DYNAMIC_UPDATE_SLICE, "TTI", infer=_update_shape, values="moved")
def dynamic_update_slice(x: Array, update: Array, start: Array) -> Array:
    """The start is clamped so that the update fits: that is the operator's definition."""
    first = np.clip(start.ravel(), 0, np.subtract(x.shape, update.shape))
    result = x.copy()
    result[tuple(map(slice, first, first + update.shape))] = update
    return result


def _reverse_shape(x: Spec, axes: Spec) -> Shape:
    for axis in axes.ints():
        if axis is not None:
            axis_in(axis, x.rank)
    return x.shape


@operator(Opcode.REVERSE_V2, "TI", infer=_reverse_shape, values="moved")
def reverse_v2(x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(axes.ravel().tolist()))


@operator(Opcode.REVERSE_SEQUENCE, "TI", infer=same_as_first, values="moved")
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    result = x.copy()
    for row, length in zip(np.moveaxis(result, (batch_dim, seq_dim), (0, 1)), lengths.tolist(), strict=True):
        ensure(0 <= length <= len(row), f"length {length} is out of range for a sequence of {len(row)}")
        row[:length] = row[:length][::-1]
    return result
