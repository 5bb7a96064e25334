"""Computing ahead of time what is the same in every run."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from circle.analysis.axes import RESHAPES
from circle.analysis.facts import FOLDING_BYTES, Facts
from circle.ir import Operator, Tensor, dtypes
from circle.ir.buffer import Buffer
from circle.ir.opcodes import Opcode
from circle.passes.cleanup.keys import operator_key
from circle.rewrite.build import Build
from circle.rewrite.rules import Pass, Rule, on
from circle.rewrite.scope import EVERYTHING, Allow, Declined, require
from circle.schema import TensorType

# A result may outgrow the constants that it frees by this much, which buys one operator fewer.
GROWTH_BYTES = 1024
_INDEX_TYPES = (TensorType.INT32, TensorType.INT64)


class Folder:
    """Folds operators on constants, in one sweep of the model.

    Subgraphs that share a weight often do the same to it. The result is then made once, and the
    weight counts as freed only if every operator that reads it is folded alike.
    """

    def __init__(self) -> None:
        self._results: dict[Hashable, list[Tensor]] = {}
        # Results that other operators will ask for. They are not folded further until all have.
        self._awaited: set[Buffer | None] = set()

    def rule(self, *opcodes: Opcode) -> Rule:
        return on(*opcodes, allow=[Allow.ANY_TYPE, Allow.ACTIVATION])(self._fold)

    def _fold(self, build: Build, op: Operator) -> list[Tensor] | None:
        operands = op.operands
        if not all(tensor.is_constant for tensor in operands):
            return None
        if not all(map(_has_plain_bytes, (*operands, *op.outputs))):
            return None
        if any(tensor.buffer in self._awaited for tensor in operands):
            return None
        shapes = [build.scope.shape(tensor) for tensor in op.outputs]
        if op.opcode in RESHAPES and None not in shapes[0]:
            return [build.reshape(operands[0], shapes[0])]
        sizes = [dtypes.byte_size(tensor.dtype, shape) or 0 for tensor, shape in zip(op.outputs, shapes, strict=True)]
        require(all(sizes), "its result is empty, or of unknown size")
        if sum(sizes) <= GROWTH_BYTES:
            return _computed(build, op)
        return self._fold_large(build, op, sum(sizes))

    def _fold_large(self, build: Build, op: Operator, size: int) -> list[Tensor]:
        key = operator_key(op)
        if key in self._results:
            return [build.constant_like(result) for result in self._results[key]]
        facts = build.scope.facts
        buffers = {tensor.buffer for tensor in op.operands if tensor.buffer}
        freed = [buffer for buffer in buffers if _is_read_only_by(facts, buffer, op, key)]
        growth = size - sum(map(len, freed))
        require(growth <= GROWTH_BYTES, f"the model would grow by {growth:,} bytes")
        results = self._results[key] = _computed(build, op)
        if any(reader is not op for buffer in freed for reader in facts.readers(buffer)):
            self._awaited.update(result.buffer for result in results)
        return results


def _has_plain_bytes(tensor: Tensor) -> bool:
    return tensor.dtype in dtypes.STORAGE and not tensor.is_quantized and not tensor.compression_type


def _is_read_only_by(facts: Facts, buffer: Buffer, op: Operator, key: Hashable) -> bool:
    """Whether all the readers of a buffer are this operator, or its equals that can be folded too."""
    for reader in facts.readers(buffer):
        if reader is op:
            continue
        if reader is None or not facts.is_understood(reader) or operator_key(reader) != key:
            return False
        if any(map(facts.is_visible, reader.outputs)):
            return False
    return True


def _computed(build: Build, op: Operator) -> list[Tensor]:
    require(
        sum(len(tensor.buffer or ()) for tensor in op.operands) <= FOLDING_BYTES, "its inputs are too large to fold"
    )
    results = build.scope.facts.evaluate(op, [tensor.numpy() if tensor else None for tensor in op.inputs])
    if results is None:
        raise Declined("its constants give an error, or a result on which the runtimes differ")
    return [build.constant(value, tensor.dtype) for value, tensor in zip(results, op.outputs, strict=True)]


@on(Opcode.SHAPE, Opcode.RANK, allow=EVERYTHING)
def fold_shape(build: Build, op: Operator) -> Tensor | None:
    shape = build.scope.shape(op.operands[0])
    dtype = op.outputs[0].dtype
    if op.opcode is Opcode.RANK:
        return build.constant(len(shape), dtype)
    if not shape or None in shape:
        return None
    return build.constant(np.array(shape), dtype)


@on(allow=EVERYTHING)
def fold_index_arithmetic(build: Build, op: Operator) -> list[Tensor] | None:
    """Small integers that inference has worked out, such as a known size in a shape with unknown ones."""
    results = []
    for tensor in op.outputs:
        value = build.scope.specs[tensor].value if tensor.dtype in _INDEX_TYPES else None
        if value is None or value.size == 0 or value.dtype == object:
            return None
        results.append(build.constant(value, tensor.dtype))
    return results


def _fold_only(opcode: Opcode) -> Pass:
    return Pass(
        f"fold-{opcode.name.lower().replace('_', '-')}",
        f"folded {{}} {opcode.name}",
        f"A {opcode.name} of constants becomes a constant.",
        lambda: [Folder().rule(opcode)],
    )


FOLD_CONSTANTS = Pass(
    "fold-constants",
    "folded {} operator(s)",
    "Operators on constants become constants.",
    lambda: [fold_index_arithmetic, Folder().rule()],
    condition="The result outgrows the constants that it frees by 1 KiB at most, and the runtimes agree on it; "
    "inputs and result are within 64 MiB",
)
FOLD_SHAPE = Pass(
    "fold-shape",
    "folded {} shape operator(s)",
    "SHAPE and RANK become constants.",
    [fold_shape],
    condition="The shape is proved",
)
FOLD_SHAPE_ARITHMETIC = Pass(
    "fold-shape-arithmetic", "folded {} shape operator(s)", "", [fold_shape, fold_index_arithmetic]
)
FOLD_MUL = _fold_only(Opcode.MUL)
FOLD_FULLY_CONNECTED = _fold_only(Opcode.FULLY_CONNECTED)
