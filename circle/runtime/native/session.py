"""A model that is loaded in a worker, seen from the caller's process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from circle.analysis.effects import own_state
from circle.ir import EntryPoint, Model
from circle.ir.arrays import Array
from circle.runtime.feeding import has_any_rank, signature_names
from circle.runtime.native.memory import Slot, aligned
from circle.runtime.native.protocol import Entry, Prepare, Run, Value
from circle.runtime.native.workers import Worker


class NativeSession:
    """The shared memory holds the caller's buffers, then a step's other inputs, then its other outputs."""

    def __init__(self, model: Model, worker: Worker) -> None:
        self._model = model
        self._worker = worker
        self._memory = worker.memory
        self._buffers_end = 0
        self._entries = {entry.graph: _entry(model, entry) for entry in model.entry_points()}

    def prepare(self, entry: EntryPoint) -> None:
        self._worker.ask(Prepare(self._entries[entry.graph]))

    def reset(self, entry: EntryPoint) -> None:
        # Neither runtime can clear all of its state, except by loading the model again.
        if any(own_state(op) for op in self._model.all_operators()):
            self.prepare(entry)

    def close(self) -> None:
        self._worker.close()

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        self._worker.require_open()
        slot = self._memory.put(np.zeros(shape, dtype), self._buffers_end)
        self._buffers_end = slot.end
        return self._memory.view(slot)

    def run(self, entry: EntryPoint, inputs: Sequence[Array], into: Mapping[int, Array]) -> list[Array]:
        self._worker.require_open()
        values: list[Value] = []
        free = self._buffers_end
        for array in inputs:
            value = array if array.dtype == object else self._memory.find(array)
            if value is None:
                value = self._memory.put(array, free)
                free = value.end
            values.append(value)
        destinations = self._destinations(into, values)
        answer = self._worker.ask(Run(self._entries[entry.graph], values, destinations, free))
        outputs = []
        for index, value in enumerate(answer):
            if not isinstance(value, Slot):
                outputs.append(value)
            elif index in destinations and _is_same(value, destinations[index]):
                outputs.append(into[index])
            else:
                outputs.append(self._memory.view(value).copy())
        return outputs

    def _destinations(self, into: Mapping[int, Array], inputs: Sequence[Value]) -> dict[int, Slot]:
        """The arrays of `into` that the runtime can write while it still reads the inputs."""
        spans = [(value.offset, value.end) for value in inputs if isinstance(value, Slot)] if into else []
        destinations = {}
        for index, array in into.items():
            slot = self._memory.find(array)
            if slot is None or slot.offset != aligned(slot.offset):
                continue
            slot_end = slot.end
            if all(end <= slot.offset or slot_end <= start for start, end in spans):
                destinations[index] = slot
        return destinations


def _is_same(one: Slot, other: Slot) -> bool:
    return one.offset == other.offset and one.shape == other.shape and np.dtype(one.dtype) == other.dtype


def _entry(model: Model, entry: EntryPoint) -> Entry:
    """Of several signatures for one subgraph, onert keeps the last. The last is also the one that a session keeps."""
    names = signature_names(entry)
    inputs = entry.graph.inputs
    resizable = [index for index, tensor in enumerate(inputs) if None in tensor.shape or has_any_rank(tensor)]
    # A lone entry point needs no key, and a package has none.
    key = entry.key if len(model.entry_points()) > 1 else None
    return Entry(model.graphs.index(entry.graph), key, names.inputs, names.outputs, resizable)
