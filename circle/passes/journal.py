"""What the passes did and nearly did, and how that is told."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from circle.ir import Model, Operator
from circle.ir.opcodes import Opcode
from circle.passes import folding, norms, rope
from circle.rewrite.driver import Outcome, Pass
from circle.rewrite.scope import Scope
from circle.support.text import counted
from circle.targets import ONERT, Target


def _phrase(each: Pass, labels: Counter[str]) -> str:
    count = labels.total()
    text = each.report.format(count).replace("(s)", "" if count == 1 else "s")
    details = [label if len(labels) == 1 else f"{number} {label}" for label, number in sorted(labels.items()) if label]
    return f"{text} ({', '.join(details)})" if details else text


class Journal:
    def __init__(self, passes: Sequence[Pass]) -> None:
        self.rewrites: list[str] = []
        self._passes = passes
        self._labels: dict[str, Counter[str]] = {each.flag: Counter() for each in passes}
        self._misses: dict[tuple[str, Operator], tuple[Scope, Outcome]] = {}

    def made(self, each: Pass, name: str, label: str = "") -> None:
        self._labels[each.flag][label] += 1
        self.rewrites.append(f"{name}: {_phrase(each, Counter([label]))}")

    def missed(self, each: Pass, scope: Scope, outcome: Outcome) -> None:
        self._misses[each.flag, outcome.op] = scope, outcome

    def _standing_misses(self) -> list[tuple[str, Outcome]]:
        """The near misses at operators that no later rewrite took away."""
        return [(flag, outcome) for (flag, op), (scope, outcome) in self._misses.items() if op in scope.graph]

    def changes(self) -> dict[str, int]:
        return {flag: labels.total() for flag, labels in self._labels.items() if labels}

    def explanations(self) -> list[str]:
        return self.rewrites + [f"{miss.name}: {miss.text} ({flag})" for flag, miss in self._standing_misses()]

    def summary(self, before: int, after: int) -> str:
        """A pass that did nothing is mentioned only if it was the point of the run."""
        is_pinned = folding.FOLD_SHAPE_ARITHMETIC in self._passes
        asked_for = [each for each in self._passes if each.summary]
        lines = ["pinned the input shapes"] if is_pinned else []
        for each in self._passes:
            if self._labels[each.flag] or each is rope.FUSE_ROPE or asked_for == [each]:
                lines.append(_phrase(each, self._labels[each.flag]))
        if not self.rewrites and not is_pinned:
            lines.append("nothing changed")
        return ("\n" if len(lines) > 2 else "; ").join([*lines, f"{before} -> {after} operators"])

    def warnings(self, model: Model, target: Target | None) -> Iterator[str]:
        left = Counter((flag, miss.text) for flag, miss in self._standing_misses() if miss.left_for_target)
        for (flag, reason), count in left.items():
            yield f"{flag} left {counted(count, 'place')} unchanged: {reason}"
        ropes = [op for op in model.all_operators() if op.opcode is Opcode.ROPE]
        if ropes and rope.DECOMPOSE_ROPE in self._passes:
            yield f"{len(ropes)} ROPE could not be decomposed; --explain says why"
        if target:
            for verdict, count in Counter(filter(None, map(target.judge, model.all_operators()))).items():
                yield f"{verdict.reason}; the model has {count}"
            return
        verdicts = [*filter(None, map(ONERT.judge, ropes))]
        if wrong := [verdict for verdict in verdicts if verdict.is_wrong]:
            yield f"{len(wrong)} ROPE could not be made safe: {wrong[0].reason}"
        if refused := len(verdicts) - len(wrong):
            yield (
                f"onert will refuse {refused} of the {len(ropes)} ROPE: it runs only one position of "
                "float32 GPT_NEOX. Use --target onert to fuse just those"
            )
        if self._labels.get(norms.FUSE_RMS_NORM.flag):
            fused = [op for op in model.all_operators() if op.opcode is Opcode.RMS_NORM]
            for verdict, count in Counter(filter(None, map(ONERT.judge, fused))).items():
                yield f"{verdict.reason}; the model has {count}. --target onert leaves those unfused"
