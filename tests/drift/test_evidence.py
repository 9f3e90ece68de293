import numpy as np
import pytest
from support.models import load, noise

import surgery

BRANCHES = """g (float[2,4] x, bool flag) => (float[2,4] y) { y = If(flag) <
    then_branch = yes () => (float[2,4] u) { u = HardSwish(x) },
    else_branch = no () => (float[2,4] v) { v = Neg(x) } > }"""


def exact(op, x):
    return x * op.HardSigmoid(x, alpha=1 / 6)


@pytest.mark.parametrize(
    ("new", "flags", "verdict"),
    [
        ("Relu", [False], "inconclusive"),
        ("Relu", [False, True], "drifted"),
        (exact, [False], "inconclusive"),
        (exact, [False, True], "identical"),
    ],
)
def test_an_edited_branch_must_be_taken(new, flags, verdict):
    feeds = [{"x": noise(2, 4), "flag": np.array(flag)} for flag in flags]
    drift = load(BRANCHES).find("HardSwish").replace(new).drift(feeds)
    assert drift.verdict == verdict
    assert ("No sample enters" in drift.cause) == (verdict == "inconclusive")


def test_a_silent_output_does_not_excuse_drift_inside():
    text = (
        "g (float[1,64] x) => (float[1,64] y) <float gate = {40}> "
        "{ h = HardSwish(x) shut = Sub(h, gate) y = Relu(shut) }"
    )
    site = load(text).find("HardSwish")
    drift = site.replace("Relu").drift()
    assert drift.verdict == "inconclusive"
    assert "too nearly constant" in drift.cause
    assert site.replace(exact).drift().verdict == "identical"


def test_random_operators_raise_no_alarm_and_hide_no_drift():
    text = """g (float[1,8] x) => (float[1,8] noisy, float[1,8] y) {
        r = RandomNormalLike(x) noisy = Add(r, x) y = HardSwish(x) }"""
    site = load(text).find("HardSwish")
    drift = site.replace(exact).drift()
    assert (drift.verdict, list(drift.outputs)) == ("inconclusive", ["y"])
    assert "random numbers" in drift.cause
    assert site.replace("Relu").drift().verdict == "drifted"


@pytest.mark.parametrize(
    "case", ["nan_inf", "scalar_and_empty", "sequence_type", "string_type", "map_type"]
)
def test_unusual_outputs_get_the_true_verdict(awkward, case):
    site = surgery.load(awkward[case]).find("HardSwish")
    assert site.replace(exact).drift().verdict == "identical"
    assert site.replace(lambda op, x: 1 - x).drift().verdict == "drifted"


def test_large_integers_must_be_equal():
    site = load("g (int64[1,2] x) => (int64[1,2] y) { y = Identity(x) }").find()
    drift = site.replace(lambda op, x: x + 1).drift(np.array([[2**60, 2**61]]))
    assert drift.verdict == "drifted"


def test_a_lively_output_does_not_vouch_for_a_silent_one():
    text = """g (float[1,64] x) => (float[1,64] y, float[1,64] lively) <float gate = {40}> {
        h = HardSwish(x) shut = Sub(h, gate) y = Relu(shut) lively = Neg(x) }"""
    assert load(text).find("HardSwish").replace("Relu").drift().verdict == "inconclusive"


def test_the_last_digits_of_a_silent_sigmoid_raise_no_alarm():
    text = """g (float[1,4096] x) => (float[1,4096] y) <float low = {-14}> {
        h = Tanh(x) logit = Add(h, low) y = Sigmoid(logit) }"""
    site = load(text).find("Tanh")
    assert site.replace(lambda op, x: op.Sigmoid(x * 2) * 2 - 1).drift().verdict == "rounding"
    assert site.replace(lambda op, x: op.Tanh(x * 1.1)).drift().verdict == "inconclusive"


def test_look_alike_tensors_inside_a_rewrite_are_not_compared():
    text = """g (float[1,64] x) => (float[1,64] y) <float a = {3}, float b = {0}, float c = {6}> {
        shifted = Add(x, a) ramp = Clip(shifted, b, c) p = Mul(x, ramp) y = Div(p, c) }"""
    drift = load(text).match("HardSwish").replace(exact).drift()
    assert (list(drift.layers), drift.first_divergence) == (["y"], None)


def test_a_length_that_random_numbers_decide_is_no_drift():
    model = load("""g (float[4000] x) => (int64[1,N] y) { r = RandomNormalLike(x) h = Tanh(x)
        above = Greater(r, h) y = NonZero(above) }""")
    drift = model.find("RandomNormalLike").set(seed=5.0).drift()
    assert (drift.verdict, "random numbers" in drift.cause) == ("inconclusive", True)
