"""Which inputs a file leaves without a rank. It writes those, and scalars, as an empty shape."""

from __future__ import annotations

from circle.analysis.inference import is_unranked
from circle.ir import Graph, Tensor


def inputs_of_any_rank(graph: Graph) -> set[Tensor]:
    unranked = [tensor for tensor in graph.inputs if is_unranked(tensor)]
    # Converters that know `has_rank` set it on scalars. Older ones write a scalar as an empty shape.
    if unranked and any(tensor.has_rank for tensor in graph.tensors):
        return set(unranked)
    return {tensor for tensor in unranked if tensor.stored_shape == (None, None)}
