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
MASK_MAGNITUDE = 1e4


class Difference(NamedTuple):
    name: str
    largest: float
    agrees: bool
    remark: str = ""
    # The key of the entry point whose tensor this is.
    signature: str | None = None
    # The subgraphs under that entry point which the inputs did not reach.
    unreached: tuple[int, ...] = ()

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
    if not _is_numeric(actual) or not _is_numeric(expected):
        is_same = actual.tolist() == expected.tolist()
        return Difference(tensor.name, 0 if is_same else np.inf, is_same)
    is_complex = np.iscomplexobj(actual) or np.iscomplexobj(expected)
    wide = np.complex128 if is_complex else np.float64
    wanted = expected.astype(wide)
    errors = absolute_errors(actual.astype(wide), wanted)
    largest = float(errors.max(initial=0))
    if tensor.is_quantized:
        return Difference(tensor.name, largest, largest <= 1)
    if tensor.dtype not in dtypes.FLOATS and not is_complex:
        return Difference(tensor.name, largest, bool((actual == expected).all()))
    if tolerance is None:
        tolerance = _HALF_FLOAT_TOLERANCES.get(tensor.dtype, TOLERANCE)
    sizes = magnitudes(wanted)
    scale = np.maximum(sizes, sizes[sizes < MASK_MAGNITUDE].max(initial=0))
    not_numbers = int(np.isnan(wanted).sum())
    remark = f"{not_numbers} of {wanted.size} expected values are NaN" if not_numbers else ""
    return Difference(tensor.name, largest, bool((errors <= tolerance * (1 + scale)).all()), remark)


def absolute_errors(actual: Array, expected: Array) -> Array:
    """One for each element, flat. An infinity or a NaN gives 0 if both have it, and otherwise infinity."""
    actual = actual.ravel()
    expected = expected.ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        errors: Array = np.abs(actual - expected)
    special = np.isnan(errors)
    if special.any():
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors[special] = np.where(is_same[special], 0, np.inf)
    return errors


def magnitudes(values: Array) -> Array:
    """One for each element, flat. An infinity or a NaN has none."""
    sizes: Array = np.abs(values.ravel())
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def _is_numeric(value: Array) -> bool:
    return value.dtype.kind not in "OSU" and not value.dtype.names


def compare_all(
    tensors: Sequence[Tensor], actual: Sequence[Array], expected: Sequence[Array], tolerance: float | None = None
) -> list[Difference]:
    if len(actual) != len(expected):
        raise CircleError(f"there are {counted(len(actual), 'output')} to compare with {len(expected)}")
    return [compare(*row, tolerance) for row in zip(tensors, actual, expected, strict=True)]
