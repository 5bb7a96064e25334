"""Options and small constants as plain Python values. Nothing here needs NumPy, so dumps start fast."""

from __future__ import annotations

import math
import struct
from typing import Any

from circle.ir import Operator, Tensor, dtypes
from circle.schema import TensorType
from circle.support.tables import OpenEnum, Table, UnknownTable
from circle.support.text import printable, valid_unicode

_SHOWN_ELEMENTS = 8
_SHOWN_ATTRIBUTE_BYTES = 4096
# At these values, which they nearly always have, the options only lengthen a line of text.
_RARELY_SET = {
    "asymmetric_quantize_inputs": 0,
    "quantized_bias_type": 0,
    "weights_format": 0,
    "offset": 0,
    "pot_scale_int16": 1,
}
_CODES = {
    TensorType.BOOL: "?",
    TensorType.INT8: "b",
    TensorType.UINT8: "B",
    TensorType.INT16: "h",
    TensorType.UINT16: "H",
    TensorType.INT32: "i",
    TensorType.UINT32: "I",
    TensorType.INT64: "q",
    TensorType.UINT64: "Q",
    TensorType.FLOAT16: "e",
    TensorType.FLOAT32: "f",
    TensorType.FLOAT64: "d",
}


def small_values(tensor: Tensor) -> tuple[Any, ...] | None:
    buffer, code = tensor.buffer, _CODES.get(tensor.dtype)
    if not buffer or not code or tensor.sparsity or tensor.compression_type:
        return None
    count = len(buffer) // struct.calcsize(code)
    if count > _SHOWN_ELEMENTS or len(buffer) != dtypes.byte_size(tensor.dtype, tensor.shape):
        return None
    return struct.unpack(f"<{count}{code}", buffer.read())


def options_of(op: Operator) -> dict[str, Any]:
    if isinstance(op.options, UnknownTable):
        return {"unknown_table": op.options.tag}
    options = op.options.as_dict() if op.options else {}
    if op.custom_options:
        options |= _attributes(op.custom_options)
    if op.large_custom_options:
        options["custom_options_bytes"] = len(op.large_custom_options)
    return {name: value for name, value in options.items() if value is not None}


def _attributes(data: bytes) -> dict[str, Any]:
    """A custom operator's attributes, if they are a small, flat flexbuffer map, as most are."""
    from flatbuffers import flexbuffers

    def flat(reference: Any, *, nested: bool = False) -> Any:
        if reference.IsMap or reference.IsVector or reference.IsTypedVector or reference.IsFixedTypedVector:
            if nested or reference.IsMap:
                return "..."
            items = (
                reference.AsVector
                if reference.IsVector
                else reference.AsTypedVector
                if reference.IsTypedVector
                else reference.AsFixedTypedVector
            )
            return [flat(items[i], nested=True) for i in range(min(len(items), 4 * _SHOWN_ELEMENTS))]
        return reference.Value

    try:
        entries = flexbuffers.GetRoot(data).AsMap
        if max(len(data), len(entries)) <= _SHOWN_ATTRIBUTE_BYTES:
            return {entries.Keys[i].AsKey: flat(entries.Values[i]) for i in range(len(entries))}
    except Exception:  # The bytes are the operator's own business, and that reader raises anything.
        pass
    return {"custom_options_bytes": len(data)}


def value_text(value: Any) -> str:
    if isinstance(value, OpenEnum):
        return value.name
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, tuple | list):
        shown = ", ".join(map(value_text, value[: 2 * _SHOWN_ELEMENTS]))
        return f"[{shown}{', ...' if len(value) > 2 * _SHOWN_ELEMENTS else ''}]"
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes>"
    return f'"{printable(value)}"' if isinstance(value, str) else str(value)


def options_text(options: dict[str, Any]) -> str:
    return " ".join(
        [
            f"{printable(name)}={value_text(value)}"
            for name, value in options.items()
            if _RARELY_SET.get(name, ...) != value
        ]
    )


def jsonable(value: Any) -> Any:
    """`value` in JSON's own terms, which have no NaN, no bytes and no broken Unicode."""
    if isinstance(value, OpenEnum):
        return value.name
    if isinstance(value, str):
        return valid_unicode(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Table):
        return jsonable(value.as_dict())
    if isinstance(value, dict):
        return {valid_unicode(name): jsonable(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [jsonable(item) for item in value]
    return value.hex() if isinstance(value, bytes | bytearray) else value
