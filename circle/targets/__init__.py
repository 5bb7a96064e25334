"""The runtimes that a model can be made for: what each runs, and the rules that repair the rest."""

from __future__ import annotations

from circle.rewrite.rules import Policy
from circle.support.errors import CircleError, suggestion
from circle.targets import litert
from circle.targets.onert import ONERT, PRECAUTIONS, judging
from circle.targets.target import Target

TARGETS = {target.name: target for target in (ONERT, litert.LITERT)}
TABLES = {table.runtime: table for table in (judging.TABLE, litert.TABLE)}
# A circle file that names no target will most likely run on onert.
DEFAULT_POLICY: Policy = PRECAUTIONS


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise CircleError(f"unknown target '{name}'{suggestion(name, TARGETS)}")
    return TARGETS[name]
