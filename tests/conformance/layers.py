"""Cases for the operators that have weights, windows or state."""

from conformance.draft import Types
from conformance.registry import FLOAT, REAL, family, plain

_INT8 = ["scaled INT8", "per-channel INT8"]
_NARROW = ["scaled INT4", "per-channel INT4"]
_OFFSET = ["scaled offset INT8", "per-channel offset INT8", "scaled offset UINT8", "per-channel offset UINT8"]
_FILTERS = [
    *plain("FLOAT32", "FLOAT16"),
    *[Types("FLOAT32", kind) for kind in ["FLOAT16", *_INT8, *_NARROW, *_OFFSET, "scaled INT16", "per-channel INT16"]],
    *[Types("scaled INT8", kind) for kind in [*_INT8, *_NARROW, *_OFFSET[:2]]],
    *[Types("scaled UINT8", kind) for kind in _OFFSET[2:]],
    *[Types("scaled INT16", kind) for kind in [*_INT8, "scaled INT16", "per-channel INT16"]],
]
_ROWS_ONLY = ["GGML_Q4_0", "GGML_Q8_0", "GGML_Q4_1", "blockwise INT4", "blockwise INT2", "per-channel INT2"]
_MATRICES = _FILTERS + [Types("FLOAT32", kind) for kind in [*_ROWS_ONLY, "scaled UINT8", "scaled offset UINT4"]]


def _bias(draft, x, weights, count, usually=True):
    """The last operands of a layer: a bias, an absent one, or none."""
    bias = draft.bias(x, weights, count)
    return draft.pick([bias] if usually else [None], [bias], [None], [None], [], weight=1.5)


