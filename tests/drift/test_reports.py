import csv
import io
import json
import re

import numpy as np
import pytest
from support.models import load, noise

import surgery


@pytest.fixture(scope="module")
def scaled():
    model = load("g (float[1,64] x) => (float[1,64] y) { y = Identity(x) }")
    return model.find().replace(lambda op, x: x * 1.01)


def test_a_failed_check_gives_a_tolerance_that_passes(scaled):
    drift = scaled.drift(noise(3, 64))
    with pytest.raises(surgery.DriftError) as failure:
        drift.check()
    passing = float(re.search(r"and (\S+) would pass", str(failure.value))[1])
    assert drift.check({"y": passing}).verdict == "rounding"
    assert drift.with_tolerance(passing * 0.98).verdict == drift.verdict == "drifted"
    with pytest.raises(surgery.SurgeryError, match="No output 'z'"):
        drift.check({"z": 1})


def test_an_inconclusive_check_fails(awkward):
    with pytest.raises(surgery.DriftError, match="inconclusive"):
        surgery.load(awkward["custom_domain"]).drift().check(1e9)


def test_exports_hold_the_figures_and_no_formula(scaled):
    drift = scaled.rename({"y": "=1+1"}).drift(noise(3, 64))
    figure = drift.outputs["=1+1"].max_abs
    assert json.loads(drift.to_json(layers=True))["layers"]["=1+1"]["max_abs"] == figure
    [row] = csv.DictReader(io.StringIO(drift.to_csv()))
    assert (row["tensor"], float(row["max_abs"])) == ("'=1+1", figure)


def test_top_five_and_flips_equal_those_of_numpy(fashion):
    samples, edited = fashion.samples[:100], fashion.find("HardSwish").replace("Relu")
    before, after = (np.concatenate(m.values("logits", samples)) for m in (fashion, edited))
    drift, top = edited.drift(samples), before.argmax(axis=1)
    changed = np.flatnonzero(top != after.argmax(axis=1))
    assert [flip.sample for flip in drift.flipped] == changed.tolist()
    assert drift.top5_agreement == (np.argsort(-after)[:, :5] == top[:, None]).any(axis=1).mean()


def test_top_five_accuracy_equals_that_of_numpy(fashion):
    samples, edited = fashion.samples[:100], fashion.find("HardSwish").replace("Relu")
    for model, found in zip((fashion, edited), edited.drift(samples).top5_accuracy, strict=True):
        best = np.argsort(-np.concatenate(model.values("logits", samples)))[:, :5]
        assert found == (best == np.stack(samples.labels)).any(axis=1).mean()


def test_the_interval_is_wilsons(fashion):
    interval = fashion.drift(fashion.samples[:10]).agreement.interval
    assert interval == pytest.approx((0.7225, 1), abs=1e-4)


def test_an_embedding_gets_no_top_one():
    model = load("g (float[1,4] x) => (float[1,8] y) { y = MatMul(x, w) }", {"w": (4, 8)})
    assert model.drift().agreement == 1
    assert (
        load(
            "g (float[1,4] x) => (float[1,8] embedding) { embedding = MatMul(x, w) }", {"w": (4, 8)}
        )
        .drift()
        .agreement
        is None
    )


def test_flipped_samples_show_their_own_pictures(fashion):
    flipped = fashion.find("HardSwish").replace("Relu").drift().flipped
    assert list(flipped.pictures) == [flip.sample for flip in flipped[:24]]
    sample, picture = next(iter(flipped.pictures.items()))
    assert np.corrcoef(picture.ravel(), np.ravel(fashion.samples[sample]))[0, 1] > 0.999
    assert flipped._repr_html_().count("<img") == len(flipped.pictures) > 0
