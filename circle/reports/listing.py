"""A model laid out for a person, whole or in summary, and as data.

With a `signature`, each shows only that entry point and the subgraphs that it calls.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from circle.ir import EntryPoint, Graph, Model, Operator, Signature, Tensor, signature_of
from circle.reports.values import jsonable, options_of, options_text, small_values, value_text
from circle.schema import QuantizationParameters
from circle.support.text import columns, counted, printable, shape_text, size_text


def shown_graphs(model: Model, signature: str | None) -> dict[int, Graph]:
    """By their indices: every subgraph, or a signature's and those that it calls."""
    if signature is None:
        return dict(enumerate(model.graphs))
    graph = model.entry_point(signature).graph
    indices = [model.graphs.index(graph), *model.called_by(graph.operators)]
    return {index: model.graphs[index] for index in indices}


def shown_operators(model: Model, signature: str | None) -> list[Operator]:
    return [op for graph in shown_graphs(model, signature).values() for op in graph.operators]


def entry_title(entry: EntryPoint, subgraph: int) -> str:
    if entry.signature is None:
        return "The main graph"
    return f"Signature {value_text(entry.key or '')} of subgraph {subgraph}"


def graph_numbers(model: Model) -> dict[Graph, int]:
    return {graph: number for number, graph in enumerate(model.graphs)}


def _shown_signatures(model: Model, key: str | None) -> list[Signature]:
    return [signature for signature in model.signatures if key is None or signature.key == key]


def _heading(model: Model, title: str) -> Iterator[str]:
    operators = counted(sum(len(graph.operators) for graph in model.graphs), "operator")
    tensors = counted(sum(len(graph.tensors) for graph in model.graphs), "tensor")
    yield f"{printable(title)}: {counted(len(model.graphs), 'subgraph')}, {operators}, {tensors}"
    where = ", after the flatbuffer" if model.external_buffers else ""
    yield f"  weights      {size_text(model.weight_bytes())}{where}"
    yield f"  description  {value_text(model.description or '')}"
    yield f"  version      {model.version}"
    if model.attachment:
        yield f"  attachment   a zip archive of {size_text(len(model.attachment))}"


def _section(title: str, rows: list[list[str]], right: tuple[int, ...] = ()) -> Iterator[str]:
    if rows:
        yield from ("", title, *columns(rows, right, "  "))


def _interface(graph: Graph, ids: dict[Tensor, str], signature: Signature | None = None) -> Iterator[str]:
    def rows(tensors: Sequence[Tensor], named: Iterable[tuple[str, Tensor]]) -> list[list[str]]:
        aliases = {tensor: f"as {printable(name)}" for name, tensor in named if name != tensor.name}
        return [[ids[t], t.dtype.name, shape_text(t.shape), printable(t.name), aliases.get(t, "")] for t in tensors]

    yield from _section("Inputs", rows(graph.inputs, signature.inputs if signature else ()))
    yield from _section("Outputs", rows(graph.outputs, signature.outputs if signature else ()))


def _ids(graph: Graph) -> dict[Tensor, str]:
    return {tensor: f"%{index}" for index, tensor in enumerate(graph.tensors)}


def summary(model: Model, title: str, signature: str | None = None) -> Iterator[str]:
    graphs = shown_graphs(model, signature).values()
    numbers = graph_numbers(model)
    yield from _heading(model, title)
    for entry in model.entry_points() if model.graphs else ():
        if signature is not None and entry.key != signature:
            continue
        if model.signatures:
            yield from ("", entry_title(entry, numbers[entry.graph]))
        yield from _interface(entry.graph, _ids(entry.graph), entry.signature)
    counts = Counter(op.kind for op in shown_operators(model, signature))
    yield from _section("Operators", [[printable(kind), str(count)] for kind, count in counts.most_common()], (1,))
    types = {tensor.buffer: tensor.dtype for graph in graphs for tensor in graph.tensors if tensor.buffer}
    sizes: Counter[str] = Counter()
    for buffer, dtype in types.items():
        sizes[dtype.name] += len(buffer)
    yield from _section("Weights", [[name, size_text(size)] for name, size in sizes.most_common()], (1,))


def listing(model: Model, title: str, signature: str | None = None) -> Iterator[str]:
    graphs = shown_graphs(model, signature)
    numbers = graph_numbers(model)
    yield from _heading(model, title)
    ids = {tensor: name for graph in graphs.values() for tensor, name in _ids(graph).items()}
    for each in _shown_signatures(model, signature):
        yield from ("", entry_title(EntryPoint(each.graph, each), numbers[each.graph]))
        yield from columns(_signature_rows(each, ids), indent="  ")
    yield from _section("Metadata", [[printable(name), size_text(len(buffer))] for name, buffer in model.metadata])
    for number, graph in graphs.items():
        yield from ("", f"Subgraph {number} {value_text(graph.name or '')}")
        yield from _interface(graph, ids)
        yield from _section("Tensors", [_tensor_row(tensor, ids) for tensor in graph.tensors])
        operators = [_operator_row(index, op, ids) for index, op in enumerate(graph.operators)]
        yield from _section("Operators", operators, (0,))


