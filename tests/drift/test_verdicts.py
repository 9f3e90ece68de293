import re

import numpy as np
import pytest
from support.models import hardswish, load, noise

import surgery

ACTIVATION = "g (float[1,64] x) => (float[1,64] y) { y = HardSwish(x) }"


def test_metrics_equal_those_of_numpy():
    x = noise(6, 64)
    drift = load(ACTIVATION).find("HardSwish").replace("Relu").drift(x)
    before, after = hardswish(x).astype("f8"), np.maximum(x, 0).astype("f8")
    found = drift.outputs["y"]
    assert found.max_abs == pytest.approx(np.abs(after - before).max(), rel=1e-5)
    cosine = (before * after).sum() / np.linalg.norm(before) / np.linalg.norm(after)
    assert found.cosine == pytest.approx(cosine)
    sqnr = 10 * np.log10((before**2).sum() / ((after - before) ** 2).sum())
    assert found.sqnr_db == pytest.approx(sqnr, rel=1e-5)
    assert (drift.agreement, drift.accuracy) == (None, None)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_rounding_is_relative_to_the_tensors_scale(scale):
    selection = load("g (float[1,64] x) => (float[1,64] y) { y = Identity(x) }").find("Identity")
    x = noise(4, 64) * np.float32(scale)
    assert selection.replace(lambda op, x: x / 3 * 0.3 * 10).drift(x).verdict == "rounding"
    assert selection.replace(lambda op, x: x * 1.001).drift(x).verdict == "drifted"


def test_rounding_is_relative_to_the_dtype():
    selection = load("g (float16[1,64] x) => (float16[1,64] y) { y = Identity(x) }").find()
    assert selection.replace(lambda op, x: x * 1.001).drift().verdict == "rounding"
    assert selection.replace(lambda op, x: x * 1.1).drift().verdict == "drifted"


@pytest.mark.parametrize(
    ("case", "cause"),
    [("custom_domain", "cannot open.*Warp"), ("invalid_cycle", "cycle runs through")],
)
def test_what_cannot_run_is_inconclusive_with_the_cause(awkward, case, cause):
    drift = surgery.load(awkward[case]).find("HardSwish").replace("Relu").drift()
    assert drift.verdict == "inconclusive"
    assert re.search(cause, drift.cause)


def test_a_baseline_of_nans_is_inconclusive():
    model = load("g (float[1,4] x) => (float[1,4] y) { h = Relu(x) z = Sub(h, h) y = Div(z, z) }")
    assert model.find("Relu").replace("Tanh").drift().verdict == "inconclusive"


def test_a_new_nan_is_drift():
    assert load(ACTIVATION).find().replace("Sqrt").drift().verdict == "drifted"
