"""Shapes and types of an operator's outputs, from its declaration's rules."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from circle.analysis.effects import own_state
from circle.ir import Graph, Model, Operator, Shape, Tensor, arrays
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops import Declaration, declaration_of
from circle.ops.registry import arguments_for, fused_activation, results_of
from circle.ops.shapes import SizeOf, Spec, Undecided, checked, product, static
from circle.schema import TensorType
from circle.support.errors import CircleError
from circle.support.text import counted

# What NumPy raises when operands do not fit together.
KERNEL_FAULTS = (ValueError, IndexError, TypeError, KeyError, ArithmeticError)

# Values are followed only as far as they could be shapes, axes or bounds.
_INDEX_TYPES = (TensorType.INT32, TensorType.INT64)
_FOLLOWED_ELEMENTS = 64
# Nested branches could otherwise ask for exponentially many walks.
_SUBGRAPH_WALKS = 256


def is_unranked(tensor: Tensor) -> bool:
    """Whether the file may mean "any rank": it writes that, and a scalar, as an empty shape."""
    return not tensor.shape and not tensor.has_rank and not tensor.is_constant


def stored_spec(tensor: Tensor) -> Spec:
    return Spec(tensor.shape, constant=tensor if tensor.is_constant else None)


def infer_outputs(op: Operator, inputs: Sequence[Spec | None]) -> list[Spec]:
    """What follows for the outputs of a declared operator. Inputs that do not fit are an error."""
    declaration = declaration_of(op)
    if declaration is None:
        return [Spec(None) for _ in op.outputs]
    declaration.check_inputs(op)
    try:
        result = declaration.infer(*inputs, **arguments_for(declaration.infer, op))
    except Undecided:
        return [Spec(None) for _ in op.outputs]
    except KERNEL_FAULTS as error:
        raise CircleError(f"its operands do not fit together: {error}") from None
    shapes = result if isinstance(result, list) else [result]
    if len(shapes) != len(op.outputs):
        raise CircleError(f"it gives {counted(len(shapes), 'output')}, and has {len(op.outputs)}")
    specs = [Spec(checked(shape)) for shape in shapes]
    if specs and op.outputs[0].dtype in _INDEX_TYPES:
        values = _index_values(op, declaration, inputs, specs)
        return [Spec(s.shape, value) for s, value in zip(specs, values, strict=True)] if values else specs
    return specs


def _is_number(element: object) -> bool:
    return element is not None and not isinstance(element, SizeOf)


def _value_or_blanks(spec: Spec) -> Array:
    return np.full(static(spec.shape), None) if spec.value is None else spec.value


def _is_small(spec: Spec) -> bool:
    size = None if spec.known_shape is None else product(spec.shape)
    return size is not None and size <= _FOLLOWED_ELEMENTS


def _index_values(
    op: Operator, declaration: Declaration, inputs: Sequence[Spec | None], outputs: list[Spec]
) -> list[Array]:
    """The results of shape arithmetic, as far as they are known."""
    first = inputs[0]
    if op.opcode is Opcode.SHAPE and first and first.known_shape is not None:
        sizes = [SizeOf(op.operands[0], axis) if size is None else size for axis, size in enumerate(first.shape)]
        return [np.array(sizes, object if None in first.shape else arrays.numpy_dtype(op.outputs[0].dtype))]
    present = [spec for spec in inputs if spec]
    if not all(map(_is_small, present + outputs)) or not any(spec.has_value for spec in present):
        return []
    if fused_activation(op) or own_state(op) or any(t.is_quantized for t in (*op.operands, *op.outputs)):
        return []
    values = [_value_or_blanks(spec) if spec else None for spec in inputs]
    partial = {declaration.role(i) for i, value in enumerate(values) if value is not None and value.dtype == object}
    if partial and op.opcode is Opcode.CAST and op.operands[0].dtype in _INDEX_TYPES:
        return [np.asarray(values[0])]
    if partial and (partial != {"T"} or declaration.values != "moved"):
        return []
    with contextlib.suppress(CircleError, *KERNEL_FAULTS), np.errstate(all="ignore"):
        result = declaration.kernel(*values, **arguments_for(declaration.kernel, op))
        results = [np.asarray(value) for value in results_of(result)]
        dtype = arrays.numpy_dtype(op.outputs[0].dtype)
        return [value.astype(dtype) if all(map(_is_number, value.flat)) else value for value in results]
    return []


def inferred_type(op: Operator, index: int) -> TensorType | None:
    """The type of an output, or None where only the file can say."""
    declaration = declaration_of(op)
    if declaration is None:
        return None
    declaration.check_inputs(op)
    match op.opcode:
        case Opcode.CAST | Opcode.SHAPE if op.options is not None:
            return TensorType(op.option("out_data_type" if op.opcode is Opcode.CAST else "out_type"))
        case Opcode.SHAPE:
            return TensorType.INT32
        case Opcode.DEQUANTIZE:
            return TensorType.FLOAT32
    return declaration.result_type(op, index)


def _join(first: Shape | None, second: Shape | None) -> Shape | None:
    """The most that can be said of a value that has one shape or the other."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple([a if a == b else None for a, b in zip(first, second, strict=True)])


