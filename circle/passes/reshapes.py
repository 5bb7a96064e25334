"""Shortening chains of operators that only rearrange a tensor."""

from __future__ import annotations

from collections.abc import Callable

from circle.ir import Operator, Shape, Tensor
from circle.ir.opcodes import Opcode
from circle.ops.shapes import product
from circle.rewrite.axes import LeadingAxes, slice_index
from circle.rewrite.build import Build
from circle.rewrite.driver import Pass, Rule, on
from circle.rewrite.scope import RESHAPES, Scope

# An axis as runs of (size, stride) in the first tensor of a chain, outermost first.
Runs = list[tuple[int, int]]


def _is_plain(scope: Scope, op: Operator) -> bool:
    """Whether a RESHAPE with a constant shape could give the operator's output."""
    shape = op.outputs[0].shape
    return shape.count(None) < 2 and 0 not in shape and not scope.obstacle(op)


def permutation(scope: Scope, op: Operator) -> list[int] | None:
    value = scope.value(op.operands[1])
    return None if value is None else [axis % value.size for axis in value.ravel().tolist()]


@on(Opcode.RESHAPE)
def merge_reshapes(build: Build, op: Operator) -> Tensor | None:
    scope, x = build.scope, op.operands[0]
    if not scope.producer(x, *RESHAPES) or not _is_plain(scope, op):
        return None
    return _as_reshape(build, op, scope.before_reshapes(x))


@on(Opcode.RESHAPE)
def remove_identity_reshape(build: Build, op: Operator) -> Tensor | None:
    x = op.operands[0]
    return x if x.shape == op.outputs[0].shape and _is_plain(build.scope, op) else None


def _as_reshape(build: Build, op: Operator, x: Tensor) -> Tensor:
    output, scope = op.outputs[0], build.scope
    needs_operator = scope.is_visible(output) and (scope.is_visible(x) or not x.producer)
    return x if x.shape == output.shape and not needs_operator else build.reshape_operator(x, output.shape)


@on(Opcode.TRANSPOSE)
def merge_transposes(build: Build, op: Operator) -> Tensor | None:
    scope, x = build.scope, op.operands[0]
    order = None if scope.obstacle(op) else permutation(scope, op)
    before = scope.producer(x, Opcode.TRANSPOSE)
    earlier = before and permutation(scope, before)
    if order is None:
        return None
    if before and earlier:
        x, order = before.operands[0], [earlier[axis] for axis in order]
    if order == sorted(order):
        return _as_reshape(build, op, x) if _is_plain(scope, op) else x
    return build.op(Opcode.TRANSPOSE, x, order) if earlier else None


def _regroup(axes: list[Runs], shape: Shape) -> list[Runs] | None:
    """The same elements in the same order, cut into other axes; None if a cut falls inside a run."""
    runs: Runs = []
    for size, stride in (run for axis in axes for run in axis if run[0] != 1):
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    result: list[Runs] = []
    for wanted in shape:
        result.append([])
        while wanted and wanted > 1:
            size, stride = runs.pop(0)
            if size > wanted and size % wanted == 0:
                runs.insert(0, (size // wanted, stride))
                size, stride = wanted, stride * (size // wanted)
            if wanted % size:
                return None
            result[-1].append((size, stride))
            wanted //= size
    return result


@on(Opcode.TRANSPOSE)
def cancel_transposes(build: Build, op: Operator) -> Tensor | None:
    """TRANSPOSE, RESHAPE, TRANSPOSE that together leave every element where it was."""
    scope, middle = build.scope, op.operands[0]
    first = scope.producer(scope.before_reshapes(middle), Opcode.TRANSPOSE)
    if not first or not _is_plain(scope, op) or None in first.operands[0].shape + middle.shape:
        return None
    source = first.operands[0]
    count = product(source.shape) or 0
    axes: list[Runs] | None = [[(count, 1)]]
    for transpose in (first, op):
        order, axes = permutation(scope, transpose), axes and _regroup(axes, transpose.operands[0].shape)
        if not order or not axes:
            return None
        axes = [axes[axis] for axis in order]
    return _as_reshape(build, op, source) if axes and _regroup(axes, (count,)) == [[(count, 1)]] else None


def _moves_only_ones(scope: Scope, op: Operator) -> bool:
    order = permutation(scope, op)
    moved = [axis for axis in order or () if op.operands[0].shape[axis] != 1]
    return order is not None and moved == sorted(moved)


def _takes_everything(scope: Scope, op: Operator) -> bool:
    x, index, axes = op.operands[0], slice_index(scope, op), LeadingAxes(scope)
    entries = enumerate(entry for entry in index or () if entry is not None)
    return index is not None and all(
        axes.is_whole(entry, x, axis) or (isinstance(entry, int) and x.shape[axis] == 1) for axis, entry in entries
    )


def _substitute(opcode: Opcode, condition: str, applies: Callable[[Scope, Operator], bool] = lambda *_: True) -> Pass:
    def substitute(build: Build, op: Operator) -> Tensor | None:
        if not _is_plain(build.scope, op) or not applies(build.scope, op):
            return None
        return build.reshape_operator(op.operands[0], op.outputs[0].shape)

    flag = f"substitute-{opcode.name.lower().replace('_', '-')}-to-reshape"
    return Pass(
        flag,
        f"turned {{}} {opcode.name} into RESHAPE",
        f"{opcode.name}{condition} becomes RESHAPE.",
        [Rule(substitute, [opcode])],
    )


SUBSTITUTIONS = (
    _substitute(Opcode.SQUEEZE, ""),
    _substitute(Opcode.EXPAND_DIMS, ""),
    _substitute(Opcode.PACK, " of one tensor", lambda _, op: len(op.inputs) == 1),
    _substitute(Opcode.STRIDED_SLICE, " that takes everything", _takes_everything),
    _substitute(Opcode.TRANSPOSE, " that moves only dimensions of 1", _moves_only_ones),
)
MERGE_RESHAPES = Pass(
    "remove-redundant-reshape", "merged {} RESHAPE", "A chain of reshapes becomes one.", [merge_reshapes]
)
IDENTITY_RESHAPES = Pass(
    "remove-unnecessary-reshape",
    "removed {} RESHAPE",
    "RESHAPE to the same shape is removed.",
    [remove_identity_reshape],
)
MERGE_TRANSPOSES = Pass(
    "remove-redundant-transpose",
    "merged {} TRANSPOSE",
    "A chain of transposes becomes one, or none.",
    [merge_transposes],
)
CANCEL_TRANSPOSES = Pass(
    "remove-unnecessary-transpose",
    "cancelled {} pair(s) of TRANSPOSE",
    "Transposes that undo each other around a RESHAPE are removed.",
    [cancel_transposes],
)
