"""IR as a circle or TFLite file: the flatbuffer first, then the weights, streamed."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from circle import schema
from circle.files.atomic import atomic_write
from circle.files.capacity import require_room
from circle.files.formats import DIALECTS, TFLITE, Dialect, FileFormat
from circle.files.importer import opcode_of
from circle.files.streaming import Progress, write_pieces
from circle.files.writer import ALIGNMENT, Placed, Writer
from circle.ir import Graph, Model, Operator, Signature, Tensor, stored_shape_of
from circle.ir.buffer import Buffer
from circle.ir.opcodes import Opcode
from circle.support.errors import CircleError, StrPath, about
from circle.support.tables import Table, UnknownTable

T = TypeVar("T", bound=Table)
CodeKey = tuple[Opcode, int, str | None]

FLATBUFFER_BYTES = (1 << 31) - 1
_SECOND_UNION = frozenset(schema.BuiltinOptions2.values())


def write_model(model: Model, path: StrPath, file_format: FileFormat, *, progress: Progress | None = None) -> None:
    """Write a model as it is. `path` keeps its old content unless the whole file was written."""
    with about(path):
        pieces = file_pieces(model, file_format)
        with atomic_write(path) as output:
            write_pieces(pieces, output, progress)


def file_pieces(model: Model, file_format: FileFormat = "circle") -> list[bytes | Buffer]:
    """The content of the model's file, in order. What the format cannot hold is refused by name."""
    require_room(model, file_format)
    try:
        exporter = _Exporter(model, DIALECTS[file_format])
        fits = not model.external_buffers and exporter.weight_bytes < FLATBUFFER_BYTES
        pieces = (fits and exporter.pieces(external=False)) or exporter.pieces(external=True)
    except struct.error as error:
        raise CircleError(f"a number does not fit its field in the file: {error}") from None
    if not pieces:
        raise CircleError("the graph and its metadata do not fit in a flatbuffer's 2 GiB")
    return pieces + ([model.attachment] if model.attachment else [])


def _record(table: type[T], **values: Any) -> T:
    """A table without the fields that are at their default."""
    return table.trusted({name: value for name, value in values.items() if value != getattr(table, name)})


def _code_key(code: schema.OperatorCode) -> CodeKey:
    return opcode_of(code), code.version, code.custom_code


def _numbering(items: Iterable[Any]) -> dict[Any, int]:
    numbers: dict[Any, int] = {}
    for number, item in enumerate(items):
        numbers.setdefault(item, number)
    return numbers


