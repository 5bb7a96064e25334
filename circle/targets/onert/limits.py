"""What onert cannot run, measured on onert 0.2.0.dev250922 with its cpu back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from circle.analysis.shapes import ModelShapes
from circle.ir import Operator, Shape
from circle.ir.opcodes import Opcode
from circle.schema import ActivationFunctionType as Activation
from circle.schema import RoPEMode, TensorType
from circle.support.errors import CircleError
from circle.targets.target import Verdict

REFUSED = "refuses"
WRONG = "silently miscomputes"


class Limit(NamedTuple):
    """An operator for which `applies` holds, given its operands' shapes, is refused or computed wrongly."""

    outcome: str
    subject: str
    applies: Callable[[Operator, list[Shape]], bool]


def has_one_row(shape: Shape) -> bool:
    return all(size == 1 for size in shape[:-1])


def _activation(op: Operator) -> Activation:
    return Activation(op.option("fused_activation_function"))


def _needs_type(position: int, dtype: TensorType, subject: str) -> Limit:
    return Limit(REFUSED, subject, lambda op, _: op.operands[position].dtype is not dtype)


_OPCODE_NAMES = """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BCQ_FULLY_CONNECTED
    BCQ_GATHER BROADCAST_TO CALL CAST CONCATENATION CONV_2D COS CUSTOM DEPTHWISE_CONV_2D DEPTH_TO_SPACE
    DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD
    FULLY_CONNECTED GATHER GELU GREATER GREATER_EQUAL IF L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG
    NOT_EQUAL ONE_HOT PACK PAD PADV2 POW QUANTIZE RANGE RANK REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_PROD
    RELU RELU6 RESHAPE RESIZE_BILINEAR REVERSE_V2 RMS_NORM ROPE ROUND RSQRT RUN_MODEL SELECT
    SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
    SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TOPK_V2 TRANSPOSE
    UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK WHILE ZEROS_LIKE
"""
OPCODES = frozenset(Opcode.__members__[name] for name in _OPCODE_NAMES.split())

_NO_TANH = Limit(REFUSED, "a fused TANH or SIGN_BIT", lambda op, _: _activation(op) >= Activation.TANH)
_SELECTS_FLOATS = _needs_type(1, TensorType.FLOAT32, "a selection that is not FLOAT32")
_PADS_BY_INT32 = _needs_type(1, TensorType.INT32, "paddings that are not INT32")
_REDUCES_RANK_4 = Limit(REFUSED, "a reduction of rank above 4", lambda _, shapes: len(shapes[0]) > 4)

_LIMITS: dict[Opcode, Sequence[Limit]] = {
    Opcode.ROPE: (
        Limit(REFUSED, "ROPE in GPT_J mode", lambda op, _: op.option("mode") != RoPEMode.GPT_NEOX),
        _needs_type(0, TensorType.FLOAT32, "ROPE that is not FLOAT32"),
        Limit(
            WRONG,
            "ROPE with several table rows: it uses row 0 for all",
            lambda _, shapes: not all(map(has_one_row, shapes[1:])),
        ),
        Limit(REFUSED, "ROPE whose inputs are not of rank 4", lambda _, shapes: {*map(len, shapes)} != {4}),
        Limit(
            REFUSED,
            "ROPE whose tables are narrower than x",
            lambda _, shapes: len({shape[-1:] for shape in shapes}) > 1,
        ),
    ),
    Opcode.RMS_NORM: (
        _needs_type(0, TensorType.FLOAT32, "RMS_NORM that is not FLOAT32"),
        Limit(REFUSED, "RMS_NORM unless x has rank 3 or 4", lambda _, shapes: len(shapes[0]) not in (3, 4)),
        Limit(REFUSED, "RMS_NORM unless gamma has rank 1", lambda _, shapes: len(shapes[1]) != 1),
        Limit(WRONG, "RMS_NORM with an epsilon of 0", lambda op, _: op.option("epsilon") == 0),
    ),
    Opcode.BATCH_MATMUL: (
        Limit(REFUSED, "BATCH_MATMUL of rank above 4", lambda _, shapes: max(map(len, shapes)) > 4),
        Limit(REFUSED, "BATCH_MATMUL with a constant on the left", lambda op, _: op.operands[0].is_constant),
    ),
    Opcode.FULLY_CONNECTED: (
        Limit(REFUSED, "FULLY_CONNECTED of rank 1", lambda _, shapes: len(shapes[0]) < 2),
        _NO_TANH,
    ),
    Opcode.CONCATENATION: (Limit(WRONG, "CONCATENATION with a fused activation", lambda op, _: bool(_activation(op))),),
    Opcode.SELECT: (_SELECTS_FLOATS,),
    Opcode.SELECT_V2: (
        _SELECTS_FLOATS,
        Limit(
            WRONG,
            "SELECT_V2 that broadcasts at a rank above 4",
            lambda _, shapes: max(map(len, shapes)) > 4 and len(set(shapes)) > 1,
        ),
    ),
    Opcode.RESHAPE: (Limit(REFUSED, "RESHAPE without a shape operand", lambda _, shapes: len(shapes) < 2),),
    Opcode.REVERSE_V2: (
        Limit(REFUSED, "REVERSE_V2 of several axes", lambda _, shapes: not set(shapes[1]) <= {1, None}),
    ),
    Opcode.SLICE: (Limit(WRONG, "SLICE of rank above 4", lambda _, shapes: len(shapes[0]) > 4),),
    Opcode.SPLIT_V: (Limit(WRONG, "SPLIT_V", lambda *_: True),),
    **dict.fromkeys([Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV], (_NO_TANH,)),
    **dict.fromkeys([Opcode.PAD, Opcode.PADV2], (_PADS_BY_INT32,)),
    **dict.fromkeys([Opcode.SUM, Opcode.REDUCE_MAX], (_REDUCES_RANK_4,)),
}


def judge(op: Operator, shapes: ModelShapes) -> Verdict | None:
    if op.opcode not in OPCODES:
        return Verdict(False, f"onert has no {op.kind}")
    if op.opcode not in _LIMITS:
        return None
    operand_shapes = [shapes.get(tensor) or tensor.shape for tensor in op.operands]
    try:
        broken = [limit for limit in _LIMITS[op.opcode] if limit.applies(op, operand_shapes)]
    except (IndexError, ValueError, CircleError):
        return Verdict(False, f"onert cannot load a {op.kind} with missing operands or the wrong options")
    if not broken:
        return None
    # A refusal comes first, so it hides a wrong value.
    refusals = [limit for limit in broken if limit.outcome == REFUSED]
    limit = (refusals or broken)[0]
    return Verdict(not refusals, f"onert {limit.outcome} {limit.subject}")
