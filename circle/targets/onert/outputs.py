"""onert sets memory aside for the outputs of the model, and of a loop's body, before it runs them.

Where only the run can tell a size, the file must state some number for it.
"""

from __future__ import annotations

from collections.abc import Iterator

from circle.analysis.calls import calls_of, giving_graphs
from circle.analysis.facts import Facts
from circle.analysis.shapes import ModelShapes
from circle.ir import Graph, Model, Tensor
from circle.ir.opcodes import Opcode
from circle.rewrite.rules import Pass
from circle.targets.copies import Copier
from circle.targets.forms.sizing import ComputedSizes


def _unsized_outputs(model: Model, shapes: ModelShapes) -> dict[Tensor, Graph]:
    unknown = dict.fromkeys(model.graph.outputs, model.graph)
    for call in calls_of(model):
        for graph in giving_graphs(call, shapes):
            # An input that is given back is copied, and the size of that copy is planned too.
            unknown |= {tensor: graph for tensor in graph.outputs if call.opcode is Opcode.WHILE or tensor.is_input}
    return {tensor: graph for tensor, graph in unknown.items() if _is_unsized(tensor, shapes)}


def _is_unsized(tensor: Tensor, shapes: ModelShapes) -> bool:
    return None in tensor.shape and ComputedSizes.of(shapes).has(tensor)


def output_faults(model: Model, shapes: ModelShapes) -> Iterator[str]:
    for tensor in _unsized_outputs(model, shapes):
        yield f"onert may refuse the output '{tensor.name}', whose size is computed and is stored as unknown"


def _state_output_sizes(facts: Facts) -> list[str]:
    unsized = _unsized_outputs(facts.model, facts.shapes)
    for tensor, graph in unsized.items():
        output = _copied_out(facts, graph, tensor) if tensor.is_input else tensor
        output.shape = tuple([1 if size is None else size for size in output.shape])
    return [tensor.name for tensor in unsized]


def _copied_out(facts: Facts, graph: Graph, tensor: Tensor) -> Tensor:
    """An input keeps its unknown dimensions, so the output becomes another tensor."""
    copy = Copier(facts, graph).plain_copy(tensor)
    graph.set_interface(graph.inputs, [copy if output is tensor else output for output in graph.outputs])
    return copy


OUTPUT_SIZES = Pass(
    "state-output-sizes",
    "stored 1 for the unknown sizes of {} output(s)",
    "",
    whole_model=_state_output_sizes,
    restructures=True,
)
