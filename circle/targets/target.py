"""What a target is: a judge of operators, and the policy that follows from its verdicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Model, Operator
from circle.ir.findings import Finding, place_of
from circle.ir.opcodes import Opcode
from circle.rewrite.build import Spelling
from circle.rewrite.rules import Edit, Pass, Policy
from circle.schema import RoPEMode


class Verdict(NamedTuple):
    """`is_wrong` if the runtime gives a wrong value in silence, and not if it refuses."""

    is_wrong: bool
    reason: str


# Why a runtime cannot run an operator; None if nothing is known against it.
Judge = Callable[[Operator, ModelShapes], Verdict | None]


def new_verdicts(judge: Judge, facts: Facts, edit: Edit) -> list[Verdict]:
    """What speaks against a rewrite's new operators, and against the readers that it would spoil."""
    verdicts = [judge(op, facts.shapes) for op in edit.added]
    for before, after in edit.readers:
        verdict = judge(after, facts.shapes)
        if verdict and verdict != judge(before, facts.shapes):
            verdicts.append(verdict)
    return [verdict for verdict in verdicts if verdict]


@dataclass(frozen=True, eq=False)
class Target(Policy):
    name: str
    judge: Judge
    reads_external_buffers: bool
    passes: Sequence[Pass] = ()
    spellings: Mapping[Opcode, Spelling] = field(default_factory=dict)
    rope_mode: RoPEMode | None = None

    def objection(self, facts: Facts, edit: Edit) -> str | None:
        verdicts = new_verdicts(self.judge, facts, edit)
        return verdicts[-1].reason if verdicts else None

    def warnings(self, facts: Facts, changes: Mapping[str, int]) -> Iterator[str]:
        verdicts = Counter(self.judge(op, facts.shapes) for op in facts.model.all_operators())
        for verdict, count in verdicts.items():
            if verdict:
                yield f"{verdict.reason}; the model has {count}"

    def file_problem(self, model: Model) -> str | None:
        if model.external_buffers and not self.reads_external_buffers:
            return f"{self.name} does not read weights that lie after the flatbuffer"
        return None

    def findings(self, model: Model) -> Iterator[Finding]:
        """All that this runtime refuses or miscomputes in a sound model."""
        if problem := self.file_problem(model):
            yield Finding("error", "target", "model", problem)
        shapes = ModelShapes(model)
        for number, graph in enumerate(model.graphs):
            for index, op in enumerate(graph.operators):
                if verdict := self.judge(op, shapes):
                    yield Finding("error", "target", place_of(number, index, op), verdict.reason)
