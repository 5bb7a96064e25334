"""Permutations of an axis, between operators that let them pass, absorb them, or must stop them."""

import math

from random_graphs.dimensions import inserted, is_known, replaced
from random_graphs.growing import step
from random_graphs.idioms import columns, commuted, concatenate, has_known_width, has_rank, reduce, reshape, transpose
from random_graphs.sketch import UnsuitableError
from random_graphs.steps.products import fully_connected, matmul


def _shuffled(sketch, size):
    return sketch.random.sample(range(size), size)


def _take(sketch, x, order, axis=-1):
    shape = replaced(x.shape, axis, len(order))
    return sketch.op("GATHER", x, order, shape=shape, axis=sketch.spell_axis(axis, x.rank))


def _elementwise(sketch, x):
    if sketch.maybe(0.3):
        return sketch.op(sketch.choose("TANH", "NEG", "RELU"), x)
    other = sketch.slip(sketch.constant(sketch.numbers(x.shape[-1:])), sketch.partner(x.shape))
    return commuted(sketch, sketch.choose("ADD", "MUL", "SUB", "MAXIMUM"), x, other)


def _normalize(sketch, x):
    form = sketch.choose("SOFTMAX", "RMS_NORM", "MEAN")
    if form == "SOFTMAX":
        return sketch.op("SOFTMAX", x, beta=1.0)
    if form == "RMS_NORM":
        return sketch.op("RMS_NORM", x, sketch.numbers(x.shape[-1:]), epsilon=0.1)
    return sketch.op("SUB", x, reduce(sketch, "MEAN", x, [sketch.random.randrange(x.rank)]))


def _regroup(sketch, x):
    width = x.shape[-1]
    if x.rank > 1 and is_known(x.shape[-2]) and sketch.maybe():
        return reshape(sketch, x, (*x.shape[:-2], math.prod(x.shape[-2:])))
    groups = sketch.choose(*(count for count in (1, 2, 3) if width % count == 0))
    return reshape(sketch, x, replaced(x.shape, -1, groups, width // groups))


def _move_axes(sketch, x):
    return transpose(sketch, x, sketch.choose([*_shuffled(sketch, x.rank - 1), x.rank - 1], _shuffled(sketch, x.rank)))


def _cut(sketch, x):
    width = x.shape[-1]
    if width % 2 or sketch.maybe():
        return columns(sketch, x, sketch.choose(0, width // 2), width, sketch.choose(1, 1, 2))
    shapes = [replaced(x.shape, -1, width // 2)] * 2
    halves = sketch.multi_op("SPLIT", -1, x, shapes=shapes, dtypes=[x.dtype] * 2, num_splits=2)
    return sketch.op("MUL", *halves) if sketch.maybe() else sketch.choose(*halves)


def _join(sketch, x):
    other = sketch.choose(x, sketch.op("TANH", x), sketch.operand(x.shape, constant=0.8))
    return concatenate(sketch, sketch.choose([x, other], [other, x]), sketch.random.randrange(x.rank))


def _stack(sketch, x):
    axis = sketch.random.randrange(x.rank + 1)
    both = sketch.op("PACK", x, sketch.op("TANH", x), shape=inserted(x.shape, axis, 2), axis=axis, values_count=2)
    if sketch.maybe():
        return both
    return sketch.op("SUB", *sketch.multi_op("UNPACK", both, shapes=[x.shape] * 2, num=2, axis=axis))


def _repeat(sketch, x):
    axis = sketch.random.randrange(x.rank)
    shape = replaced(x.shape, axis, x.shape[axis] * 2)
    return sketch.op("TILE", x, list(replaced([1] * x.rank, axis, 2)), shape=shape)


def _depend_on_the_order(sketch, x):
    if sketch.maybe():
        return sketch.op("CUMSUM", x, x.rank - 1, shape=x.shape)
    return sketch.op("REVERSE_V2", x, [x.rank - 1], shape=x.shape)


def _wander(sketch, x):
    for _ in range(sketch.choose(0, 1, 2, 3)):
        move = sketch.choose(_elementwise, _normalize, _regroup, _move_axes, _cut, _join, _stack, _repeat)
        x = sketch.slip(move, _depend_on_the_order)(sketch, x)
        if not has_known_width(x.shape):
            raise UnsuitableError
    return x


def _projection(sketch, x, units):
    return fully_connected(sketch, x, sketch.maybe(0.8), units)


def _rows(sketch):
    return sketch.pick(lambda shape: has_rank(2, 3)(shape) and has_known_width(shape))


@step(weight=3)
def permutation_after_a_layer(sketch):
    y = _wander(sketch, _projection(sketch, _rows(sketch), sketch.choose(4, 6, 8)))
    order = _shuffled(sketch, y.shape[-1])
    return _take(sketch, y, sketch.slip(order, order[:1] + order[:-1], order + order))


@step(weight=2)
def permutation_before_a_layer(sketch):
    x = _rows(sketch)
    y = _wander(sketch, _take(sketch, x, _shuffled(sketch, x.shape[-1])))
    return _projection(sketch, y, 3)


@step(weight=1.5)
def two_permutations(sketch):
    x = _rows(sketch)
    y = _wander(sketch, _take(sketch, x, _shuffled(sketch, x.shape[-1])))
    return _take(sketch, y, _shuffled(sketch, y.shape[-1]))


@step(weight=1.5)
def product_of_permuted_operands(sketch):
    x = _rows(sketch)
    order = _shuffled(sketch, x.shape[-1])
    left = _elementwise(sketch, _take(sketch, x, order))
    right = _take(sketch, sketch.operand(x.shape), sketch.slip(order, order[::-1]))
    if sketch.maybe():
        return matmul(sketch, left, right, adjoint_rhs=True)
    swapped = transpose(sketch, right, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return matmul(sketch, left, swapped)


@step()
def permutation_of_a_constant(sketch):
    x = _rows(sketch)
    table = sketch.constant(sketch.numbers((sketch.choose(1, 80), x.shape[-1])))
    permuted = _take(sketch, table, _shuffled(sketch, x.shape[-1]))
    return matmul(sketch, x, sketch.slip(permuted, sketch.op("ADD", permuted, table)), adjoint_rhs=True)


@step()
def gather_of_everything(sketch):
    x = sketch.pick(has_rank(1))
    axis = sketch.random.randrange(x.rank)
    size = x.shape[axis] if is_known(x.shape[axis]) else 1
    order = list(range(size))
    return _take(sketch, sketch.op("TANH", x), sketch.slip(order, order[::-1], order[:1]), axis)