@family("FULLY_CONNECTED", _MATRICES)
def fully_connected(draft):
    draft.rescales(True)
    kind = draft.types.weights or ""
    width = draft.any(64, 128) if kind in _ROWS_ONLY else draft.pick(draft.any(16, 24, 64), 7, 33, 6)
    units = draft.any(3, 8, 17)
    leading = draft.shape(0, 5, usual=draft.any(1, 2))
    shape = draft.pick((*leading, width), (1, *leading[:1], width), (*leading, 2, width // 2))
    x = draft.data(shape)
    weights = draft.weights((units, width), gain=0.3)
    options = {"keep_num_dims": not draft.odd(2), "asymmetric_quantize_inputs": draft.odd()}
    bias = _bias(draft, x, weights, units, usually="GGML" not in kind)
    if x.is_quantized and bias and bias[0] and draft.odd():
        options["quantized_bias_type"] = bias[0].dtype
    draft.op(x, weights, *bias, fused_activation_function=draft.activation(), **options)


@family("BATCH_MATMUL", [*REAL, *[Types("FLOAT32", kind) for kind in _INT8], Types("scaled INT16", "scaled INT8")])
def batch_matmul(draft):
    draft.rescales(True)
    batch = draft.shape(0, 4, usual=2)
    inner = draft.any(draft.size(), 16)
    options = {name: draft.odd(1.5) for name in ("adjoint_lhs", "adjoint_rhs", "asymmetric_quantize_inputs")}
    left = (draft.size(), inner)[:: -1 if options["adjoint_lhs"] else 1]
    right = (inner, draft.size())[:: -1 if options["adjoint_rhs"] else 1]
    lhs = draft.data((*draft.pick(batch, draft.broadcast(batch)), *left), constant=0.6)
    shape = (*draft.pick(batch, draft.broadcast(batch), (), weight=2), *right)
    if draft.types.weights:
        rhs = draft.weights(tuple(map(int, shape)), axis=len(shape) - 1 - options["adjoint_rhs"])
    else:
        rhs = draft.data(shape, constant=1.5)
    draft.op(lhs, rhs, **options)


def _image(draft, channels):
    extra = draft.any(5, 5, 14)
    return (draft.any(1, draft.size()), *[type(size)(size + extra) for size in (draft.size(), draft.size())], channels)


def _windowed(draft, channels):
    """The input of an operator with a window. Where its size is unknown, it is often computed too."""
    x = draft.data(_image(draft, channels))
    return draft.sized_in_the_run(x) if None in x.shape[1:3] and draft.odd(2) else x


def _window(draft):
    stride = draft.pick(1, 2, 2, 3, weight=2)
    return {
        "padding": draft.any("SAME", "VALID"),
        "stride_h": stride,
        "stride_w": draft.pick(stride, 1, 2),
        "fused_activation_function": draft.activation(),
    }


def _taps(draft):
    return draft.any((3, 3), (3, 3), (1, 1), (2, 3), (3, 1), (2, 2))


@family("CONV_2D DEPTHWISE_CONV_2D", _FILTERS)
def convolution(draft):
    draft.rescales(True)
    depth = draft.any(1, 3, 4, 8, 16)
    options = _window(draft) | {f"dilation_{axis}_factor": draft.pick(1, 2, weight=0.6) for axis in "hw"}
    if draft.opcode.name == "CONV_2D":
        groups = draft.pick(1, 2, weight=0.6)
        count = groups * draft.any(2, 5, 8)
        x = _windowed(draft, depth * groups)
        filters = draft.weights((count, *_taps(draft), depth), gain=0.3)
    else:
        multiplier = draft.pick(1, 2, 3)
        count = depth * multiplier
        options["depth_multiplier"] = draft.pick(multiplier, 0, weight=0.5)
        x = _windowed(draft, depth)
        filters = draft.weights((1, *_taps(draft), count), axis=3)
    bias = _bias(draft, x, filters, count)
    if x.is_quantized and bias and bias[0] and draft.odd():
        options["quantized_bias_type"] = bias[0].dtype
    draft.op(x, filters, *bias, **options)


@family("TRANSPOSE_CONV", _FILTERS)
def transpose_conv(draft):
    draft.rescales(True)
    options = _window(draft)
    taps = _taps(draft)
    count = draft.any(2, 5)
    shape = (draft.size(), draft.size(), draft.size(), 4)
    sizes = []
    for size, length, stride in zip(shape[1:3], taps, (options["stride_h"], options["stride_w"]), strict=True):
        usual = size * stride if options["padding"] == "SAME" else (size - 1) * stride + length
        sizes.append(usual + draft.pick(0, -1, 1, weight=0.5))
    x = draft.data(tuple(map(int, shape)))
    filters = draft.weights((count, *taps, 4), gain=0.3)
    target = draft.integers([shape[0], *sizes, count], computed=1)
    draft.op(target, filters, x, *_bias(draft, x, filters, count), **options)


@family("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", REAL)
def pool(draft):
    draft.rescales(False)
    height, width = _taps(draft)
    draft.op(_windowed(draft, draft.size()), filter_height=height, filter_width=width, **_window(draft))


@family("RMS_NORM", REAL)
def rms_norm(draft):
    shape = (*draft.shape(0, 4, usual=draft.any(2, 3)), draft.any(4, 8, 33))
    epsilon = draft.pick(1e-5, 0, 0.1)
    x = draft.data(shape, "tiny" if epsilon == 0 else "any")
    draft.op(x, draft.weights(draft.pick(shape[-1:], (1,), (1, shape[-1]))), epsilon=epsilon)


@family("INSTANCE_NORM", FLOAT)
def instance_norm(draft):
    draft.op(draft.data(_image(draft, 3)), draft.weights((3,)), draft.weights((3,)), epsilon=1e-3)


@family("ROPE", REAL)
def rope(draft):
    shape = (*draft.shape(0, 4, usual=3), draft.any(4, 8, 34))
    row = (1,) * (len(shape) - 1) + shape[-1:]
    rows = (*row[:-2], *shape[-2:])
    others = rows, rows, shape, rows[1:], row[1:], (*row[:-1], 1)
    tables = [draft.data(draft.pick(row, *others), constant=1) for _ in range(2)]
    draft.op(draft.data(shape), *tables, mode=draft.pick("GPT_NEOX", "GPT_J", weight=0.6))


_RECURRENT = [*FLOAT, Types("FLOAT32", "scaled INT8")]


def _vector(draft, length):
    return draft.weights((length,), kind="FLOAT32")


@family("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", _RECURRENT)
def lstm(draft):
    batch = draft.any(1, 2)
    cells = 4
    gates = [not draft.odd(), True, True, True]
    has_peepholes, has_projection, has_norms = draft.odd(), draft.odd(), draft.odd()
    width = 3 if has_projection else cells
    options = {"cell_clip": draft.pick(0, 0.5, 10, weight=2), "proj_clip": draft.pick(0, 0.3)}
    options["asymmetric_quantize_inputs"] = draft.odd()
    shape = (batch, 5)
    if draft.opcode.name != "LSTM":
        options["time_major"] = draft.odd(2)
        shape = (draft.size(), *shape) if options["time_major"] else (batch, draft.size(), 5)
    operands = [draft.data(shape, "near one")]
    for columns in (5, width):
        operands += [draft.weights((cells, columns), gain=0.5) if gate else None for gate in gates]
    operands += [draft.weights((cells,)) if gate and has_peepholes else None for gate in gates[:3]]
    operands += [_vector(draft, cells) if gate else None for gate in gates]
    operands.append(draft.weights((width, cells)) if has_projection else None)
    operands.append(_vector(draft, width) if has_projection and draft.any(True, False) else None)
    operands += [draft.state((batch, width)), draft.state((batch, cells))]
    if has_norms or not draft.odd():
        operands += [_vector(draft, cells) if gate and has_norms else None for gate in gates]
    draft.op(*operands, fused_activation_function=draft.pick("TANH", "RELU", "NONE", "RELU6"), **options)


@family("RNN UNIDIRECTIONAL_SEQUENCE_RNN", _RECURRENT)
def rnn(draft):
    options = {"fused_activation_function": draft.any("TANH", "RELU", "NONE")}
    options["asymmetric_quantize_inputs"] = draft.odd()
    shape = (2, 5)
    if draft.opcode.name != "RNN":
        options["time_major"] = draft.odd(2)
        shape = (draft.size(), 2, 5) if options["time_major"] else (2, draft.size(), 5)
    weights = draft.weights((3, 5), gain=0.5), draft.weights((3, 3), gain=0.5), _vector(draft, 3)
    draft.op(draft.data(shape, "near one"), *weights, draft.state((2, 3)), **options)


@family("SVDF", _RECURRENT)
def svdf(draft):
    rank = draft.any(1, 2)
    weights = draft.weights((3 * rank, 5)), draft.weights((3 * rank, 4)), draft.pick(_vector(draft, 3), None)
    options = {"fused_activation_function": draft.activation(), "asymmetric_quantize_inputs": draft.odd()}
    draft.op(draft.data((2, 5)), *weights, draft.state((2, 12 * rank)), rank=rank, **options)
