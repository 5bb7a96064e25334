"""Splitting a model's main graph between back ends."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circle.analysis.effects import SharedState, State, state_of
from circle.editing.cutting import cut, region_inputs, region_outputs, require_whole
from circle.files.atomic import FileSet
from circle.files.exporter import file_pieces
from circle.files.streaming import Progress, write_pieces
from circle.ir import Model, Operator, Tensor, dtypes
from circle.ir.naming import unique_names
from circle.partitioning.assignment import Assignment
from circle.partitioning.connections import Connections, Port, read_connections
from circle.partitioning.schedule import fewest_stages
from circle.rewrite.scope import scopes
from circle.support.errors import CircleError, StrPath, about
from circle.support.text import columns, size_text, valid_unicode


class Part(NamedTuple):
    backend: str
    model: Model


@dataclass
class Partition:
    """Parts in an order that runs. They connect by the names of their inputs and outputs."""

    parts: list[Part]
    inputs: list[str]
    outputs: list[str]
    warnings: list[str]

    def save(self, folder: StrPath, source: str, *, progress: Progress | None = None) -> str:
        """Write the parts and the connection files, all or none, and return the JSON file's path.

        They are named after `source`, the file name of the whole model.
        """
        source = os.path.basename(source)
        stem = os.path.splitext(source)[0]
        ports = [
            Port(
                f"{stem}.{number:05}_{backend}.circle",
                [t.name for t in model.graph.inputs],
                [t.name for t in model.graph.outputs],
            )
            for number, (backend, model) in enumerate(self.parts, start=1)
        ]
        connections = Connections(Port(source, self.inputs, self.outputs), ports)
        connections_path = os.path.join(folder, f"{stem}.conn.json")
        with about(folder), FileSet(folder) as files:
            for name in _earlier_parts(connections_path, stem):
                files.supersede(name)
            for number, (port, part) in enumerate(zip(ports, self.parts, strict=True), start=1):
                with files.open(port.file) as output:
                    write_pieces(file_pieces(part.model), output)
                if progress:
                    progress(number, len(ports))
            for ending, text in (("ini", connections.as_ini()), ("json", connections.as_json())):
                with files.open(f"{stem}.conn.{ending}") as output:
                    output.write(text.encode())
        return connections_path

    def table(self) -> list[str]:
        rows = [["part", "back end", "operators", "weights", "bytes in", "bytes out"]]
        for number, (backend, model) in enumerate(self.parts, start=1):
            graph, weights = model.graph, size_text(model.weight_bytes())
            rows.append(
                [
                    str(number),
                    backend,
                    str(len(graph.operators)),
                    weights,
                    _traffic(graph.inputs),
                    _traffic(graph.outputs),
                ]
            )
        return columns(rows, right=(0, 2, 3, 4, 5))


def _earlier_parts(connections_path: str, stem: str) -> list[str]:
    try:
        names = [port.file for port in read_connections(connections_path).parts]
    except CircleError:
        return []
    return [name for name in names if re.fullmatch(rf"{re.escape(stem)}\.[0-9]{{5,}}_[\w.+-]+\.circle", name)]


def _traffic(tensors: Sequence[Tensor]) -> str:
    sizes = [dtypes.byte_size(tensor.dtype, tensor.shape) for tensor in tensors]
    return "unknown" if None in sizes else size_text(sum(size or 0 for size in sizes))


def partition(model: Model, assignment: Assignment) -> Partition:
    """Cut the main graph into as few parts as can be found. IF and WHILE take their subgraphs along."""
    require_whole(model)
    graph = model.graph
    placed, warnings = assignment.place(graph)
    stages = _stages(model, placed)
    inputs, outputs = [[*map(region, stages)] for region in (region_inputs, region_outputs)]
    # The first part also records the inputs that nothing reads, and gives the outputs that are constant.
    inputs[0] += [tensor for tensor in dict.fromkeys(graph.inputs) if not tensor.consumers]
    outputs[0] += [tensor for tensor in dict.fromkeys(graph.outputs) if not tensor.producer and not tensor.is_input]
    names = unique_names([*graph.inputs, *graph.outputs, *(t for group in outputs for t in group)], valid_unicode)
    with scopes(model):
        parts = [
            Part(placed[stage[0]] if stage else assignment.default, cut(model, stage, ins, outs, names))
            for stage, ins, outs in zip(stages, inputs, outputs, strict=True)
        ]
    if model.metadata or model.signatures or model.attachment:
        warnings.append("the parts do not carry the model's metadata and signatures")
    if left := len(model.graphs) - 1 - len(model.called_by(graph.operators)):
        warnings.append(
            f"only the main graph is partitioned; {left} other subgraphs that it never calls are in no part"
        )
    return Partition(parts, [names[t] for t in graph.inputs], [names[t] for t in graph.outputs], warnings)


def _stages(model: Model, placed: dict[Operator, str]) -> list[list[Operator]]:
    order = model.graph.running_order()
    numbers = {op: number for number, op in enumerate(order)}
    needs = [[numbers[t.producer] for t in op.operands if t.producer and not t.is_variable] for op in order]
    last_user: dict[State, int] = {}
    together = []
    for number, op in enumerate(order):
        for state in state_of(model, op):
            if state is SharedState.RANDOM_NUMBERS:
                continue  # Each operator has a generator of its own.
            if state in last_user:
                needs[number].append(last_user[state])
                together.append((last_user[state], number))
            last_user[state] = number
    stages = fewest_stages([placed[op] for op in order], needs)
    stage_of = {number: index for index, stage in enumerate(stages) for number in stage}
    for first, second in together:
        if stage_of[first] != stage_of[second]:
            raise CircleError(
                f"'{order[first].name}' and '{order[second].name}' share state, and would lie in different parts"
            )
    return [[order[number] for number in stage] for stage in stages] or [[]]
