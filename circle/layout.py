"""Packing a tensor into rows of slots, as a layout in the notation of HEIR's Rotom describes.

    rolls = [(axis 1, 2)], dims = [[1:4:4], [1:4:1] | [0:16:1]]

`dims` lists pieces `[axis:extent:stride]`, outermost first; a piece's digit is `index // stride % extent`.
The pieces before `|` number the rows, and those after it the slots. Each roll `(from, by)` subtracts
one piece's digit, or one whole axis's index, from another's, modulo that one's extent.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from circle.ir.arrays import Array
from circle.support import limits
from circle.support.errors import CircleError
from circle.support.text import shape_text

__all__ = ["pack", "unpack"]

_PIECE = r"\[(\d{1,9}):(\d{1,10}):(\d{1,10})\]"
_ROLL = r"\((axis)?(\d{1,9}),(axis)?(\d{1,9})\)"
_PIECES = rf"(?:{_PIECE}(?:,{_PIECE})*)?"
_DIMS = rf"dims=\[(?:(?P<rows>{_PIECES})\|)?(?P<slots>{_PIECES})\]"
_ROLLS = rf"rolls=\[(?P<rolls>(?:{_ROLL}(?:,{_ROLL})*)?)\]"


class _Piece(NamedTuple):
    axis: int
    extent: int
    stride: int


# What a roll's argument stands for: pieces by position, each with its weight in the index.
_Group = list[tuple[int, int]]


class _Layout:
    def __init__(self, spec: str) -> None:
        text = re.sub(r"\s+", "", spec)
        match = re.fullmatch(f"(?:{_ROLLS},?)?{_DIMS}", text) or re.fullmatch(f"{_DIMS},?{_ROLLS}", text)
        if not match:
            raise CircleError(
                f"cannot read the layout '{spec}'; write it like rolls = [(0, 1)], dims = [[0:4:1] | [1:4:1]]"
            )
        rows, slots = (
            [_Piece(*map(int, found)) for found in re.findall(_PIECE, match[side] or "")] for side in ("rows", "slots")
        )
        self.pieces = rows + slots
        if not all(piece.extent and piece.stride and piece.axis < limits.RANK for piece in self.pieces):
            raise CircleError(f"a piece needs an axis below {limits.RANK}, and an extent and a stride of 1 or more")
        self.packed_shape = math.prod(p.extent for p in rows), math.prod(p.extent for p in slots)
        self.rolls = [
            (self._group(*found[:2]), self._group(*found[2:])) for found in re.findall(_ROLL, match["rolls"] or "")
        ]
        for moved, by in self.rolls:
            if dict(moved).keys() & dict(by).keys():
                raise CircleError("a roll by itself, or by a piece of its own axis, would lose elements")

    def _group(self, is_axis: str, number: str) -> _Group:
        group = [
            (position, piece.stride if is_axis else 1)
            for position, piece in enumerate(self.pieces)
            if int(number) == (piece.axis if is_axis else position)
        ]
        if not group:
            raise CircleError(f"a roll names {is_axis or 'piece'} {number}, which is not in dims")
        return group

    def covered_shape(self) -> tuple[int, ...]:
        shape = [1] * (max([-1, *(piece.axis for piece in self.pieces)]) + 1)
        for piece in sorted(self.pieces, key=lambda piece: piece.stride):
            if piece.extent > 1 and piece.stride != shape[piece.axis]:
                fault = "overlap" if piece.stride < shape[piece.axis] else "leave a gap"
                raise CircleError(f"the pieces of axis {piece.axis} {fault} at stride {piece.stride}")
            shape[piece.axis] *= piece.extent
        return tuple(shape)

    def positions(self, shape: tuple[int, ...]) -> Array:
        """For each element of a tensor, its place in the flat packed array."""
        covered = self.covered_shape()
        if covered + (1,) * (len(shape) - len(covered)) != shape:
            raise CircleError(f"the pieces cover {shape_text(covered)}, and the tensor is {shape_text(shape)}")
        indices = np.indices(shape, sparse=True)
        digits = [indices[piece.axis] // piece.stride % piece.extent for piece in self.pieces]
        for moved, by in self.rolls:
            index, shift = (sum(digits[position] * weight for position, weight in group) for group in (moved, by))
            rolled = np.asarray(index - shift) % math.prod(self.pieces[position].extent for position, _ in moved)
            for position, weight in moved:
                digits[position] = rolled // weight % self.pieces[position].extent
        places = np.zeros(shape, np.intp)
        for piece, digit in zip(self.pieces, digits, strict=True):
            places *= piece.extent
            places += digit
        return places


def pack(tensor: ArrayLike, spec: str) -> Array:
    """The tensor as an array of shape (rows, slots)."""
    values, layout = np.asarray(tensor), _Layout(spec)
    packed = np.empty(values.size, values.dtype)
    packed[layout.positions(values.shape)] = values
    return packed.reshape(layout.packed_shape)


def unpack(packed: ArrayLike, spec: str, shape: tuple[int, ...] | None = None) -> Array:
    """The inverse of `pack`. `shape` is needed only for last axes of size 1 that no piece names."""
    values, layout = np.asarray(packed), _Layout(spec)
    if values.shape != layout.packed_shape:
        raise CircleError(
            f"the layout packs to {shape_text(layout.packed_shape)}, and the array is {shape_text(values.shape)}"
        )
    return np.asarray(values.ravel()[layout.positions(layout.covered_shape() if shape is None else tuple(shape))])
