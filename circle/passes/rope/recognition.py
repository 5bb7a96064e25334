"""Recognising a rotation by what it computes, however it is spelled.

Take an x of four columns, and this graph:

    a, b = SPLIT(x)      t = CONCATENATION(NEG(b), a)      y = ADD(MUL(x, c), MUL(t, s))

1. Each column of y is traced back to a sum, and each of its two terms to a product. Here both
   steps are direct; in `join(a*c - b*s, b*c + a*s)` they pass the join.
2. One operand of each product is taken for the data, and is traced back in turn. x's columns have
   the labels 1 to 4, so the first terms read (1, 2, 3, 4), and the second ones (-3, -4, 1, 2).
3. Column j of a rotation reads x[j] and its partner. In GPT_NEOX the partners are (3, 4, 1, 2),
   which fits, so this x is the rotation's.
4. What multiplies x[j] is the cos table, and what multiplies the partner is the sin table. ROPE
   negates the first two partners itself, so any sign that differs from (-, -, +, +) goes into the table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from circle.ir import Operator, Shape, Tensor
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops.rope import turn
from circle.ops.shapes import at_rank, without_ones
from circle.rewrite.scope import Declined, Scope
from circle.rewrite.tracer import Rows, Tracer, leading_rank
from circle.schema import RoPEMode

_MOST_PRODUCTS = 4
_REARRANGING = (Opcode.CONCATENATION, Opcode.PACK, Opcode.GATHER, Opcode.REVERSE_V2)


class TableSource(NamedTuple):
    """A tensor as rows of `width` columns. `rows` lines up with the rotation's `rows`."""

    tensor: Tensor
    rows: Shape
    width: int


class TablePlan(NamedTuple):
    """Column j of a ROPE table is `signs[j]` times column `columns[j]` of `sources[owners[j]]`."""

    sources: tuple[TableSource, ...]
    owners: Array
    columns: Array
    signs: Array


class Rotation(NamedTuple):
    """x is `width` columns of `source`, from `first_column`. `rows` has its leading sizes other than 1."""

    source: Rows
    first_column: int
    width: int
    rows: Shape
    mode: RoPEMode
    sin: TablePlan
    cos: TablePlan


class _Product(NamedTuple):
    """A MUL, and the places among the result's (2, width) terms where its columns end up."""

    op: Operator
    width: int
    places: Array
    columns: Array


def _broadcasts_to(rows: Shape | None, wider: Shape | None) -> bool:
    """Whether `wider` is `rows`, but for unknown sizes that a table has settled."""
    if rows is None or wider is None or len(rows) != len(wider):
        return False
    return all(size is None or size == other for size, other in zip(rows, wider, strict=True))


def find_rotation(scope: Scope, parts: Sequence[Rows]) -> Rotation | None:
    """The rotation that gives these tensors' rows side by side. A near miss raises `Declined`."""
    outer = Tracer(scope)
    try:
        rotation = _Search(scope, outer, parts).run()
    except Declined:
        if not outer.passed_a_factor:
            raise
        rotation = None
    if rotation is None and outer.passed_a_factor:
        # What looked like signs may be a table: at position 0, cos is all ones.
        return _Search(scope, Tracer(scope, through_factors=False), parts).run()
    return rotation


