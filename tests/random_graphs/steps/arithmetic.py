"""Elementwise operators and reductions, on floats, integers and booleans."""

import numpy as np

from random_graphs.dimensions import known_or, replaced
from random_graphs.growing import step
from random_graphs.idioms import commuted, has_rank, positive, reduce
from random_graphs.sketch import ACTIVATIONS


@step(weight=2)
def unary(sketch):
    return sketch.op(sketch.choose("NEG", "ABS", "TANH", "LOGISTIC", "HARD_SWISH", *ACTIVATIONS), sketch.pick())


@step(weight=3)
def binary(sketch):
    x = sketch.pick()
    alike = [value for value in sketch.pool if (value.shape, value.dtype) == (x.shape, x.dtype)]
    other = sketch.choose(*alike) if alike and sketch.maybe() else sketch.partner(x.shape)
    opcode = sketch.choose("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM")
    if opcode == "DIV":
        return sketch.op("DIV", x, positive(sketch, other))
    return sketch.op(opcode, *sketch.slip((x, other), (other, x)))


@step(weight=2)
def activation_after_arithmetic(sketch):
    x = sketch.pick()
    earlier = sketch.slip("NONE", *ACTIVATIONS)
    y = sketch.op(sketch.choose("ADD", "SUB", "MUL"), x, sketch.partner(x.shape), fused_activation_function=earlier)
    return sketch.op(sketch.choose(*ACTIVATIONS), y)


@step(weight=5)
def identity(sketch):
    dtype = sketch.choose("FLOAT32", "FLOAT32", "INT32")
    x = sketch.pick(dtype=dtype)
    opcode = sketch.choose("ADD", "SUB", "MUL", "DIV")
    shape = sketch.choose((), known_or(1, x.shape), known_or(1, x.shape[-1:]))
    neutral = np.full(sketch.slip(shape, (1,) * (x.rank + 1), (2,) + (1,) * x.rank), int(opcode in ("MUL", "DIV")))
    neutral.flat[-1] += sketch.slip(0, 1)
    constant = sketch.constant(neutral, dtype)
    if opcode in ("ADD", "MUL"):
        return commuted(sketch, opcode, x, constant)
    if opcode == "SUB":
        return sketch.op("SUB", *sketch.slip((x, constant), (constant, x)))
    return sketch.op("DIV", x, constant)


@step(weight=2)
def cast(sketch):
    types = ("FLOAT32", "INT32", "INT64", "BOOL")
    x = sketch.pick(dtype=sketch.choose(*types), exact=True)
    middle = sketch.op("CAST", x, dtype=sketch.choose(x.dtype, *types))
    return sketch.op("CAST", middle, dtype=sketch.choose(x.dtype, "FLOAT32"))


@step()
def integer_arithmetic(sketch):
    dtype = sketch.choose("INT32", "INT64")
    x = sketch.pick(has_rank(0, 4), dtype)
    if dtype == "INT32" and sketch.maybe():
        divisor = sketch.constant(sketch.choose(-3, -1, 1, 2), dtype)
        return sketch.op(sketch.choose("DIV", "FLOOR_DIV", "FLOOR_MOD"), x, divisor)
    return commuted(sketch, sketch.choose("ADD", "SUB", "MUL", "MAXIMUM"), x, sketch.partner(x.shape, dtype))


@step()
def compare_and_select(sketch):
    x = sketch.pick(has_rank(0, 4), sketch.choose("FLOAT32", "INT32"), exact=True)
    other = sketch.partner(x.shape, x.dtype)
    mask = sketch.op(sketch.choose("LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"), x, other, dtype="BOOL")
    if sketch.maybe():
        mask = sketch.op(sketch.choose("LOGICAL_AND", "LOGICAL_OR"), mask, sketch.partner(x.shape, "BOOL"))
    return [mask, sketch.op("SELECT_V2", mask, x, other, dtype=x.dtype)]


@step(weight=2)
def reduction(sketch):
    x = sketch.pick(has_rank(1))
    axes = sketch.random.sample(range(x.rank), sketch.choose(1, 1, min(2, x.rank)))
    keep_dims = sketch.maybe()
    opcode = sketch.choose("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    return reduce(sketch, opcode, x, axes, sketch.slip(keep_dims, not keep_dims))


@step(weight=0.5)
def index_of_largest(sketch):
    x = sketch.pick(has_rank(1), exact=True)
    axis = sketch.random.randrange(x.rank)
    dtype = sketch.choose("INT32", "INT64")
    return sketch.op("ARG_MAX", x, axis, shape=replaced(x.shape, axis), dtype=dtype, output_type=dtype)


@step(weight=2)
def arithmetic_on_constants(sketch):
    x = sketch.pick()
    shape = known_or(1, x.shape[-2:])
    folded = sketch.op(sketch.choose("MUL", "MUL", "ADD", "SUB"), sketch.numbers(shape), sketch.numbers(shape[-1:]))
    return sketch.op("ADD", x, folded)