class _Exporter:
    def __init__(self, model: Model, dialect: Dialect) -> None:
        self._model = model
        self._dialect = dialect
        self._tensor_numbers = {graph: _numbering(_tensors_of(graph)) for graph in model.graphs}
        self._metadata = dict.fromkeys([entry.buffer for entry in model.metadata] + model.metadata_buffers)
        self._buffers = self._list_buffers()
        # Buffer 0 means "no data", so a buffer that is also listed there needs its later number.
        self._buffer_numbers = {b: i for i, b in enumerate(self._buffers[:1])}
        self._buffer_numbers |= {b: i + 1 for b, i in _numbering(self._buffers[1:]).items()}
        self._codes = self._list_codes()
        self._code_numbers = _numbering(self._codes)
        self._large_options = [op.large_custom_options for op in model.all_operators() if op.large_custom_options]
        self.weight_bytes = sum(map(len, self._buffer_numbers))

    def _list_buffers(self) -> list[Buffer]:
        tensors = (tensor for numbers in self._tensor_numbers.values() for tensor in numbers)
        used = dict.fromkeys(t.buffer for t in tensors if t.buffer is not None) | self._metadata
        first, *rest = self._model.layout.buffers or [(Buffer(), False)]
        kept = [buffer for buffer, was_used in rest if buffer in used or not was_used]
        listed = {*kept, first[0]} if not first[0] else {*kept}
        return [first[0], *kept, *(buffer for buffer in used if buffer not in listed)]

    def _code_of(self, op: Operator) -> CodeKey:
        if self._dialect is TFLITE and op.opcode is Opcode.BROADCAST_TO:
            return op.opcode, max(op.version, 2), op.custom_code
        return op.opcode, op.version, op.custom_code

    def _list_codes(self) -> list[CodeKey]:
        used = dict.fromkeys(self._code_of(op) for op in self._model.all_operators())
        original = [(_code_key(code), was_used) for code, was_used in self._model.layout.operator_codes]
        kept = [key for key, was_used in original if key in used or not was_used]
        listed = set(kept)
        return kept + [key for key in used if key not in listed]

    def pieces(self, *, external: bool) -> list[bytes | Buffer]:
        """The file with its weights inside or after the flatbuffer; empty if that does not fit."""
        filled = [buffer for buffer in self._buffer_numbers if buffer]
        # Runtimes look for metadata inside the flatbuffer only.
        inside = [buffer for buffer in filled if not external or buffer in self._metadata]
        after = [buffer for buffer in filled if external and buffer not in self._metadata]
        # Small constants first: a tool that reads only those then touches few pages.
        inside.sort(key=lambda buffer: len(buffer) > 4096)
        vectors, vector_starts, vector_bytes = _lay_out(inside, with_lengths=True)
        blobs, blob_starts, _ = _lay_out(dict.fromkeys(after + self._large_options), with_lengths=False)
        placed = {buffer: Placed(vector_bytes - start + 4) for buffer, start in vector_starts.items()}

        def flatbuffer(size: int) -> bytes:
            offsets = {buffer: size + start for buffer, start in blob_starts.items()}
            return Writer(vector_bytes, self._dialect).finish(self._root(placed, offsets), self._dialect.identifier)

        # Offsets count from the start of the file; their values do not change the head's length.
        head = flatbuffer(ALIGNMENT)
        if len(head) + vector_bytes > FLATBUFFER_BYTES:
            return []
        return [flatbuffer(len(head) + vector_bytes) if blobs else head, *vectors, *blobs]

    def _root(self, placed: dict[Buffer, Placed], offsets: dict[Buffer, int]) -> schema.Model:
        model, numbers, empty = self._model, self._buffer_numbers, schema.Buffer()

        def buffer_record(buffer: Buffer) -> schema.Buffer:
            if buffer in placed:
                return schema.Buffer.trusted({"data": placed[buffer]})
            return schema.Buffer.trusted({"offset": offsets[buffer], "size": len(buffer)}) if buffer else empty

        optional: dict[str, list[Any]] = {
            "metadata_buffer": [numbers[buffer] for buffer in model.metadata_buffers],
            "metadata": [schema.Metadata(name=name, buffer=numbers[buffer]) for name, buffer in model.metadata],
            "signature_defs": [self._signature(signature) for signature in model.signatures],
        }
        return _record(
            schema.Model,
            version=3 if self._dialect is TFLITE else model.version,
            external_buffer_groups=model.layout.external_buffer_groups,
            external_buffers=model.layout.external_buffers,
            description=model.description,
            operator_codes=[_operator_code(*key) for key in self._codes],
            subgraphs=[self._graph(graph, offsets) for graph in model.graphs],
            buffers=[buffer_record(buffer) for buffer in self._buffers],
            **{name: items for name, items in optional.items() if items or name in model.layout.empty_vectors},
        )

    def _graph(self, graph: Graph, offsets: dict[Buffer, int]) -> schema.SubGraph:
        numbers = self._tensor_numbers[graph]
        return _record(
            schema.SubGraph,
            tensors=[self._tensor(tensor, numbers) for tensor in numbers],
            inputs=[numbers[tensor] for tensor in graph.inputs],
            outputs=[numbers[tensor] for tensor in graph.outputs],
            operators=[self._operator(operator, numbers, offsets) for operator in graph.operators],
            name=graph.name,
            deprecated_data_format=graph.data_format,
            debug_metadata_index=graph.debug_metadata_index,
        )

    def _tensor(self, tensor: Tensor, numbers: dict[Tensor, int]) -> schema.Tensor:
        shape, signature = stored_shape_of(tensor)
        quantization = tensor.quantization
        if quantization and quantization.details and tensor.block_parameters:
            scales, zero_points = (numbers[t] if t else -1 for t in tensor.block_parameters)
            details = quantization.details.replace(scales=scales, zero_points=zero_points)
            quantization = quantization.replace(details=details)
        # The writer leaves out None, which is how `or None` drops a default of zero.
        return schema.Tensor.trusted(
            {
                "shape": shape,
                "type": tensor.dtype or None,
                "buffer": None if tensor.buffer is None else self._buffer_numbers[tensor.buffer],
                "name": tensor.name,
                "quantization": quantization,
                "is_variable": tensor.is_variable or None,
                "sparsity": tensor.sparsity,
                "shape_signature": signature,
                "has_rank": tensor.has_rank or None,
                "variant_tensors": tensor.variant_tensors,
                "compression_type": tensor.compression_type or None,
                "external_buffer": tensor.external_buffer or None,
            }
        )

    def _operator(self, op: Operator, numbers: dict[Tensor, int], offsets: dict[Buffer, int]) -> schema.Operator:
        values = {
            "opcode_index": self._code_numbers[self._code_of(op)] or None,
            "inputs": [numbers[tensor] if tensor else -1 for tensor in op.inputs],
            "outputs": [numbers[tensor] for tensor in op.outputs],
            _union_of(op.options): op.options,
            "builtin_options_type": op.bare_options_tag or None,
            "custom_options": op.custom_options,
            "custom_options_format": op.custom_options_format or None,
            "mutating_variable_inputs": op.mutating_variable_inputs,
            "intermediates": [numbers[tensor] for tensor in op.intermediates] or None,
            "debug_metadata_index": None if op.debug_metadata_index == -1 else op.debug_metadata_index,
        }
        if op.large_custom_options:
            values["large_custom_options_offset"] = offsets[op.large_custom_options]
            values["large_custom_options_size"] = len(op.large_custom_options)
        return schema.Operator.trusted(values)

    def _signature(self, signature: Signature) -> schema.SignatureDef:
        numbers = self._tensor_numbers.get(signature.graph, {})
        for name, tensor in signature.inputs + signature.outputs:
            if tensor not in numbers:
                raise CircleError(f"'{name}' of signature '{signature.key}' is not in the model")
        return _record(
            schema.SignatureDef,
            inputs=[schema.TensorMap(name=name, tensor_index=numbers[t]) for name, t in signature.inputs],
            outputs=[schema.TensorMap(name=name, tensor_index=numbers[t]) for name, t in signature.outputs],
            signature_key=signature.key,
            deprecated_tag=signature.deprecated_tag,
            subgraph_index=self._model.graphs.index(signature.graph),
        )


