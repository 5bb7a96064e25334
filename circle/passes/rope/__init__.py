"""Fusing rotary position embeddings into ROPE, and taking ROPE apart again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops.rope import turn
from circle.passes.rope.memory import remembered_rotation
from circle.passes.rope.recognition import Rotation
from circle.passes.rope.writing import write_rope, write_rotation
from circle.rewrite.build import Build
from circle.rewrite.driver import Pass, on
from circle.rewrite.scope import Declined, Scope, require
from circle.rewrite.tracer import FOLLOWED, Rows
from circle.schema import RoPEMode
from circle.targets import ONERT, TARGETS, has_one_row

_SUMS = (Opcode.ADD, Opcode.SUB)
_JOINS = (Opcode.CONCATENATION, Opcode.PACK)
_REORDERINGS = (Opcode.GATHER, Opcode.TRANSPOSE)
_WIDEST = 1 << 14
_LOOK_BACK = 8


def _leads_to_a_sum_of_products(tensor: Tensor, wanted: Sequence[Opcode] = _SUMS) -> bool:
    """A quick look that spares most operators the full search."""
    for _ in range(_LOOK_BACK):
        op = tensor.producer
        if op is None or not any(op.inputs):
            return False
        if op.opcode in wanted:
            return wanted is not _SUMS or all(_leads_to_a_sum_of_products(t, (Opcode.MUL,)) for t in op.operands)
        if op.opcode not in FOLLOWED:
            return False
        first = op.inputs[0]
        tensor = first if first and not first.is_constant else op.operands[-1]
    return False


def _pair_width(tensor: Tensor) -> int | None:
    """The width of a row, if the last axes are a view of it as (pairs, 2) or (2, half)."""
    last = [size for size in tensor.shape if size != 1][-2:]
    return math.prod(size or 0 for size in last) or None if len(last) == 2 and 2 in last else None


def _merges(op: Operator, width: int | None) -> bool:
    last = op.outputs[0].shape[-1:] if op.opcode is Opcode.RESHAPE and op.outputs else ()
    return bool(width and last and last[0] and last[0] % width == 0)


def _widths(scope: Scope, op: Operator) -> list[int | None]:
    """The row widths at which an operator's result might be a rotation, likeliest first."""
    output, source = op.outputs[0], op.operands[0]
    if op.opcode is Opcode.RESHAPE:
        made_by = source.producer.opcode if source.producer else None
        if made_by not in (*_SUMS, *_JOINS, *_REORDERINGS) or not _merges(op, _pair_width(source)):
            return []
        return [_pair_width(source), *([2] if source.shape[-1] == 2 else [])]
    if op.opcode in _REORDERINGS and not scope.producer(scope.before_reshapes(source), *_JOINS):
        return []
    users = [user for user in output.consumers if user.opcode is not Opcode.SHAPE]
    is_merged = any(_merges(user, _pair_width(output)) for user in users)
    is_view = op.opcode is Opcode.PACK or (is_merged and output.shape[-1] == 2)
    if is_view and is_merged and len(users) == 1 and not scope.is_visible(output):
        return []  # The RESHAPE that follows is the better place to start from.
    return [*([_pair_width(output)] if is_view else []), *output.shape[-1:]]


def _first_rotation(scope: Scope, attempts: Sequence[Sequence[Rows]]) -> tuple[int, Rotation] | None:
    reason = None
    for number, parts in enumerate(attempts):
        width = sum(part.width for part in parts)
        try:
            if width % 2 == 0 and 0 < width <= _WIDEST and (rotation := remembered_rotation(scope, parts)):
                return number, rotation
        except Declined as declined:
            reason = reason or declined
    if reason:
        raise reason
    return None


@on(*_SUMS, *_JOINS, *_REORDERINGS, Opcode.RESHAPE)
def fuse_rotation(build: Build, op: Operator) -> Tensor | None:
    output = op.outputs[0]
    if 0 in output.shape or not _leads_to_a_sum_of_products(output):
        return None
    found = _first_rotation(build.scope, [[Rows(output, width)] for width in _widths(build.scope, op) if width])
    if not found:
        return None
    build.label = found[1].mode.name
    return write_rotation(build, found[1], output.shape)


