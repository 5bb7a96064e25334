"""Everything that is wrong with a model, each finding with its place."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from circle.analysis.inference import Inference, Specs, is_unranked
from circle.analysis.structure import structure_findings
from circle.files.writer import ALIGNMENT
from circle.ir import Graph, Model, Operator, Tensor, arrays, dtypes
from circle.ir.findings import Finding, Problem, place_of
from circle.ir.opcodes import Opcode, option_tables
from circle.ops import declaration_of
from circle.ops.indexing import within
from circle.ops.shapes import Spec, compatible, refined
from circle.schema import TensorType
from circle.support.errors import CircleError
from circle.support.tables import OpenEnum, UnknownTable
from circle.support.text import counted, shape_text, valid_unicode


def check_model(model: Model, damage: Sequence[Finding] = ()) -> list[Finding]:
    """The errors and warnings for a model. `damage` is what reading its file found."""
    findings = [*damage, *structure_findings(model)]
    can_infer = not any(finding.code in ("cycle", "index", "recursion", "call-depth") for finding in findings)
    findings += [Finding(severity, code, "model", message) for severity, code, message in _model_problems(model)]
    for number, graph in enumerate(model.graphs):
        for index, tensor in enumerate(graph.tensors):
            findings += [
                Finding(s, code, place_of(number, index, tensor), m) for s, code, m in _tensor_problems(tensor)
            ]
        findings += _GraphCheck(model, graph, can_infer).findings(number)
    return findings + list(_signature_findings(model))


def _model_problems(model: Model) -> Iterator[Problem]:
    for part in model.unsupported:
        yield "warning", "unsupported", f"it has {part}, so it can be dumped, but not saved or run"
    buffers = [buffer for buffer, _ in model.layout.buffers]
    if buffers and buffers[0]:
        yield "warning", "buffer-zero", "buffer 0 should be empty; tensors that name it have no data"
    if unaligned := sum(1 for buffer in buffers if buffer and buffer.offset % ALIGNMENT):
        yield (
            "warning",
            "alignment",
            f"{counted(unaligned, 'buffer')} not aligned to {ALIGNMENT} bytes; saving aligns them",
        )


def _tensor_problems(tensor: Tensor) -> Iterator[Problem]:
    if valid_unicode(tensor.name) != tensor.name:
        yield "warning", "name", "its name is not UTF-8"
    if not tensor.dtype.is_known:
        yield "warning", "unsupported", f"its type, {int(tensor.dtype)}, is not in circle 0.10"
    shape, signature = tensor.stored_shape or (None, None)
    if shape and min(shape) < 0:
        yield (
            "warning" if min(shape) == -1 else "error",
            "shape",
            f"its shape {shape_text(shape)} has a negative size",
        )
    if shape and signature and not compatible(shape, tuple([None if size < 0 else size for size in signature])):
        yield ("error", "shape", f"its shape {shape_text(shape)} and its signature {shape_text(signature)} disagree")
    if tensor.buffer:
        yield from _data_problems(tensor, len(tensor.buffer))
    yield from _quantization_problems(tensor)


def _data_problems(tensor: Tensor, size: int) -> Iterator[Problem]:
    if tensor.producer:
        yield "error", "producer", "it has constant data, and an operator writes it too"
    needed = dtypes.byte_size(tensor.dtype, tensor.shape)
    if tensor.compression_type or None in tensor.shape:
        return
    if tensor.sparsity or tensor.dtype is TensorType.STRING or (tensor.dtype in dtypes.GGML_BLOCKS and size == needed):
        try:
            tensor.numpy()
        except CircleError as error:
            yield "error", "data", str(error).removeprefix(f"tensor '{tensor.name}': ")
    elif needed is not None and size > needed:
        is_padding = size == needed + -needed % 4
        message = f"{tensor.dtype.name} {shape_text(tensor.shape)} needs {needed:,} bytes, and its buffer has {size:,}"
        yield "warning" if is_padding else "error", "buffer-size", message


def _quantization_problems(tensor: Tensor) -> Iterator[Problem]:
    parameters = tensor.quantization
    if not parameters or not parameters.scale or tensor.dtype not in dtypes.INTEGERS:
        return
    scales, zeros, axis = parameters.scale, parameters.zero_point or (), parameters.quantized_dimension
    if not all(math.isfinite(scale) and scale >= 0 for scale in scales):
        yield "error", "quantization", "a scale is negative, or not a finite number"
    elif 0 in scales:
        yield "warning" if tensor.buffer else "error", "quantization", "a scale is 0"
    if len(zeros) != len(scales):
        severity_is_low = len(zeros) < 2
        yield (
            "warning" if severity_is_low else "error",
            "quantization",
            f"it has {counted(len(scales), 'scale')} and {counted(len(zeros), 'zero point')}",
        )
    low, high = arrays.integer_range(tensor.dtype)
    if zeros and not low <= min(zeros) <= max(zeros) <= high:
        yield ("error", "quantization", f"a zero point is outside {tensor.dtype.name}'s range of {low} to {high}")
    if len(scales) > 1 and tensor.shape == (len(scales),) and axis:
        yield "warning", "quantization", f"its quantized_dimension is {axis} at rank 1, and is read as 0"
    elif len(scales) > 1 and (axis < 0 or tensor.shape[axis : axis + 1] not in [(len(scales),), (None,)]):
        yield ("error", "quantization", f"{len(scales)} scales do not fit axis {axis} of {shape_text(tensor.shape)}")


class _GraphCheck:
    def __init__(self, model: Model, graph: Graph, can_infer: bool) -> None:
        self._model, self._graph = model, graph
        self._inference = Inference(model) if can_infer else None
        self._specs = Specs(
            {tensor: Spec(None) for tensor in graph.inputs if is_unranked(tensor) and graph is not model.graph}
        )
        self._written: set[Tensor] = set()

    def findings(self, number: int) -> Iterator[Finding]:
        for index, op in enumerate(self._graph.operators):
            for severity, code, message in (*self._edges(op), *_option_problems(op), *self._meaning(op)):
                yield Finding(severity, code, place_of(number, index, op), message)
            self._written.update(op.outputs)
        for tensor in self._graph.outputs:
            if not _has_value(tensor):
                yield Finding(
                    "error", "producer", place_of(number), f"nothing gives its output '{tensor.name}' a value"
                )

    def _edges(self, op: Operator) -> Iterator[Problem]:
        for tensor in dict.fromkeys(op.operands):
            if not _has_value(tensor) and not tensor.name.startswith("<missing"):
                yield "error", "producer", f"nothing gives its input '{tensor.name}' a value"
            elif tensor.producer and tensor not in self._written and not tensor.is_variable:
                yield "error", "order", f"it reads '{tensor.name}' before that is computed"

    def _meaning(self, op: Operator) -> Iterator[Problem]:
        declaration = declaration_of(op)
        try:
            if declaration:
                declaration.check_inputs(op)
                declaration.check_outputs(op)
                _check_indices(op)
            if self._inference:
                self._check_call(op)
                yield from self._shapes(op, self._inference.outputs(op, self._specs))
        except CircleError as error:
            self._specs.update({tensor: Spec(None) for tensor in op.outputs})
            yield "error", "operator", str(error)

    def _check_call(self, op: Operator) -> None:
        if op.opcode not in (Opcode.IF, Opcode.WHILE):
            return
        given = [tensor.dtype for tensor in (op.operands[1:] if op.opcode is Opcode.IF else op.operands)]
        for position, index in enumerate(op.subgraphs):
            graph, is_condition = self._model.graphs[index], op.opcode is Opcode.WHILE and position == 0
            wanted = [TensorType.BOOL] if is_condition else [tensor.dtype for tensor in op.outputs]
            for side, tensors, types in (("inputs", graph.inputs, given), ("outputs", graph.outputs, wanted)):
                if [tensor.dtype for tensor in tensors] != types:
                    raise CircleError(f"the {side} of subgraph {index} must be ({', '.join(t.name for t in types)})")

    def _shapes(self, op: Operator, inferred: list[Spec]) -> Iterator[Problem]:
        for tensor, spec in zip(op.outputs, inferred, strict=True):
            shape = spec.known_shape
            if is_unranked(tensor) or shape == tensor.shape:
                self._specs[tensor] = spec
            elif shape is not None and not compatible(shape, tensor.shape):
                self._specs[tensor] = spec
                yield (
                    "error",
                    "shape",
                    f"'{tensor.name}' is stored as {shape_text(tensor.shape)}, and is {shape_text(shape)}",
                )
            elif shape is not None:
                self._specs[tensor] = Spec(refined(tensor.shape, shape))


def _has_value(tensor: Tensor) -> bool:
    return bool(tensor.producer or tensor.is_input or tensor.is_variable or tensor.is_constant)


def _check_indices(op: Operator) -> None:
    if op.opcode is Opcode.GATHER and op.operands[1].is_constant:
        for size in op.operands[0].shape[op.option("axis") :][:1]:
            if size is not None:
                within(op.operands[1].numpy(), size)


def _option_problems(op: Operator) -> Iterator[Problem]:
    table = option_tables().get(op.opcode)
    if not op.opcode.is_known or isinstance(op.options, UnknownTable):
        yield "warning", "unsupported", "its opcode or its options are not in circle 0.10"
    elif op.options is not None and type(op.options) is not table:
        matters = bool(table and table.FIELDS)
        needed = table.__name__ if table else "none"
        yield ("error" if matters else "warning", "options", f"it has {type(op.options).__name__}, and takes {needed}")
    for name, value in op.options.as_dict().items() if op.options else ():
        if isinstance(value, OpenEnum) and not value.is_known:
            yield "error", "options", f"its option {name} is {int(value)}, which is no {type(value).__name__}"
    if op.opcode is Opcode.CUSTOM and not op.custom_code:
        yield "error", "options", "it has no custom code"


def _signature_findings(model: Model) -> Iterator[Finding]:
    keys = Counter(signature.key for signature in model.signatures)
    for index, signature in enumerate(model.signatures):
        problems = ["another signature has the same key"] if keys[signature.key] > 1 else []
        for side, entries in (("input", signature.inputs), ("output", signature.outputs)):
            problems += [
                f"its {side} '{name}' is '{tensor.name}', which is no {side} of the subgraph"
                for name, tensor in entries
                if not (tensor.is_input if side == "input" else tensor.is_output)
            ]
            if len({name for name, _ in entries}) < len(entries):
                problems.append(f"two of its {side}s have one name")
        yield from (Finding("error", "signature", f"signature {index} ({signature.key})", p) for p in problems)
