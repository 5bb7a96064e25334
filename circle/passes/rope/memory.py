"""Recognising a rotation once for all the layers that spell it alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from circle.ir import Tensor, dtypes
from circle.ir.opcodes import Opcode
from circle.passes.rope.recognition import Rotation, TablePlan, find_rotation
from circle.rewrite.scope import Scope
from circle.rewrite.tracer import FOLLOWED, Rows

_EXAMINED = FOLLOWED | {Opcode.ADD}
_LARGEST_REGION = 64
_LARGEST_TABLE_BYTES = 1 << 20


def _is_only_a_table(scope: Scope, tensor: Tensor) -> bool:
    """Whether this is a constant whose values a search ignores: floats that are not just signs or zeros."""
    if tensor.producer or tensor.dtype not in dtypes.FLOATS:
        return False
    if ("table", tensor) not in scope.notes:
        value = scope.value(tensor) if len(tensor.buffer or ()) <= _LARGEST_TABLE_BYTES else None
        scope.notes["table", tensor] = value is not None and bool(value.any() and (abs(value) != 1).any())
    return bool(scope.notes["table", tensor])


def _region(scope: Scope, parts: Sequence[Rows]) -> tuple[Hashable, list[Tensor]] | None:
    """Every tensor that a search could look at, and a key for all that it could learn of them."""
    tensors = list(dict.fromkeys(part.tensor for part in parts))
    numbers: dict[Tensor | None, int] = {tensor: number for number, tensor in enumerate(tensors)}
    key: list[Hashable] = [(numbers[tensor], width) for tensor, width in parts]
    for tensor in tensors:  # The list grows as operands are met.
        op = tensor.producer
        if None in tensor.shape or len(tensors) > _LARGEST_REGION:
            return None
        key.append((tensor.dtype, tensor.shape) if _is_only_a_table(scope, tensor) else scope.outlines[tensor])
        if op and op.opcode in _EXAMINED and scope.is_understood(op):
            for operand in op.inputs:
                if operand and operand not in numbers:
                    numbers[operand] = len(tensors)
                    tensors.append(operand)
            key.append((op.opcode, op.options, op.outputs.index(tensor), *map(numbers.get, op.inputs)))
        else:
            key.append(tensor if op and scope.value(tensor) is not None else None)
    return tuple(key), tensors


def remembered_rotation(scope: Scope, parts: Sequence[Rows]) -> Rotation | None:
    """`find_rotation`, without the search where a region just like this one was a rotation."""
    region = _region(scope, parts)
    if region is None:
        return find_rotation(scope, parts)
    key, tensors = region
    known = scope.notes.get(key)
    if known is None:
        rotation = find_rotation(scope, parts)
        if rotation:
            scope.notes[key] = rotation, tensors
        return rotation
    earlier: Rotation = known[0]
    counterpart = dict(zip(known[1], tensors, strict=True))

    def moved(table: TablePlan) -> TablePlan:
        return table._replace(sources=tuple([s._replace(tensor=counterpart[s.tensor]) for s in table.sources]))

    source = Rows(counterpart[earlier.source.tensor], earlier.source.width)
    return earlier._replace(source=source, sin=moved(earlier.sin), cos=moved(earlier.cos))
