"""A graph made ready to run: kernels bound, constants viewed, and each value's last use known."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from circle.analysis.inference import KERNEL_FAULTS, Specs, describe_operator, infer_outputs
from circle.ir import Graph, Operator, Shape, Tensor, arrays, quantization
from circle.ir.arrays import Array
from circle.ops import declaration_of
from circle.ops.binding import bind
from circle.ops.control import Call
from circle.ops.registry import Function, results_of
from circle.ops.shapes import Spec, compatible
from circle.support import limits
from circle.support.errors import CircleError
from circle.support.text import counted, shape_text

_REMEMBERED_SHAPES = 32


class Step(NamedTuple):
    """One operator that has just run. The arrays hold stored values, and must not be changed."""

    operator: Operator
    graph: Graph
    inputs: Sequence[Array | None]
    outputs: Sequence[Array]
    seconds: float


Observer = Callable[[Step], None]


class _Instruction(NamedTuple):
    op: Operator
    kernel: Function
    fetch: Callable[[list[Any]], Sequence[Any]]
    targets: list[tuple[int, np.dtype[Any]]]
    dying: list[int]


def logical_shape(value: Array) -> Shape:
    """An array's shape in elements, also where it holds ggml blocks."""
    return (*value.shape[:-1], value.shape[-1] * arrays.BLOCK_LENGTH) if value.dtype.names else value.shape


def _checked_size(tensor: Tensor, shape: Shape) -> int:
    size = math.prod([dim or 1 for dim in shape]) * arrays.numpy_dtype(tensor.dtype).itemsize
    if size > limits.TENSOR_BYTES:
        limits.check_allocation(size, f"'{tensor.name}' of shape {shape_text(shape)}")
    return size


def _checked_outputs(op: Operator, inputs: Sequence[Spec | None]) -> tuple[list[Spec], list[int]]:
    """What an operator will give, and the bytes that each result takes."""
    specs = infer_outputs(op, inputs)
    return specs, [_checked_size(t, spec.known_shape or ()) for t, spec in zip(op.outputs, specs, strict=True)]


