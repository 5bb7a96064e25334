"""Some of a model's operators as a model of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from circle.analysis.structure import require_sound
from circle.ir import Model, Operator, Tensor
from circle.ir.copying import GraphCopy, copy_graph
from circle.ir.opcodes import renumber_subgraphs


def require_whole(model: Model) -> None:
    require_sound(model)
    model.require_supported("cannot cut a model that has")


def region_inputs(operators: Sequence[Operator]) -> list[Tensor]:
    """The values that come from outside. Constants and variables go with the operators instead."""
    inside = set(operators)
    read = dict.fromkeys(tensor for op in operators for tensor in op.operands)
    return [t for t in read if t.is_input or (t.producer and t.producer not in inside)]


def region_outputs(operators: Sequence[Operator]) -> list[Tensor]:
    inside = set(operators)
    return [t for op in operators for t in op.outputs if t.is_output or not inside.issuperset(t.consumers)]


def cut(
    model: Model,
    operators: Sequence[Operator],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    names: Mapping[Tensor, str],
) -> Model:
    """A model of operators from the main graph, with only the weights and subgraphs that they use."""
    main = GraphCopy(model.graph)
    for tensor in inputs:
        main.tensor(tensor)
    for op in operators:
        main.operator(op)
    main.set_interface(inputs, outputs)
    for tensor in (*inputs, *outputs):
        main.tensor(tensor).name = names[tensor]
    called = model.called_by(operators)
    part = Model([main.graph, *(copy_graph(model.graphs[index]).graph for index in called)])
    part.description, part.version, part.external_buffers = (model.description, model.version, model.external_buffers)
    numbers = {index: number for number, index in enumerate(called, start=1)}
    for graph in part.graphs:
        graph.debug_metadata_index = -1
        for op in graph.operators:
            op.debug_metadata_index = -1  # It points into metadata, which stays with the whole.
            if called and op.options:
                op.options = renumber_subgraphs(op.options, numbers.__getitem__)
    return part
