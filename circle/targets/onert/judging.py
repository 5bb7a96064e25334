"""What onert's cpu back end computes rightly."""

from __future__ import annotations

from circle.analysis.shapes import ModelShapes
from circle.ir import Operator
from circle.ops import declaration_of
from circle.targets.forms.special import opcodes
from circle.targets.measured import onert
from circle.targets.table import Table, Verdict

TABLE = Table("onert", onert.TABLE)
# Of the operators that have no reference kernel to be compared with, onert loads only these.
_LOADED = frozenset(opcodes("BCQ_FULLY_CONNECTED BCQ_GATHER CALL CUSTOM RUN_MODEL"))


def judge(op: Operator, shapes: ModelShapes) -> Verdict | None:
    if op.opcode not in _LOADED and declaration_of(op) is None:
        return Verdict(False, f"onert has no {op.kind}")
    return TABLE.judge(op, shapes)
