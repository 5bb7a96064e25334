"""Shapes as values: reading them, computing with them, and tensors that they size or leave empty."""

import math

import numpy as np

from random_graphs.dimensions import Unknown, in_each_run, is_known, replaced
from random_graphs.growing import step
from random_graphs.idioms import concatenate, has_rank, reduce, reshape, shape_of, shape_operand


def _measure(sketch, x):
    if sketch.maybe(0.3):
        return sketch.op("RANK", x, shape=(), dtype="INT32")
    dtype = sketch.choose("INT32", "INT32", "INT64")
    return sketch.op(sketch.choose("ADD", "MUL"), shape_of(sketch, x, dtype), sketch.constant(2, dtype))


@step(weight=3)
def measure(sketch):
    return _measure(sketch, sketch.pick())


@step(weight=2)
def scale_by_a_size(sketch):
    x = sketch.pick(has_rank(1))
    axis = sketch.random.randrange(x.rank)
    size = sketch.op("STRIDED_SLICE", shape_of(sketch, x), [axis], [axis + 1], [1], shape=(), shrink_axis_mask=1)
    return sketch.op("DIV", x, sketch.op("CAST", size, dtype="FLOAT32"))


@step()
def flatten_by_arithmetic(sketch):
    x = sketch.pick(has_rank(2))
    sizes = shape_of(sketch, x)
    leading = sketch.op("SLICE", sizes, [0], [x.rank - 1], shape=(x.rank - 1,))
    rows = reduce(sketch, "REDUCE_PROD", leading, [0], keep_dims=False)
    width = sketch.op("GATHER", sizes, x.rank - 1, shape=())
    target = sketch.op("PACK", rows, width, shape=(2,), values_count=2)
    return sketch.op("RESHAPE", x, target, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


@step()
def fill(sketch):
    x = sketch.pick(has_rank(1))
    filled = sketch.op(
        "FILL", shape_operand(sketch, x.shape, x), sketch.choose(0.0, 1.0, 0.5), shape=x.shape, dtype=x.dtype
    )
    return sketch.op(sketch.choose("ADD", "MUL"), x, filled)


@step(weight=2)
def sized_by_an_input(sketch):
    """The shape depends on values, so the stored one can only be a placeholder."""
    length = Unknown(sketch.choose((1, 5), (3, 1), (2, 0)))
    count = sketch.input((), "INT32", [np.array(size, np.int32) for size in length.sizes])
    vector = reshape(sketch, count, (1,))
    form = sketch.choose("RANGE", "FILL", "TILE", "SLICE")
    operands = {
        "RANGE": (0, count, 1),
        "FILL": (vector, 7),
        "TILE": ([3], vector),
        "SLICE": ([5, 4, 3, 2, 1], [0], vector),
    }[form]
    result = sketch.op(form, *operands, shape=(length,), dtype="INT32")
    return [_measure(sketch, result), sketch.op("CAST", result, dtype="FLOAT32")]


@step(weight=0.5)
def positions_of_true(sketch):
    mask = sketch.input((3,), "BOOL", [np.array([False, True, False]), np.array([True, True, True])])
    positions = sketch.op("WHERE", mask, shape=(Unknown((1, 3)), 1), dtype="INT64")
    return _measure(sketch, positions)


@step()
def unranked_input(sketch):
    shape = [sketch.dimension() for _ in range(sketch.choose(1, 2, 3))]
    x = sketch.input(shape, unranked=True)
    return [_measure(sketch, x), sketch.op("TANH", x)]


def _empty_like(sketch, x, axis):
    shape = replaced(x.shape, axis, 0)
    form = sketch.choose("operand", "slice", "sometimes")
    if form == "operand":
        return sketch.operand(shape, constant=0.5)
    if form == "sometimes":
        return sketch.input(replaced(x.shape, axis, Unknown((0, 2))))
    return sketch.op("SLICE", x, [0] * x.rank, list(replaced([-1] * x.rank, axis, 0)), shape=shape)


@step(weight=2)
def empty_tensors(sketch):
    x = sketch.pick(has_rank(1, 4))
    axis = sketch.random.randrange(x.rank)
    empty = _empty_like(sketch, x, axis)
    use = sketch.choose("join", "join", "sum", "measure", "reshape", "add")
    if use == "join":
        return concatenate(sketch, sketch.choose([empty, x], [x, empty]), axis)
    if use == "sum":
        return reduce(sketch, "SUM", empty, [axis])
    if use == "measure":
        return _measure(sketch, empty)
    if use == "add":
        return sketch.op("ADD", empty, sketch.choose(0.0, 1.0))
    count = in_each_run(lambda *sizes: math.prod(sizes), *empty.shape)
    flat = sketch.op("RESHAPE", empty, [-1], shape=(count,))
    return reshape(sketch, flat, (0, 3)) if is_known(count) else flat