class Specs(dict[Tensor, Spec]):
    """What is known of each tensor. One that nothing computes is as the file declares it."""

    def __missing__(self, tensor: Tensor) -> Spec:
        spec = self[tensor] = stored_spec(tensor)
        return spec

    def of_inputs(self, op: Operator) -> list[Spec | None]:
        return [self[tensor] if tensor else None for tensor in op.inputs]


class Inference:
    """Shape inference that follows IF and WHILE into the subgraphs of one model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._results: dict[tuple[int, tuple[Shape | None, ...]], list[Shape | None] | None] = {}

    def outputs(self, op: Operator, specs: Specs) -> list[Spec]:
        inputs = specs.of_inputs(op)
        result = infer_outputs(op, inputs)
        if op.opcode in (Opcode.IF, Opcode.WHILE, Opcode.STABLEHLO_COMPOSITE):
            shapes = self._control_flow(op, [spec.known_shape for spec in inputs if spec])
            if shapes is not None and len(shapes) == len(op.outputs):
                return [Spec(shape) for shape in shapes]
        return result

    def _control_flow(self, op: Operator, shapes: list[Shape | None]) -> list[Shape | None] | None:
        if op.opcode is Opcode.STABLEHLO_COMPOSITE:
            return self._call(op.option("decomposition_subgraph_index"), shapes)
        if op.opcode is Opcode.IF:
            first, second = (self._call(op.option(f"{arm}_subgraph_index"), shapes[1:]) for arm in ("then", "else"))
            return [*map(_join, first, second)] if first and second else None
        while after := self._call(op.option("body_subgraph_index"), shapes):
            joined = [*map(_join, shapes, after)]
            if joined == shapes:
                self._call(op.option("cond_subgraph_index"), shapes)
                return shapes
            shapes = joined
        return None

    def _call(self, index: int, shapes: list[Shape | None]) -> list[Shape | None] | None:
        key = index, tuple(shapes)
        if key not in self._results and len(self._results) < _SUBGRAPH_WALKS and 0 <= index < len(self._model.graphs):
            self._results[key] = None  # Also the answer to a subgraph that calls itself.
            graph = self._model.graphs[index]
            # A branch that cannot take these shapes may be one that never runs with them.
            with contextlib.suppress(CircleError):
                if len(shapes) == len(graph.inputs):
                    specs = self.graph(graph, shapes)
                    self._results[key] = [specs[output].known_shape for output in graph.outputs]
        return self._results.get(key)

    def call_shapes(self, index: int) -> list[Shape | None] | None:
        """The input shapes that cover every call of a subgraph so far; None if there was no call."""
        calls = [shapes for called, shapes in self._results if called == index]
        if len(self._results) >= _SUBGRAPH_WALKS or len({*map(len, calls)}) != 1:
            return None
        return [functools.reduce(_join, shapes) for shapes in zip(*calls, strict=True)]

    def graph(self, graph: Graph, input_shapes: Sequence[Shape | None]) -> Specs:
        """Everything that follows from the inputs' shapes alone; stored shapes play no part."""
        specs = Specs(zip(graph.inputs, map(Spec, input_shapes), strict=True))
        for op in graph.running_order():
            try:
                specs.update(zip(op.outputs, self.outputs(op, specs), strict=True))
            except CircleError as error:
                raise CircleError(f"{describe_operator(graph, op)}: {error}") from None
        return specs


def describe_operator(graph: Graph, op: Operator) -> str:
    return f"operator {graph.operators.index(op)} ({op.kind} '{op.name}')"
