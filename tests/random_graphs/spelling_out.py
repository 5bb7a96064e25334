"""Operators that LiteRT lacks, written in ones that it has, apart from the passes and the kernels."""

import copy
import math

import numpy as np

import circle
from circle import schema


class _Writer:
    """Adds operators to a graph. LiteRT works the shapes out itself."""

    def __init__(self, graph):
        self.graph = graph

    def __call__(self, opcode, *inputs, options=None, dtype="FLOAT32"):
        return self.several(opcode, inputs, 1, options, dtype)[0]

    def several(self, opcode, inputs, count, options, dtype="FLOAT32"):
        operands = tuple(map(_as_tensor, inputs))
        outputs = tuple(circle.Tensor("", circle.TensorType[dtype], ()) for _ in range(count))
        self.graph.add_operator(circle.Operator(circle.Opcode[opcode], operands, outputs, options))
        return outputs


def _as_tensor(operand):
    return operand if isinstance(operand, circle.Tensor) else circle.GraphBuilder().constant(operand)


def _rope(write, op):
    x, sin, cos = op.inputs
    is_pairs = op.option("mode") is schema.RoPEMode.GPT_J
    view = write("RESHAPE", x, [-1, 2]) if is_pairs else x
    first, second = write.several("SPLIT", (-1, view), 2, schema.SplitOptions(num_splits=2))
    turned = write("CONCATENATION", write("NEG", second), first, options=schema.ConcatenationOptions(axis=-1))
    if is_pairs:
        sizes = write("SHAPE", x, options=schema.ShapeOptions(out_type=circle.TensorType.INT32), dtype="INT32")
        turned = write("RESHAPE", turned, sizes)
    return write("ADD", write("MUL", x, cos), write("MUL", turned, sin))


def _normalized(write, x, axes, epsilon):
    mean_square = write("MEAN", write("SQUARE", x), axes, options=schema.ReducerOptions(keep_dims=True))
    return write("MUL", x, write("RSQRT", write("ADD", mean_square, np.float32(epsilon))))


def _rms_norm(write, op):
    x, gamma = op.inputs
    return write("MUL", _normalized(write, x, [-1], op.option("epsilon")), gamma)


def _instance_norm(write, op):
    x, gamma, beta = op.inputs
    centred = write("SUB", x, write("MEAN", x, [1, 2], options=schema.ReducerOptions(keep_dims=True)))
    scaled = write("MUL", _normalized(write, centred, [1, 2], op.option("epsilon")), gamma)
    options = schema.AddOptions(fused_activation_function=op.option("fused_activation_function"))
    return write("ADD", scaled, beta, options=options)


def _erf(write, op):
    """The exact GELU of z is z * (1 + erf(z / sqrt 2)) / 2, and at -|z| that loses no digits to cancelling."""
    (x,) = op.inputs
    z = write("MUL", write("MAXIMUM", write("ABS", x), 1e-20), -math.sqrt(2))
    tail = write("DIV", write("GELU", z, options=schema.GeluOptions()), z)
    return write("MUL", write("SIGN", x), write("SUB", 1.0, write("ADD", tail, tail)))


_SPELLINGS = {"ROPE": _rope, "RMS_NORM": _rms_norm, "INSTANCE_NORM": _instance_norm, "CUSTOM(Erf)": _erf}


def spelled_out(model):
    """The model with TFLite's operators alone."""
    if not any(op.kind in _SPELLINGS for op in model.all_operators()):
        return model
    model = copy.deepcopy(model)
    for graph in model.graphs:
        # Each operator goes to the end in its turn, so that those with state keep their order.
        for op in graph.operators:
            graph.remove_operator(op)
            if op.kind not in _SPELLINGS:
                graph.add_operator(op)
                continue
            result = _SPELLINGS[op.kind](_Writer(graph), op)
            graph.rewire(result.producer, result.producer.inputs, op.outputs)
            graph.remove_tensor(result)
    return model
