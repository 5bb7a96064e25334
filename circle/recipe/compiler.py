"""A recipe as a model."""

from __future__ import annotations

from collections.abc import Callable

from circle import schema
from circle.analysis.inference import Inference, Specs, inferred_type
from circle.analysis.structure import structure_findings
from circle.ir import Graph, Metadata, Model, Operator, Signature, Tensor
from circle.ir.buffer import Buffer
from circle.ir.opcodes import Opcode
from circle.ops import declaration_of
from circle.ops.shapes import Spec, compatible
from circle.recipe.fields import read_enum, read_int
from circle.recipe.fillers import Fillers, Warn
from circle.recipe.operands import flag, read_operand
from circle.recipe.operations import read_operation
from circle.recipe.syntax import Message, RecipeError, Word, parse
from circle.schema import TensorType
from circle.support.errors import CircleError, StrPath, suggestion
from circle.support.text import name_bytes, read_text, shape_text

_GRAPH_FIELDS = ("operand", "operation", "input", "output", "name", "data_format", "debug_metadata_index")
_MODEL_FIELDS = (
    *_GRAPH_FIELDS,
    "version",
    "graph",
    "signature_def",
    "ext_offset",
    "description",
    "model_version",
    "metadata",
)
_MOST_WARNINGS = 100

OnWarning = Callable[[str], None] | None


def load_recipe(path: StrPath, *, seed: int = 0, on_warning: OnWarning = None) -> Model:
    return compile_recipe(read_text(path), seed=seed, source=str(path), on_warning=on_warning)


def compile_recipe(text: str, *, seed: int = 0, source: str = "<recipe>", on_warning: OnWarning = None) -> Model:
    """The model that a recipe describes. The same text and seed give the same model."""
    warnings: list[tuple[int, str]] = []

    def located(at: int, message: object) -> str:
        line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
        return f"{source}:{line}:{column}: {message}"

    try:
        model = _compile(parse(text), seed, lambda at, message: warnings.append((at, message)))
    except RecipeError as error:
        raise CircleError(located(error.at, error)) from None
    if on_warning:
        for warning in warnings[:_MOST_WARNINGS]:
            on_warning(located(*warning))
    return model


def _compile(root: Message, seed: int, warn: Warn) -> Model:
    root.only(_MODEL_FIELDS, "a recipe")
    if not root.fields.keys() & {"operand", "operation", "name"}:
        raise RecipeError(0, "the recipe has no operand and no operation")
    blocks = [root, *(inner.only(_GRAPH_FIELDS, "a graph") for inner in root.messages("graph"))]
    graphs = [_GraphText(message, number, warn) for number, message in enumerate(blocks)]
    model = Model([each.graph for each in graphs], external_buffers=flag(root, "ext_offset"))
    if "description" in root.fields:
        model.description = root.text("description") or None
    if version := root.word("model_version"):
        model.version = read_int(version, "I")
    for entry in root.messages("metadata"):
        name = entry.only(("name", "data"), "metadata").required("name", "metadata").text
        model.metadata.append(Metadata(name, Buffer(name_bytes(entry.text("data") or ""))))
    model.signatures = [_signature(message, graphs) for message in root.messages("signature_def")]
    _fill(graphs, Fillers(seed, warn))
    for each in graphs:
        each.check_calls(len(graphs))
    for finding in structure_findings(model):
        raise RecipeError(0, finding.describe())
    for index in model.callers_first()[::-1]:
        graphs[index].infer(model)
    for each in graphs:
        each.apply_stored_names()
    return model


def _fill(graphs: list[_GraphText], fillers: Fillers) -> None:
    operands = [(each.number, tensor, message) for each in graphs for tensor, message in each.operands.items()]
    for _, tensor, message in operands:
        if "filler" in message.fields:
            fillers.reserve(tensor, message.positions["filler"])
    shared: dict[str, Buffer | None] = {}
    for number, tensor, message in operands:
        filler, label = message.message("filler"), message.word("buffer")
        if filler:
            fillers.fill(tensor, filler, number, make_sparse=flag(message, "make_sparse"))
        if label and bool(filler) == (label.text in shared):
            raise RecipeError(
                label.at, f"the first operand with buffer '{label.text}', and no other, must have a filler"
            )
        if label:
            tensor.buffer = shared.setdefault(label.text, tensor.buffer)


def _signature(message: Message, graphs: list[_GraphText]) -> Signature:
    message.only(("inputs", "outputs", "signature_key", "subgraph_index", "deprecated_tag"), "a signature")
    word = message.word("subgraph_index")
    text = graphs[_index(word, len(graphs), "subgraph") if word else 0]
    tensors = text.graph.tensors

    def entry(inner: Message) -> tuple[str, Tensor]:
        inner.only(("name", "tensor", "tensor_index"), "a signature's entry")
        name, index = inner.required("name", "a signature's entry"), inner.word("tensor_index")
        tensor = inner.word("tensor") or name
        return name.text, tensors[_index(index, len(tensors), "tensor")] if index else text.tensor_named(tensor)

    inputs, outputs = ([*map(entry, message.messages(side))] for side in ("inputs", "outputs"))
    return Signature(message.text("signature_key"), text.graph, inputs, outputs, message.text("deprecated_tag"))


def _index(word: Word, count: int, noun: str) -> int:
    if not 0 <= (index := read_int(word)) < count:
        raise RecipeError(word.at, f"{noun} index {index} is out of range: there are {count}")
    return index


