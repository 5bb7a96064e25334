"""What full-integer quantization did."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from circle.quantization.report import QuantizeReport
from circle.support.text import columns, counted, printable


class OperatorReport(NamedTuple):
    """`reason` says why an operator stays in float, or has one scale for its weights against the request."""

    name: str
    kind: str
    dtype: str
    reason: str | None


@dataclass
class IntegerReport(QuantizeReport):
    operators: list[OperatorReport] = field(default_factory=list)
    # How many QUANTIZE and DEQUANTIZE operators were added.
    conversions: int = 0

    @property
    def summary(self) -> str:
        """How many operators have each type, and those that do not have the one that was asked for."""
        counts = Counter(each.dtype for each in self.operators)
        totals = [f"{counted(count, 'operator')} in {dtype}" for dtype, count in counts.items()]
        lines = [", ".join([*totals, counted(self.conversions, "conversion")])]
        exceptions: dict[tuple[str, str, str], list[str]] = {}
        for each in self.operators:
            if each.reason:
                exceptions.setdefault((each.dtype, each.kind, each.reason), []).append(each.name)
        for (dtype, kind, reason), names in exceptions.items():
            what = dtype if dtype == "float32" else "one scale for the weights"
            others = f" and {counted(len(names) - 1, 'other')}" if len(names) > 1 else ""
            lines.append(printable(f"{what} for {kind} '{names[0]}'{others}: {reason}"))
        return "\n".join([*self.repairs, *lines])

    @property
    def explanations(self) -> list[str]:
        """A line for each operator."""
        return columns([[each.dtype, each.kind, printable(each.name), each.reason or ""] for each in self.operators])
