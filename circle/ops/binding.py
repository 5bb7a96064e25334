"""An operator as a plain function of its stored inputs: options, activation and quantization bound."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from circle.ir import Operator, Tensor, dtypes, quantization
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops import Declaration, declaration_of
from circle.ops.activations import activation_function
from circle.ops.control import Call
from circle.ops.registry import Function, arguments_for, fused_activation, results_of
from circle.support.errors import CircleError


def bind(op: Operator, call: Call | None = None, kernel: Function | None = None) -> Function:
    """A function from the operator's inputs to its output, or to a list of them.

    `kernel` takes the place of the declared one.
    """
    declaration = declaration_of(op)
    if declaration:
        declaration.check_inputs(op)
        declaration.check_outputs(op)
    kernel = kernel or (declaration.kernel if declaration else None)
    if kernel is None:
        raise CircleError(f"there is no kernel for {op.kind}")
    options = arguments_for(kernel, op, call=call)
    bound: Function = functools.partial(kernel, **options) if options else kernel
    activation = "fused_activation_function" not in options and fused_activation(op)
    if activation:
        bound = _followed_by(bound, activation_function(activation))
    encoded = [t for t in op.inputs + op.outputs if t and (t.dtype in dtypes.HALF_FLOATS or t.is_quantized)]
    if not encoded or not declaration or declaration.values == "stored":
        return bound
    if declaration.values == "moved" and not activation:
        data = declaration.inputs_in_role(op, "T")
        if _moves_stored_values(op, data):
            return bound
        if op.opcode in (Opcode.GATHER, Opcode.EMBEDDING_LOOKUP) and _decodes_by_rows(op, data[0]):
            return _lookup(bound, op, data[0])
    return _on_real_numbers(bound, op, declaration)


def _followed_by(first: Function, second: Callable[[Array], Array]) -> Function:
    return lambda *inputs: second(first(*inputs))


def _moves_stored_values(op: Operator, data: list[Tensor]) -> bool:
    tensors = [*data, *op.outputs]
    if any(t.dtype is not data[0].dtype or not quantization.is_per_tensor(t) for t in tensors):
        return False
    # The runtimes copy bytes whatever the scales say, except where they join several tensors.
    scales = {(t.quantization.scale, t.quantization.zero_point) for t in tensors if t.quantization and t.is_quantized}
    return data[0].dtype not in dtypes.GGML_BLOCKS and (len(data) == 1 or len(scales) <= 1)


def _decodes_by_rows(op: Operator, table: Tensor) -> bool:
    if table.dtype not in dtypes.GGML_BLOCKS:
        return table.is_quantized and not table.block_parameters
    axis = op.option("axis") if op.opcode is Opcode.GATHER else 0
    return axis not in (-1, len(table.shape) - 1)


def _lookup(gather: Function, op: Operator, table: Tensor) -> Function:
    """Decode only the rows that are read: an embedding table can be most of a model."""
    position = op.inputs.index(table)

    def run(*inputs: Array) -> Array:
        def pick(source: Array) -> Array:
            whole = np.broadcast_to(source, inputs[position].shape)
            return np.asarray(gather(*inputs[:position], whole, *inputs[position + 1 :]))

        if table.dtype in dtypes.GGML_BLOCKS:
            real = quantization.to_real(pick(inputs[position]), table)
        else:
            scale, zero = quantization.scale_and_zero(table, inputs[position].shape)
            real = (pick(inputs[position]) - pick(zero)).astype(np.float32) * pick(scale)
        return quantization.from_real(real, op.outputs[0])

    return run


def _on_real_numbers(kernel: Function, op: Operator, declaration: Declaration) -> Function:
    """The one path for quantized and half-float operators: decode, compute, encode."""
    # Single precision would blur an int16 product or an int32 sum by more than a step.
    exact = any(t.is_quantized for t in op.outputs) and op.opcode is not Opcode.QUANTIZE
    precision: type[np.floating[Any]] = np.float64 if exact else np.float32
    sources = [tensor and _as_read(tensor, declaration.role(i), op, declaration) for i, tensor in enumerate(op.inputs)]
    targets = [*op.outputs, *(op.inputs[index] for index in declaration.state if index < len(op.inputs))]

    def run(*inputs: Array) -> list[Array]:
        pairs = zip(inputs, sources, strict=True)
        result = kernel(*(tensor and quantization.to_real(value, tensor, precision) for value, tensor in pairs))
        return [quantization.from_real(np.asarray(v), t) for v, t in zip(results_of(result), targets, strict=True) if t]

    return run


def _as_read(tensor: Tensor, role: str, op: Operator, declaration: Declaration) -> Tensor:
    """The tensor with the quantization that the runtimes give it in this role, whatever it says."""
    if role == "I":
        return tensor.copy(quantization=None)
    if role != "b" or tensor.dtype not in dtypes.INTEGERS:
        return tensor
    # An integer bias is added to the raw products, so their scale is its scale.
    x, weights = (declaration.inputs_in_role(op, roles)[0].quantization for roles in ("TF", "W"))
    if not (x and x.scale and weights and weights.scale):
        return tensor
    scale = [x.scale[0] * factor for factor in weights.scale]
    return tensor.copy(quantization=weights.replace(scale=scale, zero_point=(0,), quantized_dimension=0))
