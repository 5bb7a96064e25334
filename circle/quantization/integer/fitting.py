"""Asking a target about each integer operator, and giving way where it is not known to compute one."""

from __future__ import annotations

from circle.analysis.shapes import ModelShapes
from circle.ir import Operator
from circle.quantization.integer.building import Built, Conversion
from circle.quantization.integer.precisions import Precisions
from circle.support.errors import CircleError
from circle.targets.target import Target


def give_way(target: Target, built: Built, precisions: Precisions, detours: set[Conversion]) -> bool:
    """Change `precisions` or `detours` for what speaks against a trial model. It returns whether anything did."""
    shapes = ModelShapes(built.model)
    faulty = {op: verdict.reason for op in built.model.all_operators() if (verdict := target.judge(op, shapes))}
    integer = [op for op in faulty if built.origins.get(op) in precisions.integer]
    for op in integer:
        precisions.step_down(built.origins[op], faulty[op])
    if integer:
        return True
    # The conversions have their turn last, as each change above moves them.
    conversions = {op: reason for op, reason in faulty.items() if op not in built.origins}
    between_integers = [op for op in conversions if op.operands[0].is_quantized and op.outputs[0].is_quantized]
    detours.update((op.operands[0].dtype, op.outputs[0].dtype) for op in between_integers)
    if between_integers:
        return True
    for op, reason in conversions.items():
        _avoid(op, reason, built, precisions)
    return bool(conversions)


def _avoid(conversion: Operator, reason: str, built: Built, precisions: Precisions) -> None:
    """Leave in float the operators on the integer side of a conversion from or to float."""
    (source,) = conversion.operands
    (result,) = conversion.outputs
    neighbours = [source.producer] if source.is_quantized else list(result.consumers)
    origins = [built.origins[op] for op in neighbours if op in built.origins]
    if not origins:
        name = source.name
        raise CircleError(f"'{name}' cannot be an integer input or output: {reason}")
    for op in origins:
        precisions.leave_in_float(op, reason)
