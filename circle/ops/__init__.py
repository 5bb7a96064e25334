"""One declaration for each operator, in files by family."""

from circle.ops import (  # noqa: F401  Importing a family declares its operators.
    activations,
    control,
    convolution,
    elementwise,
    indexing,
    joining,
    linear,
    normalization,
    recurrent,
    reductions,
    reshaping,
    resizing,
    resources,
    rope,
    selection,
    slicing,
    tensorflow,
)
from circle.ops.registry import DECLARATIONS, Declaration, declaration_of

__all__ = ["DECLARATIONS", "Declaration", "declaration_of"]
