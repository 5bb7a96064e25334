"""Running passes over a model until nothing changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from circle.analysis.structure import require_sound
from circle.editing.pinning import pin_input_shapes
from circle.ir import Model
from circle.ir.metadata import drop_positional_metadata
from circle.passes import folding, rope, select_passes
from circle.passes.journal import Journal
from circle.rewrite.driver import Driver, Pass
from circle.rewrite.scope import Scope, scopes
from circle.targets import Target, find_target

if TYPE_CHECKING:
    from circle.runtime.feeding import Inputs

_MOST_ROUNDS = 100


@dataclass
class OptimizeReport:
    """`changes` counts the rewrites of each pass that made any, by its flag."""

    operators_before: int
    operators_after: int
    changes: dict[str, int]
    summary: str
    explanations: list[str]
    warnings: list[str]
    # With `verify`, the largest difference between any result before and after.
    largest_difference: float | None = None


def optimize(
    model: Model,
    passes: str | Iterable[str] = "O1",
    *,
    target: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    verify: bool = False,
    inputs: Inputs | None = None,
    seed: int = 0,
) -> OptimizeReport:
    """Change `model` in place with the named passes: `circle2circle`'s flags, or `O1`.

    With `verify`, the model runs before and after, on `inputs` or on seeded ones. A difference
    raises `CircleError` and leaves the model as it was.
    """
    chosen = select_passes([passes] if isinstance(passes, str) else list(passes))
    runtime = None if target is None else find_target(target)
    require_sound(model)
    if not verify:
        return _optimize(model, chosen, runtime, input_shapes)
    from circle.ir import copy_model
    from circle.runtime.diff import require_same_results

    candidate = copy_model(model)
    report = _optimize(candidate, chosen, runtime, input_shapes)
    differences = require_same_results(model, candidate, inputs, seed)
    report.largest_difference = max((difference.largest for difference in differences), default=0.0)
    report.warnings += [f"'{each.name}' is only partly verified: {each.remark}" for each in differences if each.remark]
    vars(model).update(vars(candidate))
    return report


def _count(model: Model) -> int:
    return sum(len(graph.operators) for graph in model.graphs)


def _optimize(
    model: Model, chosen: list[Pass], target: Target | None, input_shapes: Mapping[str, Sequence[int]] | None
) -> OptimizeReport:
    passes = [folding.FOLD_SHAPE_ARITHMETIC, *chosen] if input_shapes else list(chosen)
    if (passes or target) and rope.DECOMPOSE_ROPE not in passes:
        passes.append(rope.GUARD_ROPE)
    if passes:
        model.require_supported("cannot change a model that has")
    if input_shapes:
        pin_input_shapes(model, input_shapes)
    before, journal = _count(model), Journal(passes)
    warnings: list[str] = []
    if passes:
        with scopes(model) as each_scope:
            for scope in each_scope:
                _run_until_stable(scope, passes, target, journal)
            warnings += journal.warnings(model, target)
    if journal.rewrites or input_shapes:
        warnings += drop_positional_metadata(model)
    after = _count(model)
    return OptimizeReport(
        before, after, journal.changes(), journal.summary(before, after), journal.explanations(), warnings
    )


def _run_until_stable(scope: Scope, passes: Sequence[Pass], target: Target | None, journal: Journal) -> None:
    driver, quiet = Driver(scope, target), 0
    for each in list(passes) * _MOST_ROUNDS:
        made = len(journal.rewrites)
        for name in each.whole_graph(scope) if each.whole_graph else ():
            journal.made(each, name)
        for outcome in driver.sweep(each.rules) if each.rules else ():
            if outcome.applied:
                journal.made(each, outcome.name, outcome.text)
            else:
                journal.missed(each, scope, outcome)
        quiet = quiet + 1 if len(journal.rewrites) == made else 0
        if quiet == len(passes):
            return
