from __future__ import annotations

import json
import sys
from typing import Any

import click

import circle
from circle.analysis.rule_files import check_rules, read_rules
from circle.reports.values import jsonable
from circle.support.text import counted
from circle.targets import TARGETS

from .common import command, say, show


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
    reports: list[dict[str, Any]] = []
    for path in models:
        findings = circle.verify(path, target=target)
        results = check_rules(wanted, path) if wanted and not any(f.code == "file" for f in findings) else []
        errors = sum(finding.severity == "error" for finding in findings)
        failures = sum(not result.holds for result in results)
        reports.append(
            {
                "file": path,
                "ok": not errors and not failures,
                "findings": [finding._asdict() for finding in findings],
                "rules": [
                    {**result.rule._asdict(), "actual": result.actual, "holds": result.holds} for result in results
                ],
            }
        )
        if not as_json:
            lines = [f"{finding.severity}: {finding.describe()}" for finding in findings] + [
                r.describe() for r in results
            ]
            counts = ((errors, "error"), (len(findings) - errors, "warning"), (failures, "failed rule"))
            tally = [counted(count, noun) for count, noun in counts if count]
            for line in [*lines, ", ".join(tally if errors or failures else ["ok", *tally])]:
                say(f"{path}: {line}")
    if as_json:
        show([json.dumps(jsonable(reports), indent=2)])
    if not all(report["ok"] for report in reports):
        sys.exit(1)
