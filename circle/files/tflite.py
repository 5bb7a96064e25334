"""Where TFLite's schema differs from circle's. Every other slot and number agrees."""

from __future__ import annotations

from circle import schema
from circle.schema import TensorType
from circle.support.tables import Field, Kind, Table

IDENTIFIER = b"TFL3"

_UINT4 = 20
_TYPES_THAT_CIRCLE_LACKS = {19: "INT2", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_DETAILS = {1: schema.CustomQuantization, 2: schema.BlockwiseQuantization}

# The reader knows these only by number.
NAMES = {"details table 3": "TFLite's MultiAxisQuantization"}


def _tensor_type(number: int) -> TensorType:
    return TensorType.UINT4 if number == _UINT4 else TensorType(number)


def dialect() -> dict[type[Table], tuple[Field, ...]]:
    fields: dict[type[Table], tuple[Field, ...]] = {}
    for table in Table.__subclasses__():
        if any(field.enum is TensorType for field in table.FIELDS):
            fields[table] = tuple(
                field._replace(enum=_tensor_type) if field.enum is TensorType else field for field in table.FIELDS
            )
    fields[schema.Tensor] = (*fields[schema.Tensor][:-1], Field(10, "external_buffer", Kind.SCALAR))
    *common, _data_format, debug_metadata_index = schema.SubGraph.FIELDS
    fields[schema.SubGraph] = (*common, debug_metadata_index._replace(slot=5))
    fields[schema.Model] = (
        *schema.Model.FIELDS,
        Field(8, "external_buffer_groups", Kind.VECTOR),
        Field(9, "external_buffers", Kind.VECTOR),
    )
    fields[schema.QuantizationParameters] = tuple(
        field._replace(members=_DETAILS) if field.kind is Kind.UNION else field
        for field in schema.QuantizationParameters.FIELDS
    )
    return fields


def beyond_circle(root: schema.Model) -> list[str]:
    """What a file that was read in this dialect holds and circle cannot."""
    found = [name for name in ("external_buffers", "external_buffer_groups") if getattr(root, name, None)]
    for graph in root.subgraphs or ():
        for tensor in graph.tensors or ():
            if getattr(tensor, "external_buffer", 0):
                found.append("external_buffer")
            if not tensor.type.is_known:
                found.append(f"type {_TYPES_THAT_CIRCLE_LACKS.get(tensor.type, int(tensor.type))}")
    return [f"TFLite's {name}" for name in dict.fromkeys(found)]
