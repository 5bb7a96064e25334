"""A model as a recipe."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from circle.analysis.structure import require_sound
from circle.ir import Graph, Model, Signature, Tensor, arrays, dtypes
from circle.ir.arrays import Array
from circle.ir.buffer import Buffer
from circle.ir.naming import unique_names
from circle.recipe.fields import block, float_text, scalar_text
from circle.recipe.operands import operand_lines
from circle.recipe.operations import operation_lines
from circle.recipe.syntax import quote
from circle.schema import TensorType
from circle.support import limits
from circle.support.errors import CircleError
from circle.support.text import counted, size_text

# Larger constants are stood in for unless the weights are asked for; still larger ones are base64.
SMALL_ELEMENTS = 1024
_EXPLICIT_ELEMENTS = 16384
_ARGUMENTS_PER_LINE = 8
_SAMPLE_ELEMENTS = 1 << 16


def to_recipe(model: Model, *, weights: bool = False, on_warning: Callable[[str], None] | None = None) -> str:
    """A recipe for the model. With `weights`, it compiles back to the same content."""
    require_sound(model)
    model.require_supported("a recipe cannot hold")
    stored = sum(map(len, {t.buffer for graph in model.graphs for t in graph.tensors if t.buffer}))
    if weights and stored * 4 // 3 > limits.TEXT_BYTES:
        raise CircleError(
            f"{size_text(stored)} of weights do not fit the limit of {size_text(limits.TEXT_BYTES)} for a recipe"
        )
    printer = _Printer(model, weights)
    text = "\n".join(printer.lines()) + "\n"
    warnings = []
    if printer.stand_ins:
        warnings.append(
            f"{counted(printer.stand_ins, 'large constant')} became fillers with other values; --weights keeps them"
        )
    if model.attachment or any(all(b is not entry.buffer for entry in model.metadata) for b in model.metadata_buffers):
        warnings.append("a recipe does not hold attached files or unnamed metadata")
    if on_warning:
        for warning in warnings:
            on_warning(warning)
    return text


def _nested(name: str, lines: Iterable[str]) -> Iterator[str]:
    yield f"{name} {{"
    yield from (f"  {line}" for line in lines)
    yield "}"


def _filler(tag: str, arguments: list[str]) -> Iterator[str]:
    rows = [
        " ".join([f"arg: {a}" for a in arguments[i : i + _ARGUMENTS_PER_LINE]])
        for i in range(0, len(arguments), _ARGUMENTS_PER_LINE)
    ]
    yield from (
        [block("filler", f'tag: "{tag}"', *rows)] if len(rows) < 2 else _nested("filler", [f'tag: "{tag}"', *rows])
    )


def _plain_values(tensor: Tensor) -> Array | None:
    """A constant's flat values, if an explicit filler can hold values of its kind."""
    if tensor.dtype in dtypes.GGML_BLOCKS or "COMPLEX" in tensor.dtype.name:
        return None
    try:
        if tensor.sparsity and tensor.dtype in dtypes.STORAGE:
            count = len(tensor.buffer or ()) // dtypes.STORAGE[tensor.dtype].block_bytes
            tensor = tensor.copy(sparsity=None, shape=(count,))
        return tensor.numpy().reshape(-1)
    except CircleError:
        return None


def _texts(values: Array, dtype: TensorType) -> list[str] | None:
    """The values as arguments; None if they would not read back bit for bit."""
    if dtype not in dtypes.FLOATS:
        return [scalar_text(v) if isinstance(v, bytes) else f'"{scalar_text(v)}"' for v in values.tolist()]
    with np.errstate(invalid="ignore"):
        texts = [repr(v) if dtype is TensorType.FLOAT64 else float_text(v) for v in values.astype(float).tolist()]
    is_exact = np.array([*map(float, texts)]).astype(values.dtype).tobytes() == values.tobytes()
    return [f'"{text}"' for text in texts] if is_exact else None


