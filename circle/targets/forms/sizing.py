"""Which tensors get their size only as the model runs.

We may prove the shape of RESHAPE(x, SHAPE(y)), but a runtime does not. To it that result is dynamic, and so is all
that follows from it.
"""

from __future__ import annotations

import weakref

from circle.analysis.shapes import ModelShapes
from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.ops import declaration_of

# Integer operands that only choose elements. The values of all others size the result.
POSITIONS = frozenset({"indices", "ids", "start", "lengths"})

# For each tensor, the one that it has its late size from, or None if it has none.
_Origins = dict[Tensor, Tensor | None]
_ORIGINS: weakref.WeakKeyDictionary[ModelShapes, _Origins] = weakref.WeakKeyDictionary()


def is_sized_late(tensor: Tensor, shapes: ModelShapes) -> bool:
    """Rewrites may fix a size, and never make one late. So a no lasts, and a yes lasts while its origin does."""
    origins = _ORIGINS.setdefault(shapes, {})
    pending = [tensor]
    while pending:
        current = pending[-1]
        if _is_answered(current, origins, shapes):
            pending.pop()
            continue
        if _is_origin(current, shapes):
            origins[current] = current
            continue
        sources = current.producer.operands if current.producer and not current.is_variable else []
        open_sources = [source for source in sources if not _is_answered(source, origins, shapes)]
        pending += open_sources
        if not open_sources:
            origins[current] = next(filter(None, map(origins.get, sources)), None)
    return origins[tensor] is not None


def _is_answered(tensor: Tensor, origins: _Origins, shapes: ModelShapes) -> bool:
    if tensor not in origins:
        return False
    origin = origins[tensor]
    return origin is None or _is_origin(origin, shapes)


def _is_origin(tensor: Tensor, shapes: ModelShapes) -> bool:
    if not tensor.producer and not tensor.is_input:
        return False
    shape = shapes.get(tensor)
    if shape is None or None in shape:
        return True
    return tensor.producer is not None and has_computed_size(tensor.producer)


def has_computed_size(op: Operator) -> bool:
    declaration = declaration_of(op)
    if declaration is None:
        return False
    if op.opcode is Opcode.RANGE:
        return not all(tensor.is_constant for tensor in op.operands)
    for position, (name, tensor) in enumerate(zip(declaration.input_names, op.inputs, strict=False)):
        is_size = declaration.role(position) == "I" and name not in POSITIONS
        if is_size and tensor and not tensor.is_constant:
            return True
    return False
