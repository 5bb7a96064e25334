"""Correcting the stored shapes that a runtime believes."""

from __future__ import annotations

from collections.abc import Iterable

from circle.analysis.facts import Facts
from circle.ir import Tensor
from circle.rewrite.rules import Pass
from circle.targets.forms.general import could_be
from circle.targets.target import Judge


def store_proved_shapes(facts: Facts, tensors: Iterable[Tensor]) -> list[str]:
    """It leaves those that the model's callers see, and returns the names of the others."""
    interface = {tensor for entry in facts.model.entry_points() for tensor in entry.graph.inputs + entry.graph.outputs}
    inner = [tensor for tensor in tensors if tensor not in interface and not tensor.is_variable]
    for tensor in inner:
        tensor.shape = facts.shape(tensor)
        tensor.has_rank = not tensor.shape
    return [tensor.name for tensor in inner]


def call_shapes_pass(judge: Judge) -> Pass:
    """Rules do not touch an operator that has subgraphs, so no other repair would correct its results."""

    def correct(facts: Facts) -> list[str]:
        if len(facts.model.graphs) == 1:
            return []
        faulty = [op for op in facts.model.all_operators() if op.subgraphs and judge(op, facts.shapes)]
        return store_proved_shapes(facts, [each for op in faulty for each in op.outputs if _is_misstated(facts, each)])

    return Pass("call-shapes", "corrected the stored shapes of {} result(s) of calls", "", whole_model=correct)


def _is_misstated(facts: Facts, tensor: Tensor) -> bool:
    proved = facts.shapes.get(tensor)
    return proved is not None and not could_be(tensor.shape, proved)
