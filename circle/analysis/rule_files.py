"""ONE's rule files. They look like shell, and are parsed, never run."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from circle.files.importer import load_damaged
from circle.ir import Model, Tensor, signature_of
from circle.ir.opcodes import Opcode
from circle.support.errors import CircleError, StrPath, suggestion
from circle.support.text import read_text

_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"'()$`]+)"""
_RULE = re.compile(
    rf"""RULE\s+(?P<name>{_WORD})\s+\$\(\s*(?P<measure>\w+)(?:\s+(?P<argument>{_WORD}))?\s*\)
    \s*["'\\]?(?P<comparison>[=!<>]=?)["']?\s*(?P<expected>"[^"$`]*"|'[^']*'|\[[-\d\s,]*\]|[-\w.]+)\s*(?:\#.*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WITHOUT_ARGUMENT = ("all_op_count", "file_size", "verify_file_format", "conv2d_weight_not_constant")
_WITH_ARGUMENT = ("op_count", "op_version", "const_count", "tensor_dtype", "tensor_shape")
_OF_TEXT = ("tensor_dtype", "tensor_shape")
_NUMBER = re.compile(r"-?[0-9]{1,20}")


class RuleLine(NamedTuple):
    name: str
    measure: str
    argument: str
    comparison: str
    expected: str


class RuleResult(NamedTuple):
    rule: RuleLine
    actual: str
    holds: bool

    def describe(self) -> str:
        rule = self.rule
        call = f"{rule.measure} {rule.argument}".strip()
        verdict = "ok" if self.holds else "FAILED"
        return f"rule {rule.name}: {verdict}: {call} is {self.actual}, expected {rule.comparison} {rule.expected}"


def read_rules(path: StrPath) -> list[RuleLine]:
    return parse_rules(read_text(path), str(path))


def parse_rules(text: str, source: str) -> list[RuleLine]:
    rules, line = [], ""
    for number, part in enumerate([*text.split("\n"), ""], start=1):
        line = (line + " " + part).strip()
        if line.endswith("\\") and not line.startswith("#"):
            line = line[:-1]
            continue
        if line and not line.startswith("#"):
            rules.append(_parse_rule(line, f"{source}:{number}"))
        line = ""
    if not rules:
        raise CircleError(f"{source}: it has no rules")
    return rules


def _unquoted(word: str) -> str:
    return word[1:-1] if word[:1] in ('"', "'") else word


def _parse_rule(line: str, place: str) -> RuleLine:
    match = _RULE.fullmatch(line)
    if not match or match["comparison"] not in _COMPARISONS:
        raise CircleError(f"""{place}: expected a line like RULE "NAME" $(op_count ADD) '=' 1""")
    rule = RuleLine(*(_unquoted(match[part] or "") for part in RuleLine._fields))
    rule = rule._replace(measure=rule.measure.lower())
    if rule.measure not in _WITH_ARGUMENT + _WITHOUT_ARGUMENT:
        raise CircleError(
            f"{place}: unknown function '{rule.measure}'{suggestion(rule.measure, _WITH_ARGUMENT + _WITHOUT_ARGUMENT)}"
        )
    if bool(rule.argument) != (rule.measure in _WITH_ARGUMENT):
        raise CircleError(f"{place}: {rule.measure} takes {'no' if rule.argument else 'one'} argument")
    if rule.measure not in _OF_TEXT and not _NUMBER.fullmatch(rule.expected):
        raise CircleError(f"{place}: {rule.measure} is a number, and '{rule.expected}' is not")
    return rule


def check_rules(rules: list[RuleLine], path: StrPath) -> list[RuleResult]:
    model, damage = load_damaged(path)
    facts = {"file_size": os.path.getsize(path), "verify_file_format": int(not damage)}
    results = []
    for rule in rules:
        values = [facts[rule.measure]] if rule.measure in facts else _measure(model, rule.measure, rule.argument)
        expected = re.sub(r"\s", "", rule.expected).upper() if rule.measure in _OF_TEXT else int(rule.expected)
        holds = bool(values) and all(_COMPARISONS[rule.comparison](value, expected) for value in values)
        results.append(RuleResult(rule, " and ".join(map(str, values)) or "not found", holds))
    return results


def _measure(model: Model, measure: str, argument: str) -> list[Any]:
    """The distinct values of a function. As in ONE, counts match whole words."""
    operators, tensors = list(model.all_operators()), [t for graph in model.graphs for t in graph.tensors]
    word = rf"(?<!\w){re.escape(argument)}(?!\w)"
    match measure:
        case "all_op_count":
            return [len(operators)]
        case "op_count":
            return [sum(bool(re.search(word, op.kind, re.IGNORECASE)) for op in operators)]
        case "op_version":
            return sorted({op.version for op in operators if op.kind.upper() == argument.upper()})
        case "const_count":
            return [sum(bool(tensor.buffer and re.search(word, tensor.name)) for tensor in tensors)]
        case "conv2d_weight_not_constant":
            convolutions = [op for op in operators if op.opcode in (Opcode.CONV_2D, Opcode.DEPTHWISE_CONV_2D)]
            return [sum(not all(t.is_constant for t in op.operands[1:2]) for op in convolutions)]
    return sorted({t.dtype.name if measure == "tensor_dtype" else _shape(t) for t in tensors if t.name == argument})


def _shape(tensor: Tensor) -> str:
    return "[" + ",".join(map(str, signature_of(tensor.shape))) + "]"
