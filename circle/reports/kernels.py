"""The distinct kernels that a back end must provide for a model."""

from __future__ import annotations

from collections import Counter

from circle.ir import Model, Tensor, dtypes
from circle.reports.values import options_of, options_text
from circle.support.text import printable, shape_text


def byte_strides(tensor: Tensor) -> list[int | None]:
    """The distance between neighbours along each axis, row-major. None where that is unknown, or no whole byte."""
    storage, strides = dtypes.STORAGE.get(tensor.dtype), []
    elements: int | None = 1
    for size in reversed(tensor.shape):
        is_whole = storage and elements is not None and elements % storage.block_length == 0
        strides.append(dtypes.byte_size(tensor.dtype, (elements,)) if is_whole else None)
        elements = None if elements is None or size is None else elements * size
    return strides[::-1]


def _operand(tensor: Tensor | None) -> str:
    if tensor is None:
        return "absent"
    notes = (" constant" if tensor.is_constant else "") + (" quantized" if tensor.is_quantized else "")
    return f"{tensor.dtype.name} {shape_text(tensor.shape)} strides {shape_text(byte_strides(tensor))}{notes}"


def kernel_list(model: Model) -> list[str]:
    kernels = Counter(
        (
            printable(op.kind),
            options_text(options_of(op)),
            tuple(map(_operand, op.inputs)),
            tuple(map(_operand, op.outputs)),
        )
        for op in model.all_operators()
    )
    lines = []
    for (kind, options, inputs, outputs), count in sorted(kernels.items(), key=lambda item: (item[0][0], -item[1])):
        lines.append(f"{kind} x{count}  {options}".rstrip())
        lines += [f"  in   {operand}" for operand in inputs] + [f"  out  {operand}" for operand in outputs]
    return lines
