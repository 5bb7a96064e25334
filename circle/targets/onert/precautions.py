"""Output that names no target. It may be something that onert refuses, but never something that it miscomputes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Model
from circle.ir.opcodes import Opcode
from circle.rewrite.rules import Edit, Policy
from circle.targets.onert.limits import judge
from circle.targets.onert.rope import GUARD_ROPE, safe_spelling
from circle.targets.target import Verdict, new_verdicts


class Precautions(Policy):
    def __init__(self) -> None:
        self.passes = [GUARD_ROPE]
        self.spellings = {Opcode.ROPE: safe_spelling}

    def objection(self, facts: Facts, edit: Edit) -> str | None:
        """Only silence is ruled out: a refusal is something that users see."""
        verdicts = new_verdicts(judge, facts, edit)
        is_silent = verdicts and all(verdict.is_wrong for verdict in verdicts)
        return verdicts[-1].reason if is_silent else None

    def warnings(self, facts: Facts, changes: Mapping[str, int]) -> Iterator[str]:
        ropes = _verdicts(facts, Opcode.ROPE)
        wrong = [verdict for verdict in ropes if verdict and verdict.is_wrong]
        refused = [verdict for verdict in ropes if verdict and not verdict.is_wrong]
        if wrong:
            yield f"{len(wrong)} ROPE could not be made safe: {wrong[0].reason}"
        if refused:
            yield (
                f"onert will refuse {len(refused)} of the {len(ropes)} ROPE: it runs only one position of "
                "float32 GPT_NEOX. Use --target onert to fuse just those"
            )
        if "fuse-rmsnorm" in changes:
            for verdict, count in Counter(filter(None, _verdicts(facts, Opcode.RMS_NORM))).items():
                yield f"{verdict.reason}; the model has {count}. --target onert leaves those unfused"


def _verdicts(facts: Facts, opcode: Opcode) -> list[Verdict | None]:
    return [judge(op, facts.shapes) for op in facts.model.all_operators() if op.opcode is opcode]


def silent_rope_faults(model: Model) -> Iterator[str]:
    """A warning for each ROPE that onert would miscompute, in a model that is written as it was described."""
    ropes = [op for op in model.all_operators() if op.opcode is Opcode.ROPE]
    if not ropes:
        return
    shapes = ModelShapes(model)
    for op in ropes:
        verdict = judge(op, shapes)
        if verdict and verdict.is_wrong:
            yield f"'{op.name}': {verdict.reason}"
