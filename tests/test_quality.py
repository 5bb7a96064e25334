"""circle-diff --data, against formulas written here."""

import json
import math

import numpy as np
import pytest
from runtimes import needs_onert
from signed_models import saved, two_signatures
from sketches import single
from support import cli, normal, refusal

import circle
from circle.runtime.quality import measure_quality

SAMPLES = normal(6, 2, 8)
WEIGHTS = [normal(8, 8, seed=seed) for seed in range(3)]
DAMAGED = [WEIGHTS[0] + 0.001 * normal(8, 8, seed=7), WEIGHTS[1] + 0.3 * normal(8, 8, seed=8), WEIGHTS[2]]


def layers(weights):
    build = circle.GraphBuilder()
    x = build.input("x", (2, 8))
    for index, weight in enumerate(weights):
        x = build.op("FULLY_CONNECTED", x, weight, None, name=f"layer{index}")
    return build.model([x])


def through(weights):
    x = SAMPLES.astype(float)
    for weight in weights:
        x = x @ weight.T
    return x


def sqnr(wanted, got):
    return 10 * math.log10((wanted**2).sum() / ((wanted - got) ** 2).sum())


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("runtime", ["reference", pytest.param("onert", marks=needs_onert), "litert"])
def test_the_measures_and_the_ranking(runtime, tmp_path):
    np.savez(tmp_path / "samples.npz", in0=SAMPLES)
    line = [saved(layers(WEIGHTS), tmp_path, "a"), saved(layers(DAMAGED), tmp_path, "b")]
    line += ["--data", tmp_path / "samples.npz", "--logits", "--layers", "--runtime", runtime]
    (quality,) = json.loads(cli("circle-diff", *line, "--json").stdout)["signatures"]
    wanted, got = through(WEIGHTS), through(DAMAGED)
    assert quality["samples"] == 6
    assert quality["outputs"] == [
        {
            "name": "layer2",
            "sqnr_db": pytest.approx(sqnr(wanted, got), rel=1e-4),
            "largest": pytest.approx(np.abs(wanted - got).max(), rel=1e-4),
            "kl": pytest.approx((softmax(wanted) * np.log(softmax(wanted) / softmax(got))).sum(-1).mean(), rel=1e-3),
            "top1": pytest.approx((wanted.argmax(-1) == got.argmax(-1)).mean()),
        }
    ]
    # The last layer's values are far off, but it adds nothing.
    assert [layer["name"] for layer in quality["layers"]] == ["layer1", "layer0", "layer2"]
    own_error = sqnr(through(WEIGHTS[:2]), through([WEIGHTS[0], DAMAGED[1]]))
    assert quality["layers"][0]["sqnr_db"] == pytest.approx(own_error, rel=1e-4)
    assert f"{own_error:.1f} dB  {'#' * 24}  FULLY_CONNECTED  layer1" in cli("circle-diff", *line).stdout


def test_floats_feed_a_quantized_model_whose_outputs_count_as_real():
    quantized, _ = single("RESHAPE", (2, 8), [16])
    for tensor in (*quantized.graph.inputs, *quantized.graph.outputs):
        tensor.dtype = circle.TensorType.INT8
        tensor.quantization = circle.schema.QuantizationParameters(scale=[0.125], zero_point=[3])
    (quality,) = measure_quality(single("RESHAPE", (2, 8), [16])[0], quantized, [[sample] for sample in SAMPLES])
    assert quality.outputs[0].sqnr_db == pytest.approx(sqnr(SAMPLES, np.round(SAMPLES * 8) / 8))


def test_a_nan_is_the_worst_result_and_an_equal_mask_is_no_signal():
    def measured(first, second):
        models = [single("ADD", (3,), np.float32(addend))[0] for addend in (first, second)]
        return measure_quality(*models, [[np.zeros(3)]], logits=True)[0].outputs[0]

    assert measured([1, 2, 3], [np.nan, 2, 3])[1:] == (-math.inf, math.inf, math.inf, 0)
    assert measured([-np.inf, 2, 3], [-np.inf, 2, 3])[1:] == (math.inf, 0, 0, 1)
    assert measured([-1e9, 0, 10], [-1e9, 1, 10]).sqnr_db == pytest.approx(20)


def test_a_signature_that_no_sample_fits_is_not_reported_as_compared(tmp_path):
    path = saved(two_signatures(), tmp_path)
    np.savez(tmp_path / "samples.npz", a=normal(4, 2, 3), b=normal(4, 2, 3, seed=1))
    shown = cli("circle-diff", path, path, "--data", tmp_path / "samples.npz").stdout
    assert "'first': not compared" in shown and "'second', on 4 samples" in shown
    assert "missing" in refusal("circle-diff", path, path, "--data", tmp_path / "samples.npz", "--signature", "first")
