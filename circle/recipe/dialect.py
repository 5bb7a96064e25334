"""Where ONE's recipes spell something, or default it, otherwise than the schema does."""

from __future__ import annotations

import functools
import re
from typing import Any

from circle import schema
from circle.ir.opcodes import Opcode, find_opcode, option_tables, plain
from circle.schema import Padding, TensorType
from circle.support.tables import Table

# Any other type is its opcode's name, give or take letter case and underscores.
_TYPES = {"L2Normalize": Opcode.L2_NORMALIZATION}
_ACRONYMS = {"ReLU", "PRelu", "ELU", "LSTM", "SVDF", "BCQ", "GRU", "RoPE", "MatMul", "CumSum", "TopK", "2D", "3D", "L2"}
_WHOLE_NAMES = {"PadV2", "BatchToSpaceND", "SpaceToBatchND", "LeakyRelu"}

# Any other block of options is named after its opcode or its table.
_OPTION_BLOCKS = {"batch_to_space_options": Opcode.BATCH_TO_SPACE_ND, "all_options": Opcode.REDUCE_ALL}
# These are ONE's names for the blocks whose words it runs together, or parts differently.
_ONE_BLOCK_STEMS = """
    conv2d averagepool2d maxpool2d l2pool2d depthwiseconv2d fullyconnected argmax argmin floordiv floormod
    greaterequal lessequal notequal onehot l2norm fakequant mirrorpad reversev2 batch_to_space
"""

FIELD_NAMES = {
    "activation": "fused_activation_function",
    "adj_x": "adjoint_lhs",
    "adj_y": "adjoint_rhs",
    "squeeze_dim": "squeeze_dims",
}

_WINDOW = {"padding": Padding.VALID, "stride_w": 1, "stride_h": 1}
DEFAULTS: dict[type[Table], dict[str, Any]] = {
    schema.Conv2DOptions: _WINDOW,
    schema.Conv3DOptions: {**_WINDOW, "stride_d": 1},
    schema.TransposeConvOptions: _WINDOW,
    schema.DepthwiseConv2DOptions: {**_WINDOW, "depth_multiplier": 1},
    schema.Pool2DOptions: {**_WINDOW, "filter_width": 1, "filter_height": 1},
    schema.ArgMaxOptions: {"output_type": TensorType.INT64},
    schema.ArgMinOptions: {"output_type": TensorType.INT64},
    schema.ShapeOptions: {"out_type": TensorType.INT32},
    schema.LocalResponseNormalizationOptions: {"radius": 5, "bias": 1, "alpha": 1, "beta": 0.5},
    schema.OneHotOptions: {"axis": -1},
    schema.LeakyReluOptions: {"alpha": 0.2},
    schema.SparseToDenseOptions: {"validate_indices": True},
    schema.InstanceNormOptions: {"epsilon": 1e-5},
    schema.RmsNormOptions: {"epsilon": 1e-6},
    schema.ReshapeOptions: {"new_shape": ()},
    schema.SqueezeOptions: {"squeeze_dims": ()},
}

# With no block of options, ONE writes no table for these; for RESHAPE, just the table's tag.
_NO_TABLE = {Opcode.HARD_SWISH, Opcode.SIGN, Opcode.QUANTIZE, Opcode.DEQUANTIZE}
_MX_TYPES = {TensorType.MXFP4, TensorType.MXINT8}


def implied_options(opcode: Opcode, types: set[TensorType]) -> tuple[Table | None, int]:
    """The options, or else the bare tag, of an operation that has no block of options."""
    table = option_tables().get(opcode)
    if table and (opcode is Opcode.RESHAPE or (opcode in _NO_TABLE and types & _MX_TYPES)):
        return None, next(tag for tag, member in schema.BuiltinOptions.items() if member is table)
    return None if table is None or opcode in _NO_TABLE else table(**DEFAULTS.get(table, {})), 0


def find_type(name: str) -> Opcode | None:
    if re.fullmatch(r"UNKNOWN_-?[0-9]{1,9}", name):
        return Opcode.parse(name)
    return {plain(word): opcode for word, opcode in _TYPES.items()}.get(plain(name)) or find_opcode(name)


def type_name(opcode: Opcode) -> str:
    """The opcode as ONE spells it."""
    if not opcode.is_known:
        return opcode.name
    special = {find_type(name): name for name in (*_TYPES, *_WHOLE_NAMES)}
    acronyms = {word.upper(): word for word in _ACRONYMS} | {"RELU6": "ReLU6"}
    return special.get(opcode) or "".join(acronyms.get(word, word.capitalize()) for word in opcode.name.split("_"))


@functools.cache
def all_option_tables() -> dict[str, type[Table]]:
    return {plain(t.__name__): t for t in (*schema.BuiltinOptions.values(), *schema.BuiltinOptions2.values())}


def block_owner(name: str) -> tuple[Opcode | None, type[Table] | None]:
    """The opcode, if just one, and the table that a block such as `mean_options` belongs to."""
    opcode = _OPTION_BLOCKS.get(name) or (find_opcode(name[:-7]) if name.endswith("_options") else None)
    return opcode, all_option_tables().get(plain(name)) if opcode is None else option_tables().get(opcode)


def block_name(opcode: Opcode, table: type[Table]) -> str:
    if option_tables().get(opcode) is not table:
        return table.__name__
    stems = [stem for stem in _ONE_BLOCK_STEMS.split() if block_owner(f"{stem}_options")[0] is opcode]
    return f"{stems[0] if stems else 'l2norm' if table is schema.L2NormOptions else opcode.name.lower()}_options"
