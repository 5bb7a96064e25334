"""Variables, which make a second run differ from the first."""

import circle
from circle import schema
from random_graphs.dimensions import is_known
from random_graphs.growing import step
from random_graphs.idioms import reshape, weights
from random_graphs.sketch import Sketch, UnsuitableError, Value


def _handle(sketch, name):
    return sketch.op("VAR_HANDLE", shape=(), dtype="RESOURCE", container="", shared_name=name)


def _variable(sketch, shape):
    """The name of a variable that is ready for use. It may be one that another signature uses too."""
    draft = sketch.draft
    if shape not in draft.variables or sketch.maybe(0.3):
        start = Sketch(draft, parameters=[])
        draft.variables[shape] = start.index
        start.effect("ASSIGN_VARIABLE", _handle(start, f"variable{start.index}"), start.constant(start.numbers(shape)))
    index = draft.variables[shape]
    sketch.effect("CALL_ONCE", options=schema.CallOnceOptions(init_subgraph_index=index))
    return f"variable{index}"


@step(weight=1.5)
def resource_variable(sketch):
    """Two reads that look alike, with a write between them."""
    if not sketch.is_entry:
        raise UnsuitableError
    x = sketch.pick(lambda shape: is_known(*shape))
    sketch.draft.has_state = True
    name = _variable(sketch, x.shape)
    handle = _handle(sketch, name)
    before = sketch.op("READ_VARIABLE", handle, shape=x.shape, dtype=x.dtype)
    if sketch.maybe():
        handle = _handle(sketch, name)
    sketch.effect("ASSIGN_VARIABLE", handle, sketch.op("ADD", before, sketch.choose(x, 1.0)))
    after = sketch.op("READ_VARIABLE", handle, shape=x.shape, dtype=x.dtype)
    return sketch.choose([before], [after], [before, after])


def _look_at(sketch, state, form):
    if form == "RESHAPE":
        return reshape(sketch, state, state.shape)
    return sketch.op(*{"ADD": ("ADD", state, 0.0), "NEG": ("NEG", state)}[form])


@step(weight=1.5)
def variable_tensor(sketch):
    """An SVDF changes its state in place, so a copy from before is not one from after."""
    if not sketch.is_entry:
        raise UnsuitableError
    x = sketch.pick(lambda shape: len(shape) == 2 and is_known(*shape))
    sketch.draft.has_state = True
    batch, width = x.shape
    tensor = circle.Tensor(f"state{len(sketch.values)}", circle.TensorType.FLOAT32, (batch, 6))
    tensor.is_variable = True
    state = Value(tensor, tensor.shape, exact=False)
    form = sketch.choose("RESHAPE", "ADD", "NEG")
    before = _look_at(sketch, state, form)
    parameters = weights(sketch, (3, width), width), weights(sketch, (3, 2), 2), sketch.numbers((3,))
    y = sketch.op("SVDF", x, *parameters, state, shape=(batch, 3), rank=1)
    after = _look_at(sketch, state, form)
    return sketch.choose([y], [sketch.op("SUB", after, before)], [before, y, after])
