"""What a target is: a judge of operators, and the policy that follows from its verdicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Model, Operator
from circle.ir.findings import Finding, place_of
from circle.ir.opcodes import Opcode
from circle.rewrite.build import Spelling
from circle.rewrite.rules import Edit, Pass, Policy, Rule
from circle.schema import RoPEMode
from circle.targets.table import Verdict

__all__ = ["Judge", "Target", "Verdict", "new_verdicts"]

# What speaks against an operator on a runtime; None if it is known to work.
Judge = Callable[[Operator, ModelShapes], Verdict | None]
# What a runtime cannot take that is no one operator's fault.
ModelJudge = Callable[[Model, ModelShapes], Iterable[str]]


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
    model_faults: ModelJudge = field(default=lambda model, shapes: ())
    # Why only a repair may replace an operator, if so.
    why_kept: Callable[[Facts, Operator], str | None] = field(default=lambda facts, op: None)
    # Whether an operator is a copy that the runtime needs.
    is_needed_copy: Callable[[Facts, Operator], bool] = field(default=lambda facts, op: False)
    # Why any change to a model could spoil it, if so.
    why_fragile: Callable[[Model], str | None] = field(default=lambda model: None)
    # The rule that repairs. What it does to a reader, it can repair in turn.
    repairs: Sequence[Rule] = ()

    def objection(self, facts: Facts, edit: Edit) -> str | None:
        if edit.rule in self.repairs:
            edit = edit._replace(readers=())
        elif reason := self.why_kept(facts, edit.replaced):
            return reason
        verdicts = new_verdicts(self.judge, facts, edit)
        return verdicts[-1].reason if verdicts else None

    def relies_on(self, facts: Facts, op: Operator) -> bool:
        return self.is_needed_copy(facts, op)

    def objection_to_any_pass(self, model: Model) -> str | None:
        return self.why_fragile(model)

    def warnings(self, facts: Facts, changes: Mapping[str, int]) -> Iterator[str]:
        yield from self.model_faults(facts.model, facts.shapes)
        verdicts = Counter(self.judge(op, facts.shapes) for op in facts.model.all_operators())
        for verdict, count in verdicts.items():
            if verdict:
                yield f"{verdict.reason}; the model has {count}"

    def file_problem(self, model: Model) -> str | None:
        if model.external_buffers and not self.reads_external_buffers:
            return f"{self.name} does not read weights that lie after the flatbuffer"
        return None

    def findings(self, model: Model) -> Iterator[Finding]:
        """All that this runtime refuses or miscomputes in a sound model, or that was never tried on it."""
        shapes = ModelShapes(model)
        for problem in filter(None, [self.file_problem(model), *self.model_faults(model, shapes)]):
            yield Finding("error", "target", "model", problem)
        for number, graph in enumerate(model.graphs):
            for index, op in enumerate(graph.operators):
                if verdict := self.judge(op, shapes):
                    code = "untested" if verdict.is_untested else "target"
                    yield Finding("error", code, place_of(number, index, op), verdict.reason)
