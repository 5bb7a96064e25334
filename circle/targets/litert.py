"""LiteRT, the runtime of `.tflite` files."""

from __future__ import annotations

from circle.analysis.shapes import ModelShapes
from circle.ir import Operator
from circle.rewrite.rules import Pass
from circle.targets.decompositions import decompose_instance_norm, decompose_rms_norm, decompose_rope
from circle.targets.target import Target, Verdict


def _judge(op: Operator, shapes: ModelShapes) -> Verdict | None:
    is_circles_own = op.opcode < 0
    return Verdict(False, f"litert has no {op.kind}") if is_circles_own else None


# What it takes to write a model as TFLite at all.
LOWERING = (
    Pass("lower-rope", "decomposed {} ROPE for TFLite", "", [decompose_rope]),
    Pass("lower-rms-norm", "decomposed {} RMS_NORM for TFLite", "", [decompose_rms_norm]),
    Pass("lower-instance-norm", "decomposed {} INSTANCE_NORM for TFLite", "", [decompose_instance_norm]),
)

LITERT = Target("litert", _judge, reads_external_buffers=True, passes=LOWERING)
