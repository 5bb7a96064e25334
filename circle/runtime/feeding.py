"""Matching a caller's arrays to a graph's inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from circle.ir import Tensor, arrays, dtypes
from circle.ir.arrays import Array
from circle.ops.shapes import compatible
from circle.schema import TensorType
from circle.support.errors import CircleError, about, suggestion
from circle.support.text import counted, name_bytes, shape_text

Inputs = Sequence[ArrayLike] | Mapping[str, ArrayLike]


def feed(tensors: Sequence[Tensor], given: Inputs) -> list[Array]:
    """One checked array for each of `tensors`, from a sequence or from a mapping."""
    if isinstance(given, np.ndarray):
        raise CircleError("inputs must be a list or a mapping of arrays, not one array")
    values = _by_name(tensors, given) if isinstance(given, Mapping) else given
    if len(values) != len(tensors):
        names = ", ".join(f"'{tensor.name}'" for tensor in tensors)
        raise CircleError(f"the model takes {counted(len(tensors), 'input')} ({names}), and got {len(values)}")
    return [_checked(tensor, value) for tensor, value in zip(tensors, values, strict=True)]


def keys_for(tensors: Sequence[Tensor], available: Mapping[str, object], prefix: str) -> list[str | None]:
    """Each tensor's key in `available`: by name if all are there, else `in0, in1, …`, else either."""
    names, numbers = [tensor.name for tensor in tensors], [f"{prefix}{i}" for i in range(len(tensors))]
    distinct = len(set(names)) == len(set(tensors))
    for keys in (names, numbers) if distinct else (numbers,):
        if all(key in available for key in keys):
            return list(keys)
    return [
        name
        if name in available and names.count(name) == 1
        else number
        if number in available and number not in names
        else None
        for name, number in zip(names, numbers, strict=True)
    ]


def _by_name(tensors: Sequence[Tensor], given: Mapping[str, ArrayLike]) -> list[ArrayLike]:
    keys = keys_for(tensors, given, "in")
    # A file of values holds the expected results too.
    stray = [key for key in given if key not in keys and not re.fullmatch(r"out[0-9]+", str(key))]
    for index, (tensor, key) in enumerate(zip(tensors, keys, strict=True)):
        if key is None:
            came = f"; got {', '.join(map(repr, given))}" if given else ""
            raise CircleError(f"input '{tensor.name}' (or in{index}), {_expectation(tensor)}, is missing{came}")
    if stray:
        raise CircleError(f"the model has no input '{stray[0]}'{suggestion(str(stray[0]), [t.name for t in tensors])}")
    return [given[key] for key in keys if key is not None]


def _expectation(tensor: Tensor) -> str:
    return f"{tensor.dtype.name} {shape_text(tensor.shape)}"


def _kinds_accepted(tensor: Tensor, value: ArrayLike) -> str:
    if tensor.dtype is TensorType.STRING:
        return "OSU"
    if tensor.dtype in dtypes.FLOATS:
        return "f" if isinstance(value, np.ndarray) else "fi"
    return "iu" if tensor.dtype in dtypes.INTEGERS else arrays.numpy_dtype(tensor.dtype).kind


def _checked(tensor: Tensor, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise CircleError(f"input '{tensor.name}' is not a rectangular array") from None
    if array.shape == tensor.shape and array.dtype.kind in "fb" and array.dtype == arrays.numpy_dtype(tensor.dtype):
        return array
    type_fits = array.dtype == arrays.numpy_dtype(tensor.dtype) or array.dtype.kind in _kinds_accepted(tensor, value)
    has_any_rank = tensor.stored_shape == (None, None) and not tensor.shape and not tensor.has_rank
    if not type_fits or not (has_any_rank or compatible(array.shape, tensor.shape)):
        came = f"{array.dtype} {shape_text(array.shape)}"
        raise CircleError(f"input '{tensor.name}': expected {_expectation(tensor)}, got {came}")
    if tensor.dtype is TensorType.STRING:
        strings = [name_bytes(s) if isinstance(s, str) else s for s in array.ravel().tolist()]
        return np.array(strings, object).reshape(array.shape)
    with about(f"input '{tensor.name}'"):
        return arrays.convert(array, tensor.dtype)
