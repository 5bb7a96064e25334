"""Applying rules to a graph. The driver owns names, dead code, targets and the work list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops.shapes import compatible
from circle.rewrite.build import Build
from circle.rewrite.scope import Declined, Scope, require
from circle.targets import TARGETS, Target

Replacement = Tensor | Sequence[Tensor] | None
RuleFunction = Callable[[Build, Operator], Replacement]


class Rule(NamedTuple):
    """`apply` gives what replaces an operator's outputs, or None, or raises `Declined`."""

    apply: RuleFunction
    # No opcodes means all of them.
    opcodes: Collection[Opcode]
    # Whether the rewrite is worth making only if it leaves fewer operators.
    must_shrink: bool = False
    # If given, the rule is not tried in a graph that has none of these.
    needs: Collection[Opcode] = ()


def on(*opcodes: Opcode, must_shrink: bool = False) -> Callable[[RuleFunction], Rule]:
    return lambda apply: Rule(apply, frozenset(opcodes), must_shrink)


class Outcome(NamedTuple):
    """A rewrite that was made at `op`, with its label, or a near miss, with its reason."""

    op: Operator
    name: str
    applied: bool
    text: str
    left_for_target: bool = False


class Pass(NamedTuple):
    flag: str
    # What the report says, with `{}` for the count: "fused {} RoPE".
    report: str
    # For --help. It is empty for the passes that run without being asked for.
    summary: str
    rules: Sequence[Rule] = ()
    # For work that is not a rewrite of one operator. It returns the names of what it changed.
    whole_graph: Callable[[Scope], list[str]] | None = None


class _Unsupported(Declined):
    pass


class _NoGain(Exception):  # noqa: N818  It is an answer, not a fault.
    pass


class Driver:
    def __init__(self, scope: Scope, target: Target | None) -> None:
        self._scope, self._graph, self._target = scope, scope.graph, target
        self._build = Build(scope, target)

    def sweep(self, rules: Sequence[Rule]) -> list[Outcome]:
        """Try the rules on each operator once, in running order, and on each new one."""
        present = {op.opcode for op in self._graph.operators}
        rules = [rule for rule in rules if not rule.needs or not present.isdisjoint(rule.needs)]
        everywhere = any(not rule.opcodes for rule in rules)
        opcodes = {opcode for rule in rules for opcode in rule.opcodes}
        pending = [op for op in reversed(self._graph.operators) if everywhere or op.opcode in opcodes]
        outcomes = []
        self._scope.notes.clear()
        while pending:
            op = pending.pop()
            if op not in self._graph or not self._scope.is_understood(op):
                continue
            for rule in rules:
                if (not rule.opcodes or op.opcode in rule.opcodes) and (outcome := self._try(rule, op)):
                    outcomes.append(outcome)
                    if outcome.applied:
                        pending += reversed(self._build.added)
                        break
        if any(outcome.applied for outcome in outcomes):
            self._graph.sort()
        return outcomes

    def _try(self, rule: Rule, op: Operator) -> Outcome | None:
        build, name = self._build, op.name
        build.added, build.label, build.stem = [], "", name
        outcome = None
        try:
            result = rule.apply(build, op)
            if result is not None:
                replacements = [result] if isinstance(result, Tensor) else list(result)
                self._check(rule, op, replacements)
                self._replace(op, replacements)
                outcome = Outcome(op, name, True, build.label)
        except Declined as reason:
            outcome = Outcome(op, name, False, str(reason), isinstance(reason, _Unsupported))
        except _NoGain:
            pass
        if build.added:
            remove_unused(self._scope, build.added)
        return outcome

    def _check(self, rule: Rule, op: Operator, replacements: Sequence[Tensor]) -> None:
        scope, added = self._scope, self._build.added
        for old, new in zip(op.outputs, replacements, strict=True):
            require(old.dtype is new.dtype and compatible(old.shape, new.shape), "an operand widens the result")
            if scope.is_visible(old) and (not new.producer or scope.is_visible(new)):
                raise Declined("its result is an output of the model, and needs an operator of its own")
        if rule.must_shrink and len(added) >= len(_dying_with(scope, op, replacements)):
            raise _NoGain
        for target in [self._target] if self._target else TARGETS.values():
            verdicts = [verdict for new_op in added if (verdict := target.judge(new_op))]
            # With no target named, only silence is ruled out: a refusal is something that users see.
            if verdicts and (self._target or all(verdict.is_wrong for verdict in verdicts)):
                raise _Unsupported(verdicts[-1].reason)

    def _replace(self, op: Operator, replacements: Sequence[Tensor]) -> None:
        scope, graph = self._scope, self._graph
        graph.remove_operator(op)
        for old, new in zip(op.outputs, replacements, strict=True):
            source = new.producer
            if source and (scope.is_visible(old) or (source in self._build.added and not new.consumers)):
                # The old tensor stays, with its name, and gets a new producer.
                graph.rewire(source, source.inputs, [old if t is new else t for t in source.outputs])
                old, new = new, old
            graph.replace_uses(old, new)
            graph.remove_tensor(old)
            scope.forget(old)
        remove_unused(scope, _release(scope, op))


def _dying_with(scope: Scope, root: Operator, kept: Collection[Tensor]) -> set[Operator]:
    """The operators that nothing would need if `root` were gone."""
    dying, pending = {root}, [root]
    while pending:
        for tensor in pending.pop().operands:
            op = tensor.producer
            if op and op not in dying and scope.is_pure(op):
                needed = (t in kept or scope.is_visible(t) or not dying.issuperset(t.consumers) for t in op.outputs)
                if not any(needed):
                    dying.add(op)
                    pending.append(op)
    return dying


def _drop_if_unused(scope: Scope, tensor: Tensor) -> None:
    if not (tensor.consumers or tensor.producer or scope.is_visible(tensor)):
        scope.graph.remove_tensor(tensor)


def _release(scope: Scope, op: Operator) -> list[Operator]:
    """Drop the tensors that only a removed operator used, and return the operators it was last to read."""
    sources = []
    for tensor in op.inputs:
        if tensor and not tensor.consumers:
            if tensor.producer:
                sources.append(tensor.producer)
            else:
                _drop_if_unused(scope, tensor)
    return sources


def remove_unused(scope: Scope, candidates: Iterable[Operator]) -> list[str]:
    """Remove those of the operators whose results nothing uses, and what only they needed."""
    graph, removed, pending = scope.graph, [], list(candidates)
    while pending:
        op = pending.pop()
        for tensor in op.outputs:
            if tensor.consumers or scope.is_visible(tensor):
                break
        else:
            if op in graph and scope.is_pure(op):
                removed.append(op.name)
                graph.remove_operator(op)
                for tensor in op.outputs:
                    graph.remove_tensor(tensor)
                pending += _release(scope, op)
    return removed
