"""Metadata that refers to operators or tensors by position, and goes stale when they move."""

from __future__ import annotations

from circle.ir.model import Model

_KEYED_BY_POSITION = (
    "ONE_op_table",
    "ONE_execution_plan_table",
    "OfflineMemoryAllocation",
    "model_control_dependencies",
)


def drop_positional_metadata(model: Model) -> list[str]:
    """Remove such entries, and return a notice for each."""
    stale = [entry for entry in model.metadata if entry.name in _KEYED_BY_POSITION]
    model.metadata = [entry for entry in model.metadata if entry not in stale]
    model.metadata_buffers = [b for b in model.metadata_buffers if all(b is not entry.buffer for entry in stale)]
    return [f"dropped the metadata '{entry.name}': it refers to positions that have changed" for entry in stale]
