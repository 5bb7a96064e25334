"""Copies of any tensor, for a runtime that needs one at the border of a subgraph."""

from __future__ import annotations

import numpy as np

from circle.analysis.facts import Facts
from circle.builder import Builder
from circle.ir import Graph, Shape, Tensor, signature_of
from circle.ir.opcodes import Opcode
from circle.schema import TensorType


class Copier(Builder):
    """The facts must be worked out again after it has been used."""

    def __init__(self, facts: Facts, graph: Graph) -> None:
        super().__init__(graph, facts.specs)
        self._shapes = facts.shapes

    def plain_copy(self, x: Tensor) -> Tensor:
        """Its size is known before the run if that of `x` is."""
        shape = self._shapes.get(x)
        if shape is not None and can_be_written(shape):
            sizes = signature_of(shape)
            return self.op(Opcode.RESHAPE, x, np.array(sizes, np.int32), like=self._like(x), new_shape=sizes)
        wider = self.op(Opcode.EXPAND_DIMS, x, 0, like=self._like(x, before=(1,)))
        return self.op(Opcode.SQUEEZE, wider, like=self._like(x), squeeze_dims=[0])

    def copy_sized_anew(self, x: Tensor) -> Tensor:
        """Its size is known only in the run."""
        shape = self._shapes.get(x)
        like = Tensor("", TensorType.INT32, (None if shape is None else len(shape),))
        sizes = self.op(Opcode.SHAPE, x, like=like, out_type=TensorType.INT32)
        return self.op(Opcode.RESHAPE, x, sizes, like=self._like(x))

    def twin(self, constant: Tensor) -> Tensor:
        """Another tensor with the same buffer."""
        return constant.copy(name=self._name(None, "constant"))

    def replace_output(self, position: int, tensor: Tensor) -> None:
        outputs = list(self.graph.outputs)
        outputs[position] = tensor
        self.graph.set_interface(self.graph.inputs, outputs)

    def _like(self, x: Tensor, before: Shape = ()) -> Tensor:
        proved = self._shapes.get(x)
        shape = () if proved is None else (*before, *proved)
        return Tensor("", x.dtype, shape, quantization=x.quantization, has_rank=proved is not None and not shape)


def can_be_written(shape: Shape) -> bool:
    """Whether a constant operand of a RESHAPE can say this shape."""
    return None not in shape or (shape.count(None) == 1 and 0 not in shape)
