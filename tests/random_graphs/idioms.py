"""What many steps need: each function writes one idea in one of its usual spellings."""

import math

import numpy as np

from random_graphs.dimensions import element_counts, is_known, known_or, replaced
from random_graphs.sketch import UnsuitableError

HUGE = 2**31 - 1


def has_rank(least, most=5):
    return lambda shape: least <= len(shape) <= most


def has_known_width(shape):
    return len(shape) > 0 and is_known(shape[-1])


def commuted(sketch, opcode, first, second):
    return sketch.op(opcode, *sketch.choose((first, second), (second, first)))


def shape_of(sketch, x, dtype="INT32"):
    return sketch.op("SHAPE", x, shape=(x.rank,), dtype=dtype, out_type=dtype)


def _size_of(sketch, dimension, near):
    """A vector that holds one dimension, read from a tensor that has it; None if there is none."""
    if is_known(dimension):
        return sketch.constant([dimension])
    holders = [value for value in (near, *sketch.pool) if dimension in value.shape]
    if not holders:
        return None
    holder = sketch.choose(holders[0], holders[-1])
    axis = holder.shape.index(dimension)
    sizes = shape_of(sketch, holder)
    if sketch.maybe():
        return sketch.op("GATHER", sizes, [axis], shape=(1,))
    return sketch.op("STRIDED_SLICE", sizes, [axis], [axis + 1], [1], shape=(1,))


def computed_shape(sketch, shape, near, wildcards=0):
    """The shape as a vector, with as many -1 as allowed for sizes that no tensor has."""
    pieces = [_size_of(sketch, dimension, near) for dimension in shape]
    if pieces.count(None) > wildcards:
        raise UnsuitableError
    return sketch.op("CONCATENATION", *(piece or [-1] for piece in pieces), shape=(len(shape),), axis=0)


def shape_operand(sketch, shape, near):
    if is_known(*shape) and (not shape or sketch.maybe(0.9)):
        return np.array(shape, np.int32)
    return computed_shape(sketch, shape, near)


def reshape(sketch, x, shape):
    sizes = known_or(-1, shape)
    is_empty = 0 in element_counts(shape)
    if sizes.count(-1) > 1 or (shape and sketch.maybe(0.05)):
        return sketch.op("RESHAPE", x, computed_shape(sketch, shape, x, wildcards=int(not is_empty)), shape=shape)
    if shape and -1 not in sizes and not is_empty and sketch.maybe(0.2):
        sizes = replaced(sizes, sketch.random.randrange(len(sizes)), -1)
    return sketch.op("RESHAPE", x, np.array(sizes, np.int32), shape=shape)


def transpose(sketch, x, order):
    return sketch.op("TRANSPOSE", x, np.array(order, np.int32), shape=[x.shape[axis] for axis in order])


def concatenate(sketch, parts, axis):
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return sketch.op("CONCATENATION", *parts, shape=shape, axis=sketch.spell_axis(axis, len(shape)))


def reduce(sketch, opcode, x, axes, keep_dims=True):
    reduced = [axis % x.rank for axis in axes]
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keep_dims or axis not in reduced]
    spelled = [sketch.spell_axis(axis, x.rank) for axis in axes]
    return sketch.op(opcode, x, spelled, shape=shape, keep_dims=keep_dims)


def columns(sketch, x, start, stop, stride=1):
    """`x[..., start:stop:stride]`."""
    picked = list(range(start, stop, stride))
    shape = replaced(x.shape, -1, len(picked))
    lead = x.rank - 1
    style = sketch.choose("masks", "huge", "gather", "slice" if stride == 1 else "ellipsis")
    if style == "gather":
        return sketch.op("GATHER", x, picked, shape=shape, axis=sketch.spell_axis(-1, x.rank))
    if style == "slice":
        return sketch.op("SLICE", x, [0] * lead + [start], [-1] * lead + [len(picked)], shape=shape)
    if style == "ellipsis" and lead:  # LiteRT misreads an ellipsis that stands for no axis.
        return sketch.op("STRIDED_SLICE", x, [0, start], [0, stop], [1, stride], shape=shape, ellipsis_mask=1)
    mask = (1 << lead) - 1 if style == "masks" else 0
    bounds = [0] * lead + [start], [0 if mask else HUGE] * lead + [stop], [1] * lead + [stride]
    return sketch.op("STRIDED_SLICE", x, *bounds, shape=shape, begin_mask=mask, end_mask=mask)


def weights(sketch, shape, fan_in):
    """Numbers that keep a sum of `fan_in` products near 1."""
    return sketch.numbers(shape) / np.float32(math.sqrt(fan_in))


def positive(sketch, x):
    """A value that is safe to divide by."""
    return sketch.op("ADD", sketch.op("ABS", x), 0.5)
