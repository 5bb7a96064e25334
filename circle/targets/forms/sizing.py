"""Which tensors get their size only as the model runs.

We may prove the shape of RESHAPE(x, SHAPE(y)), but a runtime does not. To it that result is dynamic, and so is all
that follows from it.
"""

from __future__ import annotations

import functools
import weakref
from typing import ClassVar

from circle.analysis.inference import Specs
from circle.analysis.shapes import ModelShapes
from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops import DECLARATIONS
from circle.ops.registry import key_of

# Integer operands that only choose elements. The values of all others size the result.
POSITIONS = frozenset({"indices", "ids", "start", "lengths"})


class LateSizes:
    """Rewrites may fix a size, and never make one late. So a no lasts, and a yes lasts while its origin does."""

    _of_shapes: ClassVar[weakref.WeakKeyDictionary[ModelShapes, LateSizes]] = weakref.WeakKeyDictionary()

    def __init__(self, specs: Specs) -> None:
        self._specs = specs
        # For each tensor, the one that it has its late size from, or None if it has none.
        self._origins: dict[Tensor, Tensor | None] = {}
        # They come in running order, so one look at each answers for most of a model.
        for tensor in list(specs):
            if tensor.producer or tensor.is_input:
                self._note_if_plainly_fixed(tensor)

    @classmethod
    def of(cls, shapes: ModelShapes) -> LateSizes:
        found = cls._of_shapes.get(shapes)
        if found is None:
            found = cls._of_shapes[shapes] = cls(shapes.specs)
        return found

    def has(self, tensor: Tensor) -> bool:
        origins = self._origins
        if origins.get(tensor, tensor) is None or self._note_if_plainly_fixed(tensor):
            return False
        pending = [tensor]
        while pending:
            current = pending[-1]
            if self._is_answered(current):
                pending.pop()
                continue
            if self._is_origin(current):
                origins[current] = current
                continue
            sources = current.producer.operands if current.producer and not current.is_variable else []
            computed = [source for source in sources if source.producer or source.is_input]
            open_sources = [source for source in computed if not self._is_answered(source)]
            pending += open_sources
            if not open_sources:
                origins[current] = next(filter(None, map(origins.get, computed)), None)
        return origins[tensor] is not None

    def _note_if_plainly_fixed(self, tensor: Tensor) -> bool:
        """The usual case, which needs no walk: no origin itself, and made of tensors that are known to be fixed."""
        for source in tensor.producer.inputs if tensor.producer else ():
            if source and (source.producer or source.is_input) and self._origins.get(source, source):
                return False
        if self._is_origin(tensor):
            return False
        self._origins[tensor] = None
        return True

    def _is_answered(self, tensor: Tensor) -> bool:
        if tensor not in self._origins:
            return False
        origin = self._origins[tensor]
        return origin is None or self._is_origin(origin)

    def _is_origin(self, tensor: Tensor) -> bool:
        if not tensor.producer and not tensor.is_input:
            return False
        shape = self._specs[tensor].known_shape
        if shape is None or None in shape:
            return True
        return tensor.producer is not None and has_computed_size(tensor.producer)


class ComputedSizes(LateSizes):
    """The late sizes that stay late even once the sizes of the model's inputs are given."""

    _of_shapes: ClassVar[weakref.WeakKeyDictionary[ModelShapes, LateSizes]] = weakref.WeakKeyDictionary()

    def _is_origin(self, tensor: Tensor) -> bool:
        op = tensor.producer
        return op is not None and (has_computed_size(op) or op.opcode in (Opcode.WHILE, Opcode.IF))


@functools.cache
def _size_positions(kind: Opcode | str) -> list[int]:
    declaration = DECLARATIONS[kind]
    named = enumerate(declaration.input_names)
    return [i for i, name in named if kind is Opcode.RANGE or (declaration.role(i) == "I" and name not in POSITIONS)]


def has_computed_size(op: Operator) -> bool:
    kind = key_of(op)
    for position in _size_positions(kind) if kind in DECLARATIONS else ():
        tensor = op.inputs[position] if position < len(op.inputs) else None
        if tensor and not tensor.is_constant:
            return True
    return False
