from __future__ import annotations

import click

import circle
from circle.ir.opcodes import Opcode
from circle.targets import ONERT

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
    for op in model.all_operators():
        if op.opcode is Opcode.ROPE and (verdict := ONERT.judge(op)) and verdict.is_wrong:
            warn(f"{recipe}: '{op.name}': {verdict.reason}")
    save_model(model, output, external_buffers=external_buffers)
