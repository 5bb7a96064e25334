from __future__ import annotations

import click

import circle
from circle.runtime.diff import structural_diff
from circle.runtime.npz import read_inputs
from circle.support.errors import CircleError, about

from .common import command, inputs_option, load_model_or_parts, say, seed_option, tolerance_option


@command("circle-diff", "model.circle fused.circle")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@inputs_option
@seed_option
@tolerance_option
def main(first: str, second: str, inputs: str | None, seed: int, tolerance: float | None) -> None:
    """Show what differs between two models, run both, and exit 1 if their results differ."""
    one, other = load_model_or_parts(first), load_model_or_parts(second)
    with about(f"{first} and {second}"):
        changes = structural_diff(one, other)
        say("operators:" if changes.operator_counts else "operators: the same counts")
        for kind, (before, after) in changes.operator_counts.items():
            say(f"  {kind}: {before} -> {after}")
        for line in changes.interface_changes or ["inputs and outputs: the same"]:
            say(line)
        values = read_inputs(inputs, one.graph.inputs, one.graph.outputs) if inputs else None
        result = circle.diff(one, other, values, seed=seed, tolerance=tolerance)
    for index, difference in enumerate(result.outputs):
        say(f"out{index} {difference.describe()}")
    if result.first_difference:
        difference, op = result.first_difference
        place = f"operator {other.graph.operators.index(op)} ({op.kind}) of {second}"
        say(f"they first part at '{difference.name}', {place}, by {difference.largest:.3g}")
    if not result.agrees:
        raise CircleError(f"{first} and {second}: their results differ")
