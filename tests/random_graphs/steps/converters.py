"""What converters leave behind: TensorFlow's custom operators, and constants that are not yet computed."""

import math

import numpy as np
from flatbuffers import flexbuffers

from circle import schema
from random_graphs.dimensions import is_known, replaced
from random_graphs.growing import step
from random_graphs.idioms import has_rank
from random_graphs.steps.images import window


def custom(sketch, code, *inputs, shapes, dtypes=None, **attributes):
    results = sketch.multi_op("CUSTOM", *inputs, shapes=shapes, dtypes=dtypes)
    op = results[0].tensor.producer
    op.custom_code = code
    op.custom_options = bytes(flexbuffers.Dumps(attributes))
    return results


@step(weight=1.5)
def custom_sum(sketch):
    x = sketch.pick(lambda shape: 0 < len(shape) < 5 and is_known(*shape))
    if sketch.maybe(0.4):
        terms = [sketch.numbers(x.shape), sketch.numbers(x.shape[-1:])]
        return sketch.op("MUL", x, *custom(sketch, "AddV2", *terms, shapes=[x.shape]))
    other = sketch.partner(x.shape)
    shape = x.shape
    if sketch.maybe():
        shape = sketch.choose(x.shape, (2, *x.shape))
        (other,) = custom(sketch, "BroadcastTo", other, list(shape), shapes=[shape])
    return custom(sketch, "AddV2", x, other, shapes=[shape])


@step(weight=1.5)
def custom_product(sketch):
    x = sketch.pick(sketch.choose(has_rank(2, 2), has_rank(3, 4)))
    swaps_lhs = sketch.maybe()
    swaps_rhs = sketch.maybe()
    rows, inner = x.shape[:-3:-1] if swaps_lhs else x.shape[-2:]
    other = sketch.operand((3, inner) if swaps_rhs else (inner, 3))
    shapes = [(*x.shape[:-2], rows, 3)]
    if x.rank == 2:
        return custom(sketch, "MatMul", x, other, shapes=shapes, transpose_a=swaps_lhs, transpose_b=swaps_rhs)
    return custom(sketch, "BatchMatMulV2", x, other, shapes=shapes, adj_x=swaps_lhs, adj_y=swaps_rhs)


@step(weight=2)
def custom_split(sketch):
    x = sketch.pick(lambda shape: len(shape) > 0 and is_known(shape[-1]) and shape[-1] > 1)
    shapes = [replaced(x.shape, -1, size) for size in (1, x.shape[-1] - 1)]
    return custom(sketch, "SplitV", x, [1, -1], x.rank - 1, shapes=shapes, num_split=2)


@step(weight=1)
def pool_with_indices(sketch):
    x = sketch.input((sketch.choose(1, 2), sketch.choose(3, 4), 5, sketch.choose(1, 2)))
    taps = [1, sketch.choose(1, 2, 3), sketch.choose(2, 3), 1]
    strides = [1, sketch.choose(1, 2), sketch.choose(1, 2), 1]
    padding = sketch.choose("SAME", "VALID")
    lost = [count - 1 if padding == "VALID" else 0 for count in taps]
    shape = [math.ceil((size - less) / stride) for size, less, stride in zip(x.shape, lost, strides, strict=True)]
    attributes = {"ksize": taps, "strides": strides, "padding": padding, "include_batch_in_index": sketch.maybe()}
    results = custom(sketch, "MaxPoolWithArgmax", x, shapes=[shape] * 2, dtypes=["FLOAT32", "INT32"], **attributes)
    sketch.outputs.append(results[1])
    return results[0]


def _sparse(sketch, width):
    """A row whose first element alone is stored."""
    values = sketch.stored(sketch.numbers((1,)))
    kept = schema.DimensionMetadata(
        format="SPARSE_CSR",
        array_segments=schema.Int32Vector(values=[0, 1]),
        array_indices=schema.Int32Vector(values=[0]),
    )
    rows = schema.DimensionMetadata(format="DENSE", dense_size=1)
    values.tensor.shape = values.shape = (1, width)
    values.tensor.sparsity = schema.SparsityParameters(traversal_order=[0, 1], dim_metadata=[rows, kept])
    return values


@step(weight=4)
def operator_on_constants(sketch):
    kind = sketch.choose("CAST", "GATHER", "SQUEEZE", "SPARSE_TO_DENSE", "DENSIFY", "DEPTHWISE_CONV_2D")
    row = sketch.numbers((4,))
    if kind == "CAST":
        constant = sketch.op(kind, sketch.numbers((4,), "INT32"), dtype="FLOAT32")
    elif kind == "GATHER":
        constant = sketch.op(kind, row, [3, 0], shape=(2,))
    elif kind == "SQUEEZE":
        constant = sketch.op(kind, row[None], shape=(4,))
    elif kind == "SPARSE_TO_DENSE":
        constant = sketch.op(kind, [0, 2], [4], row[:2], np.float32(0.5), shape=(4,), dtype="FLOAT32")
    elif kind == "DENSIFY":
        constant = sketch.op(kind, _sparse(sketch, 4))
    else:
        constant = window(sketch, kind, sketch.constant(sketch.numbers((1, 2, 2, 2))), 2, 1, "SAME")
    return sketch.op("ADD", sketch.operand(constant.shape, constant=0), constant)