class _GraphText:
    """One graph, and the blocks that its parts came from."""

    def __init__(self, message: Message, number: int, warn: Warn) -> None:
        self.number, self._warn = number, warn
        name = message.text("name")
        self.graph = Graph(name if name is not None else f"sub_{number}" if number else "main")
        self.operands: dict[Tensor, Message] = {}
        self._by_name: dict[str, Tensor] = {}
        self._operations: dict[Operator, Message] = {}
        if word := message.word("data_format"):
            self.graph.data_format = read_enum(word, schema.DataFormat)
        if word := message.word("debug_metadata_index"):
            self.graph.debug_metadata_index = read_int(word)
        self._declare(message)
        self.graph.set_interface(*([*map(self.tensor_named, message.words(side))] for side in ("input", "output")))
        for inner in message.messages("operation"):
            self._add(read_operation(inner, self.tensor_named, warn), inner)

    def _declare(self, message: Message) -> None:
        for inner in message.messages("operand"):
            tensor = self.graph.add_tensor(read_operand(inner))
            if tensor.name in self._by_name:
                raise RecipeError(inner.required("name", "").at, f"there is already an operand named '{tensor.name}'")
            self._by_name[tensor.name], self.operands[tensor] = tensor, inner
        for inner in message.messages("operation"):
            for word in inner.words("output"):
                if word.text and word.text not in self._by_name:
                    self._by_name[word.text] = self.graph.add_tensor(Tensor(word.text))
        tensors = self.graph.tensors
        for tensor, inner in self.operands.items():
            details = tensor.quantization and tensor.quantization.details
            if isinstance(details, schema.BlockwiseQuantization):
                words = [
                    Word(str(i), inner.positions["blockwise_quant"]) for i in (details.scales, details.zero_points)
                ]
                tensor.block_parameters = tuple(
                    None if w.text == "-1" else tensors[_index(w, len(tensors), "tensor")] for w in words
                )

    def tensor_named(self, word: Word) -> Tensor:
        if word.text not in self._by_name:
            raise RecipeError(word.at, f"unknown operand '{word.text}'{suggestion(word.text, self._by_name)}")
        return self._by_name[word.text]

    def _add(self, op: Operator, message: Message) -> None:
        for position, (tensor, word) in enumerate(zip(op.outputs, message.words("output"), strict=True)):
            if tensor.producer or tensor.is_input or tensor in op.outputs[:position]:
                role = "an input of the graph" if tensor.is_input else "produced by another operation"
                raise RecipeError(word.at, f"'{tensor.name}' is already {role}")
        self._operations[self.graph.add_operator(op)] = message

    def check_calls(self, graph_count: int) -> None:
        for op, message in self._operations.items():
            for index in op.subgraphs:
                _index(Word(str(index), message.at), graph_count, "subgraph")

    def _is_given(self, tensor: Tensor, *fields: str) -> bool:
        return tensor in self.operands and any(name in self.operands[tensor].fields for name in fields)

    def infer(self, model: Model) -> None:
        """Work out the types and shapes that were left out, and question those that cannot be right."""
        inference, specs = Inference(model), Specs()
        self.graph.sort()
        for op in self.graph.operators:
            at = self._operations[op].at
            try:
                self._infer_types(op, model)
                self._infer_shapes(op, inference.outputs(op, specs), specs)
            except CircleError as error:
                problem = f"{op.kind} '{op.name}': {error}"
                if not all(self._is_given(t, "type") for t in op.outputs):
                    raise RecipeError(at, problem) from None
                self._warn(at, problem)  # ONE compiles such recipes, and some of its tests need them.

    def _infer_types(self, op: Operator, model: Model) -> None:
        declaration = declaration_of(op)
        results = model.graphs[op.subgraphs[-1]].outputs if op.subgraphs and declaration else ()
        for index, tensor in enumerate(op.outputs):
            if self._is_given(tensor, "type"):
                continue
            dtype = results[index].dtype if index < len(results) else inferred_type(op, index)
            if dtype is None or (op.opcode is Opcode.CAST and "cast_options" not in self._operations[op].fields):
                raise CircleError(f"the type of '{tensor.name}' cannot be inferred; declare it")
            tensor.dtype = dtype
            data = declaration.inputs_in_role(op, "TF") if declaration else []
            if data and data[0].is_quantized and data[0].dtype is dtype and not tensor.quantization:
                if op.opcode in (Opcode.GATHER, Opcode.EMBEDDING_LOOKUP) and data[0].is_constant:
                    tensor.dtype = TensorType.FLOAT32
                elif declaration and declaration.values == "moved":
                    tensor.quantization = data[0].quantization
                else:
                    raise CircleError(f"the quantization of '{tensor.name}' cannot be inferred; declare it")

    def _infer_shapes(self, op: Operator, inferred: list[Spec], specs: Specs) -> None:
        for tensor, spec in zip(op.outputs, inferred, strict=True):
            if not self._is_given(tensor, "shape", "shape_signature"):
                if spec.known_shape is None or (op.opcode is Opcode.RESHAPE and len(op.inputs) == 1 and not op.options):
                    raise CircleError(f"the shape of '{tensor.name}' cannot be inferred; declare it")
                if any(size and size >> 31 for size in spec.shape):
                    raise CircleError(f"the shape {shape_text(spec.shape)} is too large to store")
                tensor.shape, tensor.stored_shape = spec.shape, None
            elif tensor.shape and spec.known_shape is not None and not compatible(spec.shape, tensor.shape):
                wrong = f"'{tensor.name}' is declared {shape_text(tensor.shape)}, and is {shape_text(spec.shape)}"
                self._warn(self.operands[tensor].at, wrong)
            is_as_good = spec.known_shape is not None and (
                None not in spec.shape or not self._is_given(tensor, "shape")
            )
            if is_as_good or not tensor.shape:
                specs[tensor] = spec

    def apply_stored_names(self) -> None:
        for tensor, message in self.operands.items():
            if "stored_name" in message.fields:
                tensor.name = message.text("stored_name") or ""