@on(Opcode.CONCATENATION)
def fuse_rotation_beside_other_columns(build: Build, op: Operator) -> Tensor | None:
    """join(a*c - b*s, b*c + a*s, rest): a partial rotation, or several, joined all at once."""
    parts, shape = op.operands, op.outputs[0].shape
    if len(parts) < 3 or op.option("axis") not in (-1, len(shape) - 1) or 0 in shape or build.scope.obstacle(op):
        return None
    starts = [
        start
        for start, (first, second) in enumerate(itertools.pairwise(parts))
        if first.shape == second.shape
        and first.shape[-1:] != (None,)
        and all(map(_leads_to_a_sum_of_products, (first, second)))
    ]
    found = _first_rotation(
        build.scope, [[Rows(t, (t.shape or (0,))[-1] or 0) for t in parts[i : i + 2]] for i in starts]
    )
    if not found:
        return None
    start, rotation = starts[found[0]], found[1]
    build.label = rotation.mode.name
    rotated = write_rotation(build, rotation, (*parts[start].shape[:-1], rotation.width))
    return build.changed(op, *parts[:start], rotated, *parts[start + 2 :])


def _decompose(build: Build, op: Operator) -> Tensor:
    (x, sin, cos), mode = op.operands, op.option("mode")
    width = x.shape[-1] or 0
    build.scope.require_no_obstacle(op)
    require(width, "the last dimension is unknown")
    if mode is RoPEMode.GPT_NEOX and len(x.shape) <= 5:  # Runtimes slice no higher rank.
        first, second = build.columns(x, 0, width // 2), build.columns(x, width // 2, width)
        turned = build.op(Opcode.CONCATENATION, build.op(Opcode.NEG, second), first, axis=len(x.shape) - 1)
    else:
        partners, signs = turn(width, mode)
        swapped = build.op(Opcode.GATHER, x, partners.tolist(), axis=len(x.shape) - 1)
        turned = build.op(Opcode.MUL, swapped, build.constant(signs, x.dtype))
    return build.op(Opcode.ADD, build.op(Opcode.MUL, x, cos), build.op(Opcode.MUL, turned, sin))


@on(Opcode.ROPE)
def decompose_rope(build: Build, op: Operator) -> Tensor:
    build.label = op.option("mode").name
    return _decompose(build, op)


@on(Opcode.ROPE)
def make_rope_safe(build: Build, op: Operator) -> Tensor | None:
    """A ROPE that came in the file gets the care that a new one gets."""
    verdicts = [v for target in ([build.target] if build.target else TARGETS.values()) if (v := target.judge(op))]
    if not any(build.target or verdict.is_wrong for verdict in verdicts) or build.scope.obstacle(op):
        return None
    (x, sin, cos), mode = op.operands, op.option("mode")
    can_run = mode is RoPEMode.GPT_NEOX and all(has_one_row(t) and t.shape[-1:] == x.shape[-1:] for t in (sin, cos))
    if build.target and not can_run:
        build.label = f"decomposed for {build.target.name}"
        return _decompose(build, op)
    build.label = f"in the form that {ONERT.name} " + ("runs" if build.target else "refuses, not miscomputes")
    return write_rope(build, x, sin, cos, mode, op.outputs[0].shape)


FUSE_ROPE = Pass(
    "fuse-rope",
    "fused {} RoPE",
    "Rotary position embeddings, in any spelling, become ROPE.",
    [fuse_rotation, fuse_rotation_beside_other_columns],
)
DECOMPOSE_ROPE = Pass("decompose-rope", "decomposed {} ROPE", "ROPE becomes ordinary operators.", [decompose_rope])
GUARD_ROPE = Pass("guard-rope", "rewrote {} ROPE", "", [make_rope_safe])
