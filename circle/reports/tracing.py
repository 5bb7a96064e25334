"""Watching a run: a line for each operator, and the time by opcode."""

from __future__ import annotations

from collections import Counter

import numpy as np

from circle.ir.arrays import Array
from circle.runtime.plan import Step
from circle.support.text import columns, printable, shape_text


def _numbers(value: Array) -> Array | None:
    if value.dtype.kind in "OSUc" or value.dtype.names or not value.size:
        return None
    return value if value.dtype.kind in "fiu" else value.astype(np.float32)


def value_range(value: Array) -> str:
    numbers = _numbers(value)
    return "-" if numbers is None else f"{numbers.min():.4g} .. {numbers.max():.4g}"


class Trace:
    """Describes steps, and marks the first that gives a NaN and the first that gives an infinity."""

    def __init__(self) -> None:
        self._unseen = {"NaN": np.isnan, "infinity": np.isinf}

    def line(self, step: Step) -> str:
        inputs, outputs = (
            ", ".join(["-" if value is None else shape_text(value.shape) for value in values])
            for values in (step.inputs, step.outputs)
        )
        results = [numbers for value in step.outputs if (numbers := _numbers(value)) is not None]
        firsts = [name for name, test in self._unseen.items() if any(test(numbers).any() for numbers in results)]
        for name in firsts:
            del self._unseen[name]
        ranges, mark = (
            ", ".join(map(value_range, step.outputs)),
            f"  <-- first {' and '.join(firsts)}" if firsts else "",
        )
        return printable(f"{step.operator.name}  {step.operator.kind}  {inputs} -> {outputs}  range {ranges}{mark}")


class Profile:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}

    def add(self, step: Step) -> None:
        kind = step.operator.kind
        self._counts[kind] += 1
        # The time of IF and WHILE is that of their subgraphs' operators, which come by themselves.
        self._seconds[kind] = self._seconds.get(kind, 0) + (0 if step.operator.subgraphs else step.seconds)

    def table(self) -> list[str]:
        total = sum(self._seconds.values())
        entries = [(kind, self._counts[kind], seconds) for kind, seconds in self._seconds.items()]
        entries = [*sorted(entries, key=lambda entry: -entry[2]), ("total", self._counts.total(), total)]
        rows = [[printable(k), str(n), f"{s * 1e3:.3f} ms", f"{s / (total or 1):.1%}"] for k, n, s in entries]
        return columns([["opcode", "runs", "time", "share"], *rows], right=(1, 2, 3))
