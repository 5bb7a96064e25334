"""What `--target` promises for IF and WHILE. Each model first fails on the runtime, and then gives NumPy's values."""

import numpy as np
import pytest
from runtimes import needs_onert
from support import errors, kinds, normal

import circle
from circle.runtime.runners import CrashedError, RefusedError, open_runner

SHAPE = (2, 3)
X = normal(*SHAPE)
Y = normal(*SHAPE, seed=1)
YES = np.array([True])
NO = np.array([False])
REPAIRS = [[], ["O1"]]


def subgraph(parameters, body):
    build = circle.GraphBuilder()
    inputs = [build.input(f"p{number}", tensor.shape, tensor.dtype) for number, tensor in enumerate(parameters)]
    return build.finish(body(build, *inputs))


def applying(opcode):
    return lambda build, *values: [build.op(opcode, value) for value in values]


def of_any_length(tensor):
    return tensor.copy(shape=(None, *tensor.shape[1:]), buffer=None)


def choice(build, condition, values, like=None):
    """An IF whose branches are the subgraphs 1 and 2."""
    return build.multi_op("IF", condition, *values, like=like or values, then_subgraph_index=1, else_subgraph_index=2)


def loop(step):
    """A model that takes (x, y) to `step(build, x, y)` as often as its first input says."""
    build = circle.GraphBuilder()
    turns = build.input("turns", (1,), "INT32")
    values = [build.constant(np.int32([0])), turns, build.input("x", SHAPE), build.input("y", SHAPE)]
    condition = subgraph(values, lambda inner, i, n, *_: [inner.op("LESS", i, n)])
    body = subgraph(values, lambda inner, i, n, x, y: [inner.op("ADD", i, 1), n, *step(inner, x, y)])
    results = build.multi_op("WHILE", *values, like=values, cond_subgraph_index=1, body_subgraph_index=2)
    return build.model(results[2:], [condition, body])


def is_right(model, runtime, runs):
    """`runs` pairs the inputs with the expected outputs, for one session."""
    try:
        with open_runner(model, runtime, threads=1) as runner:
            results = [runner.run(inputs) for inputs, _ in runs]
    except (RefusedError, CrashedError, ValueError):
        return False
    pairs = [
        pair for outputs, (_, wanted) in zip(results, runs, strict=True) for pair in zip(outputs, wanted, strict=True)
    ]
    return all(got.shape == wanted.shape and np.allclose(got, wanted, atol=1e-5) for got, wanted in pairs)


def assert_is_named_and_repaired(model, runtime, runs, cause, passes):
    assert not is_right(model, runtime, runs)
    assert cause in "\n".join(errors(model, target=runtime))
    assert circle.optimize(model, passes, target=runtime).warnings == []
    assert errors(model, target=runtime) == []
    assert is_right(model, runtime, runs)
    assert circle.optimize(model, passes, target=runtime).changes == {}


def choice_after_another_reader(shape, *, is_computed_twice=False):
    """The condition is computed from the argument, in steps that may take its memory."""
    build = circle.GraphBuilder()
    x = build.input("x", shape)
    argument = build.op("TANH", x)
    other = build.op("TANH", x) if is_computed_twice else argument
    total = build.op("SUM", build.op("EXP", build.op("SIN", build.op("COS", other))), [0, 1])
    results = choice(build, build.op("GREATER", total, 0.0), [argument])
    return build.model(results, [subgraph([x], applying("NEG")), subgraph([x], applying("ABS"))])


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
@pytest.mark.parametrize("shape", [SHAPE, (None, 3), (None, None)])
def test_an_argument_outlives_its_other_readers(shape, passes):
    model = choice_after_another_reader(shape)
    assert_is_named_and_repaired(model, "onert", [([X], [-np.tanh(X)])], "may overwrite", passes)


@needs_onert
def test_with_no_target_no_pass_leaves_an_argument_to_be_overwritten():
    model = choice_after_another_reader(SHAPE, is_computed_twice=True)
    assert errors(model, target="onert") == []
    report = circle.optimize(model)
    assert kinds(model).count("TANH") == 1
    assert report.warnings == []
    assert is_right(model, "onert", [([X], [-np.tanh(X)])])
    assert circle.optimize(model).changes == {}


def test_with_no_target_an_argument_that_was_at_risk_before_is_only_warned_of():
    model = choice_after_another_reader(SHAPE)
    report = circle.optimize(model)
    assert report.changes == {}
    assert "may overwrite" in report.warnings[0]


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
@pytest.mark.parametrize("is_called", [True, False])
def test_constants_that_are_both_read_and_passed_on_stay_apart(is_called, passes):
    build = circle.GraphBuilder()
    x = build.input("x", SHAPE)
    constants = [build.constant(X), build.constant(Y)]
    sums = [build.op("ADD", x, constant) for constant in constants]
    if is_called:
        branches = [subgraph(constants, applying("NEG")), subgraph(constants, applying("ABS"))]
        model = build.model([*sums, *choice(build, YES, constants)], branches)
    else:
        model = build.model([*sums, *constants])
    sign = -1 if is_called else 1
    assert_is_named_and_repaired(model, "onert", [([X], [X + X, X + Y, sign * X, sign * Y])], "mix up", passes)


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
def test_branches_may_give_results_of_different_sizes(passes):
    build = circle.GraphBuilder()
    condition = build.input("condition", (1,), "BOOL")
    x = build.input("x", SHAPE)
    (result,) = choice(build, condition, [x], like=[of_any_length(x)])
    doubling = subgraph([x], lambda inner, x: [inner.op("CONCATENATION", x, x)])
    model = build.model([build.op("NEG", result)], [doubling, subgraph([x], applying("ABS"))])
    runs = [([YES, X], [-np.vstack([X, X])]), ([NO, X], [-abs(X)])] * 2
    assert_is_named_and_repaired(model, "onert", runs, "size a result differently", passes)


