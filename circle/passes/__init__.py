"""The passes, and the order in which they run."""

from __future__ import annotations

from circle.passes import activations, folding, matmuls, norms, redundancy, reshapes, rope
from circle.rewrite.driver import Pass
from circle.support.errors import CircleError, suggestion

# Fusions come first: folding or simplifying one of their pieces could hide the whole. Merging
# equal operators comes last, since it gives pieces a second use.
O1: tuple[Pass, ...] = (
    redundancy.DEAD_CODE,
    rope.FUSE_ROPE,
    norms.FUSE_RMS_NORM,
    norms.FUSE_GAMMA,
    activations.FUSE_GELU,
    activations.FUSE_SOFTMAX,
    folding.FOLD_SHAPE,
    folding.FOLD_CONSTANTS,
    *redundancy.IDENTITIES,
    reshapes.MERGE_TRANSPOSES,
    reshapes.CANCEL_TRANSPOSES,
    matmuls.ADJOINTS,
    *reshapes.SUBSTITUTIONS,
    matmuls.GROUPED_QUERIES,
    reshapes.MERGE_RESHAPES,
    reshapes.IDENTITY_RESHAPES,
    matmuls.MATMUL_RESHAPES,
    redundancy.DUPLICATE_CONSTANTS,
    redundancy.COMMON_SUBEXPRESSIONS,
    activations.FUSE_ACTIVATION,
)
PASSES: dict[str, Pass] = {
    each.flag: each
    for each in (
        *O1,
        folding.FOLD_MUL,
        folding.FOLD_FULLY_CONNECTED,
        norms.SQRT_DIV,
        activations.DECOMPOSE_SOFTMAX,
        rope.DECOMPOSE_ROPE,
    )
}
# A pass, and the one that it would undo for ever.
OPPOSITES = {
    rope.DECOMPOSE_ROPE.flag: rope.FUSE_ROPE.flag,
    activations.DECOMPOSE_SOFTMAX.flag: activations.FUSE_SOFTMAX.flag,
}


def select_passes(names: list[str]) -> list[Pass]:
    """The named passes in running order. `O1` stands for all of its passes that no named one undoes."""
    flags = {name.lstrip("-").replace("_", "-") for name in names}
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
