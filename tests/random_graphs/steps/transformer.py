"""RMSNorm, GELU and softmax: whole, in pieces, and nearly."""

import math

import numpy as np

from random_graphs.dimensions import known_or
from random_graphs.growing import step
from random_graphs.idioms import commuted, has_known_width, has_rank, positive, reduce, reshape


def _row_statistic(sketch, opcode, x):
    """A reduction of the last axis that broadcasts against x."""
    axis = sketch.slip(-1, 0)
    if axis == 0 or sketch.maybe(0.7):
        return reduce(sketch, opcode, x, [axis])
    flat = reduce(sketch, opcode, x, [-1], keep_dims=False)
    # Without its axis of 1, the statistic of a square matrix still broadcasts, along the wrong axis.
    if x.rank == 2 and x.shape[0] == x.shape[1] and sketch.maybe():
        return flat
    return reshape(sketch, flat, (*flat.shape, 1))


def _mean_square(sketch, x):
    square = sketch.op(*sketch.choose(("MUL", x, x), ("SQUARE", x), ("POW", x, sketch.slip(2.0, 4.0))))
    if sketch.maybe(0.7):
        return _row_statistic(sketch, sketch.slip("MEAN", "SUM"), square)
    width = known_or(3, x.shape)[-1] + sketch.slip(0, 1)
    total = _row_statistic(sketch, "SUM", square)
    return sketch.op(*sketch.choose(("DIV", total, float(width)), ("MUL", total, 1 / width)))


def _gamma(sketch, x):
    sizes = known_or(1, x.shape)
    right = sketch.choose(sizes[-1:], sizes[-1:], (), (1,) * (x.rank - 1) + sizes[-1:])
    return sketch.numbers(sketch.slip(right, sizes, (*sizes[:-1], 1), (1,) * x.rank + sizes[-1:]))


@step(weight=4)
def rms_norm_in_pieces(sketch):
    x = sketch.pick(has_rank(1))
    padded = commuted(sketch, "ADD", _mean_square(sketch, x), sketch.choose(1e-3, 1e-2, 0.5))
    numerator = sketch.slip(x, sketch.op("NEG", x))
    form = sketch.choose("RSQRT", "POW", "SQRT")
    if form == "SQRT":
        y = sketch.op("DIV", numerator, sketch.op("SQRT", padded))
    elif form == "POW":
        y = commuted(sketch, "MUL", numerator, sketch.op("POW", padded, sketch.slip(-0.5, -0.25)))
    else:
        y = commuted(sketch, "MUL", numerator, sketch.op("RSQRT", padded))
    return commuted(sketch, "MUL", y, _gamma(sketch, x)) if sketch.maybe(0.7) else y


@step(weight=1.5)
def rms_norm_and_factor(sketch):
    x = sketch.pick(has_known_width)
    gamma = sketch.choose(sketch.numbers(x.shape[-1:]), np.ones(x.shape[-1:], np.float32))
    y = sketch.op("RMS_NORM", x, gamma, epsilon=sketch.slip(1e-2, 0.5))
    return commuted(sketch, "MUL", y, _gamma(sketch, x))


@step()
def divide_by_root(sketch):
    x = sketch.pick()
    return sketch.op("DIV", x, sketch.op("SQRT", positive(sketch, sketch.partner(x.shape))))


def _tanh_curve(sketch, x):
    cube = sketch.op("POW", x, 3.0) if sketch.maybe() else sketch.op("MUL", sketch.op("MUL", x, x), x)
    inner = commuted(sketch, "ADD", x, commuted(sketch, "MUL", cube, sketch.slip(0.044715, 0.06)))
    return sketch.op("TANH", commuted(sketch, "MUL", inner, sketch.slip(math.sqrt(2 / math.pi), 0.75)))


def _erf_curve(sketch, x):
    root = sketch.slip(math.sqrt(2), 1.5)
    return sketch.custom("Erf", sketch.op(*sketch.choose(("DIV", x, root), ("MUL", x, 1 / root))))


@step(weight=3)
def gelu(sketch):
    x = sketch.pick()
    if sketch.maybe(0.15):
        return sketch.op("GELU", x, approximate=sketch.slip(True, False))
    curve = sketch.choose(_tanh_curve, _erf_curve)(sketch, x)
    one = np.full(sketch.slip((), (1,) * (x.rank + 1)), sketch.slip(1, 2), np.float32)
    factors = [x, sketch.constant(sketch.slip(0.5, 0.25)), commuted(sketch, "ADD", curve, one)]
    sketch.random.shuffle(factors)
    return commuted(sketch, "MUL", sketch.op("MUL", *factors[:2]), factors[2])


@step(weight=3)
def softmax(sketch):
    x = sketch.pick(has_rank(1))
    if sketch.maybe(0.35):
        return sketch.op("SOFTMAX", x, beta=sketch.slip(sketch.choose(1.0, 0.5), 2.0))
    x = sketch.op("TANH", x)  # Bounded, so that no near miss overflows.
    shifted = sketch.op("SUB", x, _row_statistic(sketch, sketch.slip("REDUCE_MAX", "REDUCE_MIN"), x))
    if sketch.maybe():
        shifted = commuted(sketch, "MUL", shifted, sketch.slip(0.5, -0.5, 0.0))
    powers = sketch.op("EXP", shifted)
    return sketch.op("DIV", powers, _row_statistic(sketch, sketch.slip("SUM", "MEAN"), powers))
