"""A circle or TFLite file as IR."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TypeVar

from circle import schema
from circle.files.formats import TFLITE
from circle.files.identify import dialect_of
from circle.files.reader import Reader
from circle.ir import FileLayout, Graph, Metadata, Model, Operator, Signature, Tensor, shape_from_stored
from circle.ir.buffer import Buffer, MappedFile
from circle.ir.findings import Finding, place_of
from circle.ir.model import WEIGHTS_IN_OTHER_FILES
from circle.ir.opcodes import Opcode
from circle.support import limits
from circle.support.errors import CircleError, StrPath, about
from circle.support.tables import Table

T = TypeVar("T")

# The kinds of quantization whose scales and zero points are tensors, given by index.
DETAILS_WITH_TENSORS = (schema.BlockwiseQuantization, schema.MultiAxisQuantization)

# Schema 0.5 numbered these two empty tables one lower.
_RENUMBERED_OPTIONS: dict[tuple[Opcode, type], type[Table]] = {
    (Opcode.UNSORTED_SEGMENT_SUM, schema.UnsortedSegmentMinOptions): schema.UnsortedSegmentSumOptions,
    (Opcode.ATAN2, schema.UnsortedSegmentSumOptions): schema.ATan2Options,
}


def load(path: StrPath) -> Model:
    """Read a circle or TFLite file. Its weights are mapped, not copied."""
    model, findings = load_damaged(path)
    if findings:
        raise CircleError(f"{path}: {findings[0].describe()}")
    return model


def load_damaged(path: StrPath) -> tuple[Model, list[Finding]]:
    """Read a file even if its indices are out of range: those become stand-ins, and findings."""
    with about(path):
        importer = _Importer(MappedFile(path))
        return importer.model(), importer.findings


def opcode_of(code: schema.OperatorCode) -> Opcode:
    # circle's opcodes are negative, so TFLite's "larger of the two" rule does not work. A 0 in
    # the old field means ADD only if the new one agrees: some writers fill just the new one.
    if code.deprecated_builtin_code in (0, Opcode.PLACEHOLDER_FOR_GREATER_OP_CODES):
        return code.builtin_code
    return Opcode(code.deprecated_builtin_code)


class _Importer:
    def __init__(self, file: MappedFile) -> None:
        self.findings: list[Finding] = []
        self._file = file
        dialect = dialect_of(file.data[:64])
        self._is_tflite = dialect is TFLITE
        self._reader = Reader(file, dialect)
        self._root = self._reader.root(schema.Model)
        self._buffers = [self._buffer(record) for record in self._root.buffers or ()]
        self._codes = [(opcode_of(code), code) for code in self._root.operator_codes or ()]
        self._used_buffers: set[int] = set()
        self._used_codes: set[int] = set()

    def model(self) -> Model:
        root = self._root
        graphs = [self._graph(record, index) for index, record in enumerate(root.subgraphs or ())]
        model = Model(graphs, description=root.description, version=0 if self._is_tflite else root.version)
        for index, record in enumerate(root.signature_defs or ()):
            if signature := self._signature(record, graphs, f"signature {index}"):
                model.signatures.append(signature)
        for entry in root.metadata or ():
            buffer = self._buffer_at(entry.buffer, f"metadata '{entry.name}'")
            model.metadata.append(Metadata(entry.name or "", buffer))
        model.metadata_buffers = [self._buffer_at(i, "metadata") for i in root.metadata_buffer or ()]
        model.external_buffers = any(record.offset > 1 for record in root.buffers or ())
        model.attachment = self._attachment()
        model.unsupported = self._unsupported(graphs)
        model.layout = FileLayout(
            [(buffer, i in self._used_buffers) for i, buffer in enumerate(self._buffers)],
            [(code, i in self._used_codes) for i, (_, code) in enumerate(self._codes)],
            [name for name, value in vars(root).items() if value == ()],
            self._is_tflite,
            root.external_buffer_groups,
            root.external_buffers,
        )
        return model

    def _unsupported(self, graphs: list[Graph]) -> list[str]:
        found = [f"{part} (from a newer schema)" for part in self._reader.unknown]
        if self._is_tflite:
            has_list = self._root.external_buffers or self._root.external_buffer_groups
            if has_list or any(tensor.external_buffer for graph in graphs for tensor in graph.tensors):
                found.append(WEIGHTS_IN_OTHER_FILES)
        return found

    def _attachment(self) -> Buffer | None:
        size, rest = len(self._file.data), self._reader.end_of_buffers
        start = max(rest, size - (1 << 16) - 22)
        if b"PK\x05\x06" not in bytes(self._file.read(start, size - start)):
            return None
        import zipfile

        try:
            with zipfile.ZipFile(io.BytesIO(self._file.view[rest:])) as archive:
                start = rest + min(entry.header_offset for entry in archive.infolist())
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError):
            return None
        return Buffer.within(self._file, start, size - start) if rest <= start < size else None

    def _buffer(self, record: schema.Buffer) -> Buffer:
        if record.offset > 1 and not record.data:
            return self._reader.buffer(record.offset, record.size)
        stored: object = record.data
        return stored if isinstance(stored, Buffer) and stored else Buffer()

    def _item(self, items: Sequence[T], index: int, noun: str, place: str) -> T | None:
        if 0 <= index < len(items):
            return items[index]
        message = f"{noun} index {index} is out of range: there are {len(items)}"
        self.findings.append(Finding("error", "index", place, message))
        return None

    def _buffer_at(self, index: int, place: str) -> Buffer:
        self._used_buffers.add(index)
        buffer = self._item(self._buffers, index, "buffer", place)
        return Buffer() if buffer is None else buffer

    def _tensors_at(self, tensors: list[Tensor], indices: Sequence[int] | None, place: str) -> list[Tensor]:
        return [self._item(tensors, i, "tensor", place) or Tensor(f"<missing {i}>") for i in indices or ()]

    def _graph(self, record: schema.SubGraph, number: int) -> Graph:
        graph, place = Graph(record.name), place_of(number)
        graph.data_format = record.deprecated_data_format
        graph.debug_metadata_index = record.debug_metadata_index
        tensors = [graph.add_tensor(self._tensor(t, number, i)) for i, t in enumerate(record.tensors or ())]
        for tensor in tensors:
            if tensor.quantization and isinstance(blocks := tensor.quantization.details, DETAILS_WITH_TENSORS):
                tensor.block_parameters = tuple(
                    None if i == -1 else self._item(tensors, i, "tensor", f"{place}, tensor '{tensor.name}'")
                    for i in (blocks.scales, blocks.zero_points)
                )
        graph.set_interface(
            self._tensors_at(tensors, record.inputs, f"{place}, inputs"),
            self._tensors_at(tensors, record.outputs, f"{place}, outputs"),
        )
        for index, operator in enumerate(record.operators or ()):
            graph.add_operator(self._operator(operator, tensors, f"{place}, operator {index}"))
        return graph

    def _tensor(self, record: schema.Tensor, graph: int, index: int) -> Tensor:
        buffer = self._buffer_at(record.buffer, f"subgraph {graph}, tensor {index}") if record.buffer else None
        stored = record.shape, record.shape_signature
        shape = shape_from_stored(stored, bool(buffer))
        if len(shape) > limits.RANK:
            raise CircleError(f"subgraph {graph}, tensor {index} has rank {len(shape)}; the limit is {limits.RANK}")
        return Tensor(
            record.name or "",
            record.type,
            shape,
            buffer,
            record.quantization,
            record.sparsity,
            record.is_variable,
            record.has_rank,
            record.variant_tensors,
            record.compression_type,
            stored_shape=stored,
            external_buffer=record.external_buffer,
        )

    def _operator(self, record: schema.Operator, tensors: list[Tensor], place: str) -> Operator:
        self._used_codes.add(record.opcode_index)
        missing = Opcode.CUSTOM, _MISSING_CODE
        opcode, code = self._item(self._codes, record.opcode_index, "opcode", place) or missing
        count = len(tensors)

        def checked(index: int) -> Tensor:
            return self._tensors_at(tensors, [index], f"{place} ({opcode.name})")[0]

        inputs = [tensors[i] if 0 <= i < count else None if i == -1 else checked(i) for i in record.inputs or ()]
        outputs = [tensors[i] if 0 <= i < count else checked(i) for i in record.outputs or ()]
        options = record.builtin_options or record.builtin_options_2
        if record.builtin_options and record.builtin_options_2:
            self._reader.unknown["an operator with two option tables"] = None
        if renumbered := _RENUMBERED_OPTIONS.get((opcode, type(options))):
            options = renumbered()
        large = None
        if record.large_custom_options_offset > 1:
            large = self._reader.buffer(record.large_custom_options_offset, record.large_custom_options_size)
        return Operator(
            opcode,
            tuple(inputs),
            tuple(outputs),
            options,
            code.version,
            code.custom_code,
            record.custom_options,
            record.custom_options_format,
            large,
            record.mutating_variable_inputs,
            tuple(map(checked, record.intermediates)) if record.intermediates else (),
            record.debug_metadata_index,
            vars(record).get("builtin_options_type", 0),
        )

    def _signature(self, record: schema.SignatureDef, graphs: list[Graph], place: str) -> Signature | None:
        graph = self._item(graphs, record.subgraph_index, "subgraph", place)
        if graph is None:
            return None
        tensors = graph.tensors

        def resolve(entries: Sequence[schema.TensorMap]) -> list[tuple[str, Tensor]]:
            found = self._tensors_at(tensors, [entry.tensor_index for entry in entries], place)
            return [(entry.name or "", tensor) for entry, tensor in zip(entries, found, strict=True)]

        inputs, outputs = resolve(record.inputs or ()), resolve(record.outputs or ())
        return Signature(record.signature_key, graph, inputs, outputs, record.deprecated_tag)


_MISSING_CODE = schema.OperatorCode(custom_code="<missing>")
