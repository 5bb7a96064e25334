"""What each runtime can run, as data. Passes and the verifier both ask here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from circle.ir import Operator, Tensor
from circle.ir.opcodes import Opcode
from circle.schema import ActivationFunctionType as Activation
from circle.schema import RoPEMode, TensorType
from circle.support.errors import CircleError, suggestion

REFUSED, WRONG = "refuses", "silently miscomputes"


class Limit(NamedTuple):
    """An operator for which `applies` holds is refused, or computed wrongly, as `outcome` says."""

    outcome: str
    subject: str
    applies: Callable[[Operator], bool]


class Verdict(NamedTuple):
    is_wrong: bool
    reason: str


class Target(NamedTuple):
    name: str
    opcodes: frozenset[Opcode]
    limits: Mapping[Opcode, Sequence[Limit]]
    reads_external_buffers: bool

    def judge(self, op: Operator) -> Verdict | None:
        """Why this runtime cannot run an operator; None if nothing is known against it."""
        if op.opcode not in self.opcodes:
            return Verdict(False, f"{self.name} has no {op.kind}")
        try:
            broken = [limit for limit in self.limits.get(op.opcode, ()) if limit.applies(op)]
        except (IndexError, CircleError):
            return Verdict(False, f"{self.name} cannot load a {op.kind} with missing operands or the wrong options")
        if not broken:
            return None
        is_wrong = all(limit.outcome == WRONG for limit in broken)
        verb = WRONG if is_wrong else REFUSED if broken[0].outcome == REFUSED else "cannot compute"
        return Verdict(is_wrong, f"{self.name} {verb} {broken[0].subject}")


def has_one_row(table: Tensor) -> bool:
    return all(size == 1 for size in table.shape[:-1])


def _is_one_number(tensor: Tensor) -> bool:
    return all(size in (1, None) for size in tensor.shape)


def _rank(op: Operator, index: int = 0) -> int:
    return len(op.operands[index].shape)


def _activation(op: Operator) -> Activation:
    return Activation(op.option("fused_activation_function"))


_NO_TANH = Limit(REFUSED, "a fused TANH or SIGN_BIT", lambda op: _activation(op) >= Activation.TANH)
_SELECTS_FLOATS = Limit(
    REFUSED, "a selection that is not FLOAT32", lambda op: op.operands[1].dtype is not TensorType.FLOAT32
)
_PADS_BY_INT32 = Limit(REFUSED, "paddings that are not INT32", lambda op: op.operands[1].dtype is not TensorType.INT32)
_REDUCES_RANK_4 = Limit(REFUSED, "a reduction of rank above 4", lambda op: _rank(op) > 4)

# Measured on onert 0.2.0.dev250922 with its cpu back end; tests/test_targets.py repeats each one.
ONERT = Target(
    name="onert",
    opcodes=frozenset(
        Opcode.__members__[name]
        for name in """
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
        """.split()  # noqa: SIM905  As a list literal this would take a hundred lines.
    ),
    limits={
        Opcode.ROPE: (
            Limit(REFUSED, "ROPE in GPT_J mode", lambda op: op.option("mode") != RoPEMode.GPT_NEOX),
            Limit(REFUSED, "ROPE that is not FLOAT32", lambda op: op.operands[0].dtype is not TensorType.FLOAT32),
            Limit(
                WRONG,
                "ROPE with several table rows: it uses row 0 for all",
                lambda op: not all(map(has_one_row, op.operands[1:])),
            ),
            Limit(
                REFUSED, "ROPE whose inputs are not of rank 4", lambda op: any(len(t.shape) != 4 for t in op.operands)
            ),
            Limit(
                REFUSED,
                "ROPE whose tables are narrower than x",
                lambda op: len({t.shape[-1:] for t in op.operands}) > 1,
            ),
        ),
        Opcode.RMS_NORM: (
            Limit(REFUSED, "RMS_NORM that is not FLOAT32", lambda op: op.operands[0].dtype is not TensorType.FLOAT32),
            Limit(REFUSED, "RMS_NORM unless x has rank 3 or 4", lambda op: _rank(op) not in (3, 4)),
            Limit(REFUSED, "RMS_NORM unless gamma has rank 1", lambda op: _rank(op, 1) != 1),
            Limit(WRONG, "RMS_NORM with an epsilon of 0", lambda op: op.option("epsilon") == 0),
        ),
        Opcode.BATCH_MATMUL: (
            Limit(REFUSED, "BATCH_MATMUL of rank above 4", lambda op: max(_rank(op), _rank(op, 1)) > 4),
            Limit(REFUSED, "BATCH_MATMUL with a constant on the left", lambda op: op.operands[0].is_constant),
        ),
        Opcode.FULLY_CONNECTED: (Limit(REFUSED, "FULLY_CONNECTED of rank 1", lambda op: _rank(op) < 2), _NO_TANH),
        Opcode.CONCATENATION: (
            Limit(WRONG, "CONCATENATION with a fused activation", lambda op: bool(_activation(op))),
        ),
        Opcode.SELECT: (_SELECTS_FLOATS,),
        Opcode.SELECT_V2: (
            _SELECTS_FLOATS,
            Limit(
                WRONG,
                "SELECT_V2 that broadcasts at a rank above 4",
                lambda op: len(op.outputs[0].shape) > 4 and len({t.shape for t in op.operands}) > 1,
            ),
        ),
        Opcode.RESHAPE: (Limit(REFUSED, "RESHAPE without a shape operand", lambda op: len(op.operands) < 2),),
        Opcode.REVERSE_V2: (
            Limit(REFUSED, "REVERSE_V2 of several axes", lambda op: not _is_one_number(op.operands[1])),
        ),
        Opcode.SLICE: (Limit(WRONG, "SLICE of rank above 4", lambda op: _rank(op) > 4),),
        Opcode.SPLIT_V: (Limit(WRONG, "SPLIT_V", lambda _: True),),
        **dict.fromkeys([Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV], (_NO_TANH,)),
        **dict.fromkeys([Opcode.PAD, Opcode.PADV2], (_PADS_BY_INT32,)),
        **dict.fromkeys([Opcode.SUM, Opcode.REDUCE_MAX], (_REDUCES_RANK_4,)),
    },
    reads_external_buffers=False,
)

TARGETS = {target.name: target for target in (ONERT,)}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise CircleError(f"unknown target '{name}'{suggestion(name, TARGETS)}")
    return TARGETS[name]
