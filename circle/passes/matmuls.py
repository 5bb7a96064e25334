"""Letting BATCH_MATMUL and FULLY_CONNECTED do the work of the operators around them."""

from __future__ import annotations

import itertools

from circle.ir import Operator, Shape, Tensor
from circle.ir.opcodes import Opcode
from circle.ops.shapes import at_rank, broadcast_shapes, product, without_ones
from circle.passes.reshapes import permutation
from circle.rewrite.build import Build
from circle.rewrite.driver import Pass, on
from circle.rewrite.scope import Scope

_ADJOINTS = ("adjoint_lhs", "adjoint_rhs")
_KEEP_NUM_DIMS_VERSION = 5


def _is_static(*tensors: Tensor) -> bool:
    return all(all(tensor.shape) for tensor in tensors)


def _same_matrices(first: Tensor, second: Tensor) -> bool:
    """Whether a reshape from one to the other only regroups the batch."""
    return first is second or (_is_static(first, second) and first.shape[-2:] == second.shape[-2:])


@on(Opcode.BATCH_MATMUL, must_shrink=True)
def use_adjoint(build: Build, op: Operator) -> Tensor | None:
    scope, operands, flags = build.scope, op.operands, {}
    for side, operand in enumerate(op.operands if not scope.obstacle(op) else ()):
        transposed = scope.before_reshapes(operand)
        transpose = scope.producer(transposed, Opcode.TRANSPOSE)
        rank = len(transposed.shape)
        swaps_last_two = transpose and permutation(scope, transpose) == [*range(rank - 2), rank - 1, rank - 2]
        if transpose and swaps_last_two and len(transposed.consumers) == 1 and _same_matrices(transposed, operand):
            operands[side] = build.reshape(transpose.operands[0], (*operand.shape[:-2], *operand.shape[:-3:-1]))
            flags[_ADJOINTS[side]] = not op.option(_ADJOINTS[side])
    return build.changed(op, *operands, **flags) if flags else None


@on(Opcode.BATCH_MATMUL, must_shrink=True)
def share_repeated_matrices(build: Build, op: Operator) -> Tensor | None:
    """Grouped-query attention copies each K and V for all the query heads of its group.

    Those heads are just more rows on the left: (H, G, S, D) x (H, 1, D, T) is (H, G*S, D) x (H, D, T).
    """
    scope, (lhs, rhs) = build.scope, op.operands
    copies = scope.before_reshapes(rhs)
    repeat = scope.producer(copies, Opcode.BROADCAST_TO, Opcode.TILE)
    if not repeat or scope.obstacle(op) or not _is_static(lhs, rhs, copies, repeat.operands[0]):
        return None
    source = repeat.operands[0]
    shape = at_rank(source.shape, len(copies.shape))
    repeated = [axis for axis, size in enumerate(shape) if size != copies.shape[axis]]
    if not repeated or any(size != 1 for size in shape[repeated[0] : repeated[-1] + 1]):
        return None
    if copies is rhs and repeated[-1] < len(shape) - 2 and len(source.shape) > 1:
        keeps_batch = broadcast_shapes(lhs.shape[:-2], source.shape[:-2]) == op.outputs[0].shape[:-2]
        return build.changed(op, lhs, source) if keeps_batch else None
    same_batch = without_ones(lhs.shape[:-2]) == without_ones(rhs.shape[:-2]) == without_ones(op.outputs[0].shape[:-2])
    if not same_batch or op.option("adjoint_lhs") or product(shape[repeated[-1] + 1 :]) != product(rhs.shape[-2:]):
        return None
    batch, group = shape[: repeated[0]], product(copies.shape[repeated[0] : repeated[-1] + 1])
    batch = batch if len(batch) <= 2 else (product(batch),)
    rows = build.reshape(lhs, (*batch, product((group, lhs.shape[-2])), lhs.shape[-1]))
    result = build.changed(op, rows, build.reshape(source, (*batch, *rhs.shape[-2:])))
    return build.reshape(result, op.outputs[0].shape)


@on(Opcode.RESHAPE, must_shrink=True)
def skip_batch_reshapes(build: Build, op: Operator) -> Tensor | None:
    """BATCH_MATMUL takes any number of batch dimensions, so they need not be flattened for it."""
    scope, output = build.scope, op.outputs[0]
    matmul = scope.producer(op.operands[0], Opcode.BATCH_MATMUL)
    if (
        not matmul
        or scope.obstacle(op)
        or not _is_static(*matmul.operands)
        or not _same_matrices(matmul.outputs[0], output)
    ):
        return None
    batch = output.shape[:-2]
    if len(batch) > 2 or any(product(t.shape[:-2]) != product(batch) for t in matmul.operands):
        return None
    return build.changed(matmul, *(build.reshape(t, (*batch, *t.shape[-2:])) for t in matmul.operands))


def _fully_connected_for(scope: Scope, layer: Operator, shape: Shape) -> tuple[Tensor, bool] | None:
    """An input and a `keep_num_dims` with which the layer gives this shape by itself."""
    x, (units, width) = layer.operands[0], layer.operands[1].shape
    for source, keep in itertools.product((scope.before_reshapes(x), x), (True, False)):
        result = (*source.shape[:-1], units) if keep else (product(source.shape[:-1]), units)
        if len(source.shape) > 1 and width and source.shape[-1] == width and result == shape and shape.count(None) < 2:
            return source, keep
    return None


@on(Opcode.FULLY_CONNECTED, Opcode.RESHAPE, must_shrink=True)
def skip_row_reshapes(build: Build, op: Operator) -> Tensor | None:
    """FULLY_CONNECTED flattens its input itself, and `keep_num_dims` undoes that."""
    scope = build.scope
    layer = op if op.opcode is Opcode.FULLY_CONNECTED else op.operands[0].producer
    if not layer or layer.opcode is not Opcode.FULLY_CONNECTED or not scope.is_understood(layer):
        return None
    if any(t.is_quantized for t in (layer.operands[0], *layer.outputs, *op.outputs)):
        return None
    found = _fully_connected_for(scope, layer, op.outputs[0].shape)
    if not found or (layer is op and found[0] is op.operands[0]):
        return None
    source, keep = found
    return build.changed(
        layer, source, *layer.inputs[1:], version=_KEEP_NUM_DIMS_VERSION if keep else 1, keep_num_dims=keep
    )


ADJOINTS = Pass(
    "fuse-transpose-with-batch-matmul",
    "fused {} TRANSPOSE into BATCH_MATMUL",
    "A swap of the last two axes becomes an adjoint flag.",
    [use_adjoint],
)
GROUPED_QUERIES = Pass(
    "remove-kv-broadcast",
    "removed {} broadcast(s) of K or V",
    "Grouped-query attention reads K and V without copying them.",
    [share_repeated_matrices],
)
MATMUL_RESHAPES = Pass(
    "remove-matmul-reshapes",
    "removed reshapes around {} matrix product(s)",
    "Reshapes that BATCH_MATMUL or FULLY_CONNECTED does not need are removed.",
    [skip_batch_reshapes, skip_row_reshapes],
)