def _signature_rows(signature: Signature, ids: dict[Tensor, str]) -> list[list[str]]:
    rows = []
    for side, named in (("input", signature.inputs), ("output", signature.outputs)):
        rows += [[side, printable(name), ids.get(tensor, "?"), printable(tensor.name)] for name, tensor in named]
    return rows


def _tensor_row(tensor: Tensor, ids: dict[Tensor, str]) -> list[str]:
    return [ids[tensor], tensor.dtype._name_, shape_text(tensor.shape), _tensor_notes(tensor), printable(tensor.name)]


def _tensor_notes(tensor: Tensor) -> str:
    notes = []
    if tensor.buffer:
        values = small_values(tensor)
        notes.append(f"constant {size_text(len(tensor.buffer))}" if values is None else f"= {value_text(values)}")
    if tensor.quantization:
        notes += _quantization_notes(tensor.quantization)
    if tensor.sparsity:
        notes.append("sparse")
    if tensor.is_variable:
        notes.append("variable")
    if tensor.compression_type:
        notes.append(tensor.compression_type.name)
    return " ".join(notes)


def _quantization_notes(parameters: QuantizationParameters) -> Iterator[str]:
    scales = len(parameters.scale or ())
    fields = {name: _unwrapped(value) for name, value in parameters.as_dict().items() if value and name != "details"}
    if scales > 1:
        yield f"{scales} scales along axis {parameters.quantized_dimension}"
    elif fields:
        yield options_text(fields)
    if parameters.details:
        yield f"{type(parameters.details).__name__}({options_text(parameters.details.as_dict())})"


def _unwrapped(value: object) -> object:
    """A vector of one element as that element."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def _operator_row(index: int, op: Operator, ids: dict[Tensor, str]) -> list[str]:
    inputs = ", ".join([ids[tensor] if tensor else "-" for tensor in op.inputs])
    outputs = ", ".join([f"{ids[tensor]} {shape_text(tensor.shape)}" for tensor in op.outputs])
    options = options_of(op)
    if op.version != 1:
        options = options | {"version": op.version}
    return [str(index), printable(op.kind), f"{inputs} -> {outputs}", options_text(options)]


def as_data(model: Model, signature: str | None = None) -> dict[str, Any]:
    """The listing for JSON. Tensors go by index, and -1 is an absent input or an unknown dimension."""
    graphs = shown_graphs(model, signature)
    indices = {tensor: index for graph in graphs.values() for index, tensor in enumerate(graph.tensors)}
    numbers = graph_numbers(model)
    data: dict[str, Any] = jsonable(
        {
            "description": model.description,
            "version": model.version,
            "weight_bytes": model.weight_bytes(),
            "metadata": [{"name": name, "bytes": len(buffer)} for name, buffer in model.metadata],
            "signatures": [_signature_data(each, numbers, indices) for each in _shown_signatures(model, signature)],
            "subgraphs": [{"index": number} | _graph_data(graph, indices) for number, graph in graphs.items()],
        }
    )
    return data


def _signature_data(signature: Signature, numbers: dict[Graph, int], indices: dict[Tensor, int]) -> dict[str, Any]:
    return {
        "key": signature.key,
        "subgraph": numbers[signature.graph],
        "inputs": {name: indices.get(tensor, -1) for name, tensor in signature.inputs},
        "outputs": {name: indices.get(tensor, -1) for name, tensor in signature.outputs},
    }


def _graph_data(graph: Graph, indices: dict[Tensor, int]) -> dict[str, Any]:
    return {
        "name": graph.name,
        **_edges(graph, indices),
        "tensors": [_tensor_data(tensor) for tensor in graph.tensors],
        "operators": [_operator_data(op, indices) for op in graph.operators],
    }


def _tensor_data(tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "type": tensor.dtype,
        "shape": signature_of(tensor.shape),
        "constant_bytes": len(tensor.buffer or ()),
        "values": small_values(tensor),
        "is_variable": tensor.is_variable,
        "quantization": tensor.quantization,
        "sparsity": tensor.sparsity,
    }


def _operator_data(op: Operator, indices: dict[Tensor, int]) -> dict[str, Any]:
    return {
        "opcode": op.opcode,
        "custom_code": op.custom_code,
        "version": op.version,
        **_edges(op, indices),
        "options": options_of(op),
    }


def _edges(holder: Graph | Operator, indices: dict[Tensor, int]) -> dict[str, list[int]]:
    return {
        "inputs": [indices[tensor] if tensor else -1 for tensor in holder.inputs],
        "outputs": [indices[tensor] for tensor in holder.outputs],
    }
