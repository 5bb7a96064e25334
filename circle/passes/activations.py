"""Fusing GELU and softmax from their pieces, and activations into the operator before them."""

from __future__ import annotations

import math

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops.registry import fused_activation
from circle.passes.rows import reduced, require_one_for_each_row
from circle.rewrite.build import Build
from circle.rewrite.driver import Pass, on
from circle.rewrite.patterns import Named, Number, Op, rule
from circle.rewrite.scope import require
from circle.schema import ActivationFunctionType as Activation
from circle.schema import TensorType

x = Named("x")


_ROOT_2_OVER_PI, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_tanh_argument = (
    _ROOT_2_OVER_PI * (x + _CUBIC * x * x * x)
    | _ROOT_2_OVER_PI * x * (1 + _CUBIC * x * x)
    | x * (_ROOT_2_OVER_PI + _ROOT_2_OVER_PI * _CUBIC * x * x)
    | _ROOT_2_OVER_PI * x + _ROOT_2_OVER_PI * _CUBIC * x * x * x
)
_curve = Named("curve", Op("Erf", x * math.sqrt(0.5)) | Op(Opcode.TANH, _tanh_argument))


@rule(0.5 * x * (1 + _curve) | x * (0.5 + 0.5 * _curve), needs=[Opcode.CUSTOM, Opcode.TANH])
def fuse_gelu(build: Build, x: Tensor, curve: Tensor) -> Tensor:
    approximate = bool(curve.producer and curve.producer.opcode is Opcode.TANH)
    build.label = "tanh" if approximate else "exact"
    return build.op(Opcode.GELU, x, approximate=approximate)


_shifted = x - Named("peak", reduced(Opcode.REDUCE_MAX, x, "peak_axes"))
_weights = Named("weights", Op(Opcode.EXP, _shifted | _shifted * Number("beta")))


@rule(_weights / Named("total", reduced(Opcode.SUM, _weights, "total_axes")), needs=[Opcode.EXP])
def fuse_softmax(build: Build, x: Tensor, beta: float = 1.0, **parts: Tensor) -> Tensor:
    for statistic in ("peak", "total"):
        require_one_for_each_row(build, x, parts[f"{statistic}_axes"], parts[statistic])
    require(beta > 0, "the exponent's factor is not positive")
    return build.op(Opcode.SOFTMAX, x, beta=beta)


@on(Opcode.SOFTMAX)
def decompose_softmax(build: Build, op: Operator) -> Tensor:
    build.scope.require_no_obstacle(op)
    (x,), beta = op.operands, op.option("beta")
    last = [len(x.shape) - 1]
    shifted = build.op(Opcode.SUB, x, build.op(Opcode.REDUCE_MAX, x, last, keep_dims=True))
    weights = build.op(
        Opcode.EXP, shifted if beta == 1 else build.op(Opcode.MUL, shifted, build.constant(beta, x.dtype))
    )
    return build.op(Opcode.DIV, weights, build.op(Opcode.SUM, weights, last, keep_dims=True))


_ACTIVATIONS = {
    Opcode.RELU: Activation.RELU,
    Opcode.RELU6: Activation.RELU6,
    Opcode.RELU_N1_TO_1: Activation.RELU_N1_TO_1,
}
# Other operators have the option too, but runtimes ignore or refuse it there.
_TAKE_ACTIVATIONS = {
    *(Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.FULLY_CONNECTED),
    *(Opcode.CONV_2D, Opcode.DEPTHWISE_CONV_2D, Opcode.AVERAGE_POOL_2D, Opcode.MAX_POOL_2D),
}


@on(*_ACTIVATIONS)
def fuse_activation(build: Build, op: Operator) -> Tensor | None:
    scope, (result,) = build.scope, op.operands
    before = result.producer
    if not before or before.opcode not in _TAKE_ACTIVATIONS or not scope.is_understood(before):
        return None
    scope.require_no_obstacle(op)
    require(not fused_activation(before), f"the {before.kind} '{before.name}' has a fused activation already")
    require(result.dtype is TensorType.FLOAT32, f"'{result.name}' is not FLOAT32")
    require(len(result.consumers) == 1 and not scope.is_visible(result), f"'{result.name}' is also used elsewhere")
    build.label = op.kind
    return build.changed(before, *before.inputs, fused_activation_function=_ACTIVATIONS[op.opcode])


FUSE_GELU = Pass("fuse-gelu", "fused {} GELU", "GELU written with Erf or TANH becomes GELU.", [fuse_gelu])
FUSE_SOFTMAX = Pass(
    "fuse-softmax", "fused {} softmax", "Max, subtract, exp, sum and divide become SOFTMAX.", [fuse_softmax]
)
FUSE_ACTIVATION = Pass(
    "fuse-activation-function",
    "fused {} activation",
    "RELU, RELU6 and RELU_N1_TO_1 join the operator before them.",
    [fuse_activation],
)
DECOMPOSE_SOFTMAX = Pass(
    "decompose-softmax",
    "decomposed {} SOFTMAX",
    "SOFTMAX becomes max, subtract, exp, sum and divide.",
    [decompose_softmax],
)