def _fetcher(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    # With one index, itemgetter would give the bare item.
    return itemgetter(*slots) if len(slots) > 1 else lambda values: [values[slot] for slot in slots]


class Plan:
    def __init__(self, graph: Graph, call: Call, kernels: Mapping[Operator, Function]) -> None:
        self._graph = graph
        self._order = graph.running_order()
        self._replaced = set(kernels)
        # Slot 0 always holds None, for absent inputs.
        self._slots = {tensor: slot for slot, tensor in enumerate(graph.tensors, start=1)}
        self._initial: list[Any] = [None] * (len(self._slots) + 1)
        given = [t for t in self._slots if (t.consumers or t.is_output) and not t.is_input]
        self._variables = [tensor for tensor in given if tensor.is_variable]
        for tensor in given:
            if tensor.is_constant:
                self._initial[self._slots[tensor]] = tensor.numpy()
            elif not tensor.producer and not tensor.is_variable:
                raise CircleError(f"tensor '{tensor.name}' has no value: it is no input, constant or result")
        self.reset()
        dying = self._last_uses()
        self._instructions = [self._instruction(op, call, kernels.get(op), dying.get(op, [])) for op in self._order]
        self._unchecked: dict[tuple[Shape, ...], set[Operator]] = {}

    def reset(self) -> None:
        limits.check_allocation(sum(_checked_size(tensor, tensor.shape) for tensor in self._variables), "its state")
        for tensor in self._variables:
            zeros = np.zeros([size or 0 for size in tensor.shape], np.float32)
            start = tensor.numpy() if tensor.buffer else quantization.from_real(zeros, tensor)
            self._initial[self._slots[tensor]] = start.copy()  # Kernels' results are written into it.

    def _last_uses(self) -> dict[Operator, list[int]]:
        last = {tensor: op for op in self._order for tensor in op.inputs + op.outputs if tensor and tensor.producer}
        dying: dict[Operator, list[int]] = {}
        for tensor, op in last.items():
            if not tensor.is_output and not tensor.is_variable:
                dying.setdefault(op, []).append(self._slots[tensor])
        return dying

    def _instruction(self, op: Operator, call: Call, kernel: Function | None, dying: list[int]) -> _Instruction:
        try:
            bound = bind(op, call, kernel)
            targets = [(self._slots[tensor], arrays.numpy_dtype(tensor.dtype)) for tensor in op.outputs]
        except CircleError as error:
            raise self._blame(op, error) from None
        declaration = declaration_of(op)
        if declaration and declaration.state:
            bound = self._keeping_state(bound, op, declaration.state)
        slots = [self._slots[tensor] if tensor else 0 for tensor in op.inputs]
        return _Instruction(op, bound, _fetcher(slots), targets, dying)

    def _keeping_state(self, kernel: Function, op: Operator, state: Sequence[int]) -> Function:
        def run(*inputs: Array) -> list[Array]:
            results: list[Array] = kernel(*inputs)
            for index, value in zip(state, results[len(op.outputs) :], strict=True):
                if op.inputs[index] in self._variables:
                    inputs[index][...] = value.reshape(inputs[index].shape)
            return results[: len(op.outputs)]

        return run

    def _blame(self, op: Operator, error: Exception) -> CircleError:
        return CircleError(f"{describe_operator(self._graph, op)}: {error}")

    def _check_ahead(self, shapes: tuple[Shape, ...]) -> set[Operator]:
        """Check each operator once for these shapes, and return those that depend on values."""
        specs, unchecked = Specs(zip(self._graph.inputs, map(Spec, shapes), strict=True)), set(self._replaced)
        sizes, alive = [0] * len(self._initial), 0
        for op, _, _, targets, dying in self._instructions:
            inputs = specs.of_inputs(op)
            try:
                outputs, needed = _checked_outputs(op, inputs)
                alive += sum(needed)
                limits.check_allocation(alive, "keeping all live values")
            except CircleError as error:
                raise self._blame(op, error) from None
            for (slot, _), size in zip(targets, needed, strict=True):
                sizes[slot] = size
            alive -= sum([sizes[slot] for slot in dying])
            specs.update(zip(op.outputs, outputs, strict=True))
            is_open = any(s and (s.known_shape is None or None in s.known_shape) for s in inputs + outputs)
            if is_open or _has_computed_indices(op, inputs):
                unchecked.add(op)
        return unchecked

    def run(self, inputs: Sequence[Array], observer: Observer | None) -> list[Array]:
        shapes = tuple(map(logical_shape, inputs))
        if shapes not in self._unchecked:
            if len(self._unchecked) > _REMEMBERED_SHAPES:
                self._unchecked.clear()
            self._unchecked[shapes] = self._check_ahead(shapes)
        unchecked, values, as_array = self._unchecked[shapes], self._initial.copy(), np.asarray
        for tensor, value in zip(self._graph.inputs, inputs, strict=True):
            values[self._slots[tensor]] = value
        for instruction in self._instructions:
            op, kernel, fetch, targets, dying = instruction
            if observer or op in unchecked or len(targets) != 1:
                self._run_with_care(instruction, values, op in unchecked, observer)
            else:
                try:
                    result = kernel(*fetch(values))
                    slot, dtype = targets[0]
                    values[slot] = as_array(result[0] if type(result) is list else result, dtype)
                except (CircleError, *KERNEL_FAULTS) as error:
                    raise self._blame(op, error) from None
                del result
            for slot in dying:
                values[slot] = None
        return [values[self._slots[tensor]] for tensor in self._graph.outputs]

    def _run_with_care(
        self, instruction: _Instruction, values: list[Any], check: bool, observer: Observer | None
    ) -> None:
        op, kernel, fetch, targets, _dying = instruction
        inputs = fetch(values)
        try:
            specs: list[Spec] = []
            if check:
                specs, _ = _checked_outputs(op, [None if v is None else Spec(logical_shape(v), v) for v in inputs])
            start = time.perf_counter()
            result = kernel(*inputs)
            seconds = time.perf_counter() - start
            results = results_of(result)
            if len(results) != len(targets):
                raise CircleError(f"it gave {counted(len(results), 'value')} for {counted(len(targets), 'output')}")
            outputs = [np.asarray(value, dtype) for value, (_, dtype) in zip(results, targets, strict=True)]
            for spec, value in zip(specs, outputs, strict=False):
                if spec.known_shape is not None and not compatible(spec.shape, logical_shape(value)):
                    raise CircleError(
                        f"its kernel gave the shape {shape_text(value.shape)}, not {shape_text(spec.shape)}"
                    )
        except (CircleError, *KERNEL_FAULTS) as error:
            raise self._blame(op, error) from None
        for (slot, _), value in zip(targets, outputs, strict=True):
            values[slot] = value
        if observer:
            observer(Step(op, self._graph, inputs, outputs, seconds))


def _has_computed_indices(op: Operator, inputs: Sequence[Spec | None]) -> bool:
    declaration = declaration_of(op)
    if declaration is None or "I" not in declaration.roles:
        return False
    return any(spec and not spec.has_value and declaration.role(i) == "I" for i, spec in enumerate(inputs))
