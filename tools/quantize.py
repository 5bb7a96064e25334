from __future__ import annotations

import os

import click

import circle
from circle.files.exporter import FLATBUFFER_BYTES
from circle.files.formats import format_of
from circle.quantization.quantizer import quantize
from circle.targets import TARGETS

from .common import command, external_option, require_distinct, save_model, say, show, warn
from .progress import progress

_FORMS = ["int4", "int8", "q4_0", "q8_0", "int4-blocks", "int8-channels", "float16", "float32"]


@command(
    "circle-quantize",
    "--weights int4 --calibration samples.npz model.circle small.circle",
    "--max-size 92MB --calibration text.txt --tokenizer tokenizer.json llm.circle small.circle",
    "--weights int8 model.circle small.tflite",
)
@click.argument("source", metavar="INPUT")
@click.argument("output")
@click.option(
    "--weights",
    type=click.Choice(_FORMS, case_sensitive=False),
    metavar="FORM",
    help="int4 or int8, for the target's best form of that width; or q4_0, q8_0 or float16.  "
    "[default: int8; with --max-size, int4 is the narrowest]",
)
@click.option(
    "--target",
    type=click.Choice(sorted(TARGETS)),
    help="The runtime that must compute the result.  [default: litert for .tflite, else onert]",
)
@click.option(
    "--calibration",
    metavar="DATA",
    help="Round so that the outputs change least on these samples: a .npz, a folder of them, or a text.",
)
@click.option("--tokenizer", metavar="PATH_OR_HUB_NAME", help="Read DATA as text, with this tokenizer.")
@click.option("--max-size", metavar="SIZE", help="Choose each weight's width so that OUTPUT fits, as in 92MB.")
@click.option("--config", metavar="FILE", help='Forms by name pattern, in JSON: {"*embed*": "int8"}.')
@click.option("--explain", is_flag=True, help="List each weight with its form.")
@external_option
def main(
    source: str,
    output: str,
    weights: str | None,
    target: str | None,
    calibration: str | None,
    tokenizer: str | None,
    max_size: str | None,
    config: str | None,
    explain: bool,
    external_buffers: bool,
) -> None:
    """Quantize the weights of a circle or TFLite model. Its inputs and outputs stay as they are."""
    if tokenizer and not calibration:
        raise click.UsageError("--tokenizer needs a text for --calibration")
    file_format = format_of(output)
    if file_format == "tflite" and target == "onert":
        raise click.UsageError("TFLite cannot hold onert's forms of weights; name a .circle output")
    for given in filter(None, (source, calibration, tokenizer, config)):
        require_distinct(given, output)
    model = circle.load(source)
    # An input past 2 GiB has its weights after the flatbuffer. The output may well fit inside.
    model.external_buffers = external_buffers
    report = quantize(
        model,
        weights,
        target="litert" if file_format == "tflite" else target,
        calibration=calibration,
        tokenizer=tokenizer,
        max_size=max_size,
        config=config,
        progress=progress.stage,
    )
    save_model(model, output, external_buffers=model.weight_bytes() >= FLATBUFFER_BYTES)
    show([*(report.explanations if explain else ()), *report.summary.split("\n")])
    if os.path.isfile(output):
        say(f"wrote {output}: {os.path.getsize(output) / 1e6:.2f} MB, for {report.target}")
    for warning in report.warnings:
        warn(warning)
    if problem := TARGETS[report.target].file_problem(model):
        warn(problem)
