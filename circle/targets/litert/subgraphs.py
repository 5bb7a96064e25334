"""What LiteRT gets wrong in a subgraph whose operators it all computes, and the repairs for that."""

from __future__ import annotations

from collections.abc import Iterator

from circle.analysis.calls import giving_graphs
from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Graph, Model, Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.rewrite.dead_code import remove_unused
from circle.rewrite.rules import Pass
from circle.targets.copies import Copier


def _repeated_outputs(graph: Graph) -> list[int]:
    return [position for position, tensor in enumerate(graph.outputs) if tensor in graph.outputs[:position]]


def _overwritten_outputs(body: Graph) -> list[int]:
    """After each turn, LiteRT copies the outputs to the inputs one by one."""
    overwritten: set[Tensor] = set()
    positions = []
    for position, (parameter, result) in enumerate(zip(body.inputs, body.outputs, strict=False)):
        if result in overwritten:
            positions.append(position)
        if result is not parameter:
            overwritten.add(parameter)
    return positions


def _faulty_outputs(op: Operator, graph: Graph) -> list[int]:
    return _overwritten_outputs(graph) if op.opcode is Opcode.WHILE else _repeated_outputs(graph)


def _calls(model: Model, shapes: ModelShapes) -> Iterator[tuple[Operator, Graph]]:
    for op in model.all_operators() if len(model.graphs) > 1 else ():
        for graph in giving_graphs(op, shapes):
            yield op, graph


def _idle_operators(graph: Graph) -> list[Operator]:
    """Those that end a computation on constants alone, whose result nothing reads."""
    fixed: set[Tensor] = set()
    idle = []
    for op in graph.running_order():
        if op.operands and not op.subgraphs and all(tensor.is_constant or tensor in fixed for tensor in op.operands):
            fixed.update(op.outputs)
            if not any(tensor.consumers or tensor.is_output for tensor in op.outputs):
                idle.append(op)
    return idle


def subgraph_faults(model: Model, shapes: ModelShapes) -> Iterator[str]:
    for op, graph in _calls(model, shapes):
        if _faulty_outputs(op, graph):
            is_loop = op.opcode is Opcode.WHILE
            cause = "body gives an input back in a later place" if is_loop else "subgraph gives one tensor twice"
            yield f"litert silently miscomputes '{op.name}', whose {cause}"
        # XNNPACK loses track of such a part's memory when another subgraph needs more.
        for idle in _idle_operators(graph)[:1]:
            yield f"litert may refuse '{op.name}', whose subgraph computes '{idle.name}' from constants and drops it"


def _mend_subgraphs(facts: Facts) -> list[str]:
    entered = {entry.graph for entry in facts.model.entry_points()}
    changed = []
    for op, graph in _calls(facts.model, facts.shapes):
        changed += remove_unused(facts, graph, _idle_operators(graph))
        positions = [] if graph in entered else _faulty_outputs(op, graph)
        if not positions:
            continue
        copier = Copier(facts, graph)
        for position in positions:
            changed.append(graph.outputs[position].name)
            copier.replace_output(position, copier.plain_copy(graph.outputs[position]))
    return changed


MEND_SUBGRAPHS = Pass(
    "mend-subgraphs", "mended {} tensor(s) of subgraphs for litert", "", whole_model=_mend_subgraphs, restructures=True
)
