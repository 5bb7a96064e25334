from __future__ import annotations

import re
from collections.abc import Callable

import click

import circle
from circle.passes import O1, PASSES, select_passes
from circle.support.errors import CircleError, about
from circle.support.text import columns
from circle.targets import TARGETS

from .common import command, external_option, inputs_option, save_model, say, seed_option, show, warn
from .progress import progress


def _pass_flags(function: Callable[..., None]) -> Callable[..., None]:
    for each in reversed(PASSES.values()):
        function = click.option(f"--{each.flag}", is_flag=True, help=each.summary)(function)
    return function


def _list_passes(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        show(columns([[f"--{each.flag}", "-O1" if each in O1 else "", each.summary] for each in PASSES.values()]))
        context.exit()


def _shapes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.*)=\s*\[?((?:\s*[0-9]{1,10}\s*[,x])*\s*[0-9]{1,10})\s*\]?\s*", text, re.DOTALL)
        if not match or match[1] in shapes:
            raise click.BadParameter(f"{text!r} is not NAME=1,128,64, or repeats a name")
        shapes[match[1]] = [int(size) for size in re.findall("[0-9]+", match[2])]
    return shapes


@command(
    "circle2circle", "--fuse-rope --verify model.circle fused.circle", "-O1 --target onert model.circle small.circle"
)
@click.argument("source", metavar="INPUT")
@click.argument("output")
@click.option("-O1", "--O1", "everything", is_flag=True, help="Run every fusion and clean-up until nothing changes.")
@click.option(
    "--target", type=click.Choice(sorted(TARGETS)), help="Make only operators that this runtime computes rightly."
)
@click.option("--explain", is_flag=True, help="List each rewrite, and each near miss with its reason.")
@click.option("--verify", is_flag=True, help="Run the model before and after; on a mismatch, write nothing.")
@inputs_option
@seed_option
@click.option(
    "--input-shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,128,64",
    callback=_shapes,
    help="Pin an input's unknown dimensions.",
)
@external_option
@click.option(
    "--list-passes",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_passes,
    help="List the passes and exit.",
)
@_pass_flags
def main(
    source: str,
    output: str,
    everything: bool,
    target: str | None,
    explain: bool,
    verify: bool,
    inputs: str | None,
    seed: int,
    shapes: dict[str, list[int]],
    external_buffers: bool,
    **flags: bool,
) -> None:
    """Optimize a circle or TFLite model. Flags may be spelled as in ONE, with underscores."""
    passes = [flag for flag, is_set in flags.items() if is_set] + (["O1"] if everything else [])
    try:
        select_passes(passes)
    except CircleError as error:
        raise click.UsageError(str(error)) from None
    model, values = circle.load(source), None
    if inputs:
        from circle.runtime.npz import read_inputs

        values = read_inputs(inputs, model.graph.inputs, model.graph.outputs)
    progress.stage("optimizing and verifying" if verify or inputs else "optimizing")
    with about(source):
        report = circle.optimize(
            model, passes, target=target, input_shapes=shapes, verify=verify or bool(inputs), inputs=values, seed=seed
        )
    save_model(model, output, external_buffers=external_buffers)
    for line in [*(report.explanations if explain else ()), *report.summary.split("\n")]:
        say(line)
    if report.largest_difference is not None:
        say(f"verified: the largest difference is {report.largest_difference:.3g}")
    for warning in report.warnings:
        warn(warning)
    if target and model.external_buffers and not TARGETS[target].reads_external_buffers:
        warn(f"{target} does not read weights that lie after the flatbuffer")
