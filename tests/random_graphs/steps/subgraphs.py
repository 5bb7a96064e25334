"""IF, WHILE and composites, whose subgraphs grow by the same steps."""

import numpy as np

from random_graphs.growing import step, take_step
from random_graphs.sketch import Sketch, UnsuitableError

_MOST_DEPTH = 2


def _subgraph(sketch, parameters, steps):
    if sketch.depth == _MOST_DEPTH:
        raise UnsuitableError
    inner = Sketch(sketch.draft, parameters, sketch.depth + 1)
    for _ in range(steps):
        take_step(inner, sketch.random.getrandbits(32))
    return inner


def _latest_like(inner, x):
    return [value for value in inner.pool if (value.shape, value.dtype) == (x.shape, x.dtype)][-1]


def _finish(inner, *results):
    inner.build.finish([value.tensor for value in results])
    return inner.index


def _branch(sketch, x):
    inner = _subgraph(sketch, [x], sketch.choose(1, 2))
    result = _latest_like(inner, x)
    if result.tensor.is_input and sketch.maybe(0.8):
        result = inner.op("NEG", result)
    return _finish(inner, result)


@step(weight=1.5)
def if_else(sketch):
    x = sketch.pick()
    if sketch.is_entry and sketch.maybe(0.7):
        condition = sketch.input((1,), "BOOL", [np.array([True]), np.array([False])])
    else:
        condition = sketch.constant([sketch.maybe()])
    branches = {"then_subgraph_index": _branch(sketch, x), "else_subgraph_index": _branch(sketch, x)}
    for _ in range(sketch.choose(1, 1, 2)):
        x = sketch.op("IF", condition, x, shape=x.shape, dtype=x.dtype, **branches)
    return x


@step(weight=1.5)
def while_loop(sketch):
    x = sketch.pick()
    start = sketch.stored(np.array(0, np.int32))
    condition = _subgraph(sketch, [start, x], steps=0)
    _finish(condition, condition.op("LESS", condition.parameters[0], sketch.choose(0, 1, 2, 3), dtype="BOOL"))
    body = _subgraph(sketch, [start, x], sketch.choose(1, 2))
    _finish(body, body.op("ADD", body.parameters[0], 1), body.op("TANH", _latest_like(body, x)))
    indices = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    return sketch.multi_op("WHILE", start, x, shapes=[(), x.shape], dtypes=["INT32", x.dtype], **indices)


def _needs_values(tensor):
    """Whether it takes a run to know the tensor: neither constants nor shapes give it."""
    op = tensor.producer
    if op is None:
        return tensor.is_input
    return op.kind not in ("SHAPE", "RANK") and any(_needs_values(operand) for operand in op.inputs if operand)


@step(weight=1.5)
def composite(sketch):
    x = sketch.pick()
    inner = _subgraph(sketch, [x], sketch.choose(1, 2))
    # LiteRT gives garbage for a composite's result that it could work out ahead of the run.
    computed = [value for value in inner.pool if value.tensor.producer and _needs_values(value.tensor)]
    result = computed[-1] if computed else inner.op("NEG", inner.parameters[0])
    index = _finish(inner, result)
    y = sketch.op("STABLEHLO_COMPOSITE", x, shape=result.shape, dtype=result.dtype, decomposition_subgraph_index=index)
    op = y.tensor.producer
    op.options = op.options.replace(name="test.block", composite_attributes=b"\x00\x00\x01\x00\x00\x24\x01")
    return y