class _Printer:
    def __init__(self, model: Model, weights: bool) -> None:
        self.stand_ins = 0
        self._model, self._weights = model, weights
        self._users = Counter(tensor.buffer for graph in model.graphs for tensor in graph.tensors if tensor.buffer)
        self._shared: dict[Buffer, int] = {}

    def lines(self) -> Iterator[str]:
        model = self._model
        if model.description != Model([]).description:
            yield f"description: {quote(model.description or '')}"
        if model.version:
            yield f"model_version: {model.version}"
        if model.external_buffers:
            yield "ext_offset: true"
        yield from self._graph(model.graph, "main")
        for graph in model.graphs[1:]:
            yield from _nested("graph", self._graph(graph, None))
        for signature in model.signatures:
            yield from _nested("signature_def", self._signature(signature))
        for name, buffer in model.metadata:
            yield block("metadata", f"name: {quote(name)}", f"data: {scalar_text(bytes(buffer.data))}")

    def _graph(self, graph: Graph, default_name: str | None) -> Iterator[str]:
        labels = unique_names(graph.tensors)
        positions = {tensor: index for index, tensor in enumerate(labels)}
        if graph.name != default_name or not graph.tensors:
            yield f"name: {quote(graph.name or '')}"
        if graph.data_format:
            yield f"data_format: {graph.data_format.name}"
        if graph.debug_metadata_index != -1:
            yield f"debug_metadata_index: {graph.debug_metadata_index}"
        for tensor, label in labels.items():
            parameters = [positions[p] if p else -1 for p in tensor.block_parameters]
            yield from _nested("operand", [*operand_lines(tensor, label, parameters), *self._data(tensor)])
        for op in graph.operators:
            yield from _nested("operation", operation_lines(op, labels))
        for side, tensors in (("input", graph.inputs), ("output", graph.outputs)):
            yield from (f"{side}: {quote(labels[tensor])}" for tensor in tensors)

    def _signature(self, signature: Signature) -> Iterator[str]:
        tensors = signature.graph.tensors
        for side, entries in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            yield from (block(side, f"name: {quote(name)}", f"tensor_index: {tensors.index(t)}") for name, t in entries)
        for name, text in (("signature_key", signature.key), ("deprecated_tag", signature.deprecated_tag)):
            if text is not None:
                yield f"{name}: {quote(text)}"
        yield f"subgraph_index: {self._model.graphs.index(signature.graph)}"

    def _data(self, tensor: Tensor) -> Iterator[str]:
        buffer = tensor.buffer
        if not buffer:
            return
        if self._users[buffer] > 1:
            is_first = buffer not in self._shared
            yield f"buffer: {self._shared.setdefault(buffer, len(self._shared))}"
            if not is_first:
                return
        values = _plain_values(tensor)
        is_numbers = values is not None and values.dtype != object and not tensor.sparsity
        if values is not None and is_numbers and len(values) > SMALL_ELEMENTS and not self._weights:
            self.stand_ins += 1
            yield from _stand_in(values, tensor.dtype)
            return
        if values is not None and len(values) <= _EXPLICIT_ELEMENTS:
            texts = _texts(values, tensor.dtype)
            is_whole = bytes(arrays.encode(values, tensor.dtype).data) == bytes(buffer.data)
            if texts and is_whole and (tensor.dtype is not TensorType.BOOL or values.view(np.uint8).max() < 2):
                yield from _filler("explicit", texts)
                return
        yield from _nested(
            "filler", ['tag: "base64"', *(f'arg: "{base64.b64encode(c).decode()}"' for c in buffer.chunks())]
        )


def _stand_in(values: Array, dtype: TensorType) -> Iterator[str]:
    """A filler with about the same statistics. Indices stay in range by staying at one of their values."""
    if dtype in (TensorType.INT32, TensorType.INT64):
        return _filler("constant", [f'"{values[0]}"'])
    with np.errstate(all="ignore"):
        sample = values[:_SAMPLE_ELEMENTS].astype(float)
        sample = np.append(sample[np.abs(sample) < 1e30], [] if len(sample) and abs(sample[0]) < 1e30 else [0])
    return _filler("gaussian", [f'"{sample.mean():.4g}"', f'"{sample.std():.4g}"'])
