"""What onert's cpu back end computes rightly."""

from __future__ import annotations

from circle.analysis.shapes import ModelShapes
from circle.ir import Operator
from circle.ir.opcodes import Opcode, option_tables
from circle.ops import declaration_of
from circle.schema import Padding, TensorType
from circle.targets.forms.special import opcodes
from circle.targets.measured import onert
from circle.targets.table import Table, Verdict

TABLE = Table("onert", onert.TABLE)
# Of the operators that have no reference kernel to be compared with, onert loads only these.
_LOADED = frozenset(opcodes("BCQ_FULLY_CONNECTED BCQ_GATHER CALL CUSTOM RUN_MODEL"))


def judge(op: Operator, shapes: ModelShapes) -> Verdict | None:
    if op.opcode not in _LOADED and declaration_of(op) is None:
        return Verdict(False, f"onert has no {op.kind}")
    if op.opcode is Opcode.CONV_2D and _may_pass_for_one_product(op, shapes):
        return Verdict(True, "onert silently miscomputes a CONV_2D with SAME padding whose filter is its input's size")
    return TABLE.judge(op, shapes)


def _may_pass_for_one_product(op: Operator, shapes: ModelShapes) -> bool:
    """onert computes one position if the filter covers the input and no padding comes first, as with two taps."""
    is_well_formed = len(op.operands) >= 2 and type(op.options) is option_tables()[Opcode.CONV_2D]
    if not is_well_formed or op.option("padding") != Padding.SAME:
        return False
    x, filters = op.operands[:2]
    sizes = (shapes.get(x) or x.shape)[1:3]
    taps = (shapes.get(filters) or filters.shape)[1:3]
    if filters.dtype is not TensorType.FLOAT32 or not len(sizes) == len(taps) == 2:
        return False
    covers = all(count in (1, 2) and size in (count, None) for size, count in zip(sizes, taps, strict=True))
    strides = (op.option("stride_h"), op.option("stride_w"))
    return covers and (2, 1) in zip(taps, strides, strict=True)