@needs_onert
def test_branches_that_keep_an_unknown_size_need_no_repair():
    build = circle.GraphBuilder()
    condition = build.input("condition", (1,), "BOOL")
    x = build.input("x", (None, 3))
    model = build.model(choice(build, condition, [x]), [subgraph([x], applying("NEG")), subgraph([x], applying("ABS"))])
    assert errors(model, target="onert") == []
    assert circle.optimize(model, target="onert").changes == {}
    assert is_right(model, "onert", [([YES, X], [-X]), ([NO, X[:1]], [abs(X[:1])])])


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
def test_two_calls_of_one_subgraph_keep_their_own_sizes(passes):
    build = circle.GraphBuilder()
    values = [build.input("x", SHAPE), build.input("y", (1, 3))]
    results = [build.op("NEG", choice(build, YES, [value])[0]) for value in values]
    parameters = [of_any_length(values[0])]
    model = build.model(results, [subgraph(parameters, applying("TANH")), subgraph(parameters, applying("ABS"))])
    runs = [([X, Y[:1]], [-np.tanh(X), -np.tanh(Y[:1])])]
    assert_is_named_and_repaired(model, "onert", runs, "another call", passes)


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
def test_a_loop_may_make_no_turn(passes):
    model = loop(lambda build, x, y: [build.op("ADD", x, y), y])
    runs = [([np.int32([turns]), X, Y], [X + turns * Y, Y]) for turns in [*[0] * 10, 3, 0, 1]]
    assert_is_named_and_repaired(model, "onert", runs, "makes no turn", passes)


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
def test_a_loop_may_compute_the_size_of_its_value(passes):
    build = circle.GraphBuilder()
    start = build.constant(np.int32([0]))
    x = build.input("x", SHAPE)
    like = [start, of_any_length(x)]
    condition = subgraph(like, lambda inner, i, _: [inner.op("LESS", i, 2)])

    def step(inner, i, x):
        longer = inner.op("CONCATENATION", x, x)
        return [inner.op("ADD", i, 1), inner.op("RESHAPE", longer, inner.op("SHAPE", longer, out_type="INT32"))]

    body = subgraph(like, step)
    _, result = build.multi_op("WHILE", start, x, like=like, cond_subgraph_index=1, body_subgraph_index=2)
    model = build.model([build.op("SUM", result, [0])], [condition, body])
    assert_is_named_and_repaired(model, "onert", [([X], [4 * X.sum(0)])] * 2, "stored as unknown", passes)


@needs_onert
@pytest.mark.parametrize("passes", REPAIRS)
def test_a_subgraph_that_nothing_calls_goes_only_if_it_keeps_onert_from_loading(passes):
    build = circle.GraphBuilder()
    x = build.input("x", SHAPE)
    model = build.model([build.op("NEG", x)], [subgraph([of_any_length(x)], lambda _, x: [x])])
    assert circle.optimize(model, passes).changes == {}
    assert_is_named_and_repaired(model, "onert", [([X], [-X])], "nothing calls", passes)


def test_a_subgraph_that_a_repair_has_replaced_is_removed():
    model = loop(lambda build, x, y: [x, y])
    condition = model.graphs[1]
    circle.optimize(model, [], target="onert")
    assert condition not in model.graphs


@pytest.mark.parametrize("passes", REPAIRS)
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda build, x, y: [y, x], [Y, X]),
        (lambda build, x, y: [build.op("ADD", x, y), x], [3 * X + 2 * Y, 2 * X + Y]),
    ],
)
def test_a_loop_may_give_an_input_back_in_a_later_place(step, expected, passes):
    assert_is_named_and_repaired(loop(step), "litert", [([np.int32([3]), X, Y], expected)], "later place", passes)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda build, x, y: [y, build.op("ADD", x, y)], [X + 2 * Y, 2 * X + 3 * Y]),
        (lambda build, x, y: [x, x], [X, X]),
    ],
)
def test_a_loop_that_litert_computes_rightly_is_passed(step, expected):
    model = loop(step)
    assert errors(model, target="litert") == []
    assert is_right(model, "litert", [([np.int32([3]), X, Y], expected)])


@pytest.mark.parametrize("passes", REPAIRS)
@pytest.mark.parametrize("opcode", ["IF", "STABLEHLO_COMPOSITE"])
def test_a_subgraph_may_give_one_tensor_twice(opcode, passes):
    build = circle.GraphBuilder()
    x = build.input("x", SHAPE)
    if opcode == "IF":
        results = choice(build, YES, [x], like=[x, x])
    else:
        results = build.multi_op(opcode, x, like=[x, x], decomposition_subgraph_index=1)
        call = results[0].producer
        call.options = call.options.replace(name="twice", composite_attributes=b"\x00\x00\x01\x00\x00\x24\x01")
    branches = [subgraph([x], lambda inner, x: [inner.op("NEG", x)] * 2) for _ in results[0].producer.subgraphs]
    model = build.model([build.op("SUB", results[0], build.op("TANH", results[1]))], branches)
    assert_is_named_and_repaired(model, "litert", [([X], [np.tanh(X) - X])], "one tensor twice", passes)
