"""Each limit that we state for onert, measured on onert."""


import numpy as np
import pytest
from runtimes import needs_onert, on_onert
from sketches import single
from support import LLAMA, cli, each_shared, errors, normal, run, stored_values, values_path

import circle
from circle.analysis.shapes import ModelShapes
from circle.targets.onert import ONERT
from circle.targets.onert.limits import OPCODES

ROW, ROWS = (1, 1, 1, 8), (1, 1, 3, 8)
X = (2, 2, 3, 8)
CASES = [
    ("ROPE", [X, ROW, ROW], {}),
    ("ROPE", [X, ROW, ROW], {"mode": "GPT_J"}),
    ("ROPE", [X, ROWS, ROW], {}),
    ("ROPE", [X, ROWS, (3, 8)], {}),
    ("ROPE", [(1, *X), ROWS, ROWS], {}),
    ("ROPE", [X, (1, 1, 1, 1), ROW], {}),
    ("RMS_NORM", [X, normal(8)], {"epsilon": 1e-5}),
    ("RMS_NORM", [(3, 8), normal(8)], {"epsilon": 1e-5}),
    ("RMS_NORM", [X, normal(1, 8)], {"epsilon": 1e-5}),
    ("RMS_NORM", [normal(*X) * 1e-3, (8,)], {"epsilon": 0}),
    ("BATCH_MATMUL", [X, (2, 1, 5, 8)], {"adjoint_rhs": True}),
    ("BATCH_MATMUL", [(1, *X), (8, 2)], {}),
    ("BATCH_MATMUL", [normal(2, 3), (3, 2)], {}),
    ("FULLY_CONNECTED", [(8,), normal(2, 8), None], {}),
    ("FULLY_CONNECTED", [X, normal(2, 8), None], {"fused_activation_function": "TANH"}),
    *((opcode, [X, X], {"fused_activation_function": "TANH"}) for opcode in ("ADD", "SUB", "MUL", "DIV")),
    ("CONCATENATION", [X, X], {"fused_activation_function": "RELU"}),
    ("SELECT_V2", [np.arange(8) < 4, (2, *X), (2, *X)], {}),
    *(
        (opcode, [np.arange(4) < 2, values, values * 2], {})
        for opcode in ("SELECT", "SELECT_V2")
        for values in (normal(4), np.arange(4, dtype=np.int32))
    ),
    ("RESHAPE", [X], {"new_shape": [12, 8]}),
    ("REVERSE_V2", [X, [3]], {}),
    ("REVERSE_V2", [X, [1, 3]], {}),
    *(("PAD", [X, np.ones((4, 2), dtype)], {}) for dtype in (np.int32, np.int64)),
    ("PADV2", [X, np.ones((4, 2), np.int64), normal(1)], {}),
    ("RELU_N1_TO_1", [X], {}),
    ("ADD", [X, X], {"fused_activation_function": "RELU_N1_TO_1"}),
    ("SLICE", [(1, *X), [0, 0, 0, 0, 4], [1, 2, 2, 3, 4]], {}),
    ("SPLIT_V", [X, [3, 5], 3], {"num_splits": 2}),
    ("SUM", [(1, *X), [4]], {}),
    ("REDUCE_MAX", [(1, *X), [4]], {}),
    ("GATHER_ND", [X, [[0, 1]]], {}),
    ("EMBEDDING_LOOKUP", [[0, 1], X], {}),
    ("INSTANCE_NORM", [X, normal(8), normal(8)], {"epsilon": 1e-5}),
]


@needs_onert
@pytest.mark.parametrize(("opcode", "operands", "options"), CASES, ids=[case[0] for case in CASES])
def test_the_verdict_is_what_onert_does(opcode, operands, options):
    model, inputs = single(opcode, *operands, **options)
    verdict = ONERT.judge(model.graph.operators[0], ModelShapes(model))
    predicted = "MATCH" if verdict is None else "WRONG" if verdict.is_wrong else "REFUSED"
    assert on_onert(model, inputs, run(model, inputs)) == predicted


def needs_an_opcode_that_onert_lacks(path):
    if not values_path(path).exists() or all(op.opcode in OPCODES for op in circle.load(path).all_operators()):
        return False
    return all(value.dtype.name in ("float32", "int32") for side in stored_values(path) for value in side)


@needs_onert
@each_shared("one-suite/recipes/*/expected.circle", where=needs_an_opcode_that_onert_lacks)
def test_onert_refuses_the_opcodes_that_we_say_it_lacks(path):
    model = circle.load(path)
    assert any("onert has no" in error for error in errors(model, target="onert"))
    assert on_onert(model, *stored_values(path)) == "REFUSED"


@needs_onert
def test_onert_does_not_read_external_buffers(tmp_path):
    result = cli("circle2circle", "--external-buffers", "--target", "onert", LLAMA, tmp_path / "external.circle")
    assert "onert does not read weights that lie after the flatbuffer" in result.stderr
    assert on_onert(circle.load(tmp_path / "external.circle"), *stored_values(LLAMA)) == "CRASHED"
