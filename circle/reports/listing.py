"""A model laid out for a person, whole or in summary, and as data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from circle.ir import Graph, Model, Operator, Tensor, signature_of
from circle.reports.values import jsonable, options_of, options_text, small_values, value_text
from circle.support.text import columns, counted, printable, shape_text, size_text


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


def _interface(graph: Graph, ids: dict[Tensor, str]) -> Iterator[str]:
    for title, tensors in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        yield from _section(title, [[ids[t], t.dtype.name, shape_text(t.shape), printable(t.name)] for t in tensors])


def _ids(graph: Graph) -> dict[Tensor, str]:
    return {tensor: f"%{index}" for index, tensor in enumerate(graph.tensors)}


def summary(model: Model, title: str) -> Iterator[str]:
    yield from _heading(model, title)
    for graph in model.graphs[:1]:
        yield from _interface(graph, _ids(graph))
    counts = Counter(op.kind for op in model.all_operators())
    yield from _section("Operators", [[printable(kind), str(count)] for kind, count in counts.most_common()], (1,))
    sizes: Counter[str] = Counter()
    for buffer, dtype in {t.buffer: t.dtype for graph in model.graphs for t in graph.tensors if t.buffer}.items():
        sizes[dtype.name] += len(buffer)
    yield from _section("Weights", [[name, size_text(size)] for name, size in sizes.most_common()], (1,))


def listing(model: Model, title: str) -> Iterator[str]:
    yield from _heading(model, title)
    ids = {tensor: name for graph in model.graphs for tensor, name in _ids(graph).items()}
    numbers = {graph: number for number, graph in enumerate(model.graphs)}
    for signature in model.signatures:
        sides = (("input", signature.inputs), ("output", signature.outputs))
        rows = [
            [side, printable(name), ids.get(t, "?"), printable(t.name)]
            for side, entries in sides
            for name, t in entries
        ]
        yield from (
            "",
            f"Signature {value_text(signature.key or '')} of subgraph {numbers[signature.graph]}",
            *columns(rows, (), "  "),
        )
    yield from _section("Metadata", [[printable(name), size_text(len(buffer))] for name, buffer in model.metadata])
    for graph, number in numbers.items():
        yield from ("", f"Subgraph {number} {value_text(graph.name or '')}")
        yield from _interface(graph, ids)
        rows = [
            [ids[t], t.dtype._name_, shape_text(t.shape), _tensor_notes(t), printable(t.name)] for t in graph.tensors
        ]
        yield from _section("Tensors", rows)
        yield from _section(
            "Operators", [_operator_row(index, op, ids) for index, op in enumerate(graph.operators)], (0,)
        )


def _tensor_notes(tensor: Tensor) -> str:
    notes = []
    if tensor.buffer:
        values = small_values(tensor)
        notes.append(f"constant {size_text(len(tensor.buffer))}" if values is None else f"= {value_text(values)}")
    if parameters := tensor.quantization:
        fields = {name: value for name, value in parameters.as_dict().items() if value and name != "details"}
        if len(parameters.scale or ()) > 1:
            notes.append(f"{len(parameters.scale or ())} scales along axis {parameters.quantized_dimension}")
        elif fields:
            notes.append(
                options_text({name: v[0] if isinstance(v, tuple) and len(v) == 1 else v for name, v in fields.items()})
            )
        if parameters.details:
            notes.append(f"{type(parameters.details).__name__}({options_text(parameters.details.as_dict())})")
    if tensor.sparsity:
        notes.append("sparse")
    if tensor.is_variable:
        notes.append("variable")
    if tensor.compression_type:
        notes.append(tensor.compression_type.name)
    return " ".join(notes)


def _operator_row(index: int, op: Operator, ids: dict[Tensor, str]) -> list[str]:
    inputs = ", ".join([ids[tensor] if tensor else "-" for tensor in op.inputs])
    outputs = ", ".join([f"{ids[tensor]} {shape_text(tensor.shape)}" for tensor in op.outputs])
    options = options_of(op) | ({"version": op.version} if op.version != 1 else {})
    return [str(index), printable(op.kind), f"{inputs} -> {outputs}", options_text(options)]


def as_data(model: Model) -> dict[str, Any]:
    """The listing for JSON. Tensors go by index, and -1 is an absent input or an unknown dimension."""
    indices = {tensor: index for graph in model.graphs for index, tensor in enumerate(graph.tensors)}

    def tensor_data(tensor: Tensor) -> dict[str, Any]:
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

    def edges(holder: Graph | Operator) -> dict[str, list[int]]:
        return {side: [indices[t] if t else -1 for t in getattr(holder, side)] for side in ("inputs", "outputs")}

    def operator_data(op: Operator) -> dict[str, Any]:
        return {
            "opcode": op.opcode,
            "custom_code": op.custom_code,
            "version": op.version,
            **edges(op),
            "options": options_of(op),
        }

    data: dict[str, Any] = jsonable(
        {
            "description": model.description,
            "version": model.version,
            "weight_bytes": model.weight_bytes(),
            "metadata": [{"name": name, "bytes": len(buffer)} for name, buffer in model.metadata],
            "signatures": [
                {
                    "key": signature.key,
                    "subgraph": model.graphs.index(signature.graph),
                    "inputs": {name: indices.get(tensor, -1) for name, tensor in signature.inputs},
                    "outputs": {name: indices.get(tensor, -1) for name, tensor in signature.outputs},
                }
                for signature in model.signatures
            ],
            "subgraphs": [
                {
                    "name": g.name,
                    **edges(g),
                    "tensors": [*map(tensor_data, g.tensors)],
                    "operators": [*map(operator_data, g.operators)],
                }
                for g in model.graphs
            ],
        }
    )
    return data
