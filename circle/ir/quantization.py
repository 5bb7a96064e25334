"""Between a tensor's stored numbers and the real ones that they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from circle import schema
from circle.ir import arrays, dtypes
from circle.ir.arrays import Array
from circle.ir.graph import Tensor
from circle.support.errors import CircleError


def round_half_away(values: Array) -> Array:
    """C's `round`, which the runtimes use. NumPy's rounds a half to even."""
    whole = np.trunc(values)
    rounded: Array = whole + np.copysign(np.abs(values - whole) >= 0.5, values)
    return rounded


def is_per_tensor(tensor: Tensor) -> bool:
    parameters = tensor.quantization
    return not parameters or (len(parameters.scale or ()) <= 1 and not parameters.details)


def scale_and_zero(tensor: Tensor, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """A quantized tensor's scales and zero points, shaped to broadcast against its values."""
    parameters = tensor.quantization or schema.QuantizationParameters()
    if isinstance(parameters.details, schema.BlockwiseQuantization):
        return _block_scale_and_zero(tensor, shape, parameters.details.block_size)
    if parameters.details or not parameters.scale:
        raise CircleError(f"the quantization of '{tensor.name}' is not supported")
    scale, zero = np.array(parameters.scale, np.float32), np.array(parameters.zero_point or (0,))
    if len(scale) == 1:
        return scale.reshape(()), zero[:1].reshape(())
    # Old converters give a bias the quantized dimension of its filter.
    axis = parameters.quantized_dimension if len(shape) > 1 else 0
    if not 0 <= axis < len(shape) or shape[axis] != len(scale) or len(zero) not in (1, len(scale)):
        raise CircleError(f"the {len(scale)} scales of '{tensor.name}' do not fit its axis {axis}")
    along_axis = (-1,) + (1,) * (len(shape) - axis - 1)
    return scale.reshape(along_axis), zero.reshape(along_axis)


def _block_scale_and_zero(tensor: Tensor, shape: tuple[int, ...], block_size: int) -> tuple[Array, Array]:
    def spread(parameter: Tensor) -> Array:
        return np.repeat(parameter.numpy().reshape(*shape[:-1], -1), block_size, axis=-1)

    scales, zero_points = tensor.block_parameters or (None, None)
    if not scales or not shape or not 0 < block_size <= shape[-1]:
        raise CircleError(f"the blocks of '{tensor.name}' do not fit its shape")
    return spread(scales).astype(np.float32), spread(zero_points) if zero_points else np.array(0)


def to_real(stored: Array, tensor: Tensor, dtype: type[np.floating[Any]] = np.float32) -> Array:
    """The numbers that `stored` stands for. Half floats widen; other plain types pass through."""
    if tensor.dtype in dtypes.GGML_BLOCKS:
        return _decode_blocks(stored).astype(dtype, copy=False)
    if not tensor.is_quantized:
        return stored.astype(np.float32) if tensor.dtype in dtypes.HALF_FLOATS else stored
    scale, zero = scale_and_zero(tensor, stored.shape)
    real = stored.astype(dtype)
    if zero.any():
        real -= zero.astype(dtype)
    real *= scale
    return real


def from_real(real: Array, tensor: Tensor) -> Array:
    """The stored numbers of `tensor` that are nearest to `real`."""
    if not tensor.is_quantized:
        return real.astype(arrays.numpy_dtype(tensor.dtype), copy=False)
    if tensor.dtype not in dtypes.INTEGERS:
        raise CircleError(f"an operator cannot produce {tensor.dtype.name}")
    scale, zero = scale_and_zero(tensor, real.shape)
    steps = round_half_away(np.nan_to_num(real / scale)) + zero
    stored: Array = np.clip(steps, *arrays.integer_range(tensor.dtype))
    return np.asarray(stored.astype(arrays.numpy_dtype(tensor.dtype)))


def _decode_blocks(blocks: Array) -> Array:
    fields = blocks.dtype.names or ()
    if "values" in fields:
        values = blocks["values"].astype(np.float32)
    else:
        # Unlike INT4, a ggml block keeps its first half in the low nibbles.
        values = np.concatenate([blocks["nibbles"] & 15, blocks["nibbles"] >> 4], -1).astype(np.float32)
        values -= 0 if "minimum" in fields else 8
    values *= blocks["scale"][..., None]
    if "minimum" in fields:
        values += blocks["minimum"][..., None]
    return values.reshape(*blocks.shape[:-1], blocks.shape[-1] * arrays.BLOCK_LENGTH)
