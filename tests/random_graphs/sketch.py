"""A graph while steps add to it."""

import random
from dataclasses import dataclass, field

import numpy as np

import circle
from random_graphs.dimensions import RUNS, Unknown, broadcast, element_counts, is_known, known_or, shape_in

MOST_RANK = 5
MOST_ELEMENTS = 2000
ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")
# These only move or choose elements, so every runtime gives the same bits.
_EXACT = {
    *("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "PACK", "UNPACK", "CONCATENATION", "SPLIT", "SPLIT_V"),
    *("SLICE", "STRIDED_SLICE", "GATHER", "REVERSE_V2", "TILE", "BROADCAST_TO", "NEG", "ABS", "CAST"),
}


class UnsuitableError(Exception):
    """The step cannot go on with what it drew. The operators that it has added stay, as dead code."""


@dataclass(eq=False)
class Value:
    """A tensor, and the truth about it, of which the model may state less."""

    tensor: circle.Tensor
    shape: tuple
    exact: bool
    # It comes from an input of unknown rank, so the model states no shape for it.
    unranked: bool = False

    @property
    def dtype(self):
        return self.tensor.dtype.name

    @property
    def rank(self):
        return len(self.shape)


@dataclass
class Draft:
    """What all graphs of one model share."""

    # For the inputs' values, the slips, and all else that differs when a step is repeated.
    chance: random.Random
    unknowns: list[Unknown]
    graphs: list[circle.Graph] = field(default_factory=list)
    # Each input's array in each run.
    feeds: dict[circle.Tensor, list[np.ndarray]] = field(default_factory=dict)
    buffers: dict[bytes, object] = field(default_factory=dict)
    weights: dict[tuple, np.ndarray] = field(default_factory=dict)
    # For each shape, the subgraph that initializes the latest variable of it.
    variables: dict[tuple, int] = field(default_factory=dict)
    has_state: bool = False


def _draw(chance, shape, dtype):
    numbers = np.random.default_rng(chance.getrandbits(32))
    if dtype == "BOOL":
        return np.asarray(numbers.random(shape) < 0.5)
    if dtype == "FLOAT32":
        return np.asarray(numbers.standard_normal(shape, np.float32))
    return np.asarray(numbers.integers(-5, 6, shape, dtype.lower()))


class Sketch:
    """One graph. `parameters` are the values that a caller passes; an entry point has none, and gains inputs."""

    def __init__(self, draft, parameters=None, depth=0):
        self.draft = draft
        self.depth = depth
        self.index = len(draft.graphs)
        self.build = circle.GraphBuilder(f"graph{self.index}")
        draft.graphs.append(self.build.graph)
        # For a step's structure: a repeated step draws the same from it.
        self.random = random.Random(draft.chance.getrandbits(32))
        self.is_entry = parameters is None
        self.values = []
        self.outputs = []
        self.parameters = [self._declare(each.shape, each.dtype, each.unranked) for each in parameters or ()]
        self.pool = list(self.parameters)

    # Choices

    def maybe(self, probability=0.5):
        return self.random.random() < probability

    def choose(self, *choices):
        return self.random.choice(choices)

    def slip(self, right, *wrong):
        """Mostly `right`. Now and then one of the others, which makes a near miss of the pattern."""
        return self.draft.chance.choice(wrong) if self.draft.chance.random() < 0.08 else right

    def spell_axis(self, axis, rank):
        return self.choose(axis % rank, axis % rank - rank)

    def dimension(self):
        if self.draft.unknowns and self.maybe(0.25):
            return self.choose(*self.draft.unknowns)
        return self.choose(1, 1, 2, 2, 3, 4, 4, 6, 8)

    # Sources

    def pick(self, fits=lambda shape: True, dtype="FLOAT32", exact=False):
        """An earlier result whose shape fits, or else a new operand."""
        suitable = [v for v in self.pool if v.dtype == dtype and fits(v.shape) and (v.exact or not exact)]
        if suitable and (self.maybe(0.8) or not self.is_entry):
            return self.choose(*suitable, *suitable[-1:] * 3)
        for _ in range(200):
            shape = tuple(self.dimension() for _ in range(self.choose(0, 1, 2, 2, 3, 3, 4, 4, 5)))
            if fits(shape) and max(element_counts(shape)) <= MOST_ELEMENTS // 8:
                return self.operand(shape, dtype, constant=0.1)
        raise UnsuitableError

    def operand(self, shape, dtype="FLOAT32", constant=0.3):
        """A new value of just this shape: a constant with that probability, or else an input."""
        if is_known(*shape) and (self.maybe(constant) or not self.is_entry):
            return self.constant(self.numbers(shape, dtype))
        return self.input(shape, dtype)

    def partner(self, shape, dtype="FLOAT32"):
        """A new value that broadcasts to this shape."""
        kept = shape[self.choose(0, self.random.randint(0, len(shape))) :]
        narrowed = tuple(self.choose(dimension, dimension, 1) for dimension in kept)
        if self.is_entry and self.maybe():
            return self.input(narrowed, dtype)
        return self.constant(self.numbers(known_or(1, narrowed), dtype))

    def input(self, shape, dtype="FLOAT32", arrays=None, unranked=False):
        """A new input, with `arrays` or random ones as its values in the runs."""
        if not self.is_entry:
            raise UnsuitableError
        value = self._declare(tuple(shape), dtype, unranked)
        value.exact = True
        self.draft.feeds[value.tensor] = arrays or [_draw(self.draft.chance, shape_in(r, shape), dtype) for r in RUNS]
        return value

    def numbers(self, shape, dtype="FLOAT32"):
        """Random numbers, which are often those that the model has already."""
        key = (tuple(shape), dtype)
        if key not in self.draft.weights or self.draft.chance.random() < 0.5:
            self.draft.weights[key] = _draw(self.draft.chance, shape, dtype)
        return self.draft.weights[key]

    def stored(self, array, quantization=None):
        """A constant tensor, which may share its buffer with an equal one in any graph."""
        tensor = self.build.constant(array)
        tensor.quantization = quantization
        if array.size and self.draft.chance.random() < 0.5:
            tensor.buffer = self.draft.buffers.setdefault(array.tobytes(), tensor.buffer)
        return Value(tensor, array.shape, exact=True)

    def constant(self, values, dtype=None):
        """A value that is the same in every run: stored, or now and then computed from stored ones."""
        array = np.asarray(values)
        if dtype is not None:
            array = array.astype(dtype.lower())
        elif not isinstance(values, np.ndarray | np.generic):
            array = array.astype(
                {"f": np.float32 if array.size else np.int32, "i": np.int32, "b": bool}[array.dtype.kind]
            )
        if array.dtype not in (np.float32, np.int32) or not array.size or not self.maybe(0.08):
            return self.stored(array)
        form = self.choose("NEG", "RESHAPE", "MUL" if array.dtype == np.float32 else "ADD")
        operands = {
            "NEG": [-array],
            "RESHAPE": [array.reshape(1, -1), np.array(array.shape, np.int32)],
            "MUL": [array * 2, np.float32(0.5)],
            "ADD": [array - 1, np.int32(1)],
        }[form]
        (result,) = self._add(form, [self.stored(np.asarray(each)) for each in operands], [array.shape])
        result.exact = True
        return result

    # Operators

    def op(self, opcode, *inputs, shape=None, dtype=None, **options):
        """Add an operator. Its shape is by default the broadcast of its operands, and its type that of the first."""
        operands = self._operands(inputs)
        if shape is None:
            shape = broadcast(*(operand.shape for operand in operands if operand))
        return self.multi_op(opcode, *operands, shapes=[shape], dtypes=dtype and [dtype], **options)[0]

    def multi_op(self, opcode, *inputs, shapes, dtypes=None, **options):
        """Add an operator. Now and then it gains what must stop a rewrite: an activation, or another reader."""
        chance = self.draft.chance
        operands = self._operands(inputs)
        is_arithmetic = opcode in ("ADD", "SUB", "MUL", "DIV") and operands[0].dtype == "FLOAT32"
        if is_arithmetic and chance.random() < 0.02:
            options.setdefault("fused_activation_function", chance.choice(ACTIVATIONS))
        results = self._add(opcode, operands, shapes, dtypes, **options)
        for result in results:
            if result.dtype == "FLOAT32" and chance.random() < 0.03:
                self.outputs.append(chance.choice([result, *self._add("NEG", [result], [result.shape])]))
        return results

    def custom(self, code, x):
        """Add an elementwise custom operator."""
        result = self.op("CUSTOM", x)
        result.tensor.producer.custom_code = code
        return result

    def _operands(self, inputs):
        return [each if each is None or isinstance(each, Value) else self.constant(each) for each in inputs]

    def _add(self, opcode, operands, shapes, dtypes=None, **options):
        if any(len(shape) > MOST_RANK or max(element_counts(shape)) > MOST_ELEMENTS for shape in shapes):
            raise UnsuitableError
        present = [operand for operand in operands if operand]
        unranked = any(operand.unranked for operand in present)
        dtypes = dtypes or [present[0].dtype for _ in shapes]
        like = [_template(shape, dtype, unranked) for shape, dtype in zip(shapes, dtypes, strict=True)]
        inputs = [operand and operand.tensor for operand in operands]
        tensors = self.build.multi_op(opcode, *inputs, like=like, **options)
        exact = opcode in _EXACT and all(operand.exact for operand in present)
        results = [
            Value(tensor, tuple(shape), exact or dtype != "FLOAT32", unranked)
            for tensor, shape, dtype in zip(tensors, shapes, dtypes, strict=True)
        ]
        self.values += results
        return results

    def effect(self, opcode, *inputs, options=None):
        """Add an operator that has no result."""
        self.build.graph.add_operator(
            circle.Operator(circle.Opcode[opcode], tuple(v.tensor for v in inputs), (), options)
        )

    def _declare(self, shape, dtype, unranked):
        name = f"x{self.index}_{len(self.build.graph.inputs)}"
        tensor = self.build.input(name, () if unranked else known_or(None, shape), dtype)
        tensor.has_rank = not unranked
        if unranked:
            tensor.stored_shape = (None, None)
        self.values.append(Value(tensor, shape, exact=False, unranked=unranked))
        return self.values[-1]


def _template(shape, dtype, unranked):
    tensor = circle.Tensor("", circle.TensorType[dtype], () if unranked else known_or(None, shape))
    tensor.has_rank = not unranked
    return tensor
