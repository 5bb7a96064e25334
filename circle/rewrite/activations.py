"""The activations that exist both as operators and as an option of others."""

from __future__ import annotations

from circle.ir import Tensor
from circle.ir.opcodes import Opcode
from circle.rewrite.build import Build
from circle.rewrite.scope import Declined
from circle.schema import ActivationFunctionType as Activation

ACTIVATIONS = {
    Opcode.RELU: Activation.RELU,
    Opcode.RELU6: Activation.RELU6,
    Opcode.RELU_N1_TO_1: Activation.RELU_N1_TO_1,
}


def with_activation(build: Build, x: Tensor, activation: Activation | None) -> Tensor:
    """`x` after the operator for a fused activation, if there is one."""
    if not activation:
        return x
    for opcode, fused in ACTIVATIONS.items():
        if fused is activation:
            return build.op(opcode, x)
    raise Declined(f"the runtimes differ on a fused {activation.name}")
