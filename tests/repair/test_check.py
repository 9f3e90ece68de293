"""Which samples fit() and simplify() check themselves on."""

import numpy as np
import pytest
from PIL import Image
from support.models import load, noise, ops

import surgery

ABS = "g (float[{0},16] x) => (float[{0},16] y) {{ y = Abs(x) }}"


def wrong_rule(replacement):
    return surgery.Rule("wrong", "Abs", replacement)


def by_relus(op, x):
    return op.Relu(x) + op.Relu(-x)


@pytest.mark.parametrize(
    ("gain", "replacement"),
    [
        (1e3, lambda op, x: op.Min(by_relus(op, x), 100)),
        (1e-7, lambda op, x: by_relus(op, x) + 1e-7),
    ],
)
@pytest.mark.parametrize("place", [9, 333, 998])
def test_the_most_extreme_sample_is_checked_wherever_it_lies(gain, replacement, place):
    x = noise(1000, 16)
    model = load(ABS.format(1))
    assert "Abs" not in ops(model.using(samples=x).simplify(rules=wrong_rule(replacement)))
    x[place] *= gain
    simple = model.using(samples=x).simplify(rules=wrong_rule(replacement))
    assert (ops(simple), "Dropped wrong" in str(simple.report)) == (["Abs"], True)


def test_the_report_numbers_samples_as_the_user_does():
    x = np.full((100, 16), 2, "f4")
    x[:, 0], x[61] = 0, noise(16) * 9
    rounding = wrong_rule(lambda op, x: by_relus(op, x) / 3 * 0.3 * 10 + x * x * 1e-6)
    drift = load(ABS.format(1)).using(samples=x).simplify(rules=rounding).report.drift
    assert drift.evidence == "8 of 100 samples, typical and extreme"
    assert drift.outputs["y"].worst_sample == 61


def test_a_rule_that_is_wrong_only_for_a_batch_is_dropped():
    mixing = wrong_rule(lambda op, x: op.ReduceMax(by_relus(op, x), axes=[0]) + x * 0)
    simple = load(ABS.format("N")).simplify(rules=mixing)
    assert (ops(simple), "Dropped wrong" in str(simple.report)) == (["Abs"], True)


@pytest.mark.parametrize("count", [2, 40])
def test_a_broken_picture_stops_the_check(tiny, tmp_path, count):
    for number in range(count):
        Image.new("L", (32, 32), number).save(tmp_path / f"{number:02}.png")
    (tmp_path / "01.png").write_bytes(b"")
    with pytest.raises(surgery.SampleError, match=r"01\.png"):
        tiny.using(samples=surgery.images(tmp_path)).fit()


def test_a_sample_that_does_not_fit_stops_the_check():
    samples = [*noise(30, 1, 16), noise(1, 3)]
    with pytest.raises(surgery.SampleError, match="Sample 30 does not fit"):
        load(ABS.format(1)).using(samples=samples).simplify(rules=wrong_rule(by_relus))


def test_synthetic_samples_stand_in_only_with_a_word(fashion):
    report = fashion.fit(shapes={"image": (1, 1, 32, 32)}).report
    assert report.drift.synthetic
    assert "so synthetic ones were used" in str(report)


def test_a_rule_that_matches_its_own_result_is_a_mistake():
    with pytest.raises(surgery.EditError, match="'wrong' still applies after 100 rounds"):
        load(ABS.format(1)).simplify(rules=wrong_rule(lambda op, x: op.Abs(x)))
