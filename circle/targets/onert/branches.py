"""How onert sizes the results of a call before the run, and the repairs where that misleads it.

It looks only at the first branch of an IF, and follows each subgraph back to only one of its callers.
"""

from __future__ import annotations

from collections.abc import Iterator

from circle.analysis.calls import calls_of, giving_graphs
from circle.analysis.effects import state_of
from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Graph, Model, Operator
from circle.ir.copying import copy_graph
from circle.ir.opcodes import Opcode, renumber_subgraphs
from circle.rewrite.rules import Pass
from circle.targets.copies import Copier
from circle.targets.forms.calls import is_sized_anew, unlike_results
from circle.targets.forms.sizing import LateSizes

# Nested calls could otherwise ask for exponentially many copies.
_MOST_SUBGRAPHS = 1024


def _sharing_calls(model: Model, shapes: ModelShapes) -> list[Operator]:
    """The calls of a subgraph that has another caller, where the stored shapes of the results cannot be relied on."""
    callers: dict[int, list[Operator]] = {}
    calls = calls_of(model)
    for op in calls:
        for index in set(op.subgraphs):
            callers.setdefault(index, []).append(op)
    shared = set()
    for index, operators in callers.items():
        is_misstated = any(tensor.shape != shapes.get(tensor) for op in operators for tensor in op.outputs)
        if len(operators) > 1 and (is_misstated or _has_late_ends(model.graphs[index], shapes)):
            shared.add(index)
    return [op for op in calls if not shared.isdisjoint(op.subgraphs)]


def _has_late_ends(graph: Graph, shapes: ModelShapes) -> bool:
    return any(map(LateSizes.of(shapes).has, graph.inputs + graph.outputs))


def branch_faults(model: Model, shapes: ModelShapes) -> Iterator[str]:
    for op in _sharing_calls(model, shapes)[:1]:
        yield f"onert may give '{op.name}' the sizes of another call of the same subgraph"


def sizes_a_branch(op: Operator, shapes: ModelShapes) -> bool:
    """Whether the operator is half of a `RESHAPE(x, SHAPE(x))` that ends a branch."""
    if op.opcode is Opcode.SHAPE:
        return any(_ends_a_branch(reader, shapes) for reader in op.outputs[0].consumers)
    return _ends_a_branch(op, shapes)


def _ends_a_branch(op: Operator, shapes: ModelShapes) -> bool:
    if op.opcode is not Opcode.RESHAPE or not op.outputs[0].is_output or not is_sized_anew(op.outputs[0]):
        return False
    sizes = op.operands[1].producer
    if sizes is None or sizes.opcode is not Opcode.SHAPE:
        return False
    choices = [call for call in calls_of(shapes.model) if call.opcode is Opcode.IF]
    return any(op in branch for choice in choices for branch in giving_graphs(choice, shapes))


def _give_own_subgraphs(facts: Facts) -> list[str]:
    model = facts.model

    def copied(index: int) -> int:
        model.graphs.append(copy_graph(model.graphs[index]).graph)
        return len(model.graphs) - 1

    taken: set[int] = set()
    changed = []
    for op in _sharing_calls(model, facts.shapes):
        if len(model.graphs) >= _MOST_SUBGRAPHS:
            break
        # All callers of a subgraph share its state; copies of it would not.
        if op.options and not taken.isdisjoint(op.subgraphs) and not state_of(model, op):
            op.options = renumber_subgraphs(op.options, lambda index: copied(index) if index in taken else index)
            changed.append(op.name)
        taken.update(op.subgraphs)
    return changed


def _size_in_both_branches(facts: Facts) -> list[str]:
    entered = {entry.graph for entry in facts.model.entry_points()}
    unlike = {op: unlike_results(op, facts.shapes) for op in calls_of(facts.model)}
    changed = []
    for op, positions in unlike.items():
        branches = giving_graphs(op, facts.shapes)
        if not positions or not entered.isdisjoint(branches):
            continue
        for branch in branches:
            copier = Copier(facts, branch)
            for position in positions:
                if not is_sized_anew(branch.outputs[position]):
                    copier.replace_output(position, copier.copy_sized_anew(branch.outputs[position]))
        changed.append(op.name)
    return changed


OWN_SUBGRAPHS = Pass(
    "own-subgraphs", "gave {} call(s) subgraphs of their own", "", whole_model=_give_own_subgraphs, restructures=True
)
SIZE_BRANCHES = Pass(
    "size-branches",
    "made both branches of {} IF size its results",
    "",
    whole_model=_size_in_both_branches,
    restructures=True,
)
