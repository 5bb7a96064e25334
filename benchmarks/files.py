"""Loading and saving, as the number of signatures grows."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import Row, call, row, side_by_side

import circle
from circle import Graph, Model, Opcode, Operator, Signature, Tensor

_FEW = 1_000
_MANY = 10 * _FEW


def _with_signatures(count: int) -> Model:
    """Each signature has a subgraph of its own, and as many again share one subgraph of as many operators."""
    chain = Graph()
    start = end = Tensor("x", shape=(4,))
    for index in range(count):
        (end,) = chain.add_operator(Operator(Opcode.NEG, (end,), (Tensor(f"y{index}", shape=(4,)),))).outputs
    chain.set_interface([start], [end])
    model = Model([chain])
    for index in range(count):
        model.signatures.append(Signature(f"shared{index}", chain, [("x", start)], [("y", end)]))
        graph = Graph(f"own{index}")
        value = Tensor("x", shape=(4,))
        graph.set_interface([value], [value])
        model.graphs.append(graph)
        model.signatures.append(Signature(graph.name, graph, [("x", value)], [("y", value)]))
    return model


def signature_growth(work: Path) -> Iterator[Row]:
    paths = {count: work / f"signatures_{count}.tflite" for count in (_MANY, _FEW)}
    saves = [partial(circle.save, _with_signatures(count), path) for count, path in paths.items()]
    loads = [partial(circle.load, path) for path in paths.values()]
    gc.disable()  # The commands hardly collect either.
    try:
        for name, jobs in (("save", saves), ("load", loads)):
            many, few = side_by_side(*map(call, jobs), rounds=3)
            yield row(f"{name}, {2 * _MANY:,} signatures", many, f"{2 * _FEW:,} signatures", few)
    finally:
        gc.enable()
