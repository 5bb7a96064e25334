"""Read, write, optimize, partition and run circle models. Only the names in `__all__` are public."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circle import layout, schema
    from circle.builder import GraphBuilder
    from circle.editing.extraction import extract
    from circle.files.importer import load
    from circle.ir import Graph, Model, Operator, Signature, Tensor
    from circle.ir.findings import Finding
    from circle.ir.opcodes import Opcode
    from circle.optimizer import OptimizeReport, optimize
    from circle.partitioning.assignment import Assignment
    from circle.partitioning.joining import load_parts
    from circle.partitioning.partitioner import Partition, partition
    from circle.recipe.compiler import compile_recipe, load_recipe
    from circle.recipe.printer import to_recipe
    from circle.reports.verification import verify
    from circle.runtime.diff import diff
    from circle.runtime.interpreter import Interpreter
    from circle.runtime.plan import Step
    from circle.runtime.seeding import seeded_inputs
    from circle.saving import save
    from circle.schema import TensorType
    from circle.support.errors import CircleError

__version__ = "0.1.0"

__all__ = [
    "Assignment",
    "CircleError",
    "Finding",
    "Graph",
    "GraphBuilder",
    "Interpreter",
    "Model",
    "Opcode",
    "Operator",
    "OptimizeReport",
    "Partition",
    "Signature",
    "Step",
    "Tensor",
    "TensorType",
    "compile_recipe",
    "diff",
    "extract",
    "layout",
    "load",
    "load_parts",
    "load_recipe",
    "optimize",
    "partition",
    "save",
    "schema",
    "seeded_inputs",
    "to_recipe",
    "verify",
]

# Each name is imported when it is first used, so that a command loads only what it needs.
_MODULES = {
    "builder": "GraphBuilder",
    "reports.verification": "verify",
    "support.errors": "CircleError",
    "saving": "save",
    "files.importer": "load",
    "ir.findings": "Finding",
    "ir": "Graph Model Operator Signature Tensor",
    "ir.opcodes": "Opcode",
    "optimizer": "OptimizeReport optimize",
    "partitioning.assignment": "Assignment",
    "editing.extraction": "extract",
    "partitioning.partitioner": "Partition partition",
    "partitioning.joining": "load_parts",
    "recipe.compiler": "compile_recipe load_recipe",
    "recipe.printer": "to_recipe",
    "runtime.diff": "diff",
    "runtime.interpreter": "Interpreter",
    "runtime.plan": "Step",
    "runtime.seeding": "seeded_inputs",
    "schema": "TensorType",
    "quantization.quantizer": "quantize",
    "editing.merging": "merge",
    "editing.interface": "add_outputs change_outputs rename",
    "runtime.generation": "generate",
    "runtime.runners": "open_runner",
    "partitioning.packing": "pack",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("layout", "schema"):
            return importlib.import_module(f"circle.{name}")
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"circle.{module}"), name)
        raise AttributeError(f"module 'circle' has no attribute '{name}'")

    def __dir__():
        return __all__
