"""onert infers shapes only from the main graph on. In any other graph it believes what the file stores."""

from __future__ import annotations

from collections.abc import Iterator

from circle.analysis.calls import called_graphs
from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Graph, Model, Operator, Tensor
from circle.rewrite.dead_code import remove_subgraphs
from circle.rewrite.rules import Pass
from circle.targets.forms.sizing import LateSizes
from circle.targets.onert.judging import judge

_LATE = "onert cannot size the tensors of any signature but the first in the run (--input-shape pins them)"


def _reached_from(model: Model, graphs: set[Graph]) -> set[Graph]:
    return graphs | called_graphs(model, graphs)


def _uninferred_graphs(model: Model) -> list[Graph]:
    others = {each.graph for each in model.signatures} - {model.graph}
    if not others:
        return []
    uninferred = _reached_from(model, others) - _reached_from(model, {model.graph})
    return [graph for graph in model.graphs if graph in uninferred]


def _unreached_graphs(model: Model) -> list[Graph]:
    reached = _reached_from(model, {entry.graph for entry in model.entry_points()})
    return [graph for graph in model.graphs if graph not in reached]


def _computed(graph: Graph) -> list[Tensor]:
    return [tensor for op in graph.operators for tensor in op.outputs]


def _has_late_sizes(graph: Graph, shapes: ModelShapes) -> bool:
    return any(map(LateSizes.of(shapes).has, (*graph.inputs, *_computed(graph))))


def _wrongly_stored(graph: Graph, shapes: ModelShapes) -> list[Tensor]:
    wrong = [tensor for tensor in (*graph.inputs, *_computed(graph)) if tensor.shape != shapes.get(tensor)]
    return [] if wrong and _has_late_sizes(graph, shapes) else wrong


def _has_doubtful_shapes(graph: Graph, shapes: ModelShapes) -> bool:
    tensors = (*graph.inputs, *_computed(graph))
    return any(None in tensor.shape or tensor.shape != shapes.get(tensor) for tensor in tensors)


def signature_faults(model: Model, shapes: ModelShapes) -> Iterator[str]:
    if any(_has_doubtful_shapes(graph, shapes) for graph in _unreached_graphs(model)):
        yield "onert may refuse the stored shapes of a subgraph that nothing calls"
    graphs = _uninferred_graphs(model)
    if any(_has_late_sizes(graph, shapes) for graph in graphs):
        yield _LATE
    for graph in graphs:
        for tensor in _wrongly_stored(graph, shapes)[:1]:
            yield f"onert believes the wrong stored shape of '{tensor.name}'"


def why_kept(facts: Facts, op: Operator) -> str | None:
    """With an unknown dimension, such a signature runs only by luck, which a rewrite may end."""
    others = [each.graph for each in facts.model.signatures if each.graph is not facts.model.graph]
    is_fragile = any(op in graph and any(None in x.shape for x in graph.inputs) for graph in others)
    return _LATE if is_fragile else None


def _store_proved_shapes(facts: Facts) -> list[str]:
    graphs = _uninferred_graphs(facts.model)
    wrong = [tensor for graph in graphs for tensor in _wrongly_stored(graph, facts.shapes)]
    interface = {tensor for each in facts.model.signatures for tensor in each.graph.inputs + each.graph.outputs}
    inner = [tensor for tensor in wrong if tensor not in interface and not tensor.is_variable]
    for tensor in inner:
        tensor.shape = facts.shape(tensor)
        tensor.has_rank = not tensor.shape
    return [tensor.name for tensor in inner]


def _remove_unreached(facts: Facts) -> list[str]:
    """They go all or none, since one may call another."""
    graphs = _unreached_graphs(facts.model)
    shapes = facts.shapes
    has_faulty_operator = any(judge(op, shapes) for graph in graphs for op in graph.operators)
    if not has_faulty_operator and not any(_has_doubtful_shapes(graph, shapes) for graph in graphs):
        return []
    remove_subgraphs(facts.model, set(graphs))
    return [graph.name or "" for graph in graphs]


UNREACHED = Pass(
    "remove-unreached",
    "removed {} subgraph(s) that nothing calls",
    "",
    whole_model=_remove_unreached,
    restructures=True,
)
STORED_SHAPES = Pass("store-shapes", "corrected {} stored shape(s)", "", whole_model=_store_proved_shapes)
