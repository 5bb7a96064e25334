"""The distinct kernels that a back end must provide for a model."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from circle.ir import Operator, Tensor, dtypes
from circle.reports.selection import Selection
from circle.reports.values import options_of, options_text
from circle.support.text import printable, shape_text


class _Kernel(NamedTuple):
    kind: str
    options: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def byte_strides(tensor: Tensor) -> list[int | None]:
    """The distance between neighbours along each axis, row-major. None where that is unknown, or no whole byte."""
    storage = dtypes.STORAGE.get(tensor.dtype)
    strides = []
    elements: int | None = 1
    for size in reversed(tensor.shape):
        is_whole = storage and elements is not None and elements % storage.block_length == 0
        strides.append(dtypes.byte_size(tensor.dtype, (elements,)) if is_whole else None)
        elements = None if elements is None or size is None else elements * size
    return strides[::-1]


def _operand(tensor: Tensor | None) -> str:
    if tensor is None:
        return "absent"
    text = f"{tensor.dtype.name} {shape_text(tensor.shape)} strides {shape_text(byte_strides(tensor))}"
    if tensor.is_constant:
        text += " constant"
    if tensor.is_quantized:
        text += " quantized"
    return text


def _kernel_of(op: Operator) -> _Kernel:
    inputs = tuple(map(_operand, op.inputs))
    outputs = tuple(map(_operand, op.outputs))
    return _Kernel(printable(op.kind), options_text(options_of(op)), inputs, outputs)


def kernel_list(selection: Selection) -> list[str]:
    counts = Counter(map(_kernel_of, selection.operators()))
    lines = []
    for kernel in sorted(counts, key=lambda kernel: (kernel.kind, -counts[kernel])):
        lines.append(f"{kernel.kind} x{counts[kernel]}  {kernel.options}".rstrip())
        lines += [f"  in   {operand}" for operand in kernel.inputs]
        lines += [f"  out  {operand}" for operand in kernel.outputs]
    return lines
