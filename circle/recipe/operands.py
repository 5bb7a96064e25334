"""An `operand` block as a tensor, and back. Fillers are apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from circle import schema
from circle.ir import Tensor, shape_from_stored, stored_shape_of
from circle.recipe.fields import block, read_bool, read_enum, read_int, read_table, repeated, table_text
from circle.recipe.syntax import Message, RecipeError, quote
from circle.schema import TensorType
from circle.support import limits
from circle.support.tables import OpenEnum, Table

_DETAILS: dict[str, type[Table]] = {
    "mx_quant": schema.MXQuantization,
    "custom_quant": schema.CustomQuantization,
    "blockwise_quant": schema.BlockwiseQuantization,
}
_FIELDS = (
    *("name", "type", "shape", "shape_signature", "filler", "quant", "sparsity", "make_sparse", "is_variable"),
    *("has_rank", "compression_type", "variant_tensors", "stored_name", "buffer", *_DETAILS),
)


class SparseIndexVecType(OpenEnum):
    SparseIdxVecType_NONE = 0
    INT32VEC = 1
    UINT16VEC = 2
    UINT8VEC = 3


def flag(message: Message, name: str) -> bool:
    word = message.word(name)
    return bool(word and read_bool(word))


def _dims(message: Message, name: str, least: int | None = None) -> tuple[int, ...] | None:
    """A block such as `shape { dim: 1 dim: 2 }`. With `least`, it is a shape with no smaller size."""
    inner = message.message(name)
    if inner is None:
        return None
    words = inner.only(("dim", "type") if name.startswith("array_") else ("dim",), f"'{name}'").words("dim")
    if least is not None and len(words) > limits.RANK:
        raise RecipeError(inner.at, f"rank {len(words)} is above the limit of {limits.RANK}")
    for word in words if least is not None else ():
        if read_int(word) < (least or 0):
            raise RecipeError(word.at, f"a dimension cannot be {word.text}; write -1 for an unknown one")
    return tuple(map(read_int, words))


def read_operand(message: Message) -> Tensor:
    name = message.only(_FIELDS, "an operand").required("name", "an operand").text
    dtype, compression = message.word("type"), message.word("compression_type")
    shape, signature = _dims(message, "shape", -1), _dims(message, "shape_signature", -1)
    if shape and signature and len(shape) != len(signature):
        raise RecipeError(message.positions["shape_signature"], "shape_signature and shape differ in rank")
    has_data = "filler" in message.fields or "buffer" in message.fields
    dims = shape_from_stored((shape, signature), has_data)
    if has_data and None in dims:
        raise RecipeError(message.at, f"the constant '{name}' has an unknown dimension")
    sparsity = message.message("sparsity")
    return Tensor(
        name,
        read_enum(dtype, TensorType) if dtype else TensorType.FLOAT32,
        dims,
        quantization=_read_quantization(message),
        sparsity=_read_sparsity(sparsity) if sparsity else None,
        is_variable=flag(message, "is_variable"),
        has_rank=flag(message, "has_rank"),
        variant_tensors=tuple(read_table(m, schema.VariantSubType) for m in message.messages("variant_tensors"))
        or None,
        compression_type=read_enum(compression, schema.CompressionType) if compression else schema.CompressionType.NONE,
        # A -1 in `shape` is shorthand, and is stored as the format wants it.
        stored_shape=None if shape and min(shape) < 0 else (shape, signature),
    )


def _read_quantization(message: Message) -> schema.QuantizationParameters | None:
    details = [read_table(inner, table) for name, table in _DETAILS.items() if (inner := message.message(name))]
    if len(details) > 1:
        raise RecipeError(message.at, f"an operand takes only one of {', '.join(_DETAILS)}")
    if not details and "quant" not in message.fields:
        return None
    return read_table(
        message.message("quant"), schema.QuantizationParameters, {"details": details[0]} if details else {}
    )


def _read_sparsity(message: Message) -> schema.SparsityParameters:
    message.only(("traversal_order", "block_map", "dim_metadata"), "sparsity")
    return schema.SparsityParameters(
        traversal_order=_dims(message, "traversal_order"),
        block_map=_dims(message, "block_map"),
        dim_metadata=tuple(map(_read_level, message.messages("dim_metadata"))),
    )


def _read_level(message: Message) -> schema.DimensionMetadata:
    message.only(("format", "dense_size", "array_segments", "array_indices"), "dim_metadata")
    form, size = message.word("format"), message.word("dense_size")
    return schema.DimensionMetadata(
        format=read_enum(form, schema.DimensionType) if form else schema.DimensionType.DENSE,
        dense_size=read_int(size) if size else 0,
        array_segments=_read_index_vector(message, "array_segments"),
        array_indices=_read_index_vector(message, "array_indices"),
    )


def _read_index_vector(level: Message, name: str) -> Table | None:
    message = level.message(name)
    if message is None:
        return None
    word, values = message.word("type"), _dims(level, name)
    table = schema.SparseIndexVector.get(read_enum(word, SparseIndexVecType) if word else int(bool(values)))
    if table is None:
        return None
    return table(values=[read_int(dim, table.FIELDS[0].code) for dim in message.words("dim")])


def operand_lines(tensor: Tensor, label: str, positions: Sequence[int]) -> Iterator[str]:
    """An operand's fields but its filler. `positions` are those of its block parameters."""
    yield f"name: {quote(label)}"
    if label != tensor.name:
        yield f"stored_name: {quote(tensor.name)}"
    yield f"type: {tensor.dtype.name}"
    shape, signature = stored_shape_of(tensor)
    yield block("shape", repeated("dim", shape or ()))
    if signature:
        yield block("shape_signature", repeated("dim", signature))
    if parameters := tensor.quantization:
        yield block("quant", table_text(parameters))
        for name, table in _DETAILS.items():
            if isinstance(details := parameters.details, table):
                moved = dict(zip(("scales", "zero_points"), positions, strict=False))
                yield block(name, table_text(details.replace(**moved)))
    if sparsity := tensor.sparsity:
        orders = (
            block(name, repeated("dim", getattr(sparsity, name) or ())) for name in ("traversal_order", "block_map")
        )
        yield block("sparsity", *orders, *map(_level_text, sparsity.dim_metadata or ()))
    yield from (f"{name}: true" for name in ("is_variable", "has_rank") if getattr(tensor, name))
    yield from (block("variant_tensors", table_text(each)) for each in tensor.variant_tensors or ())
    if tensor.compression_type:
        yield f"compression_type: {tensor.compression_type.name}"


def _level_text(level: schema.DimensionMetadata) -> str:
    vectors = [
        block(name, f"type: {SparseIndexVecType(tag).name}", repeated("dim", getattr(vector, "values", None) or ()))
        for name, vector in (("array_segments", level.array_segments), ("array_indices", level.array_indices))
        for tag, table in schema.SparseIndexVector.items()
        if isinstance(vector, table)
    ]
    return block("dim_metadata", table_text(level), *vectors)
