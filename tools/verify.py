from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

import circle
from circle.analysis.rule_files import RuleLine, RuleResult, check_rules, read_rules
from circle.ir.findings import Finding
from circle.reports.values import jsonable
from circle.support.errors import about
from circle.support.text import counted
from circle.targets import TARGETS

from .common import command, rereadable, say, show


class _Report(NamedTuple):
    path: str
    findings: list[Finding]
    results: list[RuleResult]

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for finding in self.findings)

    @property
    def failed_rules(self) -> int:
        return sum(not result.holds for result in self.results)

    @property
    def is_ok(self) -> bool:
        return self.errors == 0 and self.failed_rules == 0

    def as_data(self) -> dict[str, Any]:
        return {
            "file": self.path,
            "ok": self.is_ok,
            "findings": [finding._asdict() for finding in self.findings],
            "rules": [{**each.rule._asdict(), "actual": each.actual, "holds": each.holds} for each in self.results],
        }

    def lines(self) -> Iterator[str]:
        for finding in self.findings:
            yield f"{finding.severity}: {finding.describe()}"
        for result in self.results:
            yield result.describe()
        counts = {"error": self.errors, "warning": len(self.findings) - self.errors, "failed rule": self.failed_rules}
        tally = [counted(count, noun) for noun, count in counts.items() if count]
        yield ", ".join(["ok", *tally] if self.is_ok else tally)


def _examine(path: str, target: str | None, rules: list[RuleLine]) -> _Report:
    if not rules:
        return _Report(path, circle.verify(path, target=target), [])
    with rereadable(path) as file, about(path):
        findings = circle.verify(file, target=target)
        is_readable = all(finding.code != "file" for finding in findings)
        return _Report(path, findings, check_rules(rules, file) if is_readable else [])


@command("circle-verify", "model.circle --target onert", "model.circle --rules test.rule")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--target", type=click.Choice(sorted(TARGETS)), help="Also report what this runtime refuses or miscomputes."
)
@click.option("--rules", metavar="FILE", help="Also check the rules in one of ONE's .rule files.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def main(models: tuple[str, ...], target: str | None, rules: str | None, as_json: bool) -> None:
    """List everything that is wrong with each MODEL. Exit 1 on an error or a failed rule."""
    wanted = read_rules(rules) if rules else []
    reports = []
    for path in models:
        report = _examine(path, target, wanted)
        reports.append(report)
        if not as_json:
            for line in report.lines():
                say(f"{path}: {line}")
    if as_json:
        show([json.dumps(jsonable([report.as_data() for report in reports]), indent=2)])
    if not all(report.is_ok for report in reports):
        sys.exit(1)
