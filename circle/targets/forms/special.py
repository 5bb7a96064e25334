"""The traits that only some operators can have."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from circle.ir import Shape
from circle.ir.opcodes import Opcode
from circle.ops.convolution import Slide
from circle.schema import Padding
from circle.targets.forms.sizing import ComputedSizes
from circle.targets.forms.subject import Subject
from circle.targets.forms.types import scales_of

Traits = Callable[[Subject], Iterator[str]]
SPECIAL_TRAITS: dict[Opcode, list[Traits]] = {}

ARITHMETIC = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD POW MAXIMUM MINIMUM SQUARED_DIFFERENCE ATAN2"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
BINARY = f"{ARITHMETIC} {COMPARISONS} LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT PRELU"
REDUCTIONS = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"
LAYERS = "FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"
COMPUTED_IMAGE = "an image whose size is computed"
CHANGING_PADDING = "SAME padding that changes with an unknown size"
# Integer kernels have room for one step of an input to be this many steps of the result.
_MOST_GAIN = 128


def opcodes(names: str) -> list[Opcode]:
    return [Opcode.__members__[name] for name in names.split()]


def _traits_of(names: str) -> Callable[[Traits], Traits]:
    def register(function: Traits) -> Traits:
        for opcode in opcodes(names):
            SPECIAL_TRAITS.setdefault(opcode, []).append(function)
        return function

    return register


def has_one_row(shape: Shape) -> bool:
    return all(size == 1 for size in shape[:-1])


@_traits_of(f"{BINARY} SELECT_V2")
def _broadcasting(subject: Subject) -> Iterator[str]:
    shapes = {operand.shape for operand in subject.operands}
    if len(shapes) == 1:
        return
    yield "broadcasting"
    if subject.shape(0) != subject.result_shape():
        yield "a first operand that is widened"
    if max(map(len, shapes)) > 4:
        yield "broadcasting above rank 4"


@_traits_of("SELECT")
def _select(subject: Subject) -> Iterator[str]:
    if subject.shape(0) != subject.shape(1):
        yield "a condition for each row" if subject.shape(0) else "a scalar condition"


@_traits_of(REDUCTIONS)
def _reduction(subject: Subject) -> Iterator[str]:
    rank = len(subject.shape(0))
    keeps = subject.op.option("keep_dims")
    yield "kept axes" if keeps else "dropped axes"
    given = subject.integers(subject.operands[1])
    if given is None or not rank:
        return
    axes = {axis % rank for axis in given}
    if len(axes) < len(given):
        yield "a repeated axis"
    if rank == 4 and not keeps and len(axes) in (1, 2) and axes not in ({3}, {1, 2}):
        yield "an unusual choice of four axes to drop from"


@_traits_of("ARG_MAX ARG_MIN CUMSUM")
def _along_axis(subject: Subject) -> Iterator[str]:
    if subject.integers(subject.operands[1]) in ([-1], [len(subject.shape(0)) - 1]):
        yield "the last axis"


@_traits_of(LAYERS)
def _bias(subject: Subject) -> Iterator[str]:
    if subject.operands[-1].role == "b":
        yield "a bias"
    else:
        yield "no bias" if None in subject.op.inputs else "no operand for a bias"


@_traits_of("FULLY_CONNECTED")
def _fully_connected(subject: Subject) -> Iterator[str]:
    shape = subject.shape(0)
    width = subject.shape(1)[-1]
    if subject.op.option("keep_num_dims"):
        yield "kept axes"
    elif shape[-1:] != (width,):
        yield "rows that are not the last axis"
    elif not has_one_row(shape[:-1]):
        yield "leading axes that are merged"
    if width is not None and width % 2:
        yield "an odd width"


@_traits_of("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _window(subject: Subject) -> Iterator[str]:
    if subject.op.option("stride_w") != subject.op.option("stride_h"):
        yield "unequal strides"


@_traits_of("CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D")
def _image(subject: Subject) -> Iterator[str]:
    """Kernels work out their padding before the run. Those of CONV_2D also want their scratch memory then."""
    x = subject.op.operands[0]
    image = subject.shape(0)[1:3]
    is_stored = None not in image and x.shape[1:3] == image
    matters = subject.op.opcode is Opcode.CONV_2D or not is_stored
    if matters and ComputedSizes.of(subject.shapes).has(x):
        yield COMPUTED_IMAGE
    strides = subject.op.option("stride_h"), subject.op.option("stride_w")
    is_unsettled = any(size is None and stride > 1 for size, stride in zip(image, strides, strict=True))
    if is_unsettled and subject.op.option("padding") is Padding.SAME:
        yield CHANGING_PADDING


@_traits_of("ADD SUB MUL")
def _gain(subject: Subject) -> Iterator[str]:
    inputs = scales_of(subject.op.operands)
    results = scales_of(subject.op.outputs)
    if not inputs or not results:
        return
    step = math.prod(inputs) if subject.op.opcode is Opcode.MUL else max(inputs)
    if step > _MOST_GAIN * results[0]:
        yield "a result scale far below its inputs'"


@_traits_of(COMPARISONS)
def _comparison(subject: Subject) -> Iterator[str]:
    if any(scale >= 1 for scale in scales_of(subject.op.operands)):
        yield "a scale of 1 or more"


@_traits_of("SUM")
def _sum(subject: Subject) -> Iterator[str]:
    x = subject.op.operands[0]
    if x.is_quantized and x.quantization == subject.op.outputs[0].quantization:
        yield "one scale for its input and its result"


@_traits_of("CONV_2D DEPTHWISE_CONV_2D")
def _batch(subject: Subject) -> Iterator[str]:
    if subject.shape(0)[0] != 1:
        yield "a batch other than 1"


@_traits_of("CONV_2D")
def _convolution(subject: Subject) -> Iterator[str]:
    if subject.shape(0)[3] != subject.shape(1)[3]:
        yield "groups"
    if subject.shape(1)[1:3] == (1, 1):
        yield "a 1x1 filter"


@_traits_of("DEPTHWISE_CONV_2D")
def _depthwise(subject: Subject) -> Iterator[str]:
    channels = subject.shape(0)[3]
    filters = subject.shape(1)[3]
    if channels != filters:
        yield "several filters for a channel"
    if channels is None or channels * subject.op.option("depth_multiplier") != filters:
        yield "a wrong depth_multiplier"


@_traits_of("TRANSPOSE_CONV")
def _transpose_conv(subject: Subject) -> Iterator[str]:
    strides = subject.op.option("stride_h"), subject.op.option("stride_w")
    if any(taps is None or taps < stride for taps, stride in zip(subject.shape(1)[1:3], strides, strict=True)):
        yield "a filter smaller than its stride"
    images = subject.shape(1)[1:3], strides, subject.shape(2)[1:3], subject.result_shape()[1:3]
    for taps, stride, size, result in zip(*images, strict=True):
        if taps and size and result and Slide(taps, stride, 1, subject.op.option("padding")).positions(result) != size:
            yield "a result whose size does not follow from the input's"


@_traits_of("BATCH_MATMUL")
def _batch_matmul(subject: Subject) -> Iterator[str]:
    if subject.shape(0)[:-2] != subject.shape(1)[:-2]:
        yield "broadcasting"
    if len(subject.shape(1)) == 2:
        yield "one matrix on the right"
    for least in range(5, len(subject.shape(1)) + 1):
        yield f"of rank {least} or more"


@_traits_of("GATHER EMBEDDING_LOOKUP")
def _gather(subject: Subject) -> Iterator[str]:
    (shape,) = [operand.shape for operand in subject.operands if operand.role == "I"]
    if len(shape) != 1:
        yield f"indices of rank {min(len(shape), 4)}"
    if not has_one_row(shape):
        yield "several rows of indices"
    if len(subject.data[0].shape) != 2:
        yield "a table that is no matrix"


@_traits_of("RESHAPE")
def _reshape(subject: Subject) -> Iterator[str]:
    if len(subject.operands) == 1:
        yield "no shape operand" if subject.op.option("new_shape") else "no shape at all"
    elif 0 in (subject.integers(subject.operands[1]) or ()) and 0 not in subject.shape(0):
        yield "a 0 that copies a dimension"


@_traits_of("REVERSE_V2")
def _reverse(subject: Subject) -> Iterator[str]:
    axes = subject.integers(subject.operands[1])
    if subject.shape(1) in ((), (1,)):
        return
    yield "several axes"
    ordered = sorted(axis % len(subject.shape(0)) for axis in axes or ())
    if axes is None or (ordered and ordered[-1] - ordered[0] >= len(ordered)):
        yield "axes that are not adjacent"


@_traits_of("STRIDED_SLICE")
def _strided_slice(subject: Subject) -> Iterator[str]:
    shape = subject.shape(0)
    op = subject.op
    if subject.shape(1) != (len(shape),):
        yield "bounds that are not one for each axis"
    begin, _, strides = map(subject.integers, subject.operands[1:])
    shrunk = op.option("shrink_axis_mask")
    backward = sum(1 << axis for axis, stride in enumerate(strides or ()) if stride < 0)
    if shrunk & (op.option("begin_mask") | op.option("end_mask") | backward):
        yield "a mask or a negative stride on a shrunk axis"
    if any(abs(stride) > 1 for stride in strides or ()):
        yield "strides above 1"
    if any(size is not None and not -size <= start < size for start, size in zip(begin or (), shape, strict=False)):
        yield "a begin outside the tensor"


@_traits_of("PAD PADV2")
def _pad(subject: Subject) -> Iterator[str]:
    if len(subject.operands) != (2 if subject.op.opcode is Opcode.PAD else 3):
        yield "the operands of the other PAD"


@_traits_of("CONCATENATION PACK ADD_N")
def _joining(subject: Subject) -> Iterator[str]:
    if len(subject.operands) == 1:
        yield "one operand"


@_traits_of("CONCATENATION PACK UNPACK")
def _counted_from_the_end(subject: Subject) -> Iterator[str]:
    op = subject.op
    counted = op.operands if op.opcode is Opcode.UNPACK else op.outputs
    if op.option("axis") < 0 and len(counted[0].shape) != len(subject.shape_of(counted[0])):
        yield "a negative axis of a rank that is not stored"


@_traits_of("DEQUANTIZE DENSIFY")
def _unpacking(subject: Subject) -> Iterator[str]:
    if subject.op.operands[0].is_constant and subject.op.outputs[0].is_output:
        yield "a constant for an output of the model"


@_traits_of("RANGE")
def _range(subject: Subject) -> Iterator[str]:
    if subject.shape(0):
        yield "a start that is no scalar"


@_traits_of("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(subject: Subject) -> Iterator[str]:
    if subject.result_shape()[1:3] == tuple([size and 2 * size for size in subject.shape(0)[1:3]]):
        yield "a result of twice the size"


@_traits_of("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def _blocks(subject: Subject) -> Iterator[str]:
    if any(subject.integers(subject.operands[2]) or ()):
        yield "margins"


@_traits_of("ROPE")
def _rope(subject: Subject) -> Iterator[str]:
    shapes = [operand.shape for operand in subject.operands]
    is_rank_4 = all(len(shape) == 4 for shape in shapes)
    if not all(map(has_one_row, shapes[1:])):
        yield "several table rows and only inputs of rank 4" if is_rank_4 else "several table rows"
    elif not is_rank_4:
        yield "an input that is not of rank 4"
    if len({shape[-1:] for shape in shapes}) > 1:
        yield "tables that are narrower than x"


@_traits_of("RMS_NORM")
def _rms_norm(subject: Subject) -> Iterator[str]:
    if len(subject.shape(0)) not in (3, 4):
        yield "an x that is not of rank 3 or 4"
    if subject.shape(1) == (1,):
        yield "one gamma for all"
    if subject.op.option("epsilon") == 0:
        yield "an epsilon of 0"


@_traits_of("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(subject: Subject) -> Iterator[str]:
    present = {position for position, tensor in enumerate(subject.op.inputs) if tensor}
    parts = {1: "an input gate", 10: "peepholes", 16: "a projection", 17: "a projection bias", 21: "layer norms"}
    yield from (part for position, part in parts.items() if position in present)
    yield f"{len(subject.op.inputs)} operands"
    if not subject.op.option("fused_activation_function"):
        yield "no activation"
    if any(0 in operand.shape for operand in subject.operands):
        yield "empty tensors for absent ones"


@_traits_of("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF")
def _state(subject: Subject) -> Iterator[str]:
    if not all(tensor.is_variable for tensor in subject.declaration.state_tensors(subject.op)):
        yield "a state that is no variable"
