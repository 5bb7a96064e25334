"""Everything that is wrong with a model or a file, in itself and for a runtime."""

from __future__ import annotations

from circle.analysis.structure import structure_findings
from circle.analysis.verifier import check_model
from circle.files.importer import load_damaged
from circle.ir import Model
from circle.ir.findings import Finding
from circle.support.errors import CircleError, StrPath
from circle.targets import find_target


def verify(model: Model | StrPath, *, target: str | None = None) -> list[Finding]:
    """The errors and warnings for a model or a file. With `target`, also what that runtime cannot run."""
    runtime = None if target is None else find_target(target)
    damage: list[Finding] = []
    if not isinstance(model, Model):
        try:
            model, damage = load_damaged(model)
        except CircleError as error:
            return [Finding("error", "file", "file", str(error).removeprefix(f"{model}: "))]
    findings = check_model(model, damage)
    if runtime and not any(structure_findings(model)):
        findings += runtime.findings(model)
    return findings
