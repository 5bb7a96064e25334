"""The RoPE passes, for the pipeline."""

from circle.ir.opcodes import Opcode
from circle.passes.rope.fusion import fuse_rotation, fuse_rotation_beside_other_columns
from circle.rewrite.rules import Pass
from circle.targets.decompositions import decompose_rope

FUSE_ROPE = Pass(
    "fuse-rope",
    "fused {} RoPE",
    "Rotary position embeddings, in any spelling, become ROPE.",
    [fuse_rotation, fuse_rotation_beside_other_columns],
    condition="See [rope.md](rope.md)",
)
DECOMPOSE_ROPE = Pass(
    "decompose-rope", "decomposed {} ROPE", "ROPE becomes ordinary operators.", [decompose_rope], removes=Opcode.ROPE
)

IN_O1 = (FUSE_ROPE,)
BY_NAME_ONLY = (DECOMPOSE_ROPE,)
