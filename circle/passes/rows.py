"""Patterns and checks for a statistic of each row, as normalisations and softmax have."""

from __future__ import annotations

from circle.ir import Tensor, dtypes
from circle.ir.opcodes import Opcode
from circle.ops.shapes import at_rank
from circle.rewrite.build import Build
from circle.rewrite.patterns import Constant, Op, Pattern, Reshaped
from circle.rewrite.scope import require


def reduced(opcode: Opcode, operand: Pattern, axes: str) -> Pattern:
    """A reduction that keeps its axes or gets them back from a reshape. `axes` names its operand."""
    return Reshaped(Op(opcode, operand, Constant(axes)))


def require_one_for_each_row(build: Build, x: Tensor, axes: Tensor, statistic: Tensor) -> None:
    """Decline unless `statistic`, made by reducing along `axes`, belongs to the rows of x's last axis."""
    require(x.dtype in dtypes.FLOATS and x.shape, f"'{x.name}' is not a tensor of floats")
    last, named = len(x.shape) - 1, {axis % len(x.shape) for axis in build.flat_value(axes).tolist()}
    others = [axis for axis in named if axis != last and x.shape[axis] != 1]
    require(last in named and not others, f"it reduces axis {min(others or named or [0])}, not just the last one")
    aligned = at_rank(statistic.shape, len(x.shape))
    require(aligned == (*x.shape[:-1], 1), f"'{statistic.name}' does not line up with the rows of '{x.name}'")
