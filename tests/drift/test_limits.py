"""A model that would run for ever, or fill the memory, is refused and can be interrupted."""

import signal
import threading

import numpy as np
import pytest
from support.models import load

import surgery
from surgery.drift import running
from surgery.runtime import trip_limit

LOOP = """g (float[1] x) => (float[1] y)
    <int64 n = {{{trips}}}, bool t = {{1}}, float far = {{9}}> {{
    h = HardSwish(x) y = Loop(n, t, h) <body = b (int64 i, bool c, float[1] v)
    => (bool co, float[1] o) {{ o = Tanh(v) {condition} }}> }}"""
ALWAYS, BY_DATA = "co = Identity(c)", "near = Less(o, far) co = Squeeze(near)"


def looping(trips, condition):
    return load(LOOP.format(trips=trips, condition=condition)).find("HardSwish").replace("Relu")


def test_a_known_count_past_the_limit_is_refused_everywhere():
    edited = looping(10**9, ALWAYS)
    drift = edited.drift()
    assert (drift.verdict, "over 1,000,000 trips" in drift.cause) == ("inconclusive", True)
    assert "over 1,000,000 trips" in edited._repr_html_()
    report = edited.original.fit("tidl-9.2").report
    assert (report.passed, "over 1,000,000 trips" in str(report)) == (False, True)


def test_a_loop_that_decides_for_itself_is_stopped_at_the_limit(monkeypatch):
    monkeypatch.setattr(trip_limit, "MOST_TRIPS", 50)
    assert looping(50, BY_DATA).drift().verdict == "drifted"
    assert "the Loop that makes 'y' makes over 50 trips" in looping(51, BY_DATA).drift().cause


def test_a_display_does_not_wait_for_a_long_loop(monkeypatch):
    monkeypatch.setattr(trip_limit, "MOST_TRIPS", 10**12)
    monkeypatch.setattr(running, "_BRIEF_PATIENCE_SECONDS", 0.1)
    assert "drift() waits longer" in looping(10**11, BY_DATA)._repr_html_()


@pytest.mark.parametrize(
    "work",
    [
        lambda model: model.drift(),
        lambda model: model.values("y"),
        lambda model: model.split("tidl-9.2").run(np.ones(1, "f4")),
    ],
)
def test_an_interrupt_ends_a_long_loop(monkeypatch, work):
    monkeypatch.setattr(trip_limit, "MOST_TRIPS", 10**12)
    model, threads = looping(10**11, BY_DATA), set(threading.enumerate())
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            work(model)
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert [t for t in set(threading.enumerate()) - threads if not t.daemon] == []


def test_a_giant_input_is_not_made_up():
    shape = "float[1,3,100000,100000]"
    model = load(f"g ({shape} x) => ({shape} y) {{ y = HardSwish(x) }}")
    edited = model.find().replace("Relu")
    assert "at most 268,435,456 values" in edited.drift().cause
    assert "at most 268,435,456 values" in edited._repr_html_()
    assert "at most 268,435,456 values" in str(model.fit("tidl-9.2").report)
    with pytest.raises(surgery.RunError, match="fix_shapes"):
        model.values("y")
