"""A model in memory: graphs, buffers, types and opcodes."""

from circle.ir.graph import Graph, Operator, Shape, Tensor, shape_from_stored, signature_of, stored_shape_of
from circle.ir.model import EntryPoint, FileLayout, Metadata, Model, Signature, copy_model

__all__ = [
    "EntryPoint",
    "FileLayout",
    "Graph",
    "Metadata",
    "Model",
    "Operator",
    "Shape",
    "Signature",
    "Tensor",
    "copy_model",
    "shape_from_stored",
    "signature_of",
    "stored_shape_of",
]
