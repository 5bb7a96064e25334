"""`circle.quantize`: choose each weight's form, round it, and put it in the model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from circle.analysis.structure import require_sound
from circle.files.capacity import beyond_format
from circle.files.exporter import file_pieces
from circle.ir import Model, copy_model
from circle.ir.metadata import drop_positional_metadata
from circle.passes.journal import Journal
from circle.passes.pipeline import run_passes
from circle.quantization import budget
from circle.quantization.calibration import Advance, series_of
from circle.quantization.choices import KEEP, LITERT, REQUESTS, Choice, candidates, choose, natural_target
from circle.quantization.encoding import Encoded, Encoding, encode_calibrated, encode_nearest, placeholder
from circle.quantization.forms import Form
from circle.quantization.installing import install
from circle.quantization.layers import Weight, find_weights
from circle.quantization.overrides import Config, overrides_for
from circle.quantization.report import QuantizeReport, WeightReport
from circle.quantization.sensitivity import measure_effects
from circle.quantization.walk import Series
from circle.runtime.samples import Sample, Source
from circle.runtime.seeding import seeded_inputs
from circle.support.errors import CircleError, StrPath
from circle.targets import find_target

# Given the name of a stage, it returns a function that takes how much of how much is done.
Progress = Callable[[str], Advance]

# For --max-size: one sample in this many rounds a trial of each weight, and a few others judge it.
_TRIAL_STRIDE = 8
_JUDGING_SAMPLES = 4
_JUDGING_TOKENS = 24


def quantize(
    model: Model,
    weights: str | None = None,
    *,
    target: str | None = None,
    calibration: Source | None = None,
    tokenizer: StrPath | None = None,
    max_size: int | str | None = None,
    config: Config | None = None,
    progress: Progress | None = None,
) -> QuantizeReport:
    """Quantize a model's weights in place. After an error the model is as it was.

    `weights` is `int4` or `int8`, for the best form of that width that `target` computes rightly, or a form's name.
    The default is `int8`. With `max_size` it is the narrowest that a weight may get, and the default is `int4`.
    `calibration` is a source of samples, or a text file for `tokenizer`. `config` maps name patterns to forms.
    """
    require_sound(model)
    model.require_supported("cannot quantize a model that has")
    request = weights or ("int8" if max_size is None else "int4")
    target = target or natural_target(request)
    if not candidates(request, target) and request != KEEP:
        raise CircleError(f"{target} cannot compute {request} weights")
    stage = progress or _quietly
    series = _calibration_series(model, calibration, tokenizer)
    found = find_weights(model)
    overrides = overrides_for(found, config, target)
    stage("reading the weights")
    plan = {weight: choose(weight, overrides.get(weight, request), target) for weight in found}
    if max_size is not None:
        ladders = {
            weight: [plan[weight]] if weight in overrides else _ladder(weight, request, target) for weight in found
        }
        plan = _fit_size(model, ladders, budget.parse_size(max_size), target, series, stage)
    encoding = _encode(model, plan, series, stage("calibrating" if series else "rounding"))
    journal = _install_for(target, model, encoding.weights)
    report = QuantizeReport(target, _describe(model, plan), journal.summary_lines(), encoding.warnings)
    report.warnings += journal.warnings
    if encoding.weights:
        report.warnings += drop_positional_metadata(model)
    else:
        report.warnings.append("no weight was quantized" if found else "the model has no float weights to quantize")
    return report


def _install_for(target: str, model: Model, weights: Mapping[Weight, Encoded]) -> Journal:
    """Put the weights in, and repair whatever else the target could not run."""
    install(model, weights, target)
    return run_passes(model, (), find_target(target))


def _quietly(_stage: str) -> Advance:
    return lambda _done, _total: None


def _calibration_series(model: Model, calibration: Source | None, tokenizer: StrPath | None) -> list[Series]:
    if tokenizer is None:
        return [] if calibration is None else series_of(model, calibration)
    from circle.quantization.text import text_series

    return text_series(model, calibration, tokenizer)


def _forms(plan: budget.Plan) -> dict[Weight, Form]:
    return {weight: choice.form for weight, choice in plan.items() if choice.form}


def _encode(model: Model, plan: budget.Plan, series: Sequence[Series], advance: Advance) -> Encoding:
    if series:
        return encode_calibrated(model, _forms(plan), series, advance)
    return encode_nearest(_forms(plan), advance)


def _ladder(weight: Weight, request: str, target: str) -> list[Choice]:
    """What a weight may get, from narrow to wide."""
    ladder = [choose(weight, request, target)]
    for wider in ("int8", KEEP):
        choice = choose(weight, wider, target)
        if REQUESTS[wider] > REQUESTS[request] and choice.size(weight) > ladder[-1].size(weight):
            ladder.append(choice)
    return ladder


def _fit_size(
    model: Model,
    ladders: Mapping[Weight, Sequence[Choice]],
    limit: int,
    target: str,
    series: Sequence[Series],
    stage: Progress,
) -> budget.Plan:
    def file_size(plan: budget.Plan) -> int:
        return _file_size(model, plan, target)

    budget.require_reachable(limit, file_size(budget.narrowest(ladders)))
    widest = {weight: ladder[-1] for weight, ladder in ladders.items()}
    if file_size(widest) <= limit:
        return widest
    undecided = {weight: ladder[0] for weight, ladder in ladders.items() if len(ladder) > 1}
    trial = _encode(model, undecided, [_for_trial(each) for each in series], stage("rounding a trial"))
    judging = [_for_judging(each) for each in series] or _seeded_series(model)
    effects = measure_effects(model, trial.weights, judging, stage("measuring each weight's effect"))
    return budget.fit(ladders, effects, limit, file_size)


def _for_trial(series: Series) -> Series:
    return series._replace(samples=series.samples[: max(len(series.samples) // _TRIAL_STRIDE, 1)])


def _for_judging(series: Series) -> Series:
    count = _JUDGING_TOKENS if series.carried else _JUDGING_SAMPLES
    start = max(len(series.samples) - count, 0)
    start -= start % series.period
    return series._replace(samples=series.samples[start : start + count])


def _seeded_series(model: Model) -> list[Series]:
    def sample(key: str | None, seed: int) -> Sample:
        return Sample("random inputs", lambda: seeded_inputs(model, seed, signature=key))

    return [Series(entry, [sample(entry.key, 0)]) for entry in model.entry_points()]


def _file_size(model: Model, plan: budget.Plan, target: str) -> int:
    """The size of the file that a plan would give, found without rounding anything."""
    trial = copy_model(model)
    pairs = zip(find_weights(trial), plan.values(), strict=True)
    _install_for(target, trial, {weight: placeholder(weight, each.form) for weight, each in pairs if each.form})
    is_tflite = (target == LITERT or beyond_format(trial, "circle")) and not beyond_format(trial, "tflite")
    return sum(map(len, file_pieces(trial, "tflite" if is_tflite else "circle")))


def _describe(model: Model, plan: budget.Plan) -> list[WeightReport]:
    still_used = {tensor.buffer for graph in model.graphs for tensor in graph.tensors}
    reports = []
    for weight, choice in plan.items():
        form = choice.form.name if choice.form else weight.constant.dtype.name.lower()
        report = WeightReport(weight.name, weight.shape, form, weight.size, choice.size(weight), choice.reason)
        if choice.form and weight.constant.buffer in still_used:
            reason = "another operator reads it in float, so that copy stays too"
            report = report._replace(bytes_after=report.bytes_after + weight.size, reason=reason)
        reports.append(report)
    return reports
