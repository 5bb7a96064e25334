"""Operators that combine the elements along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from circle.ir import Shape
from circle.ir.arrays import Array, Result
from circle.ir.opcodes import Opcode
from circle.ops.registry import SAME, ResultType, operator
from circle.ops.shapes import Spec, axis_in, replaced, same_as_first
from circle.schema import TensorType


def _reduce_shape(x: Spec, axes: Spec, *, keep_dims: bool) -> Shape:
    if None in axes.ints() and (keep_dims or len(axes.ints()) == 1):
        return (None,) * (x.rank if keep_dims else x.rank - 1)
    reduced = {axis_in(axis, x.rank) for axis in axes.known_ints()} if x.rank else set()
    return tuple([1 if i in reduced else size for i, size in enumerate(x.shape) if keep_dims or i not in reduced])


def _distinct(axes: Array, rank: int) -> tuple[int, ...]:
    return tuple({axis % rank for axis in axes.ravel().tolist()}) if rank else ()


def _reduction(opcode: Opcode, combine: Any, roles: str = "TI", result: ResultType = SAME) -> None:
    @operator(opcode, roles, infer=_reduce_shape, result=result)
    def reduce(x: Array, axes: Array, *, keep_dims: bool) -> Result:
        return combine.reduce(x, _distinct(axes, x.ndim), keepdims=keep_dims)


_reduction(Opcode.SUM, np.add)
_reduction(Opcode.REDUCE_PROD, np.multiply)
_reduction(Opcode.REDUCE_MAX, np.maximum)
_reduction(Opcode.REDUCE_MIN, np.minimum)
_reduction(Opcode.REDUCE_ANY, np.logical_or, "BI", TensorType.BOOL)
_reduction(Opcode.REDUCE_ALL, np.logical_and, "BI", TensorType.BOOL)


@operator(Opcode.MEAN, "TI", infer=_reduce_shape)
def mean(x: Array, axes: Array, *, keep_dims: bool) -> Result:
    reduced = _distinct(axes, x.ndim)
    total = np.add.reduce(x, reduced, keepdims=True)
    return (total if keep_dims else total.squeeze(reduced)) / math.prod([x.shape[axis] for axis in reduced])


def _arg_shape(x: Spec, axis: Spec) -> Shape:
    position = axis.scalar()
    return (None,) * (x.rank - 1) if position is None else replaced(x.shape, position)


@operator(Opcode.ARG_MAX, "TI", infer=_arg_shape, result="output_type")
def arg_max(x: Array, axis: Array) -> Array:
    return np.asarray(x.argmax(axis.item()))


@operator(Opcode.ARG_MIN, "TI", infer=_arg_shape, result="output_type")
def arg_min(x: Array, axis: Array) -> Array:
    return np.asarray(x.argmin(axis.item()))


@operator(Opcode.CUMSUM, "TI", infer=same_as_first)
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    sums = np.cumsum(np.moveaxis(x, axis.item(), 0)[order], axis=0, dtype=x.dtype)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[order], 0, axis.item())
