import sys

import click

from random_graphs import judging
from random_graphs.campaign import Court, judge_all
from random_graphs.cases import generate
from random_graphs.treatments import judged_passes, treatment_of


def _described(tensor):
    if tensor is None:
        return "None"
    if tensor.is_constant and tensor.numpy().size <= 8:
        return str(tensor.numpy().tolist())
    return f"{tensor.name}{list(tensor.shape)}"


def _listed(tensors):
    return ", ".join(map(_described, tensors))


def show(seed):
    with Court() as court:
        left_out = court.shrink(seed)
        verdict = court.verdict(seed, left_out)
    case = generate(seed, left_out)
    for graph in case.model.graphs:
        print(f"{graph.name}({_listed(graph.inputs)}) -> {_listed(graph.outputs)}")
        for op in graph.operators:
            print(f"    {_listed(op.outputs)} = {op.kind}({_listed(op.inputs)}) {op.options or ''}")
    print(f"# generate({seed}, {left_out}): {', '.join(case.steps)}")
    print(f"# {treatment_of(seed)}")
    print(f"# {verdict.outcome}: {verdict.detail}")


@click.command()
@click.argument("first", default=0)
@click.argument("end", default=1000)
@click.option("--show", "shown", type=int, metavar="SEED", help="Shrink this seed's model, and print it.")
@click.option("--refusals", is_flag=True, help="Also list each model that was not judged, with LiteRT's reason.")
def main(first, end, shown, refusals):
    """Judge the seeds from FIRST up to END. Exit 1 on a fault."""
    if shown is not None:
        show(shown)
        return
    tally = judge_all(range(first, end))
    for flag in judged_passes():
        print(f"{tally.fired[flag]:7}  changed by {flag}")
    for seed, verdict in tally.others.items():
        if refusals or verdict.outcome == judging.FAULT:
            print(f"seed {seed}: {verdict.outcome}: {verdict.detail}")
    for outcome, count in tally.outcomes.most_common():
        print(f"{count:7}  {outcome}")
    sys.exit(bool(tally.faults()))


if __name__ == "__main__":
    main()
