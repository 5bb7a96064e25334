"""onert, ONE's runtime: all that the toolchain knows of it."""

from circle.ir.opcodes import Opcode
from circle.schema import RoPEMode
from circle.targets.onert.limits import judge
from circle.targets.onert.precautions import Precautions
from circle.targets.onert.rope import REPAIR_ROPE, safe_spelling
from circle.targets.target import Target

ONERT = Target(
    "onert",
    judge,
    reads_external_buffers=False,
    passes=[REPAIR_ROPE],
    spellings={Opcode.ROPE: safe_spelling},
    rope_mode=RoPEMode.GPT_NEOX,
)
PRECAUTIONS = Precautions()
