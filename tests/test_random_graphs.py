"""Every pass on seeded random models, with LiteRT as the judge. `random_graphs` says how to run more of them."""

from random_graphs import judging
from random_graphs.campaign import judge_all
from random_graphs.cases import generate

import circle

LEAST_MODELS = 800
SEEDS = range(4000)


def has_tried_every_pass(tally):
    return tally.outcomes.total() >= LEAST_MODELS and not tally.idle_passes()


def test_random_models_keep_their_values_under_every_pass():
    tally = judge_all(SEEDS, is_enough=has_tried_every_pass)
    assert not tally.faults(), "\n".join(tally.faults())
    assert tally.outcomes[judging.JUDGED] >= 0.95 * tally.outcomes.total(), tally.outcomes
    assert not tally.idle_passes(), "add steps that make the patterns of these passes"


def test_a_seed_always_gives_the_same_model():
    def recipes():
        return [circle.to_recipe(generate(seed).model, weights=True) for seed in range(10)]

    assert recipes() == recipes()


def test_the_judge_notices_a_wrong_pass(monkeypatch, tmp_path):
    optimize = circle.optimize

    def optimize_wrongly(model, *arguments, **options):
        for op in model.all_operators():
            if op.kind == "TANH":
                op.opcode = circle.Opcode.LOGISTIC
        return optimize(model, *arguments, **options)

    case = next(case for case in map(generate, SEEDS) if case.steps == ["unary"] and _ends_in_tanh(case.model))
    assert judging.judge(case, 1, tmp_path).outcome == judging.JUDGED
    monkeypatch.setattr(circle, "optimize", optimize_wrongly)
    assert "is off by" in judging.judge(case, 1, tmp_path).detail


def _ends_in_tanh(model):
    return any(op.kind == "TANH" and op.outputs[0].is_output for op in model.graph.operators)
