"""Real numbers as tensors of each kind, written apart from the quantizer."""

import numpy as np

from circle import Tensor, TensorType, schema
from circle.builder import make_constant
from circle.ir import arrays
from circle.ir.sparsity import sparsify


def dtype_of(kind):
    return TensorType[kind.split()[-1]]


def is_quantized(kind):
    return " " in kind or kind.startswith("GGML")


def covering(low, high, dtype, *, symmetric=False):
    """One scale and zero point for this range of real numbers."""
    least, most = arrays.integer_range(dtype)
    low = min(low, 0)
    high = max(high, 0)
    if symmetric or dtype is TensorType.INT16:
        return parameters([max(-low, high, 1e-3) / most], [0])
    scale = max(high - low, 1e-3) / (most - least)
    return parameters([scale], [least - round(low / scale)])


def parameters(scales, zero_points, axis=0):
    return schema.QuantizationParameters(scale=list(scales), zero_point=list(zero_points), quantized_dimension=axis)


def rounded(real, dtype, scale, zero):
    whole = np.rint(real / np.asarray(scale, np.float64)) + zero
    return np.asarray(np.clip(whole, *arrays.integer_range(dtype))).astype(arrays.numpy_dtype(dtype))


def stored(real, dtype, quantization):
    if quantization:
        return rounded(real, dtype, quantization.scale[0], quantization.zero_point[0])
    if dtype is TensorType.STRING:
        return np.array([b"%d" % value for value in real.flat], object).reshape(real.shape)
    return np.asarray(real > 0 if dtype is TensorType.BOOL else real).astype(arrays.numpy_dtype(dtype))


def sparse(name, values, dtype):
    kept, sparsity = sparsify(values * (np.arange(values.size).reshape(values.shape) % 3 != 1))
    return Tensor(name, dtype, values.shape, arrays.encode(kept, dtype), sparsity=sparsity)


def weights(name, real, kind, axis, *, block=32, signed_scales=False):
    """A constant that is near `real`."""
    dtype = dtype_of(kind)
    if kind.startswith("GGML"):
        return make_constant(name, _ggml_blocks(real, dtype), dtype)
    if kind.startswith("blockwise"):
        return _blockwise(name, real, dtype, block, signed_scales)
    if not is_quantized(kind):
        return make_constant(name, stored(real, dtype, None), dtype)
    is_per_channel = kind.startswith("per-channel")
    others = tuple(other for other in range(real.ndim) if other != axis or not is_per_channel)
    least, most = arrays.integer_range(dtype)
    zero = (least + most + 1) // 2 + max(most // 5, 1) if "offset" in kind else 0
    scale = np.maximum(np.abs(real).max(others, keepdims=True), 1e-2) / max(most - zero, 1)
    tensor = make_constant(name, rounded(real, dtype, scale, zero), dtype)
    tensor.quantization = parameters(scale.ravel(), [zero] * scale.size, axis if is_per_channel else 0)
    return tensor


def _blockwise(name, real, dtype, block, signed_scales):
    blocks = real.reshape(*real.shape[:-1], -1, block)
    scales = (np.abs(blocks).max(-1, keepdims=True) / arrays.integer_range(dtype)[1]).astype(np.float16)
    if signed_scales:
        scales.reshape(-1)[::2] *= -1
    tensor = make_constant(name, rounded(blocks, dtype, scales, 0).reshape(real.shape), dtype)
    tensor.quantization = schema.QuantizationParameters(details=schema.BlockwiseQuantization(block_size=block))
    tensor.block_parameters = (make_constant(f"{name}_scales", scales[..., 0]), None)
    return tensor


def _ggml_blocks(real, dtype):
    values = real.reshape(*real.shape[:-1], -1, 32)
    blocks = np.zeros(values.shape[:-1], arrays.numpy_dtype(dtype))
    is_bytes = "values" in blocks.dtype.names
    blocks["scale"] = np.abs(values).max(-1) / (127 if is_bytes else 7)
    whole = np.rint(values / blocks["scale"][..., None].astype(float))
    if is_bytes:
        blocks["values"] = whole.clip(-127, 127)
    else:
        nibbles = (whole + 8).astype(np.uint8)
        blocks["nibbles"] = nibbles[..., :16] | nibbles[..., 16:] << 4
    return blocks
