"""Reshapes, transposes, slices and joins."""

import math

import numpy as np

from random_graphs.dimensions import in_each_run, inserted, is_known, known_or, replaced
from random_graphs.growing import step
from random_graphs.idioms import HUGE, concatenate, has_rank, reshape, shape_operand, transpose


def _anything(sketch, fits=lambda shape: True):
    return sketch.pick(fits, sketch.choose(*["FLOAT32"] * 6, "INT32", "BOOL"))


def _order(sketch, rank):
    return sketch.random.sample(range(rank), rank)


def regrouped(sketch, shape):
    """Another shape with the same elements."""
    if not shape:
        return sketch.choose((), (1,), (1, 1))
    axis = sketch.random.randrange(len(shape))
    size = shape[axis]
    choices = [
        shape,
        inserted(shape, axis, 1),
        (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]),
        tuple(size for size in shape if size != 1),
        tuple(sketch.random.sample(shape, len(shape))),
    ]
    if size in (4, 6, 8):
        choices += [replaced(shape, axis, 2, size // 2), replaced(shape, axis, size // 2, 2)]
    return sketch.choose(*choices)


@step(weight=4)
def reshapes(sketch):
    x = start = _anything(sketch)
    for _ in range(sketch.choose(1, 2, 2, 3)):
        x = reshape(sketch, x, sketch.choose(start.shape, regrouped(sketch, x.shape), regrouped(sketch, x.shape)))
    return x


@step(weight=3)
def transposes(sketch):
    x = _anything(sketch, has_rank(1))
    order = _order(sketch, x.rank)
    x = transpose(sketch, x, order)
    if sketch.maybe(0.3):
        return x
    return transpose(sketch, x, sketch.choose(np.argsort(order).tolist(), _order(sketch, x.rank)))


@step(weight=2)
def transposes_around_a_reshape(sketch):
    """Channels go last, the other axes merge, and channels come back."""
    x = _anything(sketch, lambda shape: len(shape) == 4 and 1 not in shape[1:3])
    batch, channels, height, width = x.shape
    last = transpose(sketch, x, sketch.slip([0, 2, 3, 1], [0, 3, 2, 1], [2, 0, 3, 1]))
    merged = sketch.slip((batch, height * width, channels), (batch, channels, height * width))
    return transpose(sketch, reshape(sketch, last, merged), [0, 2, 1])


@step(weight=2)
def squeeze(sketch):
    x = _anything(sketch, lambda shape: 1 in shape)
    if is_known(*x.shape) and sketch.maybe():
        return sketch.op("SQUEEZE", x, shape=[size for size in x.shape if size != 1])
    axis = x.shape.index(1)
    return sketch.op("SQUEEZE", x, shape=replaced(x.shape, axis), squeeze_dims=[sketch.spell_axis(axis, x.rank)])


@step(weight=3)
def add_an_axis(sketch):
    x = sketch.pick(has_rank(0, 4), sketch.choose("FLOAT32", "FLOAT32", "INT32"))
    axis = sketch.random.randint(0, x.rank)
    spelled = sketch.spell_axis(axis, x.rank + 1)
    if sketch.maybe():
        return sketch.op("EXPAND_DIMS", x, spelled, shape=inserted(x.shape, axis, 1))
    count = sketch.choose(1, 1, 2)
    return sketch.op("PACK", *[x] * count, shape=inserted(x.shape, axis, count), axis=spelled, values_count=count)


def _length(cut, dimension):
    return in_each_run(lambda size: len(range(size)[cut]), dimension)


@step(weight=3)
def strided_slice(sketch):
    """Most axes are taken whole, so that the slice often does nothing, or nearly so."""
    x = _anything(sketch, has_rank(1))
    bounds = []
    shape = []
    masks = {"begin_mask": 0, "end_mask": 0, "shrink_axis_mask": 0}
    for axis, size in enumerate(x.shape):
        whole = [slice(None), slice(0, HUGE), slice(0, size if is_known(size) else None)]
        parts = [slice(0, 1), slice(-1, None), slice(None, None, -1), slice(None, None, 2), slice(0, 3)]
        cut = sketch.slip(sketch.choose(*whole * 8, *parts), *parts)
        bounds.append((cut.start or 0, cut.stop or 0, cut.step or 1))
        if sketch.maybe(0.4 if size == 1 else 0.05):
            bounds[-1] = (0, 1, 1)
            masks["shrink_axis_mask"] |= 1 << axis
            continue
        masks["begin_mask"] |= (cut.start is None) << axis
        masks["end_mask"] |= (cut.stop is None) << axis
        shape.append(_length(cut, size))
    return sketch.op("STRIDED_SLICE", x, *map(list, zip(*bounds, strict=True)), shape=shape, **masks)


@step()
def plain_slice(sketch):
    x = sketch.pick(has_rank(1))
    starts = [sketch.choose(0, 0, size // 2) for size in known_or(0, x.shape)]
    lengths = [sketch.choose(-1, -1, 1) for _ in x.shape]
    shape = [1 if length == 1 else size + -start for size, start, length in zip(x.shape, starts, lengths, strict=True)]
    return sketch.op("SLICE", x, starts, lengths, shape=shape)


@step()
def gather(sketch):
    x = _anything(sketch, has_rank(1))
    axis = sketch.random.randrange(x.rank)
    size = known_or(1, x.shape)[axis]
    indices = np.array(sketch.choose(range(size), range(size)[::-1], size - 1, [[0, size - 1]]), np.int32)
    shape = replaced(x.shape, axis, *indices.shape)
    return sketch.op("GATHER", x, indices, shape=shape, axis=sketch.spell_axis(axis, x.rank))


@step()
def join(sketch):
    x = sketch.pick(has_rank(1))
    axis = sketch.random.randrange(x.rank)
    other = sketch.operand(replaced(x.shape, axis, sketch.dimension()))
    return concatenate(sketch, sketch.choose([x], [x, x], [x, other], [other, x]), axis)


@step()
def split(sketch):
    x = sketch.pick(lambda shape: any(size in (2, 4, 6) for size in shape))
    axis = sketch.choose(*(axis for axis, size in enumerate(x.shape) if size in (2, 4, 6)))
    size = x.shape[axis]
    spelled = sketch.spell_axis(axis, x.rank)
    if size == 2 and sketch.maybe():
        return sketch.multi_op("UNPACK", x, shapes=[replaced(x.shape, axis)] * 2, num=2, axis=spelled)
    if sketch.maybe():
        shapes = [replaced(x.shape, axis, 1), replaced(x.shape, axis, size - 1)]
        return sketch.multi_op("SPLIT_V", x, [1, sketch.choose(-1, size - 1)], spelled, shapes=shapes, num_splits=2)
    halves = [replaced(x.shape, axis, size // 2)] * 2
    return sketch.multi_op("SPLIT", spelled, x, shapes=halves, dtypes=[x.dtype] * 2, num_splits=2)


@step()
def repeat(sketch):
    x = sketch.pick(has_rank(1))
    if sketch.maybe():
        counts = [sketch.choose(1, 1, 2) for _ in x.shape]
        return sketch.op("TILE", x, counts, shape=[size * count for size, count in zip(x.shape, counts, strict=True)])
    shape = [sketch.choose(1, 3) if size == 1 else size for size in x.shape]
    return sketch.op("BROADCAST_TO", x, shape_operand(sketch, shape, x), shape=shape)


@step()
def pad(sketch):
    x = sketch.pick(has_rank(1))
    margins = [sketch.choose([0, 0], [0, 0], [1, 0], [1, 2]) for _ in x.shape]
    return sketch.op("PAD", x, margins, shape=[size + sum(both) for size, both in zip(x.shape, margins, strict=True)])
