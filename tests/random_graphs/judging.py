"""Holding the interpreter and the passes to LiteRT's values for one case."""

import contextlib
import random
from dataclasses import dataclass, field

import numpy as np
from runtimes import as_tflite, invoke, open_litert
from support import reloaded

import circle
from circle.passes import PASSES
from random_graphs.spelling_out import spelled_out

TOLERANCE = 1e-4
# Passes that change values or the interface on purpose, and so have tests of their own.
UNJUDGED_PASSES = set()

JUDGED = "judged"
REFUSED = "LiteRT refuses the original"
CRASHED = "LiteRT crashes on the original"
NOT_FINITE = "the original's values are not finite"
FAULT = "fault"
# The first stage, whose failure is LiteRT's own.
ASKING_LITERT = "LiteRT, on the original"


@dataclass
class Verdict:
    outcome: str
    detail: str = ""
    # The rewrites of each pass, by its flag.
    changes: dict[str, int] = field(default_factory=dict)


class FaultError(Exception):
    pass


def judged_passes():
    return [flag for flag in PASSES if flag not in UNJUDGED_PASSES]


def _call_litert(interpreter, call):
    if call.signature is None:
        return invoke(interpreter, call.inputs)
    named = {f"in{number}": array for number, array in enumerate(call.inputs)}
    results = interpreter.get_signature_runner(call.signature)(**named)
    return [results[f"out{number}"] for number in range(len(results))]


def on_litert(model, sessions, folder):
    """The outputs of each call."""
    data = as_tflite(spelled_out(model), folder)
    results = []
    for calls in sessions:
        # Otherwise LiteRT works in place, and a reshape of a variable changes with the variable.
        interpreter = open_litert(data, experimental_preserve_all_tensors=True)
        results += [_call_litert(interpreter, call) for call in calls]
    return results


def on_interpreter(model, sessions):
    interpreters = {call.signature: circle.Interpreter(model, signature=call.signature) for call in sessions[0]}
    results = []
    for calls in sessions:
        for interpreter in interpreters.values():
            interpreter.reset()
        results += [interpreters[call.signature].run(call.inputs) for call in calls]
    return results


def _difference(tensor, got, wanted):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
    allowed = int(tensor.is_quantized)
    if wanted.dtype.kind == "f":
        allowed = TOLERANCE * (1 + np.abs(wanted).max(initial=0))
    largest = np.abs(got.astype(float) - wanted).max(initial=0)
    return None if largest <= allowed else f"is off by {largest:.3g}, where {allowed:.3g} is allowed"


def require_same_values(case, actual, expected):
    """Floats within the tolerance, relative to the largest; quantized values within a step; all else exactly."""
    calls = [call for calls in case.sessions for call in calls]
    for number, call in enumerate(calls):
        outputs = case.model.entry_point(call.signature).graph.outputs
        for tensor, got, wanted in zip(outputs, actual[number], expected[number], strict=True):
            if difference := _difference(tensor, got, wanted):
                raise FaultError(f"in call {number}, '{tensor.name}' {difference}")


def _require_stated_shapes(case, expected):
    stated = [call.output_shapes for calls in case.sessions for call in calls]
    actual = [[array.shape for array in outputs] for outputs in expected]
    if stated != actual:
        raise FaultError(f"a step states the shapes {stated}, and LiteRT gives {actual}")


def _interface(model):
    def describe(tensors):
        return [(tensor.name, tensor.dtype, tensor.shape, tensor.quantization) for tensor in tensors]

    graphs = [
        (entry.key, describe(entry.graph.inputs), describe(entry.graph.outputs)) for entry in model.entry_points()
    ]
    return graphs, [[(name, tensor.name) for name, tensor in each.inputs + each.outputs] for each in model.signatures]


def _errors(model):
    return [finding.message for finding in circle.verify(model) if finding.severity == "error"]


def optimize_somehow(model, seed, target=None):
    """Run O1 or a random set of passes. Returns their flags, and the report."""
    chance = random.Random(f"passes {seed}")
    while True:
        share = chance.choice([0.15, 0.4, 0.7])
        flags = ["O1"] if seed % 2 else [flag for flag in judged_passes() if chance.random() < share]
        try:
            return flags, circle.optimize(model, flags, target=target)
        except circle.CircleError as error:
            if "undo each other" not in str(error):
                raise


def _check(case, seed, expected, folder, stage):
    with stage("the generator"):
        _require_stated_shapes(case, expected)
    with stage("the interpreter, on the original"):
        model = reloaded(case.model, folder)
        require_same_values(case, on_interpreter(model, case.sessions), expected)
    with stage("optimizing"):
        interface = _interface(model)
        flags, report = optimize_somehow(model, seed)
    after = f"after {' '.join(report.changes) or 'no change'}"
    with stage(f"the model, {after}"):
        if _interface(model) != interface:
            raise FaultError(f"its interface was {interface}, and is {_interface(model)}")
        if (errors := _errors(model)) and not _errors(case.model):
            raise FaultError(errors[0])
    with stage(f"LiteRT, {after}"):
        require_same_values(case, on_litert(model, case.sessions, folder), expected)
    with stage(f"the interpreter, {after}"):
        require_same_values(case, on_interpreter(model, case.sessions), expected)
    with stage(f"a second O1, {after}"):
        if flags == ["O1"] and (again := circle.optimize(model).changes):
            raise FaultError(f"it still changes {again}")
    return report.changes


def judge(case, seed, folder, on_stage=lambda name: None):
    """The verdict on a case. `on_stage` hears what is about to run, for whoever must explain a crash."""

    @contextlib.contextmanager
    def stage(name):
        on_stage(name)
        try:
            yield
        except Exception as error:
            raise FaultError(f"{name}: {type(error).__name__}: {error}") from error

    on_stage(ASKING_LITERT)
    try:
        expected = on_litert(case.model, case.sessions, folder)
    except (RuntimeError, ValueError) as error:
        return Verdict(REFUSED, str(error))
    if not all(np.isfinite(array).all() for outputs in expected for array in outputs):
        return Verdict(NOT_FINITE)
    try:
        return Verdict(JUDGED, changes=_check(case, seed, expected, folder, stage))
    except FaultError as error:
        return Verdict(FAULT, str(error))
