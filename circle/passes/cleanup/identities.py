"""Removing operators that change nothing."""

from __future__ import annotations

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops.shapes import broadcast_shapes
from circle.rewrite.build import Build
from circle.rewrite.rules import Pass, on
from circle.rewrite.scope import Allow, require

_EITHER_SIDE = (1, 0)
_RIGHT_SIDE = (1,)


def _is_all(constant: Tensor, number: int, build: Build) -> bool:
    value = build.scope.value(constant) if constant.is_constant else None
    if value is None or value.size == 0 or value.flat[0] != number:
        return False
    return bool((value == number).all())


def _neutral_operand(opcode: Opcode, neutral: int, sides: tuple[int, ...]) -> Pass:
    @on(opcode, allow=[Allow.ANY_TYPE], explains=True)
    def remove(build: Build, op: Operator) -> Tensor | None:
        for side in sides:
            constant = op.operands[side]
            x = op.operands[1 - side]
            if _is_all(constant, neutral, build):
                shape = build.scope.shape(x)
                require(broadcast_shapes(shape, constant.shape) == shape, f"'{constant.name}' widens the result")
                return x
        return None

    return Pass(
        f"remove-unnecessary-{opcode.name.lower()}",
        f"removed {{}} {opcode.name}",
        f"{opcode.name} with a constant {neutral} is removed.",
        [remove],
        condition="The constant does not widen the result",
    )


@on(Opcode.CAST, allow=[Allow.ANY_TYPE])
def remove_cast(build: Build, op: Operator) -> Tensor | None:
    (x,) = op.operands
    return x if x.dtype is op.outputs[0].dtype else None


PASSES = (
    _neutral_operand(Opcode.ADD, 0, _EITHER_SIDE),
    _neutral_operand(Opcode.SUB, 0, _RIGHT_SIDE),
    _neutral_operand(Opcode.MUL, 1, _EITHER_SIDE),
    _neutral_operand(Opcode.DIV, 1, _RIGHT_SIDE),
    Pass("remove-unnecessary-cast", "removed {} CAST", "CAST to the same type is removed.", [remove_cast]),
)
