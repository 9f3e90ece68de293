import numpy as np
import pytest
from support.models import load, noise

import surgery

ACCUMULATOR = load("""g (float[N,4] x, float[N,4] h) => (float[N,4] y, float[N,4] next) {
    [keep] kept = Identity(h)  next = Add(kept, x)  y = Neg(next) }""")
X = noise(6, 4)
STREAM = surgery.Samples(X, state={"h": "next"})


def test_state_starts_at_zero_and_is_fed_back():
    found = np.concatenate(ACCUMULATOR.values("y", STREAM))
    np.testing.assert_allclose(found, -X.cumsum(axis=0), rtol=1e-5)


def test_the_first_sample_may_give_the_state():
    feeds = [{"x": X[0], "h": X[5]}, {"x": X[1]}]
    last = ACCUMULATOR.values("next", surgery.Samples(feeds, state={"h": "next"}))[-1]
    np.testing.assert_allclose(last[0], X[5] + X[0] + X[1], rtol=1e-5)


def test_each_side_carries_its_own_state_through_renames():
    leaky = ACCUMULATOR.using(samples=STREAM).find(name="keep").replace(lambda op, h: h * 0.5)
    state, errors = 0, []
    for row, exact in zip(X, X.cumsum(axis=0), strict=True):
        state = state * 0.5 + row
        errors.append(np.abs(state - exact).max())
    drift = leaky.rename({"h": "memory", "next": "new_memory"}).drift()
    assert drift.outputs["y"].max_abs == pytest.approx(max(errors), rel=1e-5)
    assert drift.first_divergence.op == "Mul"
    assert leaky.drift({"x": X, "h": np.zeros_like(X)}).outputs["y"].verdict == "identical"


@pytest.mark.parametrize(
    ("state", "message"), [({"hh": "next"}, "no input 'hh'"), ({"h": "nxt"}, "mean 'next'")]
)
def test_wrong_names_are_refused(state, message):
    with pytest.raises(surgery.SampleError, match=message):
        ACCUMULATOR.drift(surgery.Samples([{"x": X[0], "h": X[0]}], state=state))
