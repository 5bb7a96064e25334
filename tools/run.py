from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

import click

import circle
from circle.ir import Model
from circle.ir.arrays import Array
from circle.reports.tracing import Profile, Trace, value_range
from circle.runtime import npz
from circle.runtime.comparison import compare_all
from circle.runtime.plan import Step
from circle.support.errors import CircleError, about
from circle.support.text import columns, printable, shape_text

from .common import (
    command,
    inputs_option,
    load_model_or_parts,
    require_distinct,
    say,
    seed_option,
    show,
    tolerance_option,
)
from .progress import progress


@command("circle-run", "model.circle --inputs in.npz --expect values.npz", "parts/model.conn.json --trace")
@click.argument("path", metavar="MODEL")
@inputs_option
@seed_option
@click.option("--save", metavar="OUT.npz", help="Write the outputs as out0, out1, ...")
@click.option(
    "--expect", metavar="VALUES.npz", help="Compare the outputs, and exit 1 on a difference. Inputs in it are used."
)
@tolerance_option
@click.option("--trace", is_flag=True, help="Print a line for each operator as it runs.")
@click.option("--profile", is_flag=True, help="Print the time by opcode.")
@click.option("--save-all", metavar="OUT.npz", help="Write every input and intermediate by its name.")
def main(
    path: str,
    inputs: str | None,
    seed: int,
    save: str | None,
    expect: str | None,
    tolerance: float | None,
    trace: bool,
    profile: bool,
    save_all: str | None,
) -> None:
    """Run a circle or TFLite MODEL, or the parts in a .conn.json file, on the reference interpreter."""
    for output in filter(None, (save, save_all)):
        require_distinct(path, output)
    model = load_model_or_parts(path)
    with about(path):
        interpreter, graph = circle.Interpreter(model), model.graph
    expected = npz.read_expected(expect, graph.outputs) if expect else None
    values = _inputs(model, path, inputs or (expect if expect and npz.has_inputs(expect, graph.inputs) else None), seed)
    tracer, timer = Trace(), Profile()
    observers: list[Callable[[Step], None]] = [timer.add] if profile else []
    if trace:
        observers.append(lambda step: show([tracer.line(step)]))
    progress.stage("running")
    with ExitStack() as files:
        if save_all:
            observers.append(npz.step_writer(files.enter_context(npz.array_writer(save_all)), graph, values))
        with about(path):
            outputs = interpreter.run(values, on_step=(lambda step: _notify(observers, step)) if observers else None)
        if save:
            add = files.enter_context(npz.array_writer(save))
            for index, value in enumerate(outputs):
                add(f"out{index}", value)
    if profile:
        show(timer.table())
    if expected is None:
        rows = enumerate(zip(graph.outputs, outputs, strict=True))
        show(
            columns(
                [
                    [f"out{i}", t.dtype.name, shape_text(v.shape), value_range(v), printable(t.name)]
                    for i, (t, v) in rows
                ]
            )
        )
        return
    differences = compare_all(graph.outputs, outputs, expected, tolerance)
    for index, difference in enumerate(differences):
        say(f"out{index} {difference.describe()}")
    if wrong := sum(not difference.agrees for difference in differences):
        raise CircleError(f"{path}: {wrong} of {len(differences)} outputs differ from {expect}")


def _notify(observers: list[Callable[[Step], None]], step: Step) -> None:
    for observer in observers:
        observer(step)


def _inputs(model: Model, path: str, source: str | None, seed: int) -> list[Array]:
    if source:
        return npz.read_inputs(source, model.graph.inputs, model.graph.outputs)
    with about(path):
        return circle.seeded_inputs(model, seed)
