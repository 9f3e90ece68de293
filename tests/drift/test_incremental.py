import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import load, noise, plain_session
from support.random_graphs import edit_sequences, graphs, versions

import surgery
from surgery.runtime.evaluation import CACHE
from surgery.runtime.sessions import Session

FEEDS = [
    {"x": noise(2, 4, seed=at), "z": noise(2, 4, seed=9 + at), "flag": np.array(bool(at))}
    for at in range(2)
]


def plain_outputs(model):
    session = plain_session(model)
    feeds = [{port.name: feed[port.name] for port in session.get_inputs()} for feed in FEEDS]
    names = [port.name for port in session.get_outputs()]
    runs = zip(*(session.run(None, feed) for feed in feeds), strict=True)
    return dict(zip(names, map(np.stack, runs), strict=True))


@settings(max_examples=150)
@given(graphs(most=24), edit_sequences, st.lists(st.integers(0, 99), min_size=3, max_size=8))
def test_the_cached_answer_equals_two_plain_runs(model, sequence, visits):
    """Versions are visited in any order, as after undo, with a cache of changing size."""
    made = versions(model.using(samples=FEEDS), sequence)
    before = plain_outputs(model)
    for visit in visits:
        version = made[visit % len(made)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CACHE, "limit", [0, 2_000, CACHE.limit][visit % 3])
            patch.setattr("surgery.runtime.evaluation.MOST_HELD_BYTES", [0, 1 << 30][visit % 2])
            drift = version.drift()
        after = plain_outputs(version)
        for name, value in after.items():
            np.testing.assert_array_equal(np.stack(version.values(name)), value)
        if list(after) == list(before):
            for name, value in after.items():
                if np.isfinite(value).all() and np.isfinite(before[name]).all():
                    error = np.abs(value.astype("f8") - before[name]).max()
                    assert drift.outputs[name].max_abs == pytest.approx(error, rel=1e-6, abs=0)


def chain(length):
    steps = " ".join(f"t{at + 1} = {'Sin' if at % 2 else 'Neg'}(t{at})" for at in range(length))
    return load(f"g (float[1,8] t0) => (float[1,8] t{length}) {{ {steps} }}")


@pytest.fixture
def runs(monkeypatch):
    counted, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *given: counted.append(1) or run(*given))
    return counted


def test_only_what_an_edit_can_change_runs_again(runs):
    model = chain(40).using(samples=noise(1, 8))
    model.drift()
    segments = len(runs)
    runs.clear()
    assert model.find("Neg")[0].replace(lambda op, x: x * -1).drift().verdict == "identical"
    assert len(runs) == 1
    runs.clear()
    assert model.find("Neg")[10].replace("Abs").drift().verdict == "drifted"
    assert len(runs) == segments / 2 == 5


def test_samples_changed_in_place_give_a_fresh_answer():
    x = np.abs(noise(2, 8))
    edited = chain(12).using(samples=x).find("Neg")[0].replace(lambda op, x: -op.Abs(x))
    earlier = edited.drift()
    assert earlier.verdict == "identical"
    x *= -1
    assert edited.drift().verdict == "drifted"
    with pytest.raises(surgery.SampleError, match="samples have changed"):
        assert earlier.layers


def test_changing_a_returned_value_changes_no_later_answer():
    model = chain(12).using(samples=noise(1, 8))
    model.drift()
    [first] = model.values("t4")
    expected = first.copy()
    first += 1
    np.testing.assert_array_equal(model.values("t4")[0], expected)


def test_an_interrupted_run_leaves_the_next_answer_right():
    def interrupt(before, after):
        raise KeyboardInterrupt

    x = noise(9, 8)
    edited = chain(12).using(samples=x).find("Neg")[2].replace("Abs")
    with pytest.raises(KeyboardInterrupt):
        edited.drift(metrics={"stop": interrupt})
    fresh = chain(12).find("Neg")[2].replace("Abs").drift(x)
    assert edited.drift().to_json() == fresh.to_json()
