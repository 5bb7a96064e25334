"""Convolutions with the scales, shifts, pads and slices that they can absorb, and layouts around them."""

import math

import numpy as np

from random_graphs.dimensions import in_each_run, is_known, known_or, replaced
from random_graphs.growing import step
from random_graphs.idioms import commuted, concatenate, has_known_width, has_rank, reduce, reshape, transpose, weights
from random_graphs.sketch import ACTIVATIONS, UnsuitableError
from random_graphs.steps.products import fully_connected


def is_image(shape):
    return len(shape) == 4 and is_known(shape[-1])


def is_known_image(shape):
    return len(shape) == 4 and is_known(*shape)


def window(sketch, opcode, x, side, stride, padding, dilation=1):
    """A convolution or a pool."""
    lost = (side - 1) * dilation if padding == "VALID" else 0
    sizes = [in_each_run(lambda size: math.ceil((size - lost) / stride), each) for each in x.shape[1:3]]
    if any(min(getattr(size, "sizes", [size])) < 1 for size in sizes):
        raise UnsuitableError
    depth = x.shape[-1]
    options = {"padding": padding, "stride_h": stride, "stride_w": stride}
    if opcode.endswith("POOL_2D"):
        return sketch.op(opcode, x, shape=(x.shape[0], *sizes, depth), filter_height=side, filter_width=side, **options)
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    options["fused_activation_function"] = sketch.slip("NONE", *ACTIVATIONS)
    if opcode == "CONV_2D":
        count = sketch.choose(1, 2, depth)
        filters = weights(sketch, (count, side, side, depth), side * side * depth)
    else:
        options["depth_multiplier"] = sketch.choose(1, 2)
        count = depth * options["depth_multiplier"]
        filters = weights(sketch, (1, side, side, count), side * side)
    return sketch.op(opcode, x, filters, sketch.numbers((count,)), shape=(x.shape[0], *sizes, count), **options)


def transposed_convolution(sketch, x):
    side = sketch.choose(2, 3, 4)
    stride = sketch.choose(1, 2)
    padding = sketch.choose("SAME", "VALID")
    count = sketch.choose(1, 3)
    sizes = [size * stride if padding == "SAME" else (size - 1) * stride + side for size in x.shape[1:3]]
    shape = (x.shape[0], *sizes, count)
    filters = weights(sketch, (count, side, side, x.shape[-1]), side * x.shape[-1])
    bias = [sketch.numbers((count,))] if sketch.maybe() else []
    options = {"padding": padding, "stride_h": stride, "stride_w": stride}
    result = sketch.op("TRANSPOSE_CONV", list(shape), filters, x, *bias, shape=shape, dtype="FLOAT32", **options)
    result.tensor.producer.version = 3
    return result


