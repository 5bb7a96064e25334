"""Reading an nnpackage: a folder of models, and a manifest that connects them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple

from circle.files.importer import load
from circle.ir import Graph, Model, Tensor
from circle.support.errors import CircleError, StrPath, about
from circle.support.text import read_text

_PORT = re.compile(r"([0-9]{1,9}):([0-9]{1,9}):([0-9]{1,9})")


class Package(NamedTuple):
    files: list[Path]
    # The only model, or else a stand-in that has the package's inputs and outputs and no operators.
    model: Model


def read_package(folder: StrPath) -> Package:
    path = Path(folder, "metadata", "MANIFEST")
    if not path.is_file():
        raise CircleError(f"{folder}: it is a folder, and no nnpackage: it has no metadata/MANIFEST")
    with about(path):
        manifest = _parse(read_text(path))
        files = [Path(folder, name) for name in _texts(manifest, "models")]
    models = [load(file) for file in files]
    if len(models) == 1:
        return Package(files, models[0])
    with about(path):
        inputs = [_tensor_at(port, models, "inputs") for port in _texts(manifest, "pkg-inputs")]
        outputs = [_tensor_at(port, models, "outputs") for port in _texts(manifest, "pkg-outputs")]
    graph = Graph()
    graph.set_interface(inputs, outputs)
    return Package(files, Model([graph]))


def _parse(text: str) -> dict[str, object]:
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CircleError(f"not valid JSON: {error}") from None
    if not isinstance(manifest, dict):
        raise CircleError("it should hold a JSON object")
    return manifest


def _texts(manifest: dict[str, object], key: str) -> list[str]:
    items = manifest.get(key)
    if not isinstance(items, list) or not items or not all(_is_name(item) for item in items):
        raise CircleError(f"'{key}' should be a list of one or more names")
    return items


def _is_name(item: object) -> bool:
    return isinstance(item, str) and item.isprintable()


def _tensor_at(port: str, models: list[Model], side: str) -> Tensor:
    """A copy of the tensor that `model:subgraph:index` names among a graph's "inputs" or "outputs"."""
    match = _PORT.fullmatch(port)
    if not match:
        raise CircleError(f"the port '{port}' should be model:subgraph:index")
    model, subgraph, index = map(int, match.groups())
    try:
        tensor: Tensor = getattr(models[model].graphs[subgraph], side)[index]
    except IndexError:
        raise CircleError(f"the models have no such port among their {side}: '{port}'") from None
    return tensor.copy()
