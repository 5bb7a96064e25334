"""One graph as rules see it: shapes that can be relied on, and what must be left alone."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from circle.analysis.effects import own_state
from circle.analysis.inference import KERNEL_FAULTS, Inference, Specs, infer_outputs, is_unranked
from circle.ir import Graph, Model, Operator, Shape, Tensor, arrays, dtypes
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops import declaration_of
from circle.ops.binding import bind
from circle.ops.registry import fused_activation, results_of
from circle.ops.shapes import Spec, compatible, refined
from circle.schema import TensorType
from circle.support.errors import CircleError

# No constant larger than this is computed ahead of time.
FOLDING_BYTES = 64 << 20
_FOLDING_DEPTH = 12
_OUTLINED_BYTES = 64
# Files give the results of these a placeholder shape, and often no signature that says so.
_SIZED_BY_VALUES = {Opcode.WHERE, Opcode.UNIQUE, Opcode.SEGMENT_SUM, Opcode.IF, Opcode.WHILE}

RESHAPES = (Opcode.RESHAPE, Opcode.SQUEEZE, Opcode.EXPAND_DIMS)


class Declined(Exception):  # noqa: N818  It is an answer, not a fault.
    """A rule nearly applied. The message says why it did not."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


class _Outlines(dict[Tensor | None, Hashable]):
    """Keys that are equal only for tensors that neither inference nor tracing can tell apart."""

    def __init__(self, scope: Scope) -> None:
        super().__init__({None: None})
        self._scope = scope

    def __missing__(self, tensor: Tensor) -> Hashable:
        key: Hashable = tensor.dtype, tensor.shape
        if tensor in self._scope.doubtful or tensor.is_quantized or tensor.sparsity or tensor.compression_type:
            key = tensor
        elif tensor.buffer and tensor.is_constant:
            key = key, tensor.buffer.digest() if len(tensor.buffer) <= _OUTLINED_BYTES else tensor.buffer
        elif tensor.dtype not in dtypes.FLOATS and self._scope.specs[tensor].has_value:
            key = tensor
        self[tensor] = key
        return key


class Scope:
    def __init__(self, model: Model, graph: Graph) -> None:
        self.graph = graph
        self.specs = Specs()
        # Tensors of unknown rank, and the results of operators that make no sense.
        self.doubtful: set[Tensor] = set()
        signatures = [signature for signature in model.signatures if signature.graph is graph]
        self._in_signatures = {tensor for s in signatures for _, tensor in s.inputs + s.outputs}
        # For a rule to remember things in, until the end of the sweep.
        self.notes: dict[Hashable, Any] = {}
        # Rewrites add only pure operators, so this never grows.
        self._impure = {op for op in graph.operators if own_state(op) or op.subgraphs or not declaration_of(op)}
        self.outlines = _Outlines(self)
        self._stored_shapes: dict[Tensor, Shape] = {}
        self._values: dict[Tensor, Array | None] = {}

    def is_visible(self, tensor: Tensor) -> bool:
        """Whether a caller can see the tensor, so that its name, shape and type must stay."""
        return tensor.is_output or tensor.is_input or tensor.is_variable or tensor in self._in_signatures

    def is_pure(self, op: Operator) -> bool:
        """Whether the operator is known to do nothing but compute its outputs from its inputs."""
        return op not in self._impure

    def is_understood(self, op: Operator) -> bool:
        if op in self._impure or not op.outputs:
            return False
        return not self.doubtful or self.doubtful.isdisjoint(op.inputs + op.outputs)

    def obstacle(self, op: Operator) -> str | None:
        """Why an understood operator is not simply its opcode's function of real numbers."""
        for tensor in op.inputs + op.outputs:
            if tensor and (tensor.quantization or tensor.dtype < 0) and tensor.is_quantized:
                return f"'{tensor.name}' is quantized"
        if activation := getattr(op.options, "fused_activation_function", None):
            return f"the {op.kind} '{op.name}' has a fused {activation.name}"
        return None

    def require_no_obstacle(self, op: Operator) -> None:
        if obstacle := self.obstacle(op):
            raise Declined(obstacle)

    def producer(self, tensor: Tensor, *opcodes: Opcode) -> Operator | None:
        """The operator behind a tensor, if it has one of these opcodes and nothing in the way."""
        op = tensor.producer
        return op if op and op.opcode in opcodes and self.is_understood(op) and not self.obstacle(op) else None

    def before_reshapes(self, tensor: Tensor) -> Tensor:
        while op := self.producer(tensor, *RESHAPES):
            tensor = op.operands[0]
        return tensor

    def value(self, tensor: Tensor, depth: int = _FOLDING_DEPTH) -> Array | None:
        """The tensor's value if it is the same in every run, even if operators compute it."""
        if tensor not in self._values:
            self._values[tensor] = self._find_value(tensor, depth)
        return self._values[tensor]

    def _find_value(self, tensor: Tensor, depth: int) -> Array | None:
        op = tensor.producer
        if tensor.is_quantized or tensor.compression_type or tensor.dtype not in dtypes.STORAGE:
            return None
        if op is None:
            return tensor.numpy() if tensor.is_constant and not tensor.sparsity else None
        inferred = self.specs[tensor].value
        if inferred is not None and inferred.dtype != object:
            return inferred
        if not depth or not self.is_understood(op) or any(self.value(t, depth - 1) is None for t in op.operands):
            return None
        results = evaluate(op, [self._values[t] if t else None for t in op.inputs])
        return results[op.outputs.index(tensor)] if results else None

    def forget(self, tensor: Tensor) -> None:
        self._values.pop(tensor, None)

    def elements(self, tensor: Tensor) -> list[object] | None:
        """A small operand's elements, with None or `SizeOf` for those that are not known."""
        value = self.specs[tensor].value if tensor.producer else self.value(tensor)
        return None if value is None else value.ravel().tolist()

    def adopt(self, tensor: Tensor, spec: Spec) -> None:
        """Let rules see `spec`'s shape in place of the stored one."""
        self.specs[tensor] = spec
        if spec.known_shape is None:
            self.doubtful.add(tensor)
        elif spec.shape != tensor.shape:
            self._stored_shapes[tensor], tensor.shape = tensor.shape, spec.shape

    def restore_shapes(self) -> None:
        for tensor, shape in self._stored_shapes.items():
            tensor.shape = shape


