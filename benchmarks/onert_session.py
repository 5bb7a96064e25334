"""A model on onert, ONE's runtime. The benchmarks and the tests both use it.

It calls the C API, because that release's Python API corrupts outputs that also feed other operators.
"""

from __future__ import annotations

import ctypes
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from circle.ir.arrays import Array

_TYPE_IDS = {"float32": 0, "int32": 1, "bool": 3, "uint8": 4, "int64": 5}


class RefusedError(Exception):
    """onert said no, at the step that the message names."""


class Session:
    """One prepared model with its buffers bound."""

    def __init__(self, path: Path, inputs: Sequence[Array], outputs_like: Sequence[Array]) -> None:
        package = importlib.util.find_spec("onert")
        if not package or not package.origin:
            raise ImportError("onert is not installed")
        self._library = ctypes.CDLL(str(Path(package.origin).parent / "native/libonert.so"))
        self._handle = ctypes.c_void_p()
        self._inputs = [np.ascontiguousarray(array) for array in inputs]
        self._outputs = [np.zeros(array.shape, array.dtype) for array in outputs_like]
        self._library.nnfw_create_session(ctypes.byref(self._handle))
        self._call("load_model_from_file", str(path).encode())
        self._call("set_available_backends", b"cpu")
        self._call("prepare")
        for setter, arrays in (("set_input", self._inputs), ("set_output", self._outputs)):
            for index, array in enumerate(arrays):
                address, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
                self._call(setter, index, _TYPE_IDS[array.dtype.name], address, size)

    def _call(self, name: str, *arguments: object) -> None:
        if getattr(self._library, f"nnfw_{name}")(self._handle, *arguments):
            raise RefusedError(name)

    def run(self) -> list[Array]:
        self._call("run")
        return self._outputs

    def close(self) -> None:
        self._call("close_session")
