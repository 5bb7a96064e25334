"""Fixing the unknown dimensions of a model's inputs, and of all that follows from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from circle.analysis.inference import Inference, Specs
from circle.ir import Graph, Model, Shape, Tensor
from circle.ops.shapes import compatible, refined
from circle.support.errors import CircleError, about, suggestion
from circle.support.text import shape_text


def pin_input_shapes(model: Model, shapes: Mapping[str, Sequence[int]]) -> None:
    """Give inputs, named or as `in0, in1, …`, these shapes. On an error the model is unchanged."""
    graph, inference = model.graph, Inference(model)
    pinned: dict[Tensor, Shape] = {_input_named(graph, name): tuple(shape) for name, shape in shapes.items()}
    for tensor, shape in pinned.items():
        if not all(size is not None and 0 <= size < 1 << 31 for size in shape):
            raise CircleError(f"{shape_text(shape)} is not a shape that '{tensor.name}' can have")
    with about("the graph cannot take these shapes"):
        specs = inference.graph(graph, [pinned.get(tensor, tensor.shape) for tensor in graph.inputs])
    for tensor, shape in pinned.items():
        if not compatible(tensor.shape, shape):
            fixed = f"only its unknown dimensions can be pinned, and it is {shape_text(tensor.shape)}"
            raise CircleError(f"input '{tensor.name}' cannot be {shape_text(shape)}: {fixed}")
    results = [specs]
    for index, subgraph in enumerate(model.graphs):
        inputs = inference.call_shapes(index)
        if inputs is not None and len(inputs) == len(subgraph.inputs):
            with about(f"subgraph {index} cannot take these shapes"):
                results.append(inference.graph(subgraph, inputs))
    for each in results:
        _store(each)


def _input_named(graph: Graph, name: str) -> Tensor:
    by_name = {f"in{i}": tensor for i, tensor in enumerate(graph.inputs)} | {t.name: t for t in graph.inputs}
    if name not in by_name:
        raise CircleError(f"the model has no input '{name}'{suggestion(name, [t.name for t in graph.inputs])}")
    return by_name[name]


def _store(specs: Specs) -> None:
    for tensor, spec in specs.items():
        shape = spec.known_shape
        if shape is not None and (tensor.producer or tensor.is_input):
            if compatible(shape, tensor.shape):
                shape = refined(tensor.shape, shape)
            tensor.shape = shape
