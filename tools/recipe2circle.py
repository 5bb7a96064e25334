from __future__ import annotations

import click

import circle
from circle.targets.onert.precautions import silent_rope_faults

from .common import command, default_output, external_option, require_distinct, save_model, seed_option, warn


@command("recipe2circle", "rope.recipe")
@click.argument("recipe")
@click.argument("output", required=False)
@seed_option
@external_option
def main(recipe: str, output: str | None, seed: int, external_buffers: bool) -> None:
    """Compile RECIPE into a circle model. OUTPUT is NAME.circle in the current folder by default."""
    output = output or default_output(recipe, ".circle")
    require_distinct(recipe, output)
    model = circle.load_recipe(recipe, seed=seed, on_warning=warn)
    for warning in silent_rope_faults(model):
        warn(f"{recipe}: {warning}")
    save_model(model, output, external_buffers=external_buffers)