def evaluate(op: Operator, inputs: Sequence[Array | None]) -> list[Array] | None:
    """An operator's results on constant inputs; None if they are too large, or an error."""
    sizes = [dtypes.byte_size(tensor.dtype, tensor.shape) for tensor in op.outputs]
    if any(size is None or size > FOLDING_BYTES for size in sizes):
        return None
    with contextlib.suppress(CircleError, *KERNEL_FAULTS), np.errstate(all="ignore"):
        specs = infer_outputs(op, [None if value is None else Spec(value.shape, value) for value in inputs])
        if all(spec.known_shape == tensor.shape for spec, tensor in zip(specs, op.outputs, strict=True)):
            pairs = zip(results_of(bind(op)(*inputs)), op.outputs, strict=True)
            return [np.asarray(value, arrays.numpy_dtype(tensor.dtype)) for value, tensor in pairs]
    return None


@contextlib.contextmanager
def scopes(model: Model) -> Iterator[list[Scope]]:
    """A scope for each graph. Within the block, tensors have the shapes that inference supports.

    Stored shapes can be placeholders, and a rewrite that believed one would fix it for good.
    """
    inference, result = Inference(model), [Scope(model, graph) for graph in model.graphs]
    confirmed: set[Hashable] = set()
    called = {index for op in model.all_operators() for index in op.subgraphs}
    try:
        for index in model.callers_first():
            scope = result[index]
            if index in called:
                is_entry_point = any(signature.graph is scope.graph for signature in model.signatures)
                shapes = [] if is_entry_point else inference.call_shapes(index) or []
                for position, tensor in enumerate(scope.graph.inputs):
                    scope.adopt(tensor, Spec(shapes[position] if position < len(shapes) else None))
            for op in scope.graph.running_order():
                _settle_shapes(scope, inference, op, confirmed)
        yield result
    finally:
        for scope in result:
            scope.restore_shapes()


def _settle_shapes(scope: Scope, inference: Inference, op: Operator, confirmed: set[Hashable]) -> None:
    """Layers repeat, so an operator like one whose stored shapes were confirmed is not inferred again."""
    key, outlines = None, scope.outlines
    if len(op.outputs) == 1 and op.outputs[0].dtype is TensorType.FLOAT32 and scope.is_pure(op):
        key = op.opcode, op.options, op.custom_code, op.outputs[0].shape, *[outlines[t] for t in op.inputs]
        if key in confirmed:
            return
    try:
        specs = inference.outputs(op, scope.specs)
        if declaration := declaration_of(op):
            declaration.check_outputs(op)
            fused_activation(op)
    except CircleError:
        for tensor in op.outputs:
            scope.adopt(tensor, Spec(None))
        return
    for tensor, spec in zip(op.outputs, specs, strict=True):
        if key and spec.known_shape == tensor.shape:
            confirmed.add(key)
        if spec.known_shape != tensor.shape and _stored_shape_adds_to(spec, tensor, op, scope):
            spec = Spec(refined(tensor.shape, spec.known_shape or tensor.shape))
        scope.adopt(tensor, spec)


def _stored_shape_adds_to(spec: Spec, tensor: Tensor, op: Operator, scope: Scope) -> bool:
    if is_unranked(tensor) or (spec.known_shape is not None and not compatible(spec.shape, tensor.shape)):
        return False
    if None in tensor.shape:
        return True  # The file marks the unknown dimensions of this tensor, so the others are meant.
    inputs_vary = any(None in t.shape or t in scope.doubtful for t in op.operands)
    return not inputs_vary and op.opcode not in _SIZED_BY_VALUES
