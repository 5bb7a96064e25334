from __future__ import annotations

import click

import circle
from circle.files.atomic import write_text
from circle.support.errors import about

from .common import command, default_output, require_distinct, show, warn


@command("circle2recipe", "model.circle model.recipe --weights")
@click.argument("model")
@click.argument("output", required=False)
@click.option("--weights", is_flag=True, help="Keep the values of large constants too.")
def main(model: str, output: str | None, weights: bool) -> None:
    """Write MODEL as a recipe. OUTPUT is NAME.recipe in the current folder by default, and - prints it."""
    output = output or default_output(model, ".recipe")
    require_distinct(model, output)
    with about(model):
        text = circle.to_recipe(circle.load(model), weights=weights, on_warning=warn)
    if output == "-":
        show([text.removesuffix("\n")])
    else:
        write_text(output, text)
