"""Operators that carry state from one step to the next."""

from __future__ import annotations

import numpy as np

from circle.ir import Shape
from circle.ir.arrays import Array, Result
from circle.ir.opcodes import Opcode
from circle.ops.activations import activation_function, sigmoid
from circle.ops.registry import operator
from circle.ops.shapes import Spec, ensure, quotient, replaced
from circle.schema import ActivationFunctionType as Activation
from circle.support.errors import CircleError

# Where each group of LSTM operands starts, counted after x. Gates come in the order below.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _NORM_WEIGHTS = 0, 4, 11, 19
_INPUT_GATE, _FORGET_GATE, _CELL_GATE, _OUTPUT_GATE = range(4)
_PEEPHOLES = {_INPUT_GATE: 8, _FORGET_GATE: 9, _OUTPUT_GATE: 10}
_PROJECTION, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 15, 16, 17, 18


def _lstm_shape(x: Spec, *operands: Spec | None) -> Shape:
    ensure(len(operands) in (19, 23), f"it takes 20 or 24 inputs, and has {len(operands) + 1}")
    recurrent = operands[_RECURRENT_WEIGHTS + _OUTPUT_GATE]
    if recurrent is None:
        raise CircleError("the output gate has no recurrent weights")
    return replaced(x.of_rank(3), -1, recurrent.of_rank(2)[1])


def _clipped(values: Array, bound: float) -> Array:
    return np.clip(values, -bound, bound) if bound > 0 else values


@operator(Opcode.UNIDIRECTIONAL_SEQUENCE_LSTM, "FW", infer=_lstm_shape, state=(_OUTPUT_STATE + 1, _CELL_STATE + 1))
def unidirectional_sequence_lstm(
    x: Array,
    *operands: Array | None,
    fused_activation_function: Activation,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool,
) -> list[Array]:
    ensure(not diagonal_recurrent_tensors, "diagonal recurrent weights are not supported")
    given = {index: operand for index, operand in enumerate(operands) if operand is not None}
    activate, steps = activation_function(fused_activation_function), x if time_major else x.swapaxes(0, 1)
    output, cell = (given[index].reshape(steps.shape[1], -1) for index in (_OUTPUT_STATE, _CELL_STATE))

    def gate(which: int, step: Array) -> Result:
        total = step @ given[_INPUT_WEIGHTS + which].T + output @ given[_RECURRENT_WEIGHTS + which].T
        if _PEEPHOLES.get(which) in given:
            total = total + cell * given[_PEEPHOLES[which]]
        if _NORM_WEIGHTS + which in given:
            total = (total - total.mean(1, keepdims=True)) / np.sqrt(total.var(1, keepdims=True) + 1e-8)
            total = total * given[_NORM_WEIGHTS + which]
        return total + given[_BIASES + which]

    outputs = np.empty((len(steps), *output.shape), output.dtype)
    for time, step in enumerate(steps):
        forget = sigmoid(gate(_FORGET_GATE, step))
        admit = sigmoid(gate(_INPUT_GATE, step)) if _INPUT_WEIGHTS in given else 1 - forget
        cell = _clipped(forget * cell + admit * activate(gate(_CELL_GATE, step)), cell_clip)
        output = sigmoid(gate(_OUTPUT_GATE, step)) * activate(cell)
        if _PROJECTION in given:
            output = _clipped(output @ given[_PROJECTION].T + given.get(_PROJECTION_BIAS, 0), proj_clip)
        outputs[time] = output
    return [outputs if time_major else outputs.swapaxes(0, 1), output, cell]


def _svdf_shape(x: Spec, feature_weights: Spec, *_: Spec | None, rank: int) -> Shape:
    return x.of_rank(2)[0], quotient(feature_weights.of_rank(2)[0], rank)


@operator(Opcode.SVDF, "FW", infer=_svdf_shape, state=(4,))
def svdf(
    x: Array,
    feature_weights: Array,
    time_weights: Array,
    bias: Array | None = None,
    state: Array | None = None,
    *,
    rank: int,
    fused_activation_function: Activation,
) -> list[Array]:
    if state is None:
        raise CircleError("it has no state")
    older = state.reshape(len(x), *time_weights.shape)[..., 1:]
    memory = np.concatenate([older, (x @ feature_weights.T)[..., None]], axis=-1)
    units = (memory * time_weights).sum(-1).reshape(len(x), -1, rank).sum(-1)
    return [activation_function(fused_activation_function)(units if bias is None else units + bias), memory]
