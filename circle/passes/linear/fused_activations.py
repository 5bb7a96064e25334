"""Moving an activation into the operator before it."""

from __future__ import annotations

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.rewrite.build import Build
from circle.rewrite.patterns import Op, rule
from circle.rewrite.rules import Pass
from circle.rewrite.scope import Allow, require
from circle.schema import ActivationFunctionType as Activation
from circle.schema import TensorType

_ACTIVATIONS = {
    Opcode.RELU: Activation.RELU,
    Opcode.RELU6: Activation.RELU6,
    Opcode.RELU_N1_TO_1: Activation.RELU_N1_TO_1,
}
# Other operators have the option too, but runtimes ignore or refuse it there.
_TAKE_ACTIVATIONS = (
    *(Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.FULLY_CONNECTED),
    *(Opcode.CONV_2D, Opcode.DEPTHWISE_CONV_2D, Opcode.TRANSPOSE_CONV),
    *(Opcode.AVERAGE_POOL_2D, Opcode.MAX_POOL_2D),
)
_TRANSPOSE_CONV_ACTIVATION_VERSION = 4


def activated(build: Build, result: Tensor, activation: Activation) -> Tensor:
    """The result of a new layer, with the activation that an operator after the old one had."""
    layer = result.producer
    if not activation or layer is None:
        return result
    opcodes = {fused: opcode for opcode, fused in _ACTIVATIONS.items()}
    require(activation in opcodes, f"the runtimes differ on a fused {activation.name}")
    if layer.opcode is Opcode.TRANSPOSE_CONV:
        # Older runtimes ignore the option there, so it is set only by the pass that is asked to.
        return build.op(opcodes[activation], result)
    return build.changed(layer, *layer.inputs, fused_activation_function=activation)


@rule(Op(_ACTIVATIONS, Op(_TAKE_ACTIVATIONS, ..., name="layer"), name="activation"), allow=[Allow.QUANTIZED_WEIGHTS])
def fuse_activation(build: Build, layer: Operator, activation: Operator) -> Tensor:
    require(layer.outputs[0].dtype is TensorType.FLOAT32, f"'{layer.name}' is not FLOAT32")
    build.label = activation.kind
    version = _TRANSPOSE_CONV_ACTIVATION_VERSION if layer.opcode is Opcode.TRANSPOSE_CONV else 1
    fused = _ACTIVATIONS[activation.opcode]
    return build.changed(layer, *layer.inputs, version=version, fused_activation_function=fused)


FUSE_ACTIVATION = Pass(
    "fuse-activation-function",
    "fused {} activation",
    "RELU, RELU6 and RELU_N1_TO_1 join the arithmetic, convolution, pooling or FULLY_CONNECTED before them.",
    [fuse_activation],
    condition="The tensor is FLOAT32",
)
