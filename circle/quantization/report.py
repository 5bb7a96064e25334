"""What quantizing did."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from circle.support.text import columns, counted, printable, shape_text, size_text


class WeightReport(NamedTuple):
    """`reason` says why `form` is not the one that was asked for."""

    name: str
    shape: tuple[int, ...]
    form: str
    bytes_before: int
    bytes_after: int
    reason: str | None


@dataclass
class QuantizeReport:
    target: str
    weights: list[WeightReport] = field(default_factory=list)
    # What else had to be rewritten for the target.
    repairs: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """A table of forms and sizes, and why any weights have another form than was asked for."""
        rows = [["form", "weights", "before", "after"]]
        for form in dict.fromkeys(weight.form for weight in self.weights):
            rows.append(_totals(form, [weight for weight in self.weights if weight.form == form]))
        if len(rows) != 2:
            rows.append(_totals("all", self.weights))
        return "\n".join([*columns(rows, right=(1, 2, 3)), *self._exceptions(), *self.repairs])

    @property
    def explanations(self) -> list[str]:
        """A line for each weight."""
        return columns(
            [
                [each.form, shape_text(each.shape), size_text(each.bytes_after), printable(_with_reason(each))]
                for each in self.weights
            ],
            right=(2,),
        )

    def _exceptions(self) -> list[str]:
        excepted = [weight for weight in self.weights if weight.reason]
        counts = Counter((weight.form, weight.reason) for weight in excepted)
        lines = []
        for (form, reason), count in counts.items():
            first = next(weight for weight in excepted if (weight.form, weight.reason) == (form, reason))
            others = f" and {counted(count - 1, 'other')}" if count > 1 else ""
            lines.append(printable(f"{form} for '{first.name}'{others}: {reason}"))
        return lines


def _totals(title: str, weights: list[WeightReport]) -> list[str]:
    before = sum(weight.bytes_before for weight in weights)
    after = sum(weight.bytes_after for weight in weights)
    return [title, str(len(weights)), size_text(before), size_text(after)]


def _with_reason(weight: WeightReport) -> str:
    return f"{weight.name} ({weight.reason})" if weight.reason else weight.name
