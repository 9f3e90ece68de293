import os

import numpy as np
import pytest
from support.models import load, noise

import surgery


@pytest.fixture(scope="module")
def relu():
    model = load("g (float[1,3,4] x) => (float[1,3,4] y) { y = HardSwish(x) }")
    return model.find("HardSwish").replace("Relu")


X = noise(5, 3, 4)


@pytest.mark.parametrize(
    "samples",
    [X, X[:, None], {"x": X}, [{"x": x[None]} for x in X], list(X), X.astype("f8"), [X[:2], X[2:]]],
)
def test_every_form_of_the_same_samples_gives_one_result(relu, samples):
    expected = np.abs(np.maximum(X, 0) - X * np.clip(X / 6 + 0.5, 0, 1)).max()
    assert relu.drift(samples).outputs["y"].max_abs == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (noise(5, 3, 5), r"'x' takes \[1,3,4\] and gets \[3,5\]. Resize"),
        (noise(5, 4, 3), "Transpose it"),
        ([{"X": X[0]}], "'x' is missing.*Is it 'X'"),
        (X.astype("u1"), "takes float32 and gets uint8"),
        ([], "no samples"),
        (3.0, "cannot be a float"),
        ({"x": X, "z": X[:2]}, "same number of samples"),
    ],
)
def test_samples_that_do_not_fit_are_refused_at_once(relu, samples, cause):
    for use in (relu.drift, lambda given: relu.using(samples=given)):
        with pytest.raises(surgery.SampleError, match=cause):
            use(samples)


def test_a_bad_sample_is_named_by_number(relu):
    with pytest.raises(surgery.SampleError, match="Sample 2 does not fit"):
        relu.drift([X[0], X[1], X[2, :2]])


def test_without_samples_the_report_says_synthetic(relu):
    first, second = relu.drift(), relu.drift()
    assert "synthetic" in str(first)
    assert first.outputs["y"].max_abs == second.outputs["y"].max_abs > 0


def test_rows_are_regrouped_into_the_batch_size_and_padding_is_not_scored():
    model = load("g (float[4,3] x) => (float[4,3] y) { y = Identity(x) }")
    scores = np.eye(3, dtype="f4")[[0, 1, 2, 0, 1]]
    drift = model.find("Identity").replace("Neg").drift(scores, labels=[0, 1, 2, 0, 0])
    assert (drift.accuracy.before, drift.accuracy.after, drift.agreement) == (0.8, 0.2, 0)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [([1], "2 samples and 1 labels"), (["cat", "dog"], "class numbers"), ([0, 10], "label 10")],
)
def test_labels_that_do_not_fit_are_refused(fashion, labels, cause):
    with pytest.raises(surgery.SampleError, match=cause):
        fashion.drift(fashion.samples[:2], labels=labels)


def test_a_synthetic_setting_stays_near_one():
    model = load("g (float[8] x, float[1] speed) => (float[8] y) { y = Div(x, speed) }")
    assert all(0.8 <= speed <= 1.25 for [speed] in model.values("speed"))


def test_a_run_that_needs_all_the_memory_is_inconclusive():
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 9 // 10 // 4
    model = load(
        "g (float[1] x) => (float[1] y) { wide = Expand(x, shape) y = ReduceSum(wide) }",
        {"shape": np.array([size])},
    )
    drift = model.drift()
    assert (drift.verdict, "memory" in drift.cause.lower()) == ("inconclusive", True)
