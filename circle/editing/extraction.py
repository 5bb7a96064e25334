"""Cutting one region out of a model, as a model that runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from circle.editing.cutting import cut, region_inputs, region_outputs, require_whole
from circle.ir import Graph, Model, Operator, Tensor
from circle.ir.naming import unique_names
from circle.rewrite.scope import scopes
from circle.support.errors import CircleError, suggestion


def extract(
    model: Model,
    *,
    operators: str | Iterable[int] | None = None,
    sources: Sequence[str] = (),
    results: Sequence[str] = (),
) -> Model:
    """A region of the main graph: `operators` by index (or as "20-64,70"), or all between tensors.

    Whatever else the region reads becomes an input, unless constants alone compute it.
    """
    require_whole(model)
    graph = model.graph
    if (operators is None) == (not sources and not results):
        raise CircleError("give either operators, or tensors to cut from and to")
    starts, ends = ([*dict.fromkeys(tensor_named([graph], name) for name in names)] for names in (sources, results))
    chosen = _between(graph, starts, ends) if operators is None else _by_index(graph, operators)
    region = [op for op in graph.running_order() if op in chosen]
    if not region:
        raise CircleError("the region has no operators")
    needed, unused = region_inputs(region), [t for op in region for t in op.outputs if not t.consumers]
    inputs = [*dict.fromkeys([*starts, *(t for t in graph.inputs if t in needed), *needed])]
    outputs = ends or [
        *dict.fromkeys([*(t for t in graph.outputs if t.producer in chosen), *region_outputs(region), *unused])
    ]
    with scopes(model):
        part = cut(model, region, inputs, outputs, unique_names([*inputs, *outputs]))
    for tensor in part.graph.inputs:
        tensor.buffer = None
    return part


def tensor_named(graphs: Sequence[Graph], name: str) -> Tensor:
    """The one tensor with this name, or with this number in the first graph, as in `%12`."""
    tensors = [tensor for graph in graphs for tensor in graph.tensors]
    found = [tensor for tensor in tensors if tensor.name == name]
    if not found and re.fullmatch(r"%[0-9]{1,9}", name):
        found = graphs[0].tensors[int(name[1:]) :][:1]
    if not found:
        raise CircleError(f"there is no tensor '{name}'{suggestion(name, [tensor.name for tensor in tensors])}")
    if len(found) > 1:
        raise CircleError(
            f"{len(found)} tensors are named '{name}'; use circle-dump's number, such as %{tensors.index(found[0])}"
        )
    return found[0]


def _by_index(graph: Graph, indices: str | Iterable[int]) -> set[Operator]:
    operators = graph.operators
    spans = [*map(_span, indices.split(","))] if isinstance(indices, str) else [(i, i) for i in indices]
    for index in (bound for span in spans for bound in span):
        if not 0 <= index < len(operators):
            raise CircleError(f"there is no operator {index}: they run from 0 to {len(operators) - 1}")
    return {op for first, last in spans for op in operators[first : last + 1]}


def _span(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise CircleError(f"'{text}' is not an operator's index, nor a range such as 20-64")
    return int(match[1]), int(match[2] or match[1])


def _between(graph: Graph, starts: Sequence[Tensor], ends: Sequence[Tensor]) -> set[Operator]:
    reached, varying = set(starts), {*graph.inputs, *starts}
    for op in graph.running_order():
        for spreading in (reached, varying):
            if not spreading.isdisjoint(op.operands):
                spreading.update(op.outputs)
    for tensor in ends if starts else ():
        if tensor not in reached:
            raise CircleError(f"'{tensor.name}' does not depend on '{starts[0].name}'")
    chosen: set[Operator] = set()
    pending = list(ends or (tensor for tensor in graph.outputs if tensor in reached))
    while pending:
        tensor = pending.pop()
        belongs = tensor not in starts and (not starts or tensor in reached or tensor not in varying)
        if belongs and tensor.producer and tensor.producer not in chosen:
            chosen.add(tensor.producer)
            pending += tensor.producer.operands
    for tensor in starts:
        if chosen.isdisjoint(tensor.consumers) or tensor.producer in chosen:
            raise CircleError(f"the region cannot start at '{tensor.name}': it is unused there, or computed inside")
    return chosen