def any_layer(sketch, x):
    kind = sketch.choose("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "TRANSPOSE_CONV")
    if not is_image(x.shape) or sketch.maybe(0.1):
        return fully_connected(sketch, x, sketch.maybe(0.7))
    if kind == "TRANSPOSE_CONV" and is_known(*x.shape):
        return transposed_convolution(sketch, x)
    opcode = "CONV_2D" if kind == "TRANSPOSE_CONV" else kind
    return window(sketch, opcode, x, sketch.choose(1, 1, 2, 3), sketch.choose(1, 2), sketch.choose("SAME", "VALID"))


def along(sketch, x, axis):
    """Numbers away from 0 for one axis of `x`, for all of it, or by a slip for another axis."""
    axis = sketch.slip(axis, *range(x.rank))
    shape = known_or(1, replaced([1] * x.rank, axis, x.shape[axis]))
    values = sketch.numbers(sketch.choose(shape, shape[axis:], shape[axis:], ()))
    return np.asarray(np.copysign(np.abs(values) / 2 + 0.5, values), np.float32)


def scale_or_shift(sketch, x, axis):
    opcode = sketch.choose("ADD", "ADD", "MUL", "MUL", "SUB", "DIV")
    constant = along(sketch, x, axis)
    return sketch.op(opcode, x, constant) if opcode == "DIV" else commuted(sketch, opcode, x, constant)


def any_order(sketch, rank):
    return sketch.random.sample(range(rank), rank)


def undone(order):
    return [order.index(axis) for axis in range(len(order))]


@step(weight=10)
def layer_then_batch_norm(sketch):
    y = any_layer(sketch, sketch.pick(sketch.choose(is_image, is_known_image, is_known_image, has_known_width)))
    axis = y.rank - 1
    if y.shape[-1] in (4, 8) and y.rank < 5 and sketch.maybe():
        y = reshape(sketch, y, (*y.shape[:-1], 2, y.shape[-1] // 2))
    if sketch.maybe():
        order = any_order(sketch, y.rank)
        y = transpose(sketch, y, order)
        axis = order.index(axis)
    for _ in range(sketch.choose(0, 1, 2, 2)):
        y = scale_or_shift(sketch, y, axis)
    return sketch.op(sketch.choose(*ACTIVATIONS), y) if sketch.maybe() else y


@step(weight=5)
def batch_norm_then_layers(sketch):
    x = sketch.pick(sketch.choose(is_image, has_known_width))
    order = any_order(sketch, x.rank) if sketch.maybe(0.3) else None
    y = sketch.operand([x.shape[axis] for axis in undone(order)], constant=0) if order else x
    for _ in range(sketch.choose(1, 2)):
        y = scale_or_shift(sketch, y, order[-1] if order else y.rank - 1)
    if order:
        y = transpose(sketch, y, order)
    if y.rank > 2 and is_known(*y.shape[-2:]) and sketch.maybe(0.2):
        y = reshape(sketch, y, (*y.shape[:-2], math.prod(y.shape[-2:])))
    return [any_layer(sketch, y) for _ in range(sketch.choose(1, 1, 2))]


@step(weight=3)
def preactivation(sketch):
    x = sketch.pick(is_image)
    gamma = along(sketch, x, 3)
    y = sketch.op("ADD", sketch.op("MUL", x, np.asarray(sketch.slip(np.abs(gamma), gamma))), along(sketch, x, 3))
    return any_layer(sketch, sketch.op(sketch.slip("RELU", "RELU6"), y))


@step(weight=3)
def run_of_constants(sketch):
    y = sketch.pick(has_rank(1))
    for _ in range(sketch.choose(2, 3, 4)):
        y = scale_or_shift(sketch, y, sketch.random.randrange(y.rank))
    return y


def padded(sketch, x, margins, fill=None):
    shape = [size + before + after for size, (before, after) in zip(x.shape, margins, strict=True)]
    if fill is None:
        return sketch.op("PAD", x, margins, shape=shape)
    return sketch.op("PADV2", x, margins, np.float32(fill), shape=shape)


@step(weight=5)
def pad_then_window(sketch):
    opcode = sketch.choose("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")
    x = sketch.pick(is_image)
    if sketch.maybe():
        x = sketch.op(sketch.slip("RELU", "RELU_N1_TO_1"), x)
    side = sketch.choose(1, 2, 3, 3)
    stride = sketch.choose(1, 1, 2)
    dilation = 1 if opcode.endswith("POOL_2D") else sketch.choose(1, 1, 2)
    excess = (side - 1) * dilation
    around = sketch.choose((excess // 2, excess - excess // 2), (excess // 2, excess - excess // 2), (0, 1), (1, 1))
    margins = [(0, 0), around, sketch.slip(around, around[::-1]), sketch.slip((0, 0), (1, 0))]
    fill = sketch.choose(None, None, 0, -2 if opcode == "MAX_POOL_2D" else None, sketch.slip(None, 1))
    if sketch.maybe(0.3):
        channels_first = transpose(sketch, x, [0, 3, 1, 2])
        y = transpose(sketch, padded(sketch, channels_first, [margins[i] for i in (0, 3, 1, 2)], fill), [0, 2, 3, 1])
    else:
        y = padded(sketch, x, margins, fill)
    return window(sketch, opcode, y, side, stride, sketch.slip("VALID", "SAME"), dilation)


@step(weight=2.5)
def cropped_transposed_convolution(sketch):
    y = transposed_convolution(sketch, sketch.pick(is_known_image))
    before = sketch.choose(0, 1, 1)
    after = sketch.choose(before, before, 1)
    first_channel = sketch.choose(0, 0, y.shape[3] - 1)
    begin = [0, before, sketch.slip(before, 0), first_channel]
    shape = [y.shape[0], y.shape[1] - before - after, y.shape[2] - before - after, y.shape[3] - first_channel]
    if min(shape) < 1:
        raise UnsuitableError
    return sketch.op("SLICE", y, begin, shape, shape=shape)


def _strided(sketch, x, axis):
    start = sketch.choose(0, x.shape[axis] - 1)
    whole = (1 << x.rank) - 1 - (1 << axis)
    bounds = [list(replaced([filler] * x.rank, axis, own)) for filler, own in ((0, start), (0, start + 1), (1, 1))]
    shrinks = sketch.maybe(0.3)
    shape = replaced(x.shape, axis, *([] if shrinks else [1]))
    masks = {"begin_mask": whole, "end_mask": whole, "shrink_axis_mask": shrinks << axis}
    return sketch.op("STRIDED_SLICE", x, *bounds, shape=shape, **masks)


def _cut(sketch, x, axis):
    size = x.shape[axis]
    kind = sketch.choose("strided", "slice", "split")
    if not is_known(size):
        return x
    if kind == "strided":
        return _strided(sketch, x, axis)
    if kind == "slice" or size % 2:
        begin = list(replaced([0] * x.rank, axis, size // 2))
        return sketch.op("SLICE", x, begin, [-1] * x.rank, shape=replaced(x.shape, axis, size - size // 2))
    shapes = [replaced(x.shape, axis, size // 2)] * 2
    spelled = sketch.spell_axis(axis, x.rank)
    operands = sketch.choose(("SPLIT", spelled, x), ("SPLIT_V", x, [size // 2, -1], spelled))
    return sketch.op("ADD", *sketch.multi_op(*operands, shapes=shapes, dtypes=["FLOAT32"] * 2, num_splits=2))


def _along_an_axis(sketch, x, twin):
    """One operator that works in any layout. `twin` gives another tensor of a shape."""
    axis = sketch.random.randrange(x.rank)
    multiples = list(replaced([1] * x.rank, axis, 2))
    make = sketch.choose(
        lambda: sketch.op(sketch.choose("TANH", "RELU", "NEG"), x),
        lambda: scale_or_shift(sketch, x, axis),
        lambda: commuted(sketch, sketch.choose("ADD", "MAXIMUM"), x, sketch.partner(x.shape)),
        lambda: sketch.op(sketch.choose("ADD", "SUB"), x, twin(x.shape)),
        lambda: concatenate(sketch, [x, twin(x.shape)], axis),
        lambda: padded(sketch, x, replaced([(0, 0)] * x.rank, axis, (1, 2)), sketch.choose(None, 0.5)),
        lambda: reduce(sketch, sketch.choose("MEAN", "REDUCE_MAX"), x, sorted({axis, x.rank - 1}), sketch.maybe()),
        lambda: sketch.op("TILE", x, multiples, shape=replaced(x.shape, axis, x.shape[axis] * 2)),
        lambda: _cut(sketch, x, axis),
        lambda: _cut(sketch, x, axis),
    )
    return make()


@step(weight=1.5)
def mean_of_a_transpose(sketch):
    x = sketch.pick(has_rank(2, 4))
    axes = sketch.random.sample(range(x.rank), sketch.choose(1, 2))
    return reduce(sketch, "MEAN", transpose(sketch, x, any_order(sketch, x.rank)), axes, sketch.maybe())


@step(weight=3)
def region_in_one_dimension(sketch):
    """Exporters give a sequence an axis of 1 for each convolution, and take it away again."""
    shape = (sketch.choose(1, 2), sketch.choose(1, 3, 4), 1, sketch.choose(2, 4))
    order = sketch.slip([0, 3, 1, 2], any_order(sketch, 4))

    def twin(wanted):
        y = transpose(sketch, sketch.operand(shape, constant=0), order)
        flat = [size for size, axis in zip(y.shape, order, strict=True) if axis != 2]
        if math.prod(flat) != math.prod(wanted or flat):
            raise UnsuitableError
        return reshape(sketch, y, wanted or sketch.slip(flat, flat[::-1]))

    y = _along_an_axis(sketch, twin(None), twin)
    if y.rank != 3:
        return y
    return transpose(sketch, reshape(sketch, y, sketch.slip((*y.shape, 1), (1, *y.shape[::-1]))), [0, 2, 3, 1])


@step(weight=8)
def region_between_transposes(sketch):
    x = sketch.pick(has_rank(2, 4))
    order = any_order(sketch, x.rank)

    def twin(shape):
        own = sketch.slip(order, any_order(sketch, x.rank))
        return transpose(sketch, sketch.operand([shape[axis] for axis in undone(own)], constant=0.1), own)

    y = transpose(sketch, x, order)
    results = []
    for _ in range(sketch.choose(1, 2, 3)):
        y = _along_an_axis(sketch, y, twin)
        if y.rank != x.rank:
            return y
        if sketch.maybe(0.15):
            results.append(y)
    return [*results, transpose(sketch, y, sketch.slip(undone(order), order))]
