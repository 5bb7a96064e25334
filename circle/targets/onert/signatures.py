"""onert infers shapes only from the main graph on. In any other signature it believes what the file stores."""

from __future__ import annotations

from collections.abc import Iterator

from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Graph, Model, Operator, Tensor
from circle.rewrite.rules import Pass
from circle.targets.forms.sizing import LateSizes
from circle.targets.stored_shapes import store_proved_shapes

_LATE = "onert cannot size the tensors of any signature but the first in the run (--input-shape pins them)"


def _uninferred_graphs(model: Model) -> list[Graph]:
    if all(each.graph is model.graph for each in model.signatures):
        return []
    inferred = {0, *model.called_by(model.graph.operators)}
    return [graph for index, graph in enumerate(model.graphs) if index not in inferred]


def _computed(graph: Graph) -> list[Tensor]:
    return [tensor for op in graph.operators for tensor in op.outputs]


def _has_late_sizes(graph: Graph, shapes: ModelShapes) -> bool:
    return any(map(LateSizes.of(shapes).has, (*graph.inputs, *_computed(graph))))


def _wrongly_stored(graph: Graph, shapes: ModelShapes) -> list[Tensor]:
    wrong = [tensor for tensor in (*graph.inputs, *_computed(graph)) if tensor.shape != shapes.get(tensor)]
    return [] if wrong and _has_late_sizes(graph, shapes) else wrong


def signature_faults(model: Model, shapes: ModelShapes) -> Iterator[str]:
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
    return store_proved_shapes(facts, [tensor for graph in graphs for tensor in _wrongly_stored(graph, facts.shapes)])


STORED_SHAPES = Pass("store-shapes", "corrected {} stored shape(s)", "", whole_model=_store_proved_shapes)
