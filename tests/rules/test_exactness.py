"""Every rule, on random nodes: where it fires, onnxruntime must give the same numbers."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import node_cases, pattern_cases
from support.cases import Case
from support.models import assert_valid, plain_session

import surgery

TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-10}
WITH_BODIES = ("if-inlined", "loop-unrolled", "scan-unrolled")  # These have tests of their own.
RULES = [rule for rule in surgery.list_rules() if rule.name not in WITH_BODIES]


def random_model(rule, seed):
    """None if the random choices make no model that onnxruntime runs."""
    case = Case(seed, rule.opset)
    form = case.choice(rule.forms)
    try:
        if isinstance(form, str):
            result = node_cases.CASES[form](case, getattr(case.op, form))
        else:
            result = pattern_cases.CASES[form.name if form.stands_for else rule.name](case)
        assert_valid(proto := case.model(result))
        return proto, case.feed, plain_session(proto).run(None, case.feed)
    except KeyError:
        raise
    except Exception:
        return None


def fires(rule, seed):
    if not (found := random_model(rule, seed)):
        return False
    proto, feed, expected = found
    try:
        edited = surgery.load(proto).apply(rule)
    except surgery.EditError as error:
        assert "Cannot apply" in str(error)  # noqa: PT017
        return False
    assert_valid(edited)
    for want, got in zip(expected, plain_session(edited).run(None, feed), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if rule.exact:
            scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
            np.testing.assert_allclose(got, want, 0, TOLERANCES.get(want.dtype.name, 0) * scale)
    return True


def examine(rule, draws, least):
    fired = []

    @settings(max_examples=draws // 20, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def batch(start):
        fired.extend(seed for seed in range(start, start + 20) if fires(rule, seed))

    batch()
    extra = (seed for seed in range(2000) if fires(rule, seed))
    assert len(fired) >= least or len(list(zip(range(least), extra, strict=False))) == least


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_keeps_the_numbers(rule):
    examine(rule, draws=60, least=3)


@pytest.mark.full
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_keeps_the_numbers_in_many_more_cases(rule):
    examine(rule, draws=1000, least=10)
