"""Computing ahead of time what is the same in every run."""

from __future__ import annotations

from collections import Counter

import numpy as np

from circle.ir import Operator, Tensor, dtypes
from circle.ir.opcodes import Opcode
from circle.rewrite.build import Build
from circle.rewrite.driver import Pass, Rule, on
from circle.rewrite.scope import FOLDING_BYTES, RESHAPES, Scope, evaluate, require
from circle.schema import TensorType

# A result may outgrow the constants that it frees by this much, which buys one operator fewer.
GROWTH_BYTES = 1024


def _freed_bytes(scope: Scope, op: Operator) -> int:
    if "buffer users" not in scope.notes:
        scope.notes["buffer users"] = Counter(tensor.buffer for tensor in scope.graph.tensors)
    alone = {t.buffer for t in op.operands if len(t.consumers) == 1 and scope.notes["buffer users"][t.buffer] <= 1}
    return sum(len(buffer) for buffer in alone if buffer)


def _is_foldable(tensor: Tensor) -> bool:
    return tensor.dtype in dtypes.STORAGE and not (tensor.is_quantized or tensor.sparsity or tensor.compression_type)


def fold(build: Build, op: Operator) -> list[Tensor] | None:
    scope, operands = build.scope, op.operands
    if not all(t.is_constant for t in operands) or not all(map(_is_foldable, (*operands, *op.outputs))):
        return None
    if op.opcode in RESHAPES and None not in op.outputs[0].shape:
        return [build.reshape(operands[0], op.outputs[0].shape)]
    sizes = [dtypes.byte_size(tensor.dtype, tensor.shape) or 0 for tensor in op.outputs]
    require(all(sizes), "its result is empty, or of unknown size")
    growth = sum(sizes) - _freed_bytes(scope, op)
    require(growth <= GROWTH_BYTES, f"the model would grow by {growth:,} bytes")
    require(sum(len(t.buffer or ()) for t in operands) <= FOLDING_BYTES, "its inputs are too large to fold")
    results = evaluate(op, [tensor.numpy() if tensor else None for tensor in op.inputs])
    require(results, "it cannot be computed from its constants")
    return [build.constant(value, tensor.dtype) for value, tensor in zip(results or (), op.outputs, strict=True)]


@on(Opcode.SHAPE, Opcode.RANK)
def fold_shape(build: Build, op: Operator) -> Tensor | None:
    shape = op.operands[0].shape
    if op.opcode is Opcode.RANK:
        return build.constant(len(shape), op.outputs[0].dtype)
    return build.constant(np.array(shape), op.outputs[0].dtype) if shape and None not in shape else None


@on()
def fold_index_arithmetic(build: Build, op: Operator) -> list[Tensor] | None:
    """Also a known size that is picked from a shape with unknown ones."""
    if any(t.dtype not in (TensorType.INT32, TensorType.INT64) or t.is_quantized for t in op.outputs):
        return None
    values = [build.scope.specs[tensor].value for tensor in op.outputs]
    known = [value for value in values if value is not None and value.size and value.dtype != object]
    if len(known) < len(values):
        return fold(build, op)
    return [build.constant(value, tensor.dtype) for value, tensor in zip(known, op.outputs, strict=True)]


def _fold_only(opcode: Opcode) -> Pass:
    flag = f"fold-{opcode.name.lower().replace('_', '-')}"
    return Pass(
        flag, f"folded {{}} {opcode.name}", f"A {opcode.name} of constants becomes a constant.", [Rule(fold, [opcode])]
    )


FOLD_CONSTANTS = Pass(
    "fold-constants",
    "folded {} operator(s)",
    "Operators on constants become constants, unless the model would swell.",
    [fold_index_arithmetic, Rule(fold, ())],
)
FOLD_SHAPE = Pass(
    "fold-shape", "folded {} shape operator(s)", "SHAPE and RANK of a known shape become constants.", [fold_shape]
)
FOLD_SHAPE_ARITHMETIC = Pass(
    "fold-shape-arithmetic", "folded {} shape operator(s)", "", [fold_shape, fold_index_arithmetic]
)
FOLD_MUL = _fold_only(Opcode.MUL)
FOLD_FULLY_CONNECTED = _fold_only(Opcode.FULLY_CONNECTED)
