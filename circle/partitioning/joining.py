"""The parts that a connection file lists, wired together to run as one model."""

from __future__ import annotations

import os
from collections.abc import Sequence

from circle.analysis.structure import require_sound
from circle.files.importer import load
from circle.ir import Graph, Model, Tensor
from circle.ir.opcodes import renumber_subgraphs
from circle.ops.shapes import compatible
from circle.partitioning.connections import Port, read_connections
from circle.support.errors import CircleError, StrPath, about
from circle.support.text import counted, shape_text


def load_parts(path: StrPath) -> Model:
    """One model made of the parts in a `.conn.json` file. The whole model's own file is not needed."""
    connections = read_connections(path)
    with about(path):
        parts = [(port, _load_part(os.path.dirname(path), port.file)) for port in connections.parts]
        joined, source = Model([Graph()]), connections.source
        values = _values_by_name(source, parts)
        for port, part in parts:
            _absorb(joined, part, {t: values[name] for name, t in _paired(port.inputs, part.graph.inputs, port)}, port)
        if missing := [name for name in source.outputs if name not in values]:
            raise CircleError(f"no part gives the output '{missing[0]}'")
        joined.graph.set_interface(*([values[name] for name in names] for names in (source.inputs, source.outputs)))
        joined.graph.sort()
        return joined


def _load_part(folder: str, file: str) -> Model:
    if os.path.basename(file) != file or "\0" in file or not file.isprintable():
        raise CircleError(f"the part '{file}' must lie beside the connection file")
    model = load(os.path.join(folder, file))
    with about(file):
        require_sound(model)
    return model


def _paired(names: Sequence[str], tensors: Sequence[Tensor], port: Port) -> list[tuple[str, Tensor]]:
    by_name = {tensor.name: tensor for tensor in tensors}
    if sorted(names) != sorted(by_name) or len(names) != len(tensors):
        stray = next(iter(set(names) ^ set(by_name)), "")
        raise CircleError(
            f"{port.file} does not match its entry, which lists {counted(len(names), 'tensor')}: see '{stray}'"
        )
    return [(name, by_name[name]) for name in names]


def _values_by_name(source: Port, parts: Sequence[tuple[Port, Model]]) -> dict[str, Tensor]:
    read = {name: t for port, part in reversed(parts) for name, t in _paired(port.inputs, part.graph.inputs, port)}
    # An input that no part reads may be anything.
    values = {
        name: read[name].copy() if name in read else Tensor(name, stored_shape=(None, None)) for name in source.inputs
    }
    for port, part in parts:
        for name, tensor in _paired(port.outputs, part.graph.outputs, port):
            if not tensor.is_input and values.setdefault(name, tensor) is not tensor:
                raise CircleError(f"'{name}' comes from {port.file}, and from elsewhere too")
    for name in read.keys() - values.keys():
        raise CircleError(f"a part reads '{name}', which no part gives")
    return values


def _absorb(joined: Model, part: Model, inputs: dict[Tensor, Tensor], port: Port) -> None:
    for own, given in inputs.items():
        if own.dtype is not given.dtype or (own.shape and given.shape and not compatible(own.shape, given.shape)):
            wanted, got = (f"{t.dtype.name} {shape_text(t.shape)}" for t in (own, given))
            raise CircleError(f"{port.file} reads '{own.name}' as {wanted}, and it is {got}")
        part.graph.replace_uses(own, given)
    shift = len(joined.graphs) - 1
    for op in part.all_operators():
        if op.options and op.subgraphs:
            op.options = renumber_subgraphs(op.options, lambda index: index + shift)
    for op in part.graph.operators:
        joined.graph.add_operator(op)
    joined.graphs += part.graphs[1:]
    joined.unsupported += part.unsupported
