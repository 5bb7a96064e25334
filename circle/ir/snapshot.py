"""Undoing changes to a model, so that its graphs, operators and tensors are the same objects as before."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from circle.ir.model import Model


def _state(item: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else vars(item)
    state = {name: getattr(item, name) for name in names}
    return {name: copy.copy(value) if isinstance(value, list | dict) else value for name, value in state.items()}


@contextmanager
def restored_on_error(model: Model) -> Iterator[None]:
    items: list[object] = [model, *model.signatures]
    for graph in model.graphs:
        items += [graph, *graph.operators, *graph.tensors]
    states = [_state(item) for item in items]
    try:
        yield
    except BaseException:
        for item, state in zip(items, states, strict=True):
            for name, value in state.items():
                setattr(item, name, value)
        raise