def _tensors_of(graph: Graph) -> Iterator[Tensor]:
    tensors = graph.tensors
    yield from tensors
    yield from dict.fromkeys(p for tensor in tensors for p in tensor.block_parameters if p and p not in graph)


def _union_of(options: Table | None) -> str:
    if isinstance(options, UnknownTable):
        return options.union
    return "builtin_options_2" if type(options) in _SECOND_UNION else "builtin_options"


def _operator_code(opcode: Opcode, version: int, custom_code: str | None) -> schema.OperatorCode:
    return _record(
        schema.OperatorCode,
        deprecated_builtin_code=opcode if -128 <= opcode < 127 else 127,
        builtin_code=opcode,
        version=version,
        custom_code=custom_code,
    )


def _lay_out(buffers: Iterable[Buffer], *, with_lengths: bool) -> tuple[list[bytes | Buffer], dict[Buffer, int], int]:
    """Buffers one after another, each aligned: the pieces, where each buffer starts, and the size."""
    pieces: list[bytes | Buffer] = []
    starts, size = {}, 0
    for buffer in buffers:
        length = struct.pack("<I", len(buffer)) if with_lengths else b""
        prefix = bytes(-(size + len(length)) % ALIGNMENT) + length
        starts[buffer] = size + len(prefix)
        pieces += [prefix, buffer]
        size = starts[buffer] + len(buffer)
    if with_lengths:
        pieces.append(bytes(-size % ALIGNMENT))
        size += len(pieces[-1])
    return pieces, starts, size
