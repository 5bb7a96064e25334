"""Options, ranks and types that the stored values do not reach, against LiteRT and other peers."""

import itertools
import random

import formulas
import gguf
import ml_dtypes
import numpy as np
import pytest
from runtimes import invoke, litert, on_litert
from sketches import single
from support import assert_close, matches_litert, normal, reloaded, run

import circle
from circle import Tensor, TensorType, schema
from circle.analysis.inference import Inference
from circle.ir import arrays
from circle.ir.buffer import Buffer

BOTH = (False, True)


def ints(*shape, high=9):
    return np.random.default_rng(shape).integers(-high, high, shape, np.int32)


def windows():
    for padding, stride, dilation in itertools.product(("SAME", "VALID"), (1, 2, 3), (1, 2)):
        window = {"padding": padding, "stride_h": stride, "stride_w": 2}
        dilated = {**window, "dilation_h_factor": dilation, "fused_activation_function": "RELU6"}
        yield "CONV_2D", [(2, 9, 8, 4), normal(6, 3, 2, 4 // dilation), normal(6)], dilated
        yield "DEPTHWISE_CONV_2D", [(2, 9, 8, 3), normal(1, 3, 2, 6), normal(6)], {**dilated, "depth_multiplier": 2}
        for pool in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
            yield pool, [(1, 7, 8, 2)], {**window, "filter_height": 1 + dilation, "filter_width": 3}
        size = [2, 4 * stride - (stride > dilation), 6, 5] if padding == "SAME" else [2, 3 * stride + 3, 6, 5]
        yield "TRANSPOSE_CONV", [size, normal(5, 3, 2, 3), (2, 4, 3, 3), normal(5)], window


def options_and_ranks():
    for corners, centers in ((False, False), (True, False), (False, True)):
        for opcode, size in itertools.product(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ([7, 3], [1, 11])):
            yield opcode, [(2, 4, 5, 2), size], {"align_corners": corners, "half_pixel_centers": centers}
    for left, right in itertools.product(BOTH, BOTH):
        yield "BATCH_MATMUL", [(2, 1, 3, 3), (4, 3, 3)], {"adjoint_lhs": left, "adjoint_rhs": right}
        yield "CUMSUM", [(2, 3, 4), -2], {"exclusive": left, "reverse": right}
    for opcode, keep in itertools.product(("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), BOTH):
        yield opcode, [(2, 3, 1, 4, 2), [-1, 1, 4]], {"keep_dims": keep}
    for indices in (2, [2], [[0, 1], [2, 2]]):
        yield "GATHER", [(2, 3, 4), indices], {"axis": -2}
    for mode in ("REFLECT", "SYMMETRIC"):
        yield "MIRROR_PAD", [(3, 4), [[1, 2], [0, 3]]], {"mode": mode}
    for opcode in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        yield opcode, [ints(4, 6), np.int32([3, -2, 5, -7, 1, 4])], {}
        yield opcode, [(4, 6), (6,)], {}
    yield from [
        ("GATHER", [(2, 3, 4, 2), [[0, 3, 1], [2, 2, 0]]], {"axis": 2, "batch_dims": 1}),
        ("GATHER_ND", [(3, 4, 2), [[[0, 1]], [[2, 3]]]], {}),
        ("FULLY_CONNECTED", [(2, 3, 4), normal(5, 6), normal(5)], {}),
        ("SELECT", [np.array([True, False]), (2, 3, 2), (2, 3, 2)], {}),
        ("SELECT_V2", [np.array([True, False]), (3, 1), ()], {}),
        ("GELU", [(50,)], {"approximate": True}),
        ("SOFTMAX", [(2, 7)], {"beta": 0.3}),
        ("ROUND", [np.float32([0.5, 1.5, -2.5, 2.4])], {}),
        ("CAST", [np.float32([-1.7, 0.2, 2.9])], {"out_data_type": "INT32"}),
        ("MEAN", [ints(3, 5), [1]], {}),
        ("ONE_HOT", [[[0, 2], [-1, 5]], 3, 2.0, -1.0], {"axis": 1}),
        ("TOPK_V2", [np.float32([[1, 3, 3, 2, 1]]), 4], {}),
        ("ARG_MAX", [(2, 3, 4), [-2]], {"output_type": "INT64"}),
        ("SPLIT_V", [(2, 9), [2, -1, 3], -1], {"num_splits": 3}),
        ("UNPACK", [(3,)], {"num": 3, "axis": -1}),
        ("TILE", [(2, 1, 3), [2, 3, 1]], {}),
        ("PADV2", [(2, 3), [[1, 0], [2, 1]], 7.0], {}),
        ("FILL", [[2, 3], ()], {}),
        ("RANGE", [10, -3, -4], {}),
        ("RANGE", [0.0, 1.0, 0.1], {}),
        ("REVERSE_V2", [(2, 3, 4), [1, 2]], {}),
        ("BROADCAST_TO", [(3, 1), [2, 3, 4]], {}),
        ("BROADCAST_ARGS", [[3, 1], [2, 1, 4]], {}),
        ("SPACE_TO_BATCH_ND", [(2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]]], {}),
        ("BATCH_TO_SPACE_ND", [(12, 3, 2, 3), [2, 3], [[1, 0], [1, 1]]], {}),
        ("BATCH_TO_SPACE_ND", [(4, 3, 2), [2], [[0, 1]]], {}),
        ("DEPTH_TO_SPACE", [(2, 2, 3, 18)], {"block_size": 3}),
        ("SPACE_TO_DEPTH", [(2, 6, 3, 2)], {"block_size": 3}),
        ("DYNAMIC_UPDATE_SLICE", [(4, 5), (2, 2), [1, 9]], {}),
        ("SCATTER_ND", [[[1], [0], [1]], (3, 2), [3, 2]], {}),
        ("SEGMENT_SUM", [(4, 2), [0, 0, 1, 2]], {}),
        ("MATRIX_SET_DIAG", [(2, 3, 4), (2, 3)], {}),
        ("ATAN2", [(5,), (5,)], {}),
        ("RIGHT_SHIFT", [ints(6, high=999), np.int32([0, 1, 2, 3, 4, 31])], {}),
        ("BITWISE_XOR", [ints(6), ints(1, 6)], {}),
        ("REDUCE_ALL", [ints(4, 2) > -4, [1]], {}),
        ("FAKE_QUANT", [(40,)], {"min": -0.7, "max": 1.3, "num_bits": 5}),
    ]


CASES = [*windows(), *options_and_ranks()]


@pytest.mark.parametrize(("opcode", "operands", "options"), CASES, ids=[case[0] for case in CASES])
def test_against_litert(opcode, operands, options):
    model, inputs = single(opcode, *operands, **options)
    expected = on_litert(model, inputs)
    assert matches_litert(model, run(model, inputs), expected)
    assert [tensor.shape for tensor in model.graph.outputs] == [value.shape for value in expected]


@pytest.mark.parametrize(("opcode", "operands", "options"), CASES, ids=[case[0] for case in CASES])
def test_an_unknown_dimension_never_becomes_a_wrong_number(opcode, operands, options):
    model, _ = single(opcode, *operands, **options)
    shapes = [tensor.shape for tensor in model.graph.inputs]
    for which, shape in enumerate(shapes):
        for axis in range(len(shape)):
            blurred = [*shapes[:which], (*shape[:axis], None, *shape[axis + 1 :]), *shapes[which + 1 :]]
            specs = Inference(model).graph(model.graph, blurred)
            for output in model.graph.outputs:
                assert all(a in (None, b) for a, b in zip(specs[output].shape, output.shape, strict=True))


def test_strided_slices_against_litert():
    rng, compared = random.Random(0), 0
    for _ in range(400):
        count = rng.randint(1, 3)
        bounds = [[rng.randint(-5, 5) for _ in range(count)] for _ in range(2)]
        shrink = rng.getrandbits(count) & rng.getrandbits(count)
        strides = [1 if shrink >> i & 1 else rng.choice([1, 1, 2, -1, -2]) for i in range(count)]
        masks = {"shrink_axis_mask": shrink, "begin_mask": rng.getrandbits(count), "end_mask": rng.getrandbits(count)}
        masks[rng.choice(["ellipsis_mask", "new_axis_mask"])] = (
            1 << rng.randrange(count + 2) & ~shrink & (1 << count) - 1
        )
        try:
            model, inputs = single("STRIDED_SLICE", (4, 3, 5), *bounds, strides, **masks)
        except circle.CircleError as error:
            assert "out of range" in str(error)
            continue
        compared += 1
        assert_close(run(model, inputs), on_litert(model, inputs), 0)
    assert compared > 300


def lstm(*, cifg, peephole, projection, norm, time_major):
    build, cells, width = circle.GraphBuilder(), 5, 3
    outputs = 4 if projection else cells
    seeds = itertools.count()

    def group(*shape, count=4, present=True):
        values = [normal(*shape, seed=next(seeds)) * 0.5 if present else None for _ in range(count)]
        return [None if cifg else values[0], *values[1:]]

    state = [Tensor(name, shape=(2, size), is_variable=True) for name, size in (("output", outputs), ("cell", cells))]
    operands = [*group(cells, width), *group(cells, outputs), *group(cells, count=3, present=peephole), *group(cells)]
    operands += [
        *([normal(outputs, cells), normal(outputs)] if projection else [None, None]),
        *state,
        *group(cells, present=norm),
    ]
    x = build.input("x", (6, 2, width) if time_major else (2, 6, width))
    options = {"fused_activation_function": "TANH", "cell_clip": 0.8, "proj_clip": 1.5, "time_major": time_major}
    return build.model([build.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, **options)])


@pytest.mark.parametrize("features", [*itertools.product(BOTH, repeat=5)])
def test_lstm_variants_and_their_state(features):
    model = lstm(**dict(zip(("cifg", "peephole", "projection", "norm", "time_major"), features, strict=True)))
    inputs, ours, theirs = [normal(*model.graph.inputs[0].shape)], circle.Interpreter(model), litert(model)
    first = invoke(theirs, inputs)
    theirs.set_tensor(theirs.get_input_details()[0]["index"], inputs[0])
    theirs.invoke()
    assert_close(ours.run(inputs), first)
    assert_close(ours.run(inputs), [theirs.get_tensor(theirs.get_output_details()[0]["index"])])
    ours.reset()
    assert_close(ours.run(inputs), first)


def quantized(tensor, scale, zero=0, axis=0):
    scales = np.ravel(scale)
    tensor.quantization = schema.QuantizationParameters(
        scale=scales, zero_point=[zero] * len(scales), quantized_dimension=axis
    )
    return tensor


@pytest.mark.parametrize("dtype", ["INT8", "UINT8", "INT16"])
@pytest.mark.parametrize(
    "opcode",
    ["ADD", "SUB", "MUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MEAN", "PAD", "TRANSPOSE", "QUANTIZE"],
)
def test_quantized_operators_against_litert(opcode, dtype):
    step, zero = {"INT8": (1 / 32, -9), "UINT8": (1 / 32, 121), "INT16": (1 / 8192, 0)}[dtype]
    build = circle.GraphBuilder()
    x = quantized(build.input("x", (1, 5, 5, 4), dtype), step, zero)
    operands, options, result_step = [x], {"fused_activation_function": "RELU"}, step * 2.3
    if opcode in ("MEAN", "PAD", "TRANSPOSE", "QUANTIZE"):
        operands += {"MEAN": [[1]], "PAD": [[[0, 0], [1, 2], [0, 1], [0, 0]]], "TRANSPOSE": [[0, 3, 1, 2]]}.get(
            opcode, []
        )
        options, result_step = {}, step if opcode in ("PAD", "TRANSPOSE") else result_step
    elif opcode in ("ADD", "SUB", "MUL"):
        operands.append(quantized(build.input("y", (5, 1), dtype), step * 0.7, zero))
    else:
        shape, axis = {
            "CONV_2D": ((4, 2, 2, 4), 0),
            "DEPTHWISE_CONV_2D": ((1, 2, 2, 4), 3),
            "FULLY_CONNECTED": ((4, 20), 0),
        }[opcode]
        unsigned = dtype == "UINT8"
        scales = np.float32([0.004] if unsigned else [0.004, 0.002, 0.001, 0.003])
        weights = build.constant(ints(*shape, high=127) + 128 * unsigned, "UINT8" if unsigned else "INT8")
        bias = build.constant(ints(4, high=999), "INT64" if dtype == "INT16" else "INT32")
        operands += [quantized(weights, scales, 128 * unsigned, axis), quantized(bias, scales * step)]
        options |= {} if opcode == "FULLY_CONNECTED" else {"stride_h": 1, "stride_w": 1}
        options |= {"depth_multiplier": 1} if axis else {}
    y = build.op(opcode, *operands, like=x if opcode == "QUANTIZE" else None, **options)
    model = build.model([quantized(y, result_step, zero)])
    inputs = circle.seeded_inputs(model)
    expected = on_litert(model, inputs)
    assert len(np.unique(expected[0])) > 3
    assert matches_litert(model, run(model, inputs), expected)


def encoded_weights(kind):
    """A (6, 64) constant in a compact type, and the real numbers that it stands for."""
    if kind.startswith("GGML"):
        ggml_type = gguf.GGMLQuantizationType[kind.removeprefix("GGML_")]
        blocks = gguf.quants.quantize(normal(6, 64), ggml_type)
        return Tensor("w", TensorType[kind], (6, 64), Buffer(blocks.tobytes())), gguf.quants.dequantize(
            blocks, ggml_type
        )
    if kind.endswith("FLOAT16"):
        values = normal(6, 64).astype(np.float16 if kind == "FLOAT16" else ml_dtypes.bfloat16)
        return Tensor("w", TensorType[kind], (6, 64), Buffer(values.tobytes())), values.astype(np.float32)
    steps, zero, scales = ints(6, 64, high=8), 8 * (kind == "UINT4"), np.linspace(0.1, 0.6, 6, dtype=np.float32)
    nibbles = (steps.ravel() + zero) & 15
    data = steps.astype(np.int8).tobytes() if kind == "INT8" else bytes((nibbles[::2] + 16 * nibbles[1::2]).tolist())
    return quantized(Tensor("w", TensorType[kind], (6, 64), Buffer(data)), scales, zero), steps * scales[:, None]


@pytest.mark.parametrize(
    "kind", ["GGML_Q4_0", "GGML_Q4_1", "GGML_Q8_0", "INT4", "UINT4", "INT8", "FLOAT16", "BFLOAT16"]
)
def test_compact_weights(kind, tmp_path):
    (weights, real), build = encoded_weights(kind), circle.GraphBuilder()
    outputs = [build.op("FULLY_CONNECTED", build.input("x", (2, 64)), weights, None)]
    expected = [normal(2, 64) @ real.T]
    for indices, axis in (([[5, 0], [2, 2]], 0), (3, 0), ([33, 1], 1)) if "FLOAT" not in kind else ():
        expected.append(real.take(indices, axis))
        outputs.append(build.op("GATHER", weights, indices, axis=axis, like=Tensor("", shape=expected[-1].shape)))
    assert_close(run(reloaded(build.model(outputs), tmp_path), [normal(2, 64)]), expected, 1e-5)


def test_blockwise_weights_keep_their_scales_through_passes(tmp_path):
    build, steps, scales = circle.GraphBuilder(), ints(3, 8, high=8), np.abs(normal(3, 2)).astype(np.float16)
    build.constant(normal(4), name="unused")
    weights = build.constant(steps, "INT4")
    weights.quantization = schema.QuantizationParameters(details=schema.BlockwiseQuantization(block_size=4))
    weights.block_parameters = (build.constant(scales), None)
    model = reloaded(build.model([build.op("FULLY_CONNECTED", build.input("x", (1, 8)), weights, None)]), tmp_path)
    circle.optimize(model)
    assert_close(
        run(reloaded(model, tmp_path), [normal(1, 8)]), [normal(1, 8) @ (steps * scales.astype(float).repeat(4, 1)).T]
    )


def test_block_sparse_constants_against_litert():
    def vector(*values):
        return schema.Uint8Vector(values=values)

    levels = [schema.DimensionMetadata(dense_size=2) for _ in range(4)]
    levels[1] = schema.DimensionMetadata(
        format="SPARSE_CSR", array_segments=vector(0, 2, 3), array_indices=vector(0, 2, 1)
    )
    sparsity = schema.SparsityParameters(traversal_order=[0, 1, 2, 3], block_map=[0, 1], dim_metadata=levels)
    build = circle.GraphBuilder()
    dense = build.op(
        "DENSIFY", Tensor("w", shape=(4, 6), buffer=arrays.encode(normal(12), TensorType.FLOAT32), sparsity=sparsity)
    )
    model = build.model([build.op("NEG", dense)])
    assert_close(run(model, []), on_litert(model, []), 0)


def test_half_floats_are_computed_in_single_precision():
    build, x = circle.GraphBuilder(), (normal(3, 8) * 200).astype(np.float16)
    model = build.model(
        [build.op("RMS_NORM", build.input("x", x.shape, "FLOAT16"), np.ones(8, np.float16), epsilon=1e-6)]
    )
    (y,) = run(model, [x])
    assert y.dtype == np.float16
    assert_close([y], [formulas.rms_norm(x.astype(float), 1, 1e-6)], 1e-3)


@pytest.mark.parametrize("gamma", [normal(1), normal(6)])
def test_rms_norm(gamma):
    model, (x,) = single("RMS_NORM", (2, 3, 4, 6), gamma, epsilon=0.25)
    assert_close(run(model, [x]), [formulas.rms_norm(x, gamma, 0.25)])


@pytest.mark.parametrize(("shape", "channel_axis"), [((2, 4, 5, 3), 3), ((2, 3, 7), 1)])
def test_instance_norm(shape, channel_axis):
    gamma, beta = normal(3), normal(3, seed=1)
    model, (x,) = single("INSTANCE_NORM", shape, gamma, beta, epsilon=0.1, fused_activation_function="RELU")
    y = np.moveaxis(run(model, [x])[0], channel_axis, 1)
    for entry, channel in np.ndindex(2, 3):
        plane = np.moveaxis(x, channel_axis, 1)[entry, channel]
        normalised = (plane - plane.mean()) / (plane.std() ** 2 + 0.1) ** 0.5
        assert_close([y[entry, channel]], [(normalised * gamma[channel] + beta[channel]).clip(0)])


def test_soft_non_max_suppression_against_litert():
    corners = np.abs(normal(30, 2))
    boxes = np.concatenate([corners, corners + 1], axis=1)
    for sigma in (0.0, 0.5):
        model, inputs = single("NON_MAX_SUPPRESSION_V5", boxes, (30,), 12, 0.6, 0.1, sigma)
        assert_close(run(model, inputs), on_litert(model, inputs))


def test_scales_on_axes_and_on_complex_numbers_mean_nothing():
    model, (x,) = single("SUM", (2, 3), [1])
    quantized(model.graph.operators[0].inputs[1], 0.5)
    assert_close(run(model, [x]), [x.sum(1)])
    assert not quantized(Tensor("z", TensorType.COMPLEX64), 0.5).is_quantized
