"""Whether two sets of results agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circle.ir import Tensor, dtypes
from circle.ir.arrays import Array
from circle.schema import TensorType
from circle.support.errors import CircleError
from circle.support.text import counted, printable, shape_text

TOLERANCE = 1e-4
_HALF_FLOAT_TOLERANCES = {TensorType.FLOAT16: 4e-3, TensorType.BFLOAT16: 3e-2}
# Attention masks use -1e4 and beyond. As a tensor's scale they would excuse any error.
_MASK_MAGNITUDE = 1e4


class Difference(NamedTuple):
    name: str
    largest: float
    agrees: bool
    remark: str = ""

    def describe(self) -> str:
        verdict = "ok" if self.agrees else "MISMATCH"
        remark = f" ({self.remark})" if self.remark else ""
        return f"{printable(self.name)}: {verdict}, largest difference {self.largest:.3g}{remark}"


def compare(tensor: Tensor, actual: Array, expected: Array, tolerance: float | None = None) -> Difference:
    """Floats agree within `tolerance`, absolute plus relative to the largest expected value.

    Quantized values agree within one step, and all others only if they are equal.
    """
    if actual.shape != expected.shape:
        remark = f"shape {shape_text(actual.shape)}, expected {shape_text(expected.shape)}"
        return Difference(tensor.name, np.inf, False, remark)
    if {actual.dtype.kind, expected.dtype.kind} & set("OSU") or actual.dtype.names or expected.dtype.names:
        same = actual.tolist() == expected.tolist()
        return Difference(tensor.name, 0 if same else np.inf, same)
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    got, wanted = actual.astype(wide).ravel(), expected.astype(wide).ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        same_special = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        errors = np.nan_to_num(np.where(same_special, 0, np.abs(got - wanted)), nan=np.inf, posinf=np.inf)
    largest = float(errors.max(initial=0))
    if tensor.is_quantized:
        return Difference(tensor.name, largest, largest <= 1)
    if tensor.dtype not in dtypes.FLOATS and wide is np.float64:
        return Difference(tensor.name, largest, bool((actual == expected).all()))
    if tolerance is None:
        tolerance = _HALF_FLOAT_TOLERANCES.get(tensor.dtype, TOLERANCE)
    sizes = np.where(np.isfinite(wanted), np.abs(wanted), 0)
    scale = np.maximum(sizes, sizes[sizes < _MASK_MAGNITUDE].max(initial=0))
    not_numbers = int(np.isnan(wanted).sum())
    remark = f"{not_numbers} of {wanted.size} expected values are NaN" if not_numbers else ""
    return Difference(tensor.name, largest, bool((errors <= tolerance * (1 + scale)).all()), remark)


def compare_all(
    tensors: Sequence[Tensor], actual: Sequence[Array], expected: Sequence[Array], tolerance: float | None = None
) -> list[Difference]:
    if len(actual) != len(expected):
        raise CircleError(f"there are {counted(len(actual), 'output')} to compare with {len(expected)}")
    return [compare(*row, tolerance) for row in zip(tensors, actual, expected, strict=True)]
