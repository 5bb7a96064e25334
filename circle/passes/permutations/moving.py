"""Choosing the regions to reorder in a whole model, and reordering them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from circle.analysis.facts import Facts
from circle.builder import make_constant
from circle.ir import Graph, Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.passes.permutations.constants import reordered
from circle.passes.permutations.orders import Reordering, inverse, is_identity, is_permutation
from circle.passes.permutations.regions import Region, Use, picks_of
from circle.rewrite.build import Build
from circle.rewrite.dead_code import release_inputs, remove_unused
from circle.rewrite.rules import Pass, on
from circle.rewrite.scope import Allow, Declined, Scope

_ALLOWED = frozenset({Allow.ANY_TYPE, Allow.ACTIVATION, Allow.QUANTIZED_WEIGHTS})
# A shared constant up to this size may be stored in two orders.
_COPIED_BYTES = 1024


class _Move(NamedTuple):
    graph: Graph
    gather: Operator
    region: Region


def move_permutations(facts: Facts) -> list[str]:
    moves = _without_growth(facts, list(_possible_moves(facts)))
    names = [move.gather.name for move in moves]
    mover = _Mover(facts)
    for move in moves:
        mover.apply(move)
    return names


def _possible_moves(facts: Facts) -> Iterator[_Move]:
    """Regions that share no operator. Any others get their turn in the next sweep."""
    scope = Scope(facts, _ALLOWED)
    taken: set[Operator] = set()
    for graph in facts.model.graphs:
        for op in graph.operators:
            region = _region_beside(scope, op) if op.opcode is Opcode.GATHER and op not in taken else None
            if region and taken.isdisjoint(region.operators):
                taken |= region.operators
                yield _Move(graph, op, region)


def _region_beside(scope: Scope, gather: Operator) -> Region | None:
    """The tensors before a permutation, or else those after it, if reordering them makes it needless."""
    picks = picks_of(scope, gather)
    if picks is None or is_identity(picks.order):
        return None
    if not is_permutation(picks.order, scope.shape(gather.operands[0])[picks.axis]):
        return None
    sides = [(gather.operands[0], picks), (gather.outputs[0], Reordering(picks.axis, inverse(picks.order)))]
    for tensor, reordering in sides:
        try:
            region = Region(scope, tensor, reordering)
        except Declined:
            continue
        if region.saves_a_gather():
            return region
    return None


def _change(use: Use, reordering: Reordering) -> tuple[Tensor, Hashable]:
    """A constant, and a key that is equal where the same bytes are to be reordered alike."""
    constant = use.op.inputs[use.slot]
    assert constant is not None
    return constant, (constant.buffer, constant.dtype, constant.shape, reordering)


def _without_growth(facts: Facts, moves: list[_Move]) -> list[_Move]:
    """Those moves whose weights all their readers, in every subgraph, want in the same new order."""
    while True:
        wanted = {use: _change(use, order)[1] for move in moves for use, order in move.region.constants.items()}
        kept = [move for move in moves if all(_suits_all_readers(facts, use, wanted) for use in move.region.constants)]
        if len(kept) == len(moves):
            return kept
        moves = kept


def _suits_all_readers(facts: Facts, use: Use, wanted: dict[Use, Hashable]) -> bool:
    constant = use.op.inputs[use.slot]
    buffer = constant.buffer if constant else None
    if buffer is None or len(buffer) <= _COPIED_BYTES:
        return True
    for reader in facts.readers(buffer):
        if reader is None:
            return False
        slots = [slot for slot, tensor in enumerate(reader.inputs) if tensor and tensor.buffer is buffer]
        if any(wanted.get(Use(reader, slot)) != wanted[use] for slot in slots):
            return False
    return True


class _Mover:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._first_copies: dict[Hashable, Tensor] = {}
        self._names = {graph: {tensor.name for tensor in graph.tensors} for graph in facts.model.graphs}

    def apply(self, move: _Move) -> None:
        graph, _, region = move
        for gather, indices in region.new_indices().items():
            dtype = gather.operands[1].dtype
            self._give(graph, Use(gather, 1), make_constant(f"{gather.name}/indices", np.array(indices), dtype))
        for use, reordering in region.constants.items():
            self._give(graph, use, self._reordered(use, reordering))
        for tensor, reordering in region.tensors.items():
            if not is_identity(reordering.order):
                # Under its old name, it would be compared with values that it no longer holds.
                tensor.name = self._new_name(graph, tensor.name)

    def _reordered(self, use: Use, reordering: Reordering) -> Tensor:
        constant, key = _change(use, reordering)
        result = reordered(constant, reordering)
        result.buffer = self._first_copies.setdefault(key, result).buffer
        return result

    def _give(self, graph: Graph, use: Use, constant: Tensor) -> None:
        before = use.op.copy()
        for tensor in (constant, *constant.block_parameters):
            if tensor:
                tensor.name = self._new_name(graph, tensor.name)
        inputs = list(use.op.inputs)
        inputs[use.slot] = constant
        graph.rewire(use.op, inputs, use.op.outputs)
        remove_unused(self._facts, graph, release_inputs(self._facts, graph, before))

    def _new_name(self, graph: Graph, old: str) -> str:
        names = self._names[graph]
        name = f"{old}/reordered"
        number = len(names)
        while name in names:
            name = f"{old}/reordered_{number}"
            number += 1
        names.add(name)
        return name


@on(Opcode.GATHER, allow=[Allow.ANY_TYPE])
def _remove_identity(build: Build, op: Operator) -> Tensor | None:
    picks = picks_of(build.scope, op)
    x = op.operands[0]
    takes_everything = picks and is_identity(picks.order) and len(picks.order) == build.scope.shape(x)[picks.axis]
    return x if takes_everything else None


MOVE_PERMUTATIONS = Pass(
    "move-permutations",
    "moved {} permutation(s)",
    "A GATHER that permutes an axis goes into the weights that made its input, or cancels against another.",
    whole_model=move_permutations,
    condition="No input or output changes its layout, and no weight is stored twice",
    restructures=True,
)
REMOVE_IDENTITY_GATHERS = Pass(
    "remove-unnecessary-gather",
    "removed {} GATHER",
    "A GATHER that takes every element, in order, is removed.",
    [_remove_identity],
)
