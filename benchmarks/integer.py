"""Full-integer quantization of ResNet-18, on the real runtimes and beside ai-edge-quantizer.

`$AI_EDGE_QUANTIZER_PYTHON` names a Python that has ai-edge-quantizer, if this one does not.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import networks
from measuring import Job, Row, command, row, side_by_side

import circle
from circle.ir import Signature

# Its inputs and outputs stay float, as ours do.
_AI_EDGE_QUANTIZER = """
import sys
import numpy as np
from ai_edge_quantizer import quantizer, recipe
job = quantizer.Quantizer(sys.argv[1], recipe.static_wi8_ai8())
for end in ("INPUT", "OUTPUT"):
    job.update_quantization_recipe(".*", end, algorithm_key="no_quantize")
samples = [{"x": x} for x in np.load(sys.argv[2])["in0"]]
job.quantize(job.calibrate({"main": samples}, num_threads=int(sys.argv[4]))).export_model(sys.argv[3])
"""


def _folded(work: Path) -> Path:
    """The export after -O1. It is TFLite with a signature, as the peer needs both."""
    path = work / "resnet18_O1.tflite"
    model = circle.load(networks.exported(work, "resnet18"))
    circle.optimize(model)
    graph = model.graph
    model.signatures = [Signature("main", graph, [("x", graph.inputs[0])], [("y", graph.outputs[0])])]
    circle.save(model, path)
    return path


def _quantizing(source: Path, activations: str, target: str, output: Path) -> Job:
    flags = ["--activations", activations, "--target", target]
    samples = source.with_name("photos_calibration.npz")
    return command("circle-quantize", *flags, "--calibration", samples, source, output, fresh=output)


def _quality(source: Path, quantized: Path, runtime: str) -> str:
    photos = source.with_name("photos_evaluation.npz")
    (quality,) = circle.measure_quality(circle.load(source), quantized, photos, logits=True, runtime=runtime)
    (logits,) = quality.outputs
    return f"{logits.sqnr_db:.1f} dB, top-1 {logits.top1:.1%}, {quantized.stat().st_size / 1e6:.2f} MB"


def integer_on_litert(work: Path) -> Iterator[Row]:
    source = _folded(work)
    ours = work / "resnet18_int8.tflite"
    theirs = work / "resnet18_peer.tflite"
    python = os.environ.get("AI_EDGE_QUANTIZER_PYTHON", sys.executable)
    threads = os.environ.get("OPENBLAS_NUM_THREADS", os.cpu_count())
    samples = work / "photos_calibration.npz"
    peer = command(python, "-c", _AI_EDGE_QUANTIZER, source, samples, theirs, threads, fresh=theirs)
    our_usage, their_usage = side_by_side(_quantizing(source, "int8", "litert", ours), peer, rounds=1)
    yield row("`--activations int8`, ResNet-18, 64 photographs", our_usage, "ai-edge-quantizer", their_usage)
    their_quality = _quality(source, theirs, "litert")
    yield "Its logits on LiteRT", _quality(source, ours, "litert"), f"ai-edge-quantizer: {their_quality}", ""


def integer_on_onert(work: Path) -> Iterator[Row]:
    source = _folded(work)
    output = work / "resnet18_uint8.circle"
    _quantizing(source, "uint8", "onert", output)()
    yield "`--activations uint8`, ResNet-18's logits on onert", _quality(source, output, "onert"), "goal: 20 dB", ""
