"""Exact edits on hostile values and sizes, with infinities before them and magnifiers after."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import node_cases, pattern_cases
from support.hostile_cases import SHAPE_CASES, Trial, of_operator, of_rule

import surgery

WITH_BODIES = ("if-inlined", "loop-unrolled", "scan-unrolled")  # These have tests of their own.
RULES = [rule for rule in surgery.list_rules() if rule.exact and rule.name not in WITH_BODIES]
ANY_NODES = [*map(of_operator, node_cases.CASES), *pattern_cases.CASES.values()]
ABOUT_SHAPES = [
    *SHAPE_CASES,
    *map(of_operator, ["GroupNormalization", "Reshape", "Softmax", "Split"]),
    pattern_cases.reshapes_merged,
]
OPSETS = [7, 9, 10, 11, 12, 13, 13, 14, 17, 18, 21, 23]
BATCH = 10


def lengths(quick, long):
    runs = [pytest.param(quick, id="quick"), pytest.param(long, id="long", marks=pytest.mark.full)]
    return pytest.mark.parametrize("draws", runs)


def is_judged(builds, edit, seed, least_opset):
    """False if the seed makes no model, or one that the edit refuses."""
    if not (trial := Trial.of(builds, seed, least_opset)):
        return False
    try:
        edited = edit(surgery.load(trial.proto), trial.case)
    except surgery.EditError as error:
        if not str(error).startswith(("Cannot apply", "Cannot go to opset")):
            raise
        return False
    return trial.judge(edited.to_onnx()) > 0


def examine(builds, edit, draws, least_opset=0):
    """Return how many models were edited and judged."""
    judged = []

    @settings(max_examples=draws // BATCH, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def batch(start):
        seeds = range(start, start + BATCH)
        judged.extend(is_judged(builds, edit, seed, least_opset) for seed in seeds)

    batch()
    return sum(judged)


@lengths(20, 300)
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_an_exact_rule_keeps_the_numbers(rule, draws, record_property):
    def edit(model, case):
        return model.apply(rule)

    builds = [of_rule(rule)]
    record_property("judged", judged := examine(builds, edit, draws, rule.opset))
    # Some rules hold for few of the random nodes.
    assert judged or any(is_judged(builds, edit, seed, rule.opset) for seed in range(3000))


@lengths(200, 3000)
@pytest.mark.parametrize("builds", [ANY_NODES, ABOUT_SHAPES], ids=["any nodes", "shapes"])
def test_simplify_keeps_the_numbers(builds, draws, record_property):
    judged = examine(builds, lambda model, case: model.simplify(), draws)
    record_property("judged", judged)
    assert judged > draws / 3


@lengths(500, 6000)
@pytest.mark.parametrize("builds", [ANY_NODES, ABOUT_SHAPES], ids=["any nodes", "shapes"])
def test_another_opset_keeps_the_numbers(builds, draws, record_property):
    judged = examine(builds, lambda model, case: model.to_opset(case.choice(OPSETS)), draws)
    record_property("judged", judged)
    assert judged > draws / 3
