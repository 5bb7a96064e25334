from __future__ import annotations

from collections.abc import Iterable

import click

from circle.analysis.structure import structure_findings
from circle.files.importer import load_damaged
from circle.reports import listing
from circle.reports.selection import Selection
from circle.support.errors import about
from circle.support.text import printable

from .common import command, show, signature_option, warn

_RATE = click.FloatRange(0, min_open=True)
_MOST_WARNINGS = 20
_OF_WHOLE_GRAPHS = ("summary", "json", "cost")


@command(
    "circle-dump",
    "model.circle --summary",
    "model.circle --match layers_12_ --context 2",
    "model.circle --dot | dot -Tsvg > model.svg",
)
@click.argument("path", metavar="MODEL")
@click.option("--summary", is_flag=True, help="Inputs, outputs, operator counts and sizes.")
@click.option("--operators", is_flag=True, help="One opcode a line.")
@click.option("--json", is_flag=True, help="The full listing as JSON.")
@click.option("--kernels", is_flag=True, help="Each distinct opcode with its types, shapes and byte strides.")
@click.option("--cost", is_flag=True, help="Estimated FLOPs and bytes moved.")
@click.option(
    "--peak-gflops", type=_RATE, metavar="N", help="With --bandwidth-gbps, adds a roofline latency to --cost."
)
@click.option("--bandwidth-gbps", type=_RATE, metavar="N", help="Memory bandwidth in gigabytes a second.")
@click.option("--dot", is_flag=True, help="A drawing for Graphviz.")
@click.option(
    "--match",
    "pattern",
    metavar="PATTERN",
    help="Only operators whose name, or an operand's, holds this text, shell pattern or regular expression.",
)
@click.option("--context", type=click.IntRange(0), metavar="N", help="With --match, also N steps before and after.")
@signature_option
def main(
    path: str,
    peak_gflops: float | None,
    bandwidth_gbps: float | None,
    pattern: str | None,
    context: int | None,
    signature: str | None,
    **views: bool,
) -> None:
    """Show what is in a circle or TFLite MODEL, even if its graph is invalid."""
    if (peak_gflops is None) != (bandwidth_gbps is None):
        raise click.UsageError("--peak-gflops and --bandwidth-gbps go together")
    rates = None
    if peak_gflops is not None and bandwidth_gbps is not None:
        rates = (peak_gflops, bandwidth_gbps)
        views["cost"] = True
    if context is not None and pattern is None:
        raise click.UsageError("--context goes with --match")
    view = _chosen_view(views)
    if pattern is not None and view in _OF_WHOLE_GRAPHS:
        raise click.UsageError(f"--match does not go with --{view}")
    model, damage = load_damaged(path)
    with about(path):
        lines = list(_view(Selection(model, signature, pattern, context or 0), path, view, rates))
    problems = [finding.describe() for finding in (*damage, *structure_findings(model))]
    problems += [f"not shown: {part}" for part in model.unsupported]
    for problem in problems[:_MOST_WARNINGS]:
        warn(f"{path}: {problem}")
    show(lines)


def _chosen_view(views: dict[str, bool]) -> str:
    chosen = [name for name, is_set in views.items() if is_set]
    if len(chosen) > 1:
        raise click.UsageError(f"choose one of --{' and --'.join(chosen)}")
    return chosen[0] if chosen else "listing"


def _view(selection: Selection, title: str, view: str, rates: tuple[float, float] | None) -> Iterable[str]:
    model = selection.model
    signature = selection.signature
    # Each view is imported when it is asked for: the listing must not wait for NumPy.
    match view:
        case "summary":
            return listing.summary(model, title, signature)
        case "operators":
            return [printable(op.kind) for op in selection.operators()]
        case "json":
            import json

            from circle.reports.data import as_data

            return [json.dumps(as_data(model, signature))]
        case "kernels":
            from circle.reports.kernels import kernel_list

            return kernel_list(selection)
        case "cost":
            from circle.reports.cost import Machine, cost_table

            return cost_table(model, Machine(*rates) if rates else None, signature)
        case "dot":
            from circle.reports.dot import MOST_OPERATORS, dot_graph

            count = len(selection.operators())
            if count > MOST_OPERATORS:
                warn(f"{count:,} operators are more than Graphviz can lay out well; choose some with --match")
            return dot_graph(selection)
    return listing.listing(selection, title)
