"""Quantized pieces, where what is an identity for floats is none."""

import numpy as np

from circle import schema
from random_graphs.dimensions import known_or
from random_graphs.growing import step
from random_graphs.idioms import has_rank, reshape, transpose
from random_graphs.sketch import ACTIVATIONS


def _parameters(sketch, dtype):
    """Scales are powers of two, so that dividing by one is exact everywhere."""
    scale = sketch.slip(sketch.choose(1 / 16, 1 / 32), 1 / 8)
    zero = sketch.slip(0, 5) + (128 if dtype == "UINT8" else 0)
    return schema.QuantizationParameters(scale=(scale,), zero_point=(zero,))


def _with(parameters, value):
    value.tensor.quantization = parameters
    return value


def _quantize(sketch, fits):
    dtype = sketch.choose("INT8", "UINT8")
    return _with(_parameters(sketch, dtype), sketch.op("QUANTIZE", sketch.pick(fits, exact=True), dtype=dtype))


def _dequantize(sketch, x):
    return sketch.op("DEQUANTIZE", x, dtype="FLOAT32")


@step(weight=2)
def moved_while_quantized(sketch):
    x = _quantize(sketch, has_rank(1))
    parameters = x.tensor.quantization
    for _ in range(sketch.choose(0, 1, 2)):
        if sketch.maybe():
            x = _with(parameters, transpose(sketch, x, sketch.random.sample(range(x.rank), x.rank)))
        else:
            x = _with(parameters, reshape(sketch, x, sketch.choose(x.shape, x.shape[::-1])))
    return _dequantize(sketch, x)


@step(weight=2)
def quantized_arithmetic(sketch):
    """The result may be off by a step, so it is an output and nothing reads it."""
    x = _quantize(sketch, has_rank(0, 4))
    if sketch.maybe(0.3):
        return _with(_parameters(sketch, x.dtype), sketch.op(sketch.choose(*ACTIVATIONS), x))
    opcode = sketch.choose("ADD", "SUB", "MUL")
    looks_neutral = np.full((), int(opcode == "MUL"), x.dtype.lower())
    constant = sketch.stored(looks_neutral, _parameters(sketch, x.dtype))
    return _with(_parameters(sketch, x.dtype), sketch.op(opcode, x, constant))


@step(weight=2)
def dequantized_constant(sketch):
    """The same bytes under other parameters are another constant."""
    x = sketch.pick(has_rank(1))
    shape = known_or(1, x.shape[-1:])
    if sketch.maybe(0.3):
        constant = sketch.stored(sketch.numbers(shape).astype(np.float16))
    else:
        constant = sketch.stored(sketch.numbers(shape, "INT8") * np.int8(7), _parameters(sketch, "INT8"))
    return sketch.op("MUL", x, _dequantize(sketch, constant))


@step(weight=1.5)
def quantized_again(sketch):
    x = _quantize(sketch, has_rank(1))
    parameters = sketch.slip(x.tensor.quantization, _parameters(sketch, x.dtype))
    return _with(parameters, sketch.op("QUANTIZE", _dequantize(sketch, x) if sketch.maybe() else x, dtype=x.dtype))
