"""Activations, norms and layers written in pieces, and operators that do nothing."""

import math

import numpy as np

from random_graphs.dimensions import is_known, replaced
from random_graphs.growing import step
from random_graphs.idioms import commuted, has_known_width, has_rank, positive, reduce, reshape, weights
from random_graphs.sketch import ACTIVATIONS
from random_graphs.steps.images import along, is_image, padded, scale_or_shift
from random_graphs.steps.products import fully_connected


@step(weight=2)
def clip_to_six(sketch):
    def top(x):
        return commuted(sketch, sketch.slip("MINIMUM", "MAXIMUM"), x, sketch.slip(6.0, 1.0))

    def bottom(x):
        return sketch.op("RELU", x) if sketch.maybe() else commuted(sketch, "MAXIMUM", x, sketch.slip(0.0, 0.5))

    x = sketch.op("MUL", sketch.pick(), 5.0)
    return sketch.op("MUL", top(bottom(x)) if sketch.maybe() else bottom(top(x)), 0.2)


@step(weight=1.5)
def hard_swish(sketch):
    x = sketch.pick()
    if sketch.maybe(0.3):
        return sketch.op("HARD_SWISH", x)
    clip = sketch.slip("RELU6", "RELU_N1_TO_1")
    if sketch.maybe():
        gate = sketch.op("ADD", x, sketch.slip(3.0, 2.0), fused_activation_function=clip)
    else:
        gate = sketch.op(clip, commuted(sketch, "ADD", x, 3.0))
    if sketch.maybe():
        return sketch.op("DIV", commuted(sketch, "MUL", x, gate), sketch.slip(6.0, 5.0))
    return commuted(sketch, "MUL", x, sketch.op("MUL", gate, 1 / 6))


@step(weight=2)
def parametric_relu(sketch):
    x = sketch.pick(has_rank(1))
    slope = along(sketch, x, x.rank - 1)
    style = sketch.choose("MINIMUM", "ABS", "NEG")
    if style == "MINIMUM":
        part = sketch.op("MINIMUM", x, sketch.slip(0.0, 0.5))
    elif style == "ABS":
        part = sketch.op("MUL", sketch.op("SUB", x, sketch.op("ABS", x)), sketch.slip(0.5, 1.0))
    else:
        part = sketch.op("RELU", sketch.op("NEG", x))
    opcode = sketch.choose("ADD", "SUB") if style == "NEG" else sketch.slip("ADD", "SUB")
    return sketch.op(opcode, sketch.op("RELU", x), commuted(sketch, "MUL", part, slope))


@step(weight=2.5)
def instance_norm(sketch):
    x = sketch.pick(sketch.choose(is_image, is_image, has_rank(3, 3)))
    axes, channel = ([1, 2], 3) if x.rank == 4 else ([2], 1)
    mean = reduce(sketch, "MEAN", x, axes)
    deviation = sketch.op("SUB", x, mean)
    squares = sketch.op("SQUARE", deviation) if sketch.maybe() else sketch.op("SQUARED_DIFFERENCE", x, mean)
    variance = sketch.op("ADD", reduce(sketch, "MEAN", squares, sketch.slip(axes, [1])), 0.1)
    if sketch.maybe():
        y = sketch.op("DIV", deviation, sketch.op("SQRT", variance))
        return scale_or_shift(sketch, scale_or_shift(sketch, y, channel), channel)
    factor = sketch.op("MUL", sketch.op("RSQRT", variance), along(sketch, x, channel))
    offset = sketch.op("SUB", along(sketch, x, channel), sketch.op("MUL", mean, factor))
    activation = sketch.choose("NONE", *ACTIVATIONS)
    return sketch.op("ADD", sketch.op("MUL", x, factor), offset, fused_activation_function=activation)


@step(weight=1.5)
def mean_of_means(sketch):
    y = sketch.pick(has_rank(2))
    for opcode in ("MEAN", sketch.slip("MEAN", "REDUCE_MAX")):
        y = reduce(sketch, opcode, y, [sketch.random.randrange(y.rank)], sketch.maybe())
    return y