class _Search:
    def __init__(self, scope: Scope, outer: Tracer, parts: Sequence[Rows]) -> None:
        self._scope = scope
        self._shape = scope.shape
        # One tracer follows the result back to the products, and the other their operands back to x.
        self._outer = outer
        self._inner = Tracer(scope)
        self._result = np.concatenate([outer.trace(*part) for part in parts])
        self._width = len(self._result)
        self._terms = np.zeros((2, self._width), int)
        self._sums: list[Rows] = []
        self._products: list[_Product] = []
        self._obstacle: str | None = None

    def run(self) -> Rotation | None:
        if not self._find_sums() or not self._find_products():
            return None
        reason = "the tables broadcast x to a larger shape"
        for number, choice in enumerate(itertools.product(*map(self._data_operands, self._products))):
            data = np.zeros_like(self._terms)
            for product, operand in zip(self._products, choice, strict=True):
                data[product.places] = self._inner.trace(product.op.operands[operand], product.width)[product.columns]
            found = self._find_x(data, choice)
            if found:
                return self._rotation(data, choice, *found)
            if not number or self._shares_a_source(data):
                reason = self._why_not(data)
        if self._looks_like_rope():
            raise Declined(self._obstacle or reason)
        return None

    def _rows_of(self, tensor: Tensor, width: int) -> Shape | None:
        shape = self._shape(tensor)
        lead = leading_rank(shape, width)
        return None if lead is None else without_ones(shape[:lead])

    def _same_row(self, operand: Tensor, result: Rows) -> bool:
        """Whether an operand of an elementwise operator has the result's row, without broadcasting."""
        shape = self._shape(result.tensor)
        lead = leading_rank(shape, result.width)
        return lead is not None and at_rank(self._shape(operand), len(shape))[lead:] == shape[lead:]

    def _arithmetic(self, tensor: Tensor, *opcodes: Opcode) -> Operator | None:
        op = tensor.producer
        if not op or op.opcode not in opcodes or not self._scope.is_understood(op):
            return None
        self._obstacle = self._obstacle or self._scope.obstacle(op)
        return op

    def _find_sums(self) -> bool:
        for rows, places, columns in self._outer.sources(self._result):
            op = self._arithmetic(rows.tensor, Opcode.ADD, Opcode.SUB)
            if not op or len(self._sums) == _MOST_PRODUCTS // 2:
                return False
            self._sums.append(rows)
            for side, operand in enumerate(op.operands):
                if not _broadcasts_to(self._rows_of(operand, rows.width), self._rows_of(*rows)) or not self._same_row(
                    operand, rows
                ):
                    self._obstacle = self._obstacle or "the two products differ in shape"
                labels = self._outer.trace(operand, rows.width)
                for product, _, _ in self._outer.sources(labels):
                    if self._rows_of(*product) != self._rows_of(operand, rows.width):
                        self._obstacle = self._obstacle or "a product is regrouped before the sum"
                sign = -1 if side and op.opcode is Opcode.SUB else 1
                self._terms[side, places] = labels[columns] * np.sign(self._result[places]) * sign
        return True

    def _find_products(self) -> bool:
        for rows, places, columns in self._outer.sources(self._terms):
            op = self._arithmetic(rows.tensor, Opcode.MUL)
            if not op or len(self._products) == _MOST_PRODUCTS:
                return False
            self._products.append(_Product(op, rows.width, places, columns))
        return True

    def _data_operands(self, product: _Product) -> list[int]:
        """The operands that could be data: those that the other operand does not widen."""
        output = Rows(product.op.outputs[0], product.width)
        return [
            index
            for index, operand in enumerate(product.op.operands)
            if self._same_row(operand, output)
            and _broadcasts_to(self._rows_of(operand, product.width), self._rows_of(*output))
        ]

    def _data_rows(self, choice: Sequence[int]) -> list[Rows]:
        return [Rows(p.op.operands[operand], p.width) for p, operand in zip(self._products, choice, strict=True)]

    def _candidates(self, data: Array, choice: Sequence[int]) -> Iterator[tuple[Rows, int, Array]]:
        """What x could be, best first: a tensor, the first of its columns, and their labels."""
        direct, tracer, width = self._data_rows(choice), self._inner, self._width
        whole = [rows for rows in reversed(tracer.labels) if rows.width == width]
        if len(whole) > 1:
            # With the turned tensor as x the values would be right too, but its operators would stay.
            whole.sort(
                key=lambda rows: (
                    rows not in direct,
                    rows not in tracer.passed,
                    bool((np.diff(np.abs(tracer.labels[rows])) != 1).any()),
                    self._shape(rows.tensor)[-1:] != (width,),
                )
            )
        for rows in whole:
            yield rows, 0, tracer.labels[rows]
        for rows, _, columns in tracer.sources(data):
            first = int(columns.min())
            if width < rows.width >= first + width:
                yield rows, first, tracer.labels[rows][first : first + width]

    def _find_x(self, data: Array, choice: Sequence[int]) -> tuple[Rows, int, Array, RoPEMode] | None:
        first, second = np.abs(data)
        for mode in RoPEMode:
            partners = turn(self._width, mode)[0]
            if not ((first + second)[partners] == first + second).all() or (first == second).any():
                continue
            for rows, column, labels in self._candidates(data, choice):
                own = np.abs(labels)
                other = own[partners]
                if (((first == own) & (second == other)) | ((first == other) & (second == own))).all():
                    return rows, column, labels, mode
        return None

    def _rotation(
        self, data: Array, choice: Sequence[int], source: Rows, column: int, x: Array, mode: RoPEMode
    ) -> Rotation:
        if self._obstacle:
            raise Declined(self._obstacle)
        data_rows, sum_rows = (
            {self._rows_of(*rows) for rows in group} for group in (self._data_rows(choice), self._sums)
        )
        rows = data_rows.pop()
        if rows is None or data_rows or len(sum_rows) > 1 or not _broadcasts_to(rows, sum_rows.pop()):
            raise Declined("x and the turned tensor are grouped into different shapes")

        sources: dict[TableSource, int] = {}
        owners, columns, signs = np.zeros_like(data), np.zeros_like(data), np.sign(self._terms * data)
        for product, operand in zip(self._products, choice, strict=True):
            factor = product.op.operands[1 - operand]
            # In a*c + b*(-s) beside b*c + a*s, both halves read one table.
            if len(self._products) > 2 and (negation := self._scope.producer(factor, Opcode.NEG)):
                factor = negation.operands[0]
                signs[product.places] *= -1
            table, table_columns = self._table_source(product, factor)
            owners[product.places] = sources.setdefault(table, len(sources))
            columns[product.places] = table_columns[product.columns]
        every = np.arange(self._width)

        def table_at(side: Array, wanted: Array) -> TablePlan:
            used, renumbered = _distinct(owners[side, every])
            chosen = tuple([list(sources)[owner] for owner in used])
            return TablePlan(chosen, renumbered, columns[side, every], signs[side, every] * np.sign(wanted))

        partners, turn_signs = turn(self._width, mode)
        own_side = (np.abs(data[1]) == np.abs(x)).astype(int)
        sin, cos = table_at(1 - own_side, x[partners] * turn_signs), table_at(own_side, x)
        return Rotation(source, column, self._width, rows, mode, sin, cos)

    def _table_source(self, product: _Product, table: Tensor) -> tuple[TableSource, Array]:
        """A table, and which of its columns each column of the product is multiplied by."""
        shape = self._shape(product.op.outputs[0])
        lead = leading_rank(shape, product.width) or 0
        aligned = at_rank(self._shape(table), len(shape))
        if None in aligned[lead:]:
            raise Declined(f"the width of the table '{table.name}' is unknown")
        row_shape = [size or 0 for size in aligned[lead:]]
        columns = np.arange(math.prod(row_shape))
        source = TableSource(
            table, tuple([a for a, b in zip(aligned[:lead], shape, strict=False) if b != 1]), len(columns)
        )
        if len(columns) != product.width:
            columns = np.broadcast_to(columns.reshape(row_shape), [size or 0 for size in shape[lead:]]).ravel()
        return source, columns

    def _looks_like_rope(self) -> bool:
        """Whether a refusal is worth a line: sums of products are common, rearranged ones are not."""
        tensors = [operand for product in self._products for operand in product.op.operands]
        tensors += [rows.tensor for rows in self._inner.labels]
        moves = [t.producer for t in tensors if t.producer and t.producer.opcode in _REARRANGING]
        return len(self._sums) > 1 or any(op.operands and not op.operands[0].is_constant for op in moves)

    def _shares_a_source(self, data: Array) -> bool:
        return bool(np.isin(np.abs(data[0]), np.abs(data[1])).any())

    def _why_not(self, data: Array) -> str:
        first, second = np.abs(data)
        if not self._shares_a_source(data):
            return self._inner.stops[-1] if self._inner.stops else "the turned tensor does not come from x"
        if (first == second).all():
            return "the halves are not swapped"
        plain, moved = (first, second) if (np.diff(first) == 1).all() else (second, first)
        split = int(moved[0] - plain[0])
        if (np.roll(plain, -split) == moved).all():
            return f"the halves are split at {split} of {self._width}"
        if (np.abs(first - second) == 1).all():
            return "it reads neighbouring pairs, and writes them in another order"
        return "the elements are paired as neither GPT_NEOX nor GPT_J pairs them"


def _distinct(numbers: Array) -> tuple[list[int], Array]:
    used = sorted(set(numbers.tolist()))
    return used, np.searchsorted(used, numbers)
