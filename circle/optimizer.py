"""Optimizing a model: pinning its shapes, running passes, and checking that its results stay."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from circle.analysis.structure import require_sound
from circle.editing.pinning import pin_input_shapes
from circle.ir import Model, copy_model
from circle.ir.metadata import drop_positional_metadata
from circle.ir.snapshot import restored_on_error
from circle.passes import flag_of, select_passes
from circle.passes.cleanup.folding import FOLD_SHAPE_ARITHMETIC
from circle.passes.journal import Journal
from circle.passes.pipeline import run_passes
from circle.rewrite.rules import Pass
from circle.targets import DEFAULT_POLICY, find_target

if TYPE_CHECKING:
    from circle.runtime.feeding import Inputs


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
    names = [passes] if isinstance(passes, str) else list(passes)
    if not verify:
        return _optimize(model, names, target, input_shapes)
    from circle.runtime.diff import require_same_results

    require_sound(model)
    original = copy_model(model)
    with restored_on_error(model):
        report = _optimize(model, names, target, input_shapes)
        differences = require_same_results(original, model, inputs, seed)
    report.largest_difference = max((difference.largest for difference in differences), default=0.0)
    report.warnings += [f"'{each.name}' is only partly verified: {each.remark}" for each in differences if each.remark]
    return report


def _optimize(
    model: Model, names: list[str], target: str | None, input_shapes: Mapping[str, Sequence[int]] | None
) -> OptimizeReport:
    passes: list[Pass] = select_passes(names)
    policy = DEFAULT_POLICY if target is None else find_target(target)
    require_sound(model)
    before = _operator_count(model)
    journal = Journal([])
    if passes or target or input_shapes:
        model.require_supported("cannot change a model that has")
        if input_shapes:
            pin_input_shapes(model, input_shapes)
            passes.insert(0, FOLD_SHAPE_ARITHMETIC)
        journal = run_passes(model, passes, policy)
    lines = journal.summary_lines(named=set(map(flag_of, names)))
    if input_shapes:
        lines.insert(0, "pinned the input shapes")
        journal.warnings += drop_positional_metadata(model)
    elif not journal.rewrite_count:
        lines.append("nothing changed")
    after = _operator_count(model)
    separator = "\n" if len(lines) > 2 else "; "
    summary = separator.join([*lines, f"{before} -> {after} operators"])
    return OptimizeReport(before, after, journal.changes(), summary, journal.explanations(), journal.warnings)


def _operator_count(model: Model) -> int:
    return sum(len(graph.operators) for graph in model.graphs)
