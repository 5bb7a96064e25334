"""Making graphs in Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from circle.analysis.inference import Specs, infer_outputs, inferred_type
from circle.ir import Graph, Model, Operator, Tensor, arrays, dtypes
from circle.ir.opcodes import Opcode, option_tables, parse_opcode
from circle.ops import declaration_of
from circle.schema import TensorType
from circle.support.errors import CircleError, about
from circle.support.tables import Table

Operand = Tensor | ArrayLike | None

_OUTPUT_COUNTS = {
    Opcode.TOPK_V2: 2,
    Opcode.UNIQUE: 2,
    Opcode.NON_MAX_SUPPRESSION_V4: 2,
    Opcode.NON_MAX_SUPPRESSION_V5: 3,
}
# LiteRT has no version 1 of these.
_FIRST_VERSIONS = {Opcode.BROADCAST_TO: 2}


def make_options(opcode: Opcode, options: dict[str, Any]) -> Table | None:
    table = option_tables().get(opcode)
    if table is None and options:
        raise CircleError(f"{opcode.name} has no options")
    return table(**options) if table else None


def make_operator(
    opcode: Opcode, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], options: dict[str, Any]
) -> Operator:
    version = _FIRST_VERSIONS.get(opcode, 1)
    return Operator(opcode, tuple(inputs), tuple(outputs), make_options(opcode, options), version)


def make_constant(name: str, values: ArrayLike, dtype: TensorType | None = None) -> Tensor:
    """Python's own numbers become FLOAT32 or INT32; arrays keep their type."""
    given = np.asarray(values)
    if dtype is None:
        narrow = {"f": TensorType.FLOAT32, "i": TensorType.INT32}
        is_python = not isinstance(values, np.ndarray | np.generic)
        dtype = (
            narrow[given.dtype.kind] if is_python and given.dtype.kind in narrow else arrays.tensor_type(given.dtype)
        )
    stored = arrays.convert(given, dtype)
    shape = stored.shape
    if dtype in dtypes.GGML_BLOCKS:
        shape = (*shape[:-1], shape[-1] * arrays.BLOCK_LENGTH)
    return Tensor(name, dtype, shape, arrays.encode(stored, dtype))


class GraphBuilder:
    """Builds one graph, inferring the shape and type of each result.

    >>> build = GraphBuilder()
    >>> x = build.input("x", (1, None, 8))
    >>> model = build.model([build.op("MUL", x, 0.5, name="y")])
    """

    def __init__(self, name: str = "main") -> None:
        self.graph = Graph(name)
        self._specs = Specs()
        self._names: set[str] = set()

    def _name(self, wanted: str | None, stem: str) -> str:
        if wanted in self._names:
            raise CircleError(f"there is already a tensor named '{wanted}'")
        number = len(self._names)
        while wanted is None or wanted in self._names:
            wanted, number = f"{stem}_{number}", number + 1
        self._names.add(wanted)
        return wanted

    def input(self, name: str, shape: Sequence[int | None], dtype: TensorType | str = TensorType.FLOAT32) -> Tensor:
        """An input of the graph. None or -1 is an unknown dimension."""
        dims = tuple([None if size is None or size < 0 else int(size) for size in shape])
        tensor = Tensor(self._name(name, "input"), TensorType.parse(dtype), dims, has_rank=not dims)
        self.graph.set_interface([*self.graph.inputs, tensor], self.graph.outputs)
        return tensor

    def constant(self, values: ArrayLike, dtype: TensorType | str | None = None, *, name: str | None = None) -> Tensor:
        wanted = None if dtype is None else TensorType.parse(dtype)
        return self.graph.add_tensor(make_constant(self._name(name, "constant"), values, wanted))

    def op(
        self,
        opcode: Opcode | str,
        *inputs: Operand,
        name: str | None = None,
        like: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        """Add an operator with one output. Inputs that are not tensors become constants.

        Options go by their schema names. `like` is a template for an output that cannot be inferred.
        """
        (output,) = self.multi_op(opcode, *inputs, names=[name], like=[like] if like else None, **options)
        return output

    def multi_op(
        self,
        opcode: Opcode | str,
        *inputs: Operand,
        names: Sequence[str | None] | None = None,
        like: Sequence[Tensor] | None = None,
        **options: Any,
    ) -> list[Tensor]:
        """Add an operator with any number of outputs."""
        opcode = parse_opcode(opcode)
        count = len(like or names or ()) or options.get("num_splits", options.get("num", _OUTPUT_COUNTS.get(opcode, 1)))
        templates = zip(like or [Tensor("")] * count, names or [None] * count, strict=True)
        outputs = [t.copy(name=self._name(name, opcode.name.lower()), buffer=None) for t, name in templates]
        with about(opcode.name):
            op = make_operator(opcode, (), outputs, options)
            op.inputs = self._operands(op, inputs)
            if not like:
                self._infer(op)
        self.graph.add_operator(op)
        return outputs

    def _operands(self, op: Operator, inputs: Sequence[Operand]) -> tuple[Tensor | None, ...]:
        declaration = declaration_of(op)
        is_data = [bool(declaration and declaration.role(i) in "TF") for i in range(len(inputs))]
        # A bare number beside a tensor takes that tensor's type.
        data = [t.dtype for t, flag in zip(inputs, is_data, strict=True) if flag and isinstance(t, Tensor)]
        return tuple(
            operand
            if operand is None or isinstance(operand, Tensor)
            else self.constant(operand, data[0] if flag and data else None)
            for operand, flag in zip(inputs, is_data, strict=True)
        )

    def _infer(self, op: Operator) -> None:
        for index, output in enumerate(op.outputs):
            dtype = inferred_type(op, index)
            if dtype is None:
                raise CircleError("its output cannot be inferred; describe it with `like`")
            output.dtype = dtype
        specs = infer_outputs(op, self._specs.of_inputs(op))
        for output, spec in zip(op.outputs, specs, strict=True):
            if spec.known_shape is None:
                raise CircleError("the rank of its output cannot be inferred; describe it with `like`")
            output.shape, output.has_rank = spec.shape, not spec.shape
            self._specs[output] = spec

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        self.graph.set_interface(self.graph.inputs, outputs)
        return self.graph

    def model(self, outputs: Sequence[Tensor], subgraphs: Sequence[Graph] = ()) -> Model:
        """The finished model. `subgraphs` get the indices 1, 2, and so on."""
        return Model([self.finish(outputs), *subgraphs])
