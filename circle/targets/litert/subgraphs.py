"""The outputs of subgraphs that LiteRT miscomputes unless each is a tensor of its own."""

from __future__ import annotations

from collections.abc import Iterator

from circle.analysis.facts import Facts
from circle.ir import Graph, Model, Operator, Tensor
from circle.ir.opcodes import Opcode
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


_CHECKS = {
    Opcode.STABLEHLO_COMPOSITE: (_repeated_outputs, "whose subgraph gives one tensor twice"),
    Opcode.WHILE: (_overwritten_outputs, "whose body gives an input back in a later place"),
}


def _checked_calls(model: Model) -> Iterator[tuple[Operator, Graph]]:
    for op in model.all_operators():
        if op.opcode in _CHECKS and op.subgraphs:
            yield op, model.graphs[op.subgraphs[-1]]


def subgraph_faults(model: Model) -> Iterator[str]:
    for op, body in _checked_calls(model):
        faulty_outputs, description = _CHECKS[op.opcode]
        if faulty_outputs(body):
            yield f"litert silently miscomputes '{op.name}', {description}"


def _copy_outputs(facts: Facts) -> list[str]:
    entered = {entry.graph for entry in facts.model.entry_points()}
    copied = []
    for op, body in _checked_calls(facts.model):
        faulty_outputs, _ = _CHECKS[op.opcode]
        positions = [] if body in entered else faulty_outputs(body)
        if not positions:
            continue
        copier = Copier(facts, body)
        for position in positions:
            copied.append(body.outputs[position].name)
            copier.replace_output(position, copier.plain_copy(body.outputs[position]))
    return copied


OWN_OUTPUTS = Pass("own-outputs", "copied {} output(s) of subgraphs", "", whole_model=_copy_outputs, restructures=True)
