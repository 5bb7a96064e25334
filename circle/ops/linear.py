"""Matrix products."""

from __future__ import annotations

import numpy as np

from circle.ir import Shape
from circle.ir.arrays import Array, Result
from circle.ir.opcodes import Opcode
from circle.ops.registry import operator
from circle.ops.shapes import Dim, Spec, agree, broadcast_shapes, ensure, product, quotient
from circle.schema import FullyConnectedOptionsWeightsFormat as WeightsFormat


def check_bias(bias: Spec | None, channels: Dim) -> None:
    if bias:
        agree(product(bias.shape), channels, "the bias's length and the output channels")


def _fully_connected_shape(x: Spec, weights: Spec, bias: Spec | None = None, *, keep_num_dims: bool) -> Shape:
    units, width = weights.of_rank(2)
    check_bias(bias, units)
    if keep_num_dims:
        agree(x.of_rank_from(1)[-1], width, "the widths of the input and the weights")
        return (*x.shape[:-1], units)
    return quotient(None if x.known_shape is None else product(x.shape), width), units


@operator(Opcode.FULLY_CONNECTED, "TWb", infer=_fully_connected_shape)
def fully_connected(
    x: Array, weights: Array, bias: Array | None = None, *, keep_num_dims: bool, weights_format: WeightsFormat
) -> Array:
    if weights_format:
        ensure(
            weights_format is WeightsFormat.SHUFFLED16x1FLOAT32,
            f"weights in {weights_format.name} format are not supported",
        )
        weights = weights.reshape(-1, weights.shape[1], 16).swapaxes(1, 2).reshape(weights.shape)
    result = x.reshape(-1, weights.shape[1]) @ weights.T
    if bias is not None:
        result = result + bias.reshape(-1)
    return result.reshape(*x.shape[:-1], len(weights)) if keep_num_dims else result


def _batch_matmul_shape(lhs: Spec, rhs: Spec, *, adjoint_lhs: bool, adjoint_rhs: bool) -> Shape:
    rows, inner = lhs.of_rank_from(2)[-2:][:: -1 if adjoint_lhs else 1]
    other_inner, columns = rhs.of_rank_from(2)[-2:][:: -1 if adjoint_rhs else 1]
    agree(inner, other_inner, "the inner dimensions")
    return (*broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2]), rows, columns)


@operator(Opcode.BATCH_MATMUL, "TW", infer=_batch_matmul_shape)
def batch_matmul(lhs: Array, rhs: Array, *, adjoint_lhs: bool, adjoint_rhs: bool) -> Result:
    return np.matmul(lhs.swapaxes(-1, -2) if adjoint_lhs else lhs, rhs.swapaxes(-1, -2) if adjoint_rhs else rhs)
