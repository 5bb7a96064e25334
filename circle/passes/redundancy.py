"""Removing what is computed twice, stored twice, changes nothing, or is never used."""

from __future__ import annotations

import functools
from collections.abc import Hashable

from circle.ir import Operator, Tensor
from circle.ir.buffer import Buffer
from circle.ir.opcodes import Opcode
from circle.ops.shapes import broadcast_shapes
from circle.rewrite.build import Build
from circle.rewrite.driver import Pass, Rule, on, remove_unused
from circle.rewrite.scope import RESHAPES, Scope, require

_SAMPLE_BYTES = 64
_COMMUTATIVE = (Opcode.ADD, Opcode.MUL)


def _constant_key(tensor: Tensor) -> Hashable:
    """Equal for equal constants. For large ones it is only a hint, so that no weights are read."""
    buffer = tensor.buffer
    sample = (len(buffer), bytes(buffer.read(0, _SAMPLE_BYTES))) if buffer else None
    encoding = tensor.quantization, tensor.block_parameters, tensor.sparsity, tensor.compression_type
    return tensor.dtype, tensor.shape, encoding, sample


def _operand_key(tensor: Tensor | None) -> Hashable:
    is_small_constant = tensor and tensor.is_constant and len(tensor.buffer or ()) <= _SAMPLE_BYTES
    return _constant_key(tensor) if tensor and is_small_constant else tensor


@on()
def reuse_common_subexpression(build: Build, op: Operator) -> list[Tensor] | None:
    scope = build.scope
    if op.opcode is Opcode.CUSTOM:
        return None
    operands = tuple(map(_operand_key, op.inputs))
    results = tuple([(tensor.dtype, tensor.shape, tensor.quantization) for tensor in op.outputs])
    is_commutative = op.opcode in _COMMUTATIVE
    key = op.opcode, op.options, op.version, frozenset(operands) if is_commutative else operands, results
    first: Operator = scope.notes.setdefault(key, op)
    if first is op or first not in scope.graph:
        scope.notes[key] = op
        return None
    return [_reused(build, op, old, new) for old, new in zip(op.outputs, first.outputs, strict=True)]


def _reused(build: Build, op: Operator, old: Tensor, new: Tensor) -> Tensor:
    if not (build.scope.is_visible(old) and build.scope.is_visible(new)):
        return new
    # Two outputs of the model need two tensors, and a plain copy is the cheapest second one.
    can_copy = op.opcode not in RESHAPES and len(op.outputs) == 1 and new.shape.count(None) < 2 and 0 not in new.shape
    require(can_copy, "both results are outputs of the model")
    return build.reshape_operator(new, new.shape)


def remove_duplicate_constants(scope: Scope) -> list[str]:
    groups: dict[Hashable, list[Tensor]] = {}
    for tensor in scope.graph.tensors:
        if tensor.consumers and tensor.buffer and tensor.is_constant and not scope.is_visible(tensor):
            groups.setdefault(_constant_key(tensor), []).append(tensor)
    removed, digest = [], functools.cache(Buffer.digest)
    for group in groups.values():
        kept: dict[Hashable, Tensor] = {}
        is_one_buffer = len({tensor.buffer for tensor in group}) == 1
        for tensor in group:
            original = kept.setdefault(is_one_buffer or digest(tensor.buffer), tensor)
            if original is not tensor:
                scope.graph.replace_uses(tensor, original)
                scope.graph.remove_tensor(tensor)
                removed.append(tensor.name)
    return removed


def remove_dead_code(scope: Scope) -> list[str]:
    graph = scope.graph
    removed = remove_unused(scope, graph.operators)
    attached = {t for op in graph.operators for t in op.intermediates}
    attached.update(p for tensor in graph.tensors for p in tensor.block_parameters if p)
    for tensor in graph.tensors:
        if not (tensor.consumers or tensor.producer or scope.is_visible(tensor) or tensor in attached):
            graph.remove_tensor(tensor)
            removed.append(tensor.name)
    return removed


def _identity(opcode: Opcode, neutral: int, sides: tuple[int, ...]) -> Pass:
    def remove(build: Build, op: Operator) -> Tensor | None:
        for side in sides:
            constant, x = op.operands[side], op.operands[1 - side]
            value = build.scope.value(constant) if constant.is_constant else None
            if value is not None and value.size and value.flat[0] == neutral and (value == neutral).all():
                build.scope.require_no_obstacle(op)
                require(broadcast_shapes(x.shape, constant.shape) == x.shape, f"'{constant.name}' widens the result")
                return x
        return None

    summary = f"{opcode.name} with a constant {neutral} is removed."
    return Pass(
        f"remove-unnecessary-{opcode.name.lower()}", f"removed {{}} {opcode.name}", summary, [Rule(remove, [opcode])]
    )


@on(Opcode.CAST)
def remove_cast(build: Build, op: Operator) -> Tensor | None:
    (x,) = op.operands
    return x if x.dtype is op.outputs[0].dtype and not build.scope.obstacle(op) else None


IDENTITIES = (
    _identity(Opcode.ADD, 0, (1, 0)),
    _identity(Opcode.SUB, 0, (1,)),
    _identity(Opcode.MUL, 1, (1, 0)),
    _identity(Opcode.DIV, 1, (1,)),
    Pass("remove-unnecessary-cast", "removed {} CAST", "CAST to the same type is removed.", [remove_cast]),
)
COMMON_SUBEXPRESSIONS = Pass(
    "common-subexpression-elimination",
    "merged {} repeated operator(s)",
    "Equal operators on equal inputs become one.",
    [reuse_common_subexpression],
)
DUPLICATE_CONSTANTS = Pass(
    "remove-duplicate-const",
    "merged {} duplicate constant(s)",
    "Equal constants become one.",
    whole_graph=remove_duplicate_constants,
)
DEAD_CODE = Pass(
    "remove-dead-code",
    "removed {} unused operator(s) or tensor(s)",
    "What no output depends on is removed.",
    whole_graph=remove_dead_code,
)
