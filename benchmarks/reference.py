"""The reference interpreter on quantized weights, against itself on float ones."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf
import models
from measuring import Row, call, largest_error, row, side_by_side

import circle
from circle.ir.buffer import Buffer


def q4_0_and_its_floats(source: Path) -> tuple[circle.Model, circle.Model]:
    """The model with its layers' weights as `gguf` rounds them, and a float model of those same numbers."""
    blocks_model = circle.load(source)
    floats_model = circle.load(source)
    form = gguf.GGMLQuantizationType.Q4_0
    for tensor, twin in zip(blocks_model.graph.tensors, floats_model.graph.tensors, strict=True):
        is_weight = any(op.kind == "FULLY_CONNECTED" and op.inputs[1] is tensor for op in tensor.consumers)
        if is_weight and tensor.is_constant:
            blocks = gguf.quants.quantize(tensor.numpy(), form)
            tensor.dtype = circle.TensorType.GGML_Q4_0
            tensor.buffer = Buffer(blocks.tobytes())
            twin.set_data(gguf.quants.dequantize(blocks, form))
    return blocks_model, floats_model


def quantized_step(work: Path) -> Iterator[Row]:
    for step in ("prefill", "decode"):
        source = models.smollm2(work, step)
        inputs, _ = models.pytorch_values(source)
        on_blocks, on_floats = [partial(circle.Interpreter(model).run, inputs) for model in q4_0_and_its_floats(source)]
        largest_error(on_blocks(), on_floats())
        ours, floats = side_by_side(call(on_blocks, 3), call(on_floats, 3))
        yield row(f"One SmolLM2 {step} step on Q4_0 weights, after the first", ours, "on float weights", floats)
