"""The passes, and the order in which they run."""

from __future__ import annotations

from circle.passes.cleanup import folding, identities, redundancy
from circle.passes.layout import regions, reshapes, transposes
from circle.passes.linear import fused_activations, matmuls, scales
from circle.passes.rope import stages as rope
from circle.passes.transformer import activations, attention, norms
from circle.rewrite.rules import Pass
from circle.support.errors import CircleError, suggestion
from circle.targets.inlining import INLINE_COMPOSITES

# Fusions come first: folding or simplifying one of their pieces could hide the whole. Merging
# equal operators comes last, since it gives pieces a second use.
O1: tuple[Pass, ...] = (
    redundancy.DEAD_CODE,
    *rope.IN_O1,
    norms.FUSE_RMS_NORM,
    norms.FUSE_GAMMA,
    activations.FUSE_GELU,
    activations.FUSE_SOFTMAX,
    folding.FOLD_SHAPE,
    folding.FOLD_CONSTANTS,
    *identities.PASSES,
    transposes.MERGE_TRANSPOSES,
    transposes.CANCEL_TRANSPOSES,
    regions.MOVE_TRANSPOSES,
    scales.FOLD_SCALES,
    matmuls.ADJOINTS,
    *reshapes.SUBSTITUTIONS,
    reshapes.MERGE_RESHAPES,
    reshapes.IDENTITY_RESHAPES,
    matmuls.MATMUL_RESHAPES,
    *attention.IN_O1,
    redundancy.DUPLICATE_CONSTANTS,
    redundancy.COMMON_SUBEXPRESSIONS,
    fused_activations.FUSE_ACTIVATION,
)
_BY_NAME_ONLY = (
    folding.FOLD_MUL,
    folding.FOLD_FULLY_CONNECTED,
    norms.SQRT_DIV,
    regions.FORWARD_TRANSPOSES,
    regions.TRANSPOSE_WITH_MEAN,
    *scales.SUBSETS,
    activations.DECOMPOSE_SOFTMAX,
    *rope.BY_NAME_ONLY,
)
PASSES: dict[str, Pass] = {each.flag: each for each in (INLINE_COMPOSITES, *O1, *_BY_NAME_ONLY)}
# A pass, and the one that it would undo for ever.
OPPOSITES = {
    rope.DECOMPOSE_ROPE.flag: rope.FUSE_ROPE.flag,
    activations.DECOMPOSE_SOFTMAX.flag: activations.FUSE_SOFTMAX.flag,
}


def flag_of(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def select_passes(names: list[str]) -> list[Pass]:
    """The named passes in running order. `O1` stands for all of its passes that no named one undoes."""
    flags = set(map(flag_of, names))
    for flag in sorted(flags - {"O1"}):
        if flag not in PASSES:
            raise CircleError(f"unknown pass '{flag}'{suggestion(flag, PASSES)}")
        if OPPOSITES.get(flag) in flags:
            raise CircleError(f"{flag} and {OPPOSITES[flag]} undo each other")
    if norms.FUSE_RMS_NORM.flag in flags:
        flags.add(norms.FUSE_GAMMA.flag)
    if "O1" in flags:
        flags |= {each.flag for each in O1} - {OPPOSITES.get(flag) for flag in flags}
    return [each for flag, each in PASSES.items() if flag in flags]
