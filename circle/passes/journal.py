"""What the passes did and nearly did, and how that is told."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from circle.ir import Model, Operator
from circle.rewrite.driver import Outcome
from circle.rewrite.rules import Pass
from circle.support.text import counted


class _Rewrite(NamedTuple):
    made_by: Pass
    name: str
    label: str


def _phrase(each: Pass, labels: Counter[str]) -> str:
    """Such as "fused 2 RoPE (1 GPT_J, 1 GPT_NEOX)"."""
    count = labels.total()
    text = each.report.format(count).replace("(s)", "" if count == 1 else "s")
    details = [label if len(labels) == 1 else f"{number} {label}" for label, number in sorted(labels.items()) if label]
    return f"{text} ({', '.join(details)})" if details else text


class Journal:
    def __init__(self, passes: Sequence[Pass]) -> None:
        self.warnings: list[str] = []
        self._passes = passes
        self._rewrites: list[_Rewrite] = []
        self._labels: dict[str, Counter[str]] = {each.flag: Counter() for each in passes}
        self._misses: dict[tuple[str, Operator], Outcome] = {}

    @property
    def rewrite_count(self) -> int:
        return len(self._rewrites)

    def made(self, each: Pass, name: str, label: str = "") -> None:
        self._labels[each.flag][label] += 1
        self._rewrites.append(_Rewrite(each, name, label))

    def record(self, each: Pass, outcome: Outcome) -> None:
        if outcome.applied:
            self.made(each, outcome.name, outcome.text)
        else:
            self._misses[each.flag, outcome.op] = outcome

    def close(self, model: Model) -> None:
        """Forget the near misses at operators that a later rewrite took away, and warn of what is left undone."""
        self._misses = {key: miss for key, miss in self._misses.items() if miss.op in miss.graph}
        vetoed = Counter((flag, miss.text) for (flag, _), miss in self._misses.items() if miss.left_for_target)
        for (flag, reason), count in vetoed.items():
            self.warnings.append(f"{flag} left {counted(count, 'place')} unchanged: {reason}")
        remaining = Counter(op.opcode for op in model.all_operators())
        for each in self._passes:
            if each.caveat and self._labels[each.flag]:
                self.warnings.append(f"{each.flag} {each.caveat}")
            if each.removes is not None and remaining[each.removes]:
                self.warnings.append(f"{remaining[each.removes]} {each.removes.name} could not be decomposed")

    def changes(self) -> dict[str, int]:
        return {flag: labels.total() for flag, labels in self._labels.items() if labels}

    def explanations(self) -> list[str]:
        made = [f"{each.name}: {_phrase(each.made_by, Counter([each.label]))}" for each in self._rewrites]
        return made + [f"{miss.name}: {miss.text} ({flag})" for (flag, _), miss in self._misses.items()]

    def summary_lines(self, named: Collection[str] = ()) -> list[str]:
        """A line for each pass that did something, or was asked for by name."""
        reported = [each for each in self._passes if self._labels[each.flag] or each.flag in named]
        return [_phrase(each, self._labels[each.flag]) for each in reported]
