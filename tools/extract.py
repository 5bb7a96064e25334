from __future__ import annotations

import click

import circle
from circle.editing.extraction import tensor_named
from circle.runtime.npz import write_npy
from circle.support.errors import about
from circle.support.text import counted, shape_text

from .common import command, require_distinct, save_model, say


@command(
    "circle-extract",
    "model.circle layer.circle --operators 20-64,70",
    "model.circle w.npy --tensor weight --layout 'dims = [[0:4:32], [1:2:32] | [0:32:1], [1:32:1]]'",
)
@click.argument("source", metavar="MODEL")
@click.argument("output")
@click.option("--operators", metavar="20-64,70", help="Operators by their numbers in circle-dump.")
@click.option(
    "--from",
    "sources",
    multiple=True,
    metavar="TENSOR",
    help="Where the region starts: a name, or a number such as %12.",
)
@click.option("--to", "results", multiple=True, metavar="TENSOR", help="Where the region ends.")
@click.option("--tensor", metavar="NAME", help="Write this constant as a .npy file instead.")
@click.option("--layout", metavar="SPEC", help="Pack the constant like this.")
def main(
    source: str,
    output: str,
    operators: str | None,
    sources: tuple[str, ...],
    results: tuple[str, ...],
    tensor: str | None,
    layout: str | None,
) -> None:
    """Cut a region out of MODEL as a model that runs, or a constant as an array."""
    if [operators is not None, bool(sources or results), tensor is not None].count(True) != 1:
        raise click.UsageError("choose one of --operators, --from and --to, or --tensor")
    if layout is not None and tensor is None:
        raise click.UsageError("--layout goes with --tensor")
    require_distinct(source, output)
    model = circle.load(source)
    if tensor is not None:
        with about(source):
            values = tensor_named(model.graphs, tensor).numpy()
            values = values if layout is None else circle.layout.pack(values, layout)
        write_npy(output, values)
        say(f"wrote {output}: {values.dtype} {shape_text(values.shape)}")
        return
    with about(source):
        region = circle.extract(model, operators=operators, sources=sources, results=results)
    save_model(region, output)
    say(f"wrote {output}: {counted(len(region.graph.operators), 'operator')}")
    for side, tensors in (("input ", region.graph.inputs), ("output", region.graph.outputs)):
        for each in tensors:
            say(f"  {side} {each.dtype.name} {shape_text(each.shape)} {each.name}")
