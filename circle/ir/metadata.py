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
    model.metadata = [entry for entry in model.metadata if entry.name not in _KEYED_BY_POSITION]
    stale_buffers = {entry.buffer for entry in stale}
    model.metadata_buffers = [buffer for buffer in model.metadata_buffers if buffer not in stale_buffers]
    return [f"dropped the metadata '{entry.name}': it refers to positions that have changed" for entry in stale]
