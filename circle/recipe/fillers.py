"""The values of a recipe's constants."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Callable

import numpy as np

from circle.ir import Tensor, arrays, dtypes
from circle.ir.arrays import Array
from circle.ir.buffer import Buffer
from circle.ir.sparsity import sparsify
from circle.recipe.fields import read_bool, read_float, read_int
from circle.recipe.syntax import Message, RecipeError, Word
from circle.schema import TensorType
from circle.support import limits
from circle.support.errors import suggestion
from circle.support.text import counted, name_bytes

_ARGUMENT_COUNTS = {"explicit": None, "constant": 1, "gaussian": 2, "base64": None}
_RANDOM_STEP = 1 << 20

Warn = Callable[[int, str], None]


class Fillers:
    def __init__(self, seed: int, warn: Warn) -> None:
        self._seed, self._warn = seed, warn
        self._bytes = 0

    def reserve(self, tensor: Tensor, at: int) -> None:
        """Count a filler against the limit. All are counted before any is made."""
        held = arrays.numpy_dtype(tensor.dtype).itemsize if tensor.dtype in dtypes.STORAGE else 8
        self._bytes += (
            math.prod([size or 1 for size in tensor.shape]) * held // (32 if tensor.dtype in dtypes.GGML_BLOCKS else 1)
        )
        if self._bytes > limits.FILLER_BYTES:
            raise RecipeError(at, f"the fillers need {self._bytes:,} bytes; the limit is {limits.FILLER_BYTES:,}")

    def fill(self, tensor: Tensor, filler: Message, graph_number: int, *, make_sparse: bool) -> None:
        tag, arguments = (filler.only(("tag", "arg"), "a filler").required("tag", "a filler"), filler.words("arg"))
        kind = tag.text.lower()
        if kind not in _ARGUMENT_COUNTS:
            raise RecipeError(tag.at, f"unknown filler '{tag.text}'{suggestion(tag.text, _ARGUMENT_COUNTS)}")
        if kind == "constant" and len(arguments) > 1:
            if len({word.text for word in arguments}) > 1:
                self._warn(arguments[1].at, "as in ONE, a constant filler uses only its first arg")
            arguments = arguments[:1]
        if _ARGUMENT_COUNTS[kind] not in (None, len(arguments)):
            raise RecipeError(
                tag.at, f"a {kind} filler takes {counted(_ARGUMENT_COUNTS[kind] or 0, 'arg')}, and has {len(arguments)}"
            )
        if kind == "base64":
            tensor.buffer = Buffer(b"".join(map(_decode_base64, arguments)))
            return
        if tensor.dtype is not TensorType.STRING and (
            tensor.dtype not in dtypes.STORAGE or tensor.dtype in dtypes.GGML_BLOCKS
        ):
            raise RecipeError(tag.at, f"a {tensor.dtype.name} constant needs a base64 filler")
        shape = [size or 0 for size in tensor.shape]
        if kind == "gaussian":
            key = [
                self._seed & 0xFFFFFFFF,
                self._seed >> 32 & 0xFFFFFFFF,
                graph_number,
                zlib.crc32(name_bytes(tensor.name)),
            ]
            values = _gaussian(tensor.dtype, math.prod(shape), arguments, key)
        elif kind == "constant":
            values = np.broadcast_to(_numbers(arguments, tensor.dtype), math.prod(shape))
        else:
            values = self._explicit(tensor, arguments, tag.at)
        if make_sparse:
            if not values.size or not shape or tensor.sparsity or values.dtype == object:
                raise RecipeError(tag.at, "make_sparse needs a dense tensor of numbers, of rank 1 or more")
            values, tensor.sparsity = sparsify(values.reshape(shape))
        tensor.buffer = arrays.encode(values, tensor.dtype)

    def _explicit(self, tensor: Tensor, arguments: list[Word], at: int) -> Array:
        values, count = _numbers(arguments, tensor.dtype), math.prod([size or 0 for size in tensor.shape])
        if tensor.sparsity or len(values) == count:
            return values
        outcome = "the rest are zero" if len(values) < count else "the surplus is dropped"
        if len(values) > count or values.astype(bool).any():
            self._warn(
                at,
                f"'{tensor.name}' has {counted(len(values), 'value')} for {count} elements; as in ONE, {outcome}",
            )
        result = np.full(count, b"" if values.dtype == object else 0, values.dtype)
        result[: len(values)] = values[:count]
        return result


def _decode_base64(word: Word) -> bytes:
    try:
        return base64.b64decode(word.text, validate=True)
    except ValueError:
        raise RecipeError(word.at, "this is not base64") from None


def _whole_number(word: Word, dtype: TensorType) -> int:
    try:
        number = read_int(word._replace(quoted=True), "Q" if dtype is TensorType.UINT64 else "q")
    except RecipeError:
        if not (real := read_float(word)).is_integer():
            raise
        number = int(real)
    low, high = arrays.integer_range(dtype)
    if not low <= number <= high:
        raise RecipeError(word.at, f"{word.text:.40} is out of range for {dtype.name} ({low} to {high})")
    return number


def _numbers(words: list[Word], dtype: TensorType) -> Array:
    element = arrays.numpy_dtype(dtype)
    if dtype is TensorType.STRING:
        return np.array([name_bytes(word.text) for word in words], object)
    if dtype is TensorType.BOOL:
        return np.array([read_bool(word) for word in words], element)
    if dtype in dtypes.INTEGERS:
        return np.array([_whole_number(word, dtype) for word in words], element)
    exact = np.array([read_float(word) for word in words])
    with np.errstate(over="ignore", invalid="ignore"):
        values = exact.astype(element)
    for index in np.flatnonzero(np.isfinite(exact) & ~np.isfinite(values))[:1]:
        raise RecipeError(words[index].at, f"{words[index].text} is too large for {dtype.name}")
    return values


def _gaussian(dtype: TensorType, count: int, arguments: list[Word], key: list[int]) -> Array:
    mean, deviation = map(read_float, arguments)
    if dtype is TensorType.STRING or not (math.isfinite(mean) and 0 <= deviation < math.inf):
        raise RecipeError(arguments[0].at, "a gaussian filler makes numbers, from a mean and a deviation of 0 or more")
    # NumPy promises never to change RandomState's numbers. It makes no such promise for Generator.
    random, values = np.random.RandomState(key), np.empty(count, arrays.numpy_dtype(dtype))
    for start in range(0, count, _RANDOM_STEP):
        sample = random.normal(mean, abs(deviation), min(_RANDOM_STEP, count - start))
        if dtype in dtypes.INTEGERS:
            sample = np.clip(sample.round(), *arrays.integer_range(dtype))
        with np.errstate(over="ignore", invalid="ignore"):
            values[start : start + len(sample)] = sample > 0.5 if dtype is TensorType.BOOL else sample
    return values
