"""An estimate of a model's arithmetic and memory traffic. docs/backends.md says how it counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from circle.analysis.structure import require_sound
from circle.ir import Model, Operator, Tensor, dtypes
from circle.ir.opcodes import Opcode
from circle.ops import declaration_of
from circle.ops.registry import fused_activation
from circle.rewrite.scope import RESHAPES, scopes
from circle.support.errors import CircleError
from circle.support.text import columns, counted, printable

# For each element of the result. Any other operator that computes counts 1, and one that moves data 0.
_FLOPS_PER_RESULT = {
    Opcode.ROPE: 3,
    Opcode.RMS_NORM: 4,
    Opcode.SOFTMAX: 5,
    Opcode.LOG_SOFTMAX: 5,
    Opcode.GELU: 5,
    Opcode.INSTANCE_NORM: 7,
    Opcode.SQUARED_DIFFERENCE: 2,
    **dict.fromkeys([Opcode.CAST, Opcode.PAD, Opcode.PADV2, Opcode.SELECT, Opcode.SELECT_V2], 0),
}
_REDUCTIONS = {
    Opcode.MEAN,
    Opcode.SUM,
    Opcode.REDUCE_MAX,
    Opcode.REDUCE_MIN,
    Opcode.REDUCE_PROD,
    Opcode.ARG_MAX,
    Opcode.ARG_MIN,
}
_READ_IN_PART = {Opcode.GATHER, Opcode.GATHER_ND, Opcode.EMBEDDING_LOOKUP, Opcode.SLICE, Opcode.STRIDED_SLICE}
_FREE = {*RESHAPES, Opcode.SHAPE, Opcode.RANK}
_NOT_COUNTED = {Opcode.UNIDIRECTIONAL_SEQUENCE_LSTM, Opcode.SVDF}


class Cost(NamedTuple):
    flops: int
    bytes_moved: int


class Machine(NamedTuple):
    peak_gflops: float
    bandwidth_gbps: float

    def seconds(self, cost: Cost) -> tuple[float, float]:
        """The time that the arithmetic alone takes, and the time that the traffic alone takes."""
        return cost.flops / (self.peak_gflops * 1e9), cost.bytes_moved / (self.bandwidth_gbps * 1e9)


def _elements(tensor: Tensor, axes: slice = slice(None)) -> int:
    return math.prod([size or 0 for size in tensor.shape[axes]])


def _flops(op: Operator, moves_data: bool) -> int:
    results, operands = _elements(op.outputs[0]), op.operands
    bias = results if len(operands) > 2 else 0
    match op.opcode:
        case Opcode.FULLY_CONNECTED | Opcode.CONV_2D:
            return 2 * results * _elements(operands[1], slice(1, None)) + bias
        case Opcode.DEPTHWISE_CONV_2D:
            return 2 * results * _elements(operands[1], slice(1, 3)) + bias
        case Opcode.TRANSPOSE_CONV:
            return 2 * _elements(operands[2]) * _elements(operands[1], slice(3)) + (results if len(operands) > 3 else 0)
        case Opcode.BATCH_MATMUL:
            return 2 * results * (operands[0].shape[-2 if op.option("adjoint_lhs") else -1] or 0)
        case Opcode.AVERAGE_POOL_2D | Opcode.MAX_POOL_2D | Opcode.L2_POOL_2D:
            return int(results * op.option("filter_height") * op.option("filter_width"))
    if op.opcode in _REDUCTIONS:
        return _elements(operands[0])
    return results * _FLOPS_PER_RESULT.get(op.opcode, 0 if moves_data else 1)


def operator_cost(op: Operator) -> Cost | None:
    """None if the operator is not understood, or a size is unknown."""
    declaration = declaration_of(op)
    if op.opcode in _FREE:
        return Cost(0, 0)
    if not declaration or op.subgraphs or op.opcode in _NOT_COUNTED:
        return None
    sizes = {tensor: dtypes.byte_size(tensor.dtype, tensor.shape) for tensor in (*op.operands, *op.outputs)}
    if op.opcode in _READ_IN_PART:
        source = declaration.inputs_in_role(op, "T")[0]
        sizes[source] = dtypes.byte_size(source.dtype, op.outputs[0].shape)
    if None in sizes.values():
        return None
    flops = _flops(op, declaration.values == "moved") + (_elements(op.outputs[0]) if fused_activation(op) else 0)
    return Cost(flops, sum(size or 0 for size in sizes.values()))


def costs_by_opcode(model: Model) -> tuple[dict[str, list[Cost]], list[str]]:
    """The cost of each operator of the main graph by its kind, and the kinds of those not counted."""
    costs: dict[str, list[Cost]] = {}
    skipped = []
    require_sound(model)
    with scopes(model) as (scope, *_):
        for op in model.graph.operators:
            cost = operator_cost(op) if op.outputs and scope.doubtful.isdisjoint(op.inputs + op.outputs) else None
            if cost is None:
                skipped.append(op.kind)
            else:
                costs.setdefault(op.kind, []).append(cost)
    return costs, skipped


def _row(title: str, costs: Sequence[Cost], machine: Machine | None) -> list[str]:
    flops, moved = sum(cost.flops for cost in costs), sum(cost.bytes_moved for cost in costs)
    row = [printable(title), str(len(costs)), f"{flops:,}", f"{moved:,}", f"{flops / moved:.2f}" if moved else "-"]
    if machine:
        times = [machine.seconds(cost) for cost in costs]
        total, computing = sum(map(max, times)), sum(compute for compute, memory in times if compute > memory)
        row += [f"{total * 1e3:.4g} ms", "-" if not total else "compute" if computing > total / 2 else "memory"]
    return row


def cost_table(model: Model, machine: Machine | None = None) -> list[str]:
    costs, skipped = costs_by_opcode(model)
    if (
        skipped
        and not any(cost.bytes_moved for group in costs.values() for cost in group)
        and any(None in t.shape for t in model.graph.inputs)
    ):
        raise CircleError("its cost depends on unknown dimensions; pin them with circle2circle --input-shape")
    ranked = sorted(costs.items(), key=lambda item: [-sum(column) for column in zip(*item[1], strict=True)])
    header = ["opcode", "count", "FLOPs", "bytes moved", "FLOPs/byte", *(["latency", "bound by"] if machine else [])]
    rows = [_row(kind, group, machine) for kind, group in ranked]
    total = _row("total", [cost for group in costs.values() for cost in group], machine)
    lines = [
        *columns([header, *rows, total], right=range(1, 6)),
        "",
        "This is an estimate. A multiply-add is 2 FLOPs. Each operator reads each operand once and writes its",
        "result: a broadcast table counts once, a gather or a slice reads only its rows, a reshape moves nothing.",
    ]
    if machine:
        lines.append("Latency is a roofline: for each operator, the longer of its compute time and its memory time.")
    if skipped:
        kinds = printable(", ".join(sorted(set(skipped))))
        lines.append(
            f"Not counted: {counted(len(skipped), 'operator')} ({kinds}) of unknown size or cost; see --input-shape."
        )
    return lines