@step(weight=1.5)
def constant_over_a_tensor(sketch):
    x = positive(sketch, sketch.pick())
    style = sketch.choose("root", "before", "after")
    if style == "root":
        return sketch.op("DIV", sketch.slip(1.0, 2.0), sketch.op("SQRT", x))
    if style == "before":
        return sketch.op("DIV", 0.7, commuted(sketch, "MUL", x, 1.3))
    return commuted(sketch, "MUL", sketch.op("DIV", 0.7, x), 1.3)


@step(weight=1.5)
def sum_of_layers(sketch):
    x = sketch.pick(has_known_width)
    other = sketch.slip(x, sketch.op("NEG", x))
    return sketch.op(
        "ADD", fully_connected(sketch, x, units=3), fully_connected(sketch, other, units=sketch.slip(3, 1))
    )


def _layer(sketch, x, matrix, bias):
    return sketch.op("FULLY_CONNECTED", x, matrix, bias, shape=(*x.shape[:-1], len(bias)), keep_num_dims=True)


@step(weight=1)
def gelu_folded_into_layers(sketch):
    x = sketch.pick(has_known_width)
    matrix = weights(sketch, (4, x.shape[-1]), x.shape[-1])
    bias = sketch.numbers((4,))
    root = np.float32(math.sqrt(0.5))
    curve = sketch.custom("Erf", _layer(sketch, x, matrix * sketch.slip(root, 1), bias * sketch.slip(root, 1)))
    return fully_connected(
        sketch, commuted(sketch, "MUL", _layer(sketch, x, matrix, bias), sketch.op("ADD", curve, 1.0))
    )


@step(weight=1)
def layer_with_computed_weights(sketch):
    x = sketch.pick(has_known_width)
    matrix = sketch.op("MUL", sketch.operand((3, x.shape[-1]), constant=0), 0.5)
    keeps = sketch.maybe()
    shape = (*x.shape[:-1], 3) if keeps else (math.prod(x.shape[:-1]), 3)
    bias = sketch.numbers((3,)) if sketch.maybe() else None
    activation = sketch.choose("NONE", *ACTIVATIONS)
    return sketch.op(
        "FULLY_CONNECTED", x, matrix, bias, shape=shape, keep_num_dims=keeps, fused_activation_function=activation
    )


@step(weight=1.5)
def unary_between_reshapes(sketch):
    x = sketch.pick(has_rank(2))
    y = sketch.op(sketch.choose("TANH", "ABS", sketch.slip("NEG", "SOFTMAX")), reshape(sketch, x, x.shape[::-1]))
    return reshape(sketch, y, sketch.choose(x.shape, (math.prod(x.shape),)))


@step(weight=2.5)
def idle_operator(sketch):
    x = sketch.pick(lambda shape: len(shape) > 0 and is_known(shape[0]))
    zeros = [0] * x.rank
    kind = sketch.choose("SLICE", "STRIDED_SLICE", "SPLIT", "CONCATENATION", "PAD")
    if kind == "SLICE":
        start = sketch.slip(0, x.shape[0] - 1)
        return sketch.op(kind, x, [start, *zeros[1:]], [-1] * x.rank, shape=replaced(x.shape, 0, x.shape[0] - start))
    if kind == "STRIDED_SLICE":
        every = (1 << x.rank) - 1
        strides = [sketch.slip(1, -1)] * x.rank
        return sketch.op(kind, x, zeros, zeros, strides, shape=x.shape, begin_mask=every, end_mask=every)
    if kind == "SPLIT":
        return sketch.op(kind, 0, x, shape=x.shape, dtype="FLOAT32", num_splits=1)
    if kind == "CONCATENATION":
        return sketch.op(kind, x, axis=0)
    return padded(sketch, x, [(sketch.slip(0, 1), 0)] * x.rank)
