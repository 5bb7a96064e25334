"""The operators that multiply by weights and add a bias, and where each keeps what."""

from __future__ import annotations

from typing import NamedTuple

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode


class Anatomy(NamedTuple):
    """The positions of a layer's operands, and the axes of its weights. Its data has the channels last."""

    data: int
    bias: int
    output_axis: int
    input_axis: int


WEIGHTS = 1
LAYERS = {
    Opcode.FULLY_CONNECTED: Anatomy(data=0, bias=2, output_axis=0, input_axis=1),
    Opcode.CONV_2D: Anatomy(data=0, bias=2, output_axis=0, input_axis=3),
    Opcode.DEPTHWISE_CONV_2D: Anatomy(data=0, bias=2, output_axis=3, input_axis=3),
    Opcode.TRANSPOSE_CONV: Anatomy(data=2, bias=3, output_axis=0, input_axis=3),
}


def data_of(layer: Operator) -> Tensor:
    return layer.operands[LAYERS[layer.opcode].data]


def weights_of(layer: Operator) -> Tensor:
    return layer.operands[WEIGHTS]


def bias_of(layer: Operator) -> Tensor | None:
    position = LAYERS[layer.opcode].bias
    return layer.inputs[position] if position < len(layer.inputs) else None


def operands_with(layer: Operator, data: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor | None]:
    """The layer's inputs, with these in the place of its own."""
    anatomy = LAYERS[layer.opcode]
    inputs = list(layer.inputs)
    inputs[anatomy.data] = data
    inputs[WEIGHTS] = weights
    if bias:
        inputs[anatomy.bias :] = [bias]
    return inputs
