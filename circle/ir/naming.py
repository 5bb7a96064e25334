"""Distinct names for tensors, where a file that we write refers to them by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from circle.ir.graph import Tensor


def unique_names(tensors: Iterable[Tensor], spell: Callable[[str], str] = str) -> dict[Tensor, str]:
    """Each tensor's own name, unless it is empty or an earlier tensor has it."""
    names = {tensor: spell(tensor.name) for tensor in tensors}
    reserved = set(names.values())
    taken = {""}
    number = 0
    for tensor, own_name in names.items():
        name = own_name
        if name in taken:
            while name in reserved:
                number += 1
                name = f"{own_name or 'tensor'}_{number}"
            reserved.add(name)
        taken.add(name)
        names[tensor] = name
    return names
