from __future__ import annotations

from collections.abc import Iterable

import click

from circle.analysis.structure import structure_findings
from circle.files.importer import load_damaged
from circle.ir import Model
from circle.reports import listing
from circle.support.errors import about
from circle.support.text import printable

from .common import command, show, signature_option, warn

_RATE = click.FloatRange(0, min_open=True)
_MOST_WARNINGS = 20


@command("circle-dump", "model.circle --summary", "model.circle --dot | dot -Tsvg > model.svg")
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
@signature_option
def main(
    path: str, peak_gflops: float | None, bandwidth_gbps: float | None, signature: str | None, **views: bool
) -> None:
    """Show what is in a circle or TFLite MODEL, even if its graph is invalid."""
    if (peak_gflops is None) != (bandwidth_gbps is None):
        raise click.UsageError("--peak-gflops and --bandwidth-gbps go together")
    rates = None
    if peak_gflops is not None and bandwidth_gbps is not None:
        rates = (peak_gflops, bandwidth_gbps)
        views["cost"] = True
    chosen = [name for name, is_set in views.items() if is_set]
    if len(chosen) > 1:
        raise click.UsageError(f"choose one of --{' and --'.join(chosen)}")
    model, damage = load_damaged(path)
    with about(path):
        lines = list(_view(model, path, chosen[0] if chosen else "listing", signature, rates))
    problems = [finding.describe() for finding in (*damage, *structure_findings(model))]
    problems += [f"not shown: {part}" for part in model.unsupported]
    for problem in problems[:_MOST_WARNINGS]:
        warn(f"{path}: {problem}")
    show(lines)


def _view(
    model: Model, title: str, view: str, signature: str | None, rates: tuple[float, float] | None
) -> Iterable[str]:
    # Each view is imported when it is asked for: the listing must not wait for NumPy.
    match view:
        case "summary":
            return listing.summary(model, title, signature)
        case "operators":
            return [printable(op.kind) for op in listing.shown_operators(model, signature)]
        case "json":
            import json

            return [json.dumps(listing.as_data(model, signature))]
        case "kernels":
            from circle.reports.kernels import kernel_list

            return kernel_list(model, signature)
        case "cost":
            from circle.reports.cost import Machine, cost_table

            return cost_table(model, Machine(*rates) if rates else None, signature)
        case "dot":
            from circle.reports.dot import dot_graph

            return dot_graph(model, signature)
    return listing.listing(model, title, signature)
