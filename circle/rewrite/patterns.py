"""Patterns that read like formulas. The matcher owns operand order, grouping and backtracking."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from circle.ir import Operator, Tensor, dtypes
from circle.ir.opcodes import Opcode
from circle.rewrite.build import Build
from circle.rewrite.driver import Replacement, Rule
from circle.rewrite.scope import RESHAPES, Declined, Scope

# Five significant digits are as few as people write: 0.70711, 0.79788.
_CONSTANT_TOLERANCE = 1e-5


class Match(NamedTuple):
    """A match so far. One with a `fault` goes on matching, so that it can be reported as a near miss."""

    scope: Scope
    bound: dict[str, Any]
    ops: tuple[Operator, ...] = ()
    fault: str | None = None

    def binding(self, name: str, value: object) -> Match:
        return Match(self.scope, {**self.bound, name: value}, self.ops, self.fault)

    def through(self, op: Operator) -> Match:
        return Match(self.scope, self.bound, (*self.ops, op), self.fault or self.scope.obstacle(op))


class Pattern:
    # The opcodes that can produce a match, where the pattern is at the top of a rule.
    roots: tuple[Opcode, ...] = ()

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        raise NotImplementedError

    def inverse(self) -> Pattern | None:
        """A pattern for 1 / self, with which a division can stand for a product."""
        return None

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op(Opcode.ADD, self, other) | Op(Opcode.ADD, other, self)

    def __radd__(self, other: float) -> Pattern:
        return self + other

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Op(Opcode.SUB, self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Product([self, _pattern(other)])

    def __rmul__(self, other: float) -> Pattern:
        return self * other

    def __truediv__(self, other: Pattern) -> Pattern:
        return self * Reciprocal(other)

    def __or__(self, other: Pattern) -> Pattern:
        return AnyOf(self, other)


def _pattern(value: Pattern | float) -> Pattern:
    return value if isinstance(value, Pattern) else Number(value)


def _match_all(patterns: Sequence[Pattern], tensors: Sequence[Tensor], so_far: Match) -> Iterator[Match]:
    if not patterns:
        yield so_far
        return
    for partial in patterns[0].match(tensors[0], so_far):
        yield from _match_all(patterns[1:], tensors[1:], partial)


class Named(Pattern):
    """Any tensor, or one that matches `inner`. Every use of the name is the same tensor."""

    def __init__(self, name: str, inner: Pattern | None = None) -> None:
        self.name, self.inner = name, inner

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        if self.name in so_far.bound:
            if so_far.bound[self.name] is tensor:
                yield so_far
        elif self.inner:
            yield from self.inner.match(tensor, so_far.binding(self.name, tensor))
        else:
            yield so_far.binding(self.name, tensor)

    def inverse(self) -> Pattern | None:
        inverse = self.inner and self.inner.inverse()
        return inverse and Named(self.name, inverse)


class Constant(Named):
    """A tensor with the same value in every run."""

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        if so_far.scope.value(tensor) is not None:
            yield from super().match(tensor, so_far)


class Number(Pattern):
    """A constant whose elements are all one number: this number, or any that is then bound to a name."""

    def __init__(self, wanted: float | str, *, inverted: bool = False) -> None:
        self.wanted, self.inverted = wanted, inverted

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        value = so_far.scope.value(tensor) if tensor.dtype in dtypes.FLOATS else None
        if value is None or not value.size or (value.size > 1 and (value != value.flat[0]).any()):
            return
        if value.size > 1 and any(None in operand.shape for op in so_far.ops for operand in op.operands):
            return  # It might widen a dimension that turns out to be 1.
        number = float(value.flat[0])
        if isinstance(self.wanted, str):
            if number or not self.inverted:
                yield so_far.binding(self.wanted, 1 / number if self.inverted else number)
            return
        wanted = 1 / self.wanted if self.inverted else self.wanted
        # A number that a float holds exactly, such as 0.5 or 3, is never written approximately.
        tolerance = 0 if float(np.float32(wanted)) == wanted else _CONSTANT_TOLERANCE
        if abs(number - wanted) <= tolerance * abs(wanted) or number == float(np.asarray(wanted, value.dtype)):
            yield so_far
        elif not so_far.fault:
            yield so_far._replace(fault=f"'{tensor.name}' is {number:.7g}, not {wanted:.7g}")

    def inverse(self) -> Pattern:
        return Number(self.wanted, inverted=not self.inverted)


class Op(Pattern):
    """The result of an operator. A custom operator goes by its code."""

    def __init__(self, opcode: Opcode | str, *operands: Pattern | float) -> None:
        self.custom_code = opcode if isinstance(opcode, str) else None
        self.roots = (Opcode.CUSTOM if isinstance(opcode, str) else opcode,)
        self.operands = [_pattern(operand) for operand in operands]

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        op = tensor.producer
        if not op or op.opcode is not self.roots[0] or (self.custom_code and op.custom_code != self.custom_code):
            return
        if len(op.operands) == len(self.operands) and so_far.scope.is_understood(op):
            yield from _match_all(self.operands, op.operands, so_far.through(op))


class AnyOf(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices
        self.roots = tuple([opcode for choice in choices for opcode in choice.roots])

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.match(tensor, so_far)

    def inverse(self) -> Pattern | None:
        inverses = [inverse for choice in self.choices if (inverse := choice.inverse())]
        return AnyOf(*inverses) if inverses else None


class Reciprocal(AnyOf):
    def __init__(self, inner: Pattern) -> None:
        super().__init__(Op(Opcode.DIV, 1, inner), Op(Opcode.POW, inner, -1))
        self.inner = inner

    def inverse(self) -> Pattern:
        return self.inner


class Reshaped(Pattern):
    """`inner`, after reshapes that keep unknown dimensions apart. The rule must check the final shape."""

    def __init__(self, inner: Pattern) -> None:
        self.inner = inner

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        while op := so_far.scope.producer(tensor, *RESHAPES):
            if op.opcode is Opcode.RESHAPE and tensor.shape.count(None) > 1:
                return  # It might swap them.
            tensor, so_far = op.operands[0], so_far.through(op)
        yield from self.inner.match(tensor, so_far)

    def inverse(self) -> Pattern | None:
        inverse = self.inner.inverse()
        return inverse and Reshaped(inverse)


class Product(Pattern):
    """Factors multiplied in any order and grouping, also as a division, a SQUARE or a POW."""

    roots = (Opcode.MUL, Opcode.DIV)

    def __init__(self, factors: Sequence[Pattern]) -> None:
        self.factors: list[Pattern] = []
        for factor in factors:
            self.factors += factor.factors if isinstance(factor, Product) else [factor]
        self._spellings: dict[Opcode, list[Pattern]] = {}

    def _spell(self) -> Iterator[Op]:
        count, seen = len(self.factors), set()
        if len(set(self.factors)) == 1:
            yield Op(Opcode.POW, self.factors[0], count)
            if count == 2:
                yield Op(Opcode.SQUARE, self.factors[0])
        for on_left in itertools.product([True, False], repeat=count):
            left = tuple(itertools.compress(self.factors, on_left))
            right = [factor for factor, chosen in zip(self.factors, on_left, strict=True) if not chosen]
            if left and right and left not in seen:
                seen.add(left)
                first, second = (Product(side) if len(side) > 1 else side[0] for side in (left, right))
                yield Op(Opcode.MUL, first, second)
                if divisor := second.inverse():
                    yield Op(Opcode.DIV, first, divisor)

    def match(self, tensor: Tensor, so_far: Match) -> Iterator[Match]:
        if not self._spellings:
            for spelling in self._spell():
                self._spellings.setdefault(spelling.roots[0], []).append(spelling)
        for candidate in self._spellings.get(tensor.producer.opcode, ()) if tensor.producer else ():
            yield from candidate.match(tensor, so_far)


def rule(pattern: Pattern, *, needs: Sequence[Opcode] = ()) -> Callable[[Callable[..., Replacement]], Rule]:
    """A rule from a pattern and a function, which gets `build` and the pattern's names.

    `needs` are opcodes of which a match has at least one; graphs with none are not searched.
    """

    def decorate(rewrite: Callable[..., Replacement]) -> Rule:
        def apply(build: Build, root: Operator) -> Replacement:
            reason = None
            for match in pattern.match(root.outputs[0], Match(build.scope, {})):
                try:
                    _require_clean(match, root)
                    return rewrite(build, **match.bound)
                except Declined as declined:
                    reason = reason if reason and match.fault else declined
            if reason:
                raise reason
            return None

        return Rule(apply, frozenset(pattern.roots), needs=frozenset(needs))

    return decorate


def _require_clean(match: Match, root: Operator) -> None:
    if match.fault:
        raise Declined(match.fault)
    for op in match.ops:
        tensor = op.outputs[0]
        if op is not root and (
            match.scope.is_visible(tensor) or any(user not in match.ops for user in tensor.consumers)
        ):
            raise Declined(f"'{tensor.name}' is also used elsewhere")
