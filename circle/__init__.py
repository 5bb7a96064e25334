"""Read, write, optimize, partition and run circle models. Only the names in `__all__` are public."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circle import layout, schema
    from circle.builder import GraphBuilder
    from circle.editing.extraction import extract
    from circle.editing.interface import add_outputs, change_outputs, rename
    from circle.editing.merging import merge
    from circle.files.importer import load
    from circle.ir import Graph, Model, Operator, Signature, Tensor
    from circle.ir.findings import Finding
    from circle.ir.opcodes import Opcode
    from circle.optimizer import OptimizeReport, optimize
    from circle.partitioning.assignment import Assignment
    from circle.partitioning.joining import load_parts
    from circle.partitioning.packing import pack
    from circle.partitioning.partitioner import Partition, partition
    from circle.quantization.integer.converting import requantize
    from circle.quantization.integer.imitating import fake_quantize
    from circle.quantization.quantizer import quantize
    from circle.quantization.report import QuantizeReport
    from circle.recipe.compiler import compile_recipe, load_recipe
    from circle.recipe.printer import to_recipe
    from circle.reports.verification import verify
    from circle.runtime.diff import diff
    from circle.runtime.generation import generate
    from circle.runtime.interpreter import Interpreter
    from circle.runtime.plan import Step
    from circle.runtime.quality import measure_quality
    from circle.runtime.runners import CrashedError, RefusedError, Runner, open_runner
    from circle.runtime.seeding import seeded_inputs
    from circle.saving import save
    from circle.schema import TensorType
    from circle.support.errors import CircleError

__version__ = "0.2.0"

__all__ = [
    "Assignment",
    "CircleError",
    "CrashedError",
    "Finding",
    "Graph",
    "GraphBuilder",
    "Interpreter",
    "Model",
    "Opcode",
    "Operator",
    "OptimizeReport",
    "Partition",
    "QuantizeReport",
    "RefusedError",
    "Runner",
    "Signature",
    "Step",
    "Tensor",
    "TensorType",
    "add_outputs",
    "change_outputs",
    "compile_recipe",
    "diff",
    "extract",
    "fake_quantize",
    "generate",
    "layout",
    "load",
    "load_parts",
    "load_recipe",
    "measure_quality",
    "merge",
    "open_runner",
    "optimize",
    "pack",
    "partition",
    "quantize",
    "rename",
    "requantize",
    "save",
    "schema",
    "seeded_inputs",
    "to_recipe",
    "verify",
]

# Each name is imported when it is first used, so that a command loads only what it needs.
_MODULES = {
    "builder": "GraphBuilder",
    "editing.extraction": "extract",
    "editing.interface": "add_outputs change_outputs rename",
    "editing.merging": "merge",
    "files.importer": "load",
    "ir": "Graph Model Operator Signature Tensor",
    "ir.findings": "Finding",
    "ir.opcodes": "Opcode",
    "optimizer": "OptimizeReport optimize",
    "partitioning.assignment": "Assignment",
    "partitioning.joining": "load_parts",
    "partitioning.packing": "pack",
    "partitioning.partitioner": "Partition partition",
    "quantization.integer.converting": "requantize",
    "quantization.integer.imitating": "fake_quantize",
    "quantization.quantizer": "quantize",
    "quantization.report": "QuantizeReport",
    "recipe.compiler": "compile_recipe load_recipe",
    "recipe.printer": "to_recipe",
    "reports.verification": "verify",
    "runtime.diff": "diff",
    "runtime.generation": "generate",
    "runtime.interpreter": "Interpreter",
    "runtime.plan": "Step",
    "runtime.quality": "measure_quality",
    "runtime.runners": "CrashedError RefusedError Runner open_runner",
    "runtime.seeding": "seeded_inputs",
    "saving": "save",
    "schema": "TensorType",
    "support.errors": "CircleError",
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
