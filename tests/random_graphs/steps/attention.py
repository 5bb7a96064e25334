"""Attention's pieces: heads that are regrouped, scores that are scaled, and rotations that change their mode."""

import math

from random_graphs.dimensions import replaced
from random_graphs.growing import step
from random_graphs.idioms import columns, commuted, concatenate, has_known_width, has_rank, positive, reshape, transpose
from random_graphs.steps.products import fully_connected, matmul
from random_graphs.steps.rope import MODES, rotatable, rotate, table

HEAD_SIZE = 4


def _on_each_row(sketch, x):
    form = sketch.choose("SOFTMAX", "TANH", "ADD", "MUL", "DIV", "RMS_NORM")
    if form == "SOFTMAX":
        return sketch.op("SOFTMAX", x, beta=1.0)
    if form == "TANH":
        return sketch.op("TANH", x)
    if form == "RMS_NORM":
        return sketch.op("RMS_NORM", x, sketch.numbers(x.shape[-1:]), epsilon=0.1)
    row = sketch.operand((*[1] * sketch.random.randrange(x.rank), x.shape[-1]))
    other = sketch.slip(row, sketch.partner(x.shape))
    return sketch.op("DIV", x, positive(sketch, other)) if form == "DIV" else commuted(sketch, form, x, other)


@step(weight=2)
def rows_between_reshapes(sketch):
    x = sketch.pick(lambda shape: has_rank(3)(shape) and has_known_width(shape))
    lead = x.shape[:-1]
    y = reshape(sketch, x, (*sketch.choose((math.prod(lead),), lead[::-1], (1, math.prod(lead))), x.shape[-1]))
    for _ in range(sketch.choose(1, 2, 3)):
        y = _on_each_row(sketch, y)
    return reshape(sketch, y, sketch.slip(x.shape, x.shape[::-1]))


def _heads(sketch, projected):
    """(rows, heads * size) as (heads, rows, size)."""
    rows, width = projected.shape
    return transpose(sketch, reshape(sketch, projected, (rows, width // HEAD_SIZE, HEAD_SIZE)), [1, 0, 2])


def _queries_and_keys(sketch, x, heads):
    """There is one head of keys. A fused projection is split before it is shaped into heads, or after."""
    split = heads * HEAD_SIZE
    form = sketch.choose("apart", "split first", "heads first")
    if form == "apart":
        return [_heads(sketch, fully_connected(sketch, x, units=units)) for units in (split, HEAD_SIZE)]
    both = fully_connected(sketch, x, units=split + HEAD_SIZE)
    if form == "split first":
        return [_heads(sketch, columns(sketch, both, *span)) for span in ((0, split), (split, split + HEAD_SIZE))]
    both = _heads(sketch, both)
    shapes = [replaced(both.shape, 0, count) for count in (heads, 1)]
    return sketch.multi_op("SPLIT_V", both, [heads, 1], 0, shapes=shapes, num_splits=2)


def _scaled(sketch, x):
    factor = sketch.slip(sketch.choose(0.5, -0.25), sketch.numbers(x.shape[-1:]) if has_known_width(x.shape) else 2.0)
    return commuted(sketch, "MUL", x, factor) if sketch.maybe() else sketch.op("DIV", x, 4.0)


@step(weight=4)
def attention_scores(sketch):
    x = sketch.pick(lambda shape: len(shape) == 2 and has_known_width(shape))
    operands = _queries_and_keys(sketch, x, sketch.choose(1, 2))
    mode = sketch.choose(*MODES, None)
    if mode is not None:
        operands = [rotate(sketch, each, sketch.slip(mode, *MODES)) for each in operands]
    queries, keys = operands
    if sketch.maybe(0.3):
        keys = concatenate(sketch, [sketch.operand((1, sketch.dimension(), HEAD_SIZE)), keys], 1)
        sketch.outputs.append(keys)
    if sketch.maybe(0.3):
        return matmul(sketch, _scaled(sketch, queries), keys, adjoint_rhs=True)
    return _scaled(sketch, matmul(sketch, queries, transpose(sketch, keys, [0, 2, 1])))


@step(weight=2)
def rotation_that_reads_pairs_and_writes_halves(sketch):
    x = rotatable(sketch)
    width = x.shape[-1]
    if sketch.maybe():
        pairs = reshape(sketch, x, replaced(x.shape, -1, width // 2, 2))
        halves = transpose(sketch, pairs, [*range(x.rank - 1), x.rank, x.rank - 1])
        return rotate(sketch, reshape(sketch, halves, x.shape), sketch.slip("GPT_NEOX", "GPT_J"))
    even, odd = (columns(sketch, x, start, width, 2) for start in sketch.slip((0, 1), (1, 0), (0, 0)))
    sin = table(sketch, x, width // 2)
    cos = table(sketch, x, width // 2)
    first = sketch.op("SUB", commuted(sketch, "MUL", even, cos), commuted(sketch, "MUL", odd, sin))
    second = sketch.op("ADD", commuted(sketch, "MUL", odd, cos), commuted(sketch, "MUL", even, sin))
    return concatenate(sketch, [first, second], -1)
