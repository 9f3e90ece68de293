import numpy as np
import onnxruntime_extensions
import pytest
from support.models import load, noise

import surgery
from surgery.runtime import sessions

BOXES = np.array([[0, 0, 10, 10], [20, 20, 30, 30], [5, 5, 5, 5]], "f4")


def test_a_metric_is_averaged_over_the_runs_and_cannot_harm_the_cache():
    edited = load("g (float[1,8] x) => (float[1,8] y) { y = Neg(x) }").find().replace("Abs")

    def gap(before, after):
        after["y"] -= before["y"]
        return after["y"].sum()

    x = noise(5, 8)
    for _ in range(2):
        drift = edited.drift(x, metrics={"<gap>": gap})
        assert drift.metrics == {"<gap>": pytest.approx((np.abs(x) + x).sum() / 5)}
    assert "&lt;gap&gt;" in drift._repr_html_()


def test_pixel_agreement():
    model = load("g (float[1,3,5,5] x) => (float[1,3,5,5] y) { y = Identity(x) }")
    x, metrics = noise(4, 3, 5, 5), {"pixels": surgery.pixel_agreement("y")}
    drift = model.find().replace("Abs").drift(x, metrics=metrics)
    assert drift.metrics["pixels"] == pytest.approx((x.argmax(1) == np.abs(x).argmax(1)).mean())
    assert drift.agreement is None


def test_one_score_per_pixel_needs_a_threshold():
    sides = ({"y": np.array([[[0.1, 0.9]]])}, {"y": np.array([[[0.6, 0.9]]])})
    assert surgery.pixel_agreement("y", threshold=0.5)(*sides) == 0.5
    with pytest.raises(surgery.SurgeryError, match="threshold"):
        surgery.pixel_agreement("y")(*sides)


@pytest.mark.parametrize(
    ("before", "after", "share"),
    [
        (BOXES, BOXES[::-1], 1),
        (BOXES[:2], BOXES[:2] + 1, 1),
        (BOXES[:2], BOXES[:2] + 2, 0),  # An overlap of 64 in 136.
        (BOXES[:2], BOXES[:1], 2 / 3),
        (BOXES[:1], BOXES[[0, 0]], 2 / 3),
        (BOXES, BOXES[:0], 0),
        (BOXES[:0], BOXES[:0], 1),
    ],
)
def test_boxes_match_in_any_order_and_number(before, after, share):
    assert surgery.box_agreement("b")({"b": before}, {"b": after}) == pytest.approx(share)


def test_boxes_need_their_score_and_the_same_class():
    before = {"b": BOXES[None], "s": [0.9, 0.9, 0.1], "c": [1, 2, 3]}
    metric = surgery.box_agreement("b", scores="s", classes="c")
    assert metric(before, before | {"c": [1, 7, 7]}) == 0.5


def test_centred_boxes():
    sides = ({"b": np.array([[100, 100, 4, 4]])}, {"b": np.array([[103, 100, 4, 4]])})
    assert surgery.box_agreement("b", centred=True, iou=0.14)(*sides) == 1
    assert surgery.box_agreement("b", centred=True, iou=0.15)(*sides) == 0


def test_latency_is_measured_for_both_sides(fashion, awkward):
    latency = fashion.find("HardSwish").replace("Relu").drift(fashion.samples[:1]).latency()
    assert min(latency) > 0
    with pytest.raises(surgery.RunError, match="Warp"):
        surgery.load(awkward["custom_domain"]).drift().latency()


def test_a_custom_operator_runs_once_its_library_is_loaded(monkeypatch):
    monkeypatch.setattr(sessions, "custom_op_libraries", {})
    text = "g (float[1,4] x) => (float[1,4] y) { h = Relu(x) y, p = ai.onnx.contrib.NegPos(h) }"
    edited = load(text, domains={"ai.onnx.contrib": 1}).find("Relu").replace("Neg")
    assert edited.drift().verdict == "inconclusive"
    with pytest.raises(surgery.RunError, match="custom-op library"):
        surgery.load_custom_ops(__file__)
    surgery.load_custom_ops(onnxruntime_extensions.get_library_path())
    assert edited.drift().verdict == "drifted"


@pytest.mark.parametrize("batch", ["N", "4"])
def test_a_metrics_mean_counts_each_row_once(batch):
    model = load(f"g (float[{batch},3] x) => (float[{batch},3] y) {{ y = Neg(x) }}")
    x = noise(9, 3)
    edited = model.find().replace("Relu")
    drift = edited.drift([x[:8], x[8:]], metrics={"mean": lambda _, after: after["y"].mean()})
    assert drift.metrics["mean"] == pytest.approx(np.maximum(x, 0).mean())


@pytest.mark.parametrize(
    ("name", "is_scored"),
    [
        *((name, True) for name in ("mailbox_class", "carpool", "defeatLogits", "box_class")),
        *((name, False) for name in ("pred_boxes", "class_embedding", "poolerOutput", "BBOX2")),
    ],
)
def test_only_whole_words_of_a_name_switch_agreement_off(name, is_scored):
    model = load("g (float[1,8] x) => (float[1,5] y) { h = Relu(x) y = Gemm(h, w) }", {"w": (8, 5)})
    drift = model.find("Relu").replace("Tanh").drift(against=model)
    renamed = surgery.load(model.rename({"y": name}).to_onnx())
    assert renamed.find("Relu").replace("Tanh").drift().agreement == (
        drift.agreement if is_scored else None
    )
    assert drift.agreement is not None
