"""Following columns back through the operators that only move or negate data.

A tensor is seen as rows of `width` consecutive elements. The operators that are followed treat all
rows alike and keep their order, so a row of signed labels, pushed through them, tells where each
column came from. A reshape changes nothing in this view.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from circle.ir import Operator, Shape, Tensor
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops import DECLARATIONS
from circle.ops.registry import arguments_for, results_of
from circle.rewrite.axes import (
    ALONG_AXES,
    SLICES,
    LeadingAxes,
    data_inputs,
    first_moved_axis,
    has_known_bounds,
    keeps_unknown_axes,
    slice_index,
)
from circle.rewrite.scope import RESHAPES, Scope
from circle.support.errors import CircleError

_SIGNS = (Opcode.NEG, Opcode.MUL, Opcode.DIV, Opcode.SUB)
FOLLOWED = frozenset((*RESHAPES, *SLICES, *ALONG_AXES, *_SIGNS))
_WIDEST_ROW = 1 << 16
_DEEPEST = 24


class Rows(NamedTuple):
    tensor: Tensor
    width: int


def leading_rank(shape: Shape, width: int) -> int | None:
    """How many axes come before those that make up a row; None if no trailing axes do."""
    found, size = (len(shape) if width == 1 else None), 1
    for axis in reversed(range(len(shape))):
        size *= shape[axis] or 0
        if size == width:
            found = axis
        elif not 0 < size < width:
            break
    return found


def _known(shape: Shape) -> tuple[int, ...] | None:
    sizes = tuple([size for size in shape if size])
    return sizes if len(sizes) == len(shape) and math.prod(sizes) <= _WIDEST_ROW else None


class Tracer:
    """Labels count from 1, since 0 has no sign. Equal labels are equal values in every row."""

    def __init__(self, scope: Scope, *, through_factors: bool = True) -> None:
        self.labels: dict[Rows, Array] = {}
        # The rows that were passed on the way from others, and why tracing stopped where it did.
        self.passed: set[Rows] = set()
        self.stops: list[str] = []
        self.passed_a_factor = False
        self._scope, self._axes, self._through_factors = scope, LeadingAxes(scope), through_factors
        self._sources: list[Rows] = []
        self._first_labels = [1]
        self._depth = 0

    def trace(self, tensor: Tensor, width: int) -> Array:
        rows = Rows(tensor, width)
        if self._depth:
            self.passed.add(rows)
        if rows not in self.labels:
            self._depth += 1
            labels = self._through_producer(tensor, width) if self._depth < _DEEPEST else None
            self._depth -= 1
            if labels is None:
                first = self._first_labels[-1]
                self._sources.append(rows)
                self._first_labels.append(first + width)
                labels = np.arange(first, first + width)
            self.labels[rows] = labels
        return self.labels[rows]

    def sources(self, labels: Array) -> Iterator[tuple[Rows, Array, Array]]:
        """For each tensor at which these labels start: where they are, and which of its columns."""
        unsigned, firsts = np.abs(labels), self._first_labels
        lowest, highest = (bisect.bisect(firsts, int(label)) - 1 for label in (unsigned.min(), unsigned.max()))
        for number in range(lowest, highest + 1):
            here = (unsigned >= firsts[number]) & (unsigned < firsts[number + 1])
            if number in (lowest, highest) or here.any():
                yield self._sources[number], here, unsigned[here] - firsts[number]

    def _stop(self, op: Operator, reason: str) -> None:
        self.stops.append(f"the {op.kind} '{op.name}' {reason}")

    def _through_producer(self, tensor: Tensor, width: int) -> Array | None:
        op, scope = tensor.producer, self._scope
        if not op or op.opcode not in FOLLOWED or not scope.is_understood(op):
            return None
        if obstacle := scope.obstacle(op):
            self.stops.append(obstacle)
            return None
        lead = leading_rank(tensor.shape, width)
        if op.opcode in RESHAPES:
            return self._through_reshape(op, lead, width)
        if lead is None:
            return None
        if op.opcode in _SIGNS:
            return self._through_sign(op, lead, width)
        labels = self._through_slice(op, lead) if op.opcode in SLICES else self._through_move(op, tensor, lead)
        return labels.ravel() if labels is not None and labels.size == width else None

    def _through_reshape(self, op: Operator, lead: int | None, width: int) -> Array | None:
        source = op.operands[0]
        # One unknown size follows from the element count. Two could have been swapped.
        if max(source.shape.count(None), op.outputs[0].shape.count(None)) < 2:
            is_kept = True
        elif op.opcode is Opcode.RESHAPE:
            is_kept = (
                lead is not None and leading_rank(source.shape, width) == lead and self._axes.kept_by_reshape(op, lead)
            )
        else:
            is_kept = keeps_unknown_axes(op)
        if not is_kept:
            self._stop(op, "may not keep the unknown dimensions")
            return None
        return self.trace(source, width)

    def _through_sign(self, op: Operator, lead: int, width: int) -> Array | None:
        if op.opcode is Opcode.NEG:
            return -self.trace(op.operands[0], width)
        shape = op.outputs[0].shape
        for position in {Opcode.MUL: (1, 0), Opcode.DIV: (1,), Opcode.SUB: (0,)}[op.opcode]:
            constant, data = self._scope.value(op.operands[position]), op.operands[1 - position]
            if constant is None or not constant.size or data.shape != shape:
                continue
            if op.opcode is Opcode.SUB:
                return None if constant.any() else -self.trace(data, width)
            if self._through_factors and abs(constant.flat[0]) == 1:
                row_shape = _known(shape[lead:]) or ()
                signs = np.broadcast_to(constant, np.broadcast_shapes(constant.shape, row_shape)).reshape(-1, width)
                if (np.abs(signs[0]) == 1).all() and (signs == signs[0]).all():
                    self.passed_a_factor = True
                    return np.asarray(self.trace(data, width) * signs[0].astype(int))
        return None

    def _row(self, tensor: Tensor, lead: int) -> Array | None:
        """The labels of one row, in the shape of the tensor's trailing axes."""
        shape = _known(tensor.shape[lead:])
        return None if shape is None else self.trace(tensor, math.prod(shape)).reshape(shape)

    def _through_slice(self, op: Operator, lead: int) -> Array | None:
        source, index = op.operands[0], slice_index(self._scope, op)
        if index is None:
            self._stop(op, "has bounds that are not constant")
            return None
        axis = 0
        kept: list[bool] = []
        while len(kept) < lead:
            entry = index.pop(0)
            if entry is None:
                kept.append(True)
                continue
            if isinstance(entry, slice) and self._axes.is_whole(entry, source, axis):
                kept.append(source.shape[axis] == op.outputs[0].shape[len(kept)])
            elif not isinstance(entry, int) or source.shape[axis] != 1:
                self._stop(op, f"does not keep axis {axis} whole and in order")
                return None
            axis += 1
        row = self._row(source, axis) if all(kept) and all(map(has_known_bounds, index)) else None
        return None if row is None else row[(*index, ...)]

    def _through_move(self, op: Operator, output: Tensor, lead: int) -> Array | None:
        data, axis = data_inputs(op), first_moved_axis(self._scope, op)
        if axis < lead:
            self._stop(op, f"moves data along axis {axis}, not the last one")
            return None
        operands = []
        for tensor in op.operands:
            if tensor in data:
                row = self._row(tensor, lead) if tensor.shape[:lead] == output.shape[:lead] else None
                operands.append(None if row is None else row.reshape((1,) * lead + row.shape))
            else:
                operands.append(self._scope.value(tensor))
            if operands[-1] is None:
                return None
        kernel = DECLARATIONS[op.opcode].kernel
        try:
            result = kernel(*operands, **arguments_for(kernel, op))
        except CircleError:  # An index out of range, which running the model will report.
            return None
        return np.asarray(results_of(result)[op.outputs.index(output)])
