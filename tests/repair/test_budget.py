import numpy as np
import pytest
from support.models import load, noise

import surgery

# With no exact form of HardSwish on offer, only an approximation can help.
RELU_ONLY = surgery.target("tidl-11.0", deny=["HardSwish", "HardSigmoid", "Clip"])
EXACT_FORMS = [
    surgery.Rule(rule.name, rule.matches, lambda op, x: None)
    for rule in surgery.list_rules("HardSwish")
    if rule.exact
]


@pytest.fixture(scope="module")
def model(fashion):
    return fashion.using(target=RELU_ONLY, samples=fashion.samples[:200])


def test_nothing_lossy_happens_unasked(model):
    fitted = model.fit(rules=EXACT_FORMS)
    assert len(fitted.find("HardSwish")) == len(model.find("HardSwish"))
    assert "min_agreement" in fitted.report.remaining[0].advice


def test_the_budget_decides_how_many_sites_change(model):
    left = []
    for least in (0, 0.9):
        fitted = model.fit(rules=EXACT_FORMS, min_agreement=least)
        assert fitted.report.drift.agreement == fitted.drift().agreement >= least
        assert [a.exact for a in fitted.report.applied if a.rule == "activation-to-relu"] == [False]
        left.append(len(fitted.find("HardSwish")))
    assert 0 == left[0] < left[1] < len(model.find("HardSwish"))
    assert "Over budget: activation-to-relu" in str(fitted.report)


def test_a_tolerance_serves_where_nothing_is_classified():
    model = load("g (float16[1,64] x) => (float16[1,64] y) { h = Erf(x) y = Relu(h) }")
    model = model.using(target="tidl-9.2", samples=noise(4, 64))
    assert (
        len(model.fit(tolerance=1e-6).find("Erf")),
        len(model.fit(tolerance=1e-2).find("Erf")),
    ) == (1, 0)
    with pytest.raises(surgery.EditError, match="give tolerance="):
        model.fit(min_agreement=0.9)


def test_a_budget_needs_real_samples_and_a_share(model):
    with pytest.raises(surgery.SampleError, match="real samples"):
        model.using(samples=None).fit(min_agreement=0.9)
    with pytest.raises(surgery.EditError, match="from 0 to 1"):
        model.fit(min_agreement=99)


def test_a_quantised_unit_is_rewritten_only_within_a_budget():
    model = load("""g (float[1,4,8,8] x) => (float[1,4,8,8] y) <float s = {0.05}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) h = HardSwish(d)
        r = QuantizeLinear(h, s, z) y = DequantizeLinear(r, s, z) }""")
    model = model.using(target=surgery.target("tidl-11.0", deny="HardSwish"))
    model = model.using(samples=np.clip(noise(8, 4, 8, 8), -6, 6))
    assert len(model.fit().find("HardSwish")) == 1
    fitted = model.fit(tolerance=0.05)
    assert (fitted.offload().fallback, len(fitted.find("QuantizeLinear"))) == ([], 3)


@pytest.mark.parametrize(("count", "passed"), [(9, False), (10, True)])
def test_a_budget_is_unproven_on_too_few_samples(model, count, passed):
    few = model.using(samples=model.samples[:count])
    report = few.fit(rules=EXACT_FORMS, min_agreement=0.9).report
    assert report.drift.verdict == "drifted"
    assert report.drift.agreement >= 0.9
    assert (report.passed, "at least 10 samples" in str(report)) == (passed, not passed)


def test_no_samples_prove_full_agreement(model):
    report = model.using(samples=model.samples[:4]).fit(rules=EXACT_FORMS, min_agreement=1).report
    assert (report.drift.agreement, report.passed) == (1, False)
    assert "no number of samples" in str(report)


@pytest.fixture(scope="module")
def healable(fashion):
    return fashion.using(target=surgery.target("tidl-11.0", deny="HardSwish"))


def test_samples_that_healed_prove_no_budget(healable):
    few = healable.using(samples=healable.samples[:16])
    report = few.fit(rules=EXACT_FORMS, min_agreement=0.99, heal=True).report
    assert (report.drift.checked, report.drift.agreement, report.passed) == (2, 1, False)
    assert "at least 100 samples that fitted no weight" in str(report)
    assert "Give at least 200" in str(report)


def test_healing_holds_out_as_many_samples_as_the_budget_needs(healable):
    some = healable.using(samples=healable.samples[:32])
    report = some.fit(rules=EXACT_FORMS, min_agreement=0.8, heal=True).report
    assert "Healed" in str(report)
    assert (report.drift.checked, report.passed) == (5, True)


def test_a_repeated_sample_counts_once(model):
    same = model.using(samples=[model.samples[0]] * 20)
    report = same.fit(rules=EXACT_FORMS, min_agreement=0.9).report
    assert (report.passed, "rests on 1 distinct sample." in str(report)) == (False, True)


def test_agreement_does_not_vouch_for_another_output():
    text = """g (float[1,8] x) => (float[1,4] classes, float[1,4] boxes) {
        classes = Gemm(x, w) h = HardSwish(x) boxes = MatMul(h, w) }"""
    model = load(text, {"w": (8, 4)}).using(target=RELU_ONLY, samples=noise(20, 8))
    report = model.fit(rules=EXACT_FORMS, min_agreement=0.9).report
    assert (report.passed, "says nothing of the output 'boxes'" in str(report)) == (False, True)
    assert model.fit(rules=EXACT_FORMS, min_agreement=0.9, tolerance=5).report.passed
