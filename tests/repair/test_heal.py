import numpy as np
import pytest
from support.models import assert_valid, load, names, noise, ops

import surgery
from surgery.runtime.working import watching


def test_healing_wins_back_accuracy_and_changes_only_weights(fashion):
    relu = fashion.using(samples=fashion.samples[:256]).find("HardSwish").replace("Relu")
    healed, others = relu.heal(), fashion.samples[256:]
    assert relu.drift(others).agreement < 0.4
    assert healed.drift(others).agreement > 0.93
    diff = healed.diff()
    assert (diff.added, diff.removed, diff.changed, diff.interface) == ([], [], [], [])
    assert healed.offload().summary == relu.offload().summary
    assert healed.report.after.checked == 32
    assert healed.report.after.agreement > healed.report.before.agreement
    assert_valid(healed)


LAYERS = {
    "pointwise": ("y = Conv(h, w, b)", {"w": (5, 4, 1, 1), "b": (5,)}),
    "dense, without a bias": (
        "y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2]>(h, w)",
        {"w": (5, 4, 3, 2)},
    ),
    "depthwise": (
        'y = Conv<group=4, auto_pad="SAME_UPPER">(h, w, b)',
        {"w": (4, 1, 3, 3), "b": (4,)},
    ),
    "grouped": ("y = Conv<group=2>(h, w, b)", {"w": (6, 2, 3, 3), "b": (6,)}),
    "Gemm": ("f = Flatten<axis=3>(h) y = Gemm(f, w, b)", {"w": (6, 3), "b": (3,)}),
    "Gemm, transposed": ("f = Flatten<axis=3>(h) y = Gemm<transB=1>(f, w)", {"w": (3, 6)}),
    "MatMul": ("y = MatMul(h, w)", {"w": (6, 3)}),
    "MatMul and Add": ("p = MatMul(h, w) y = Add(b, p)", {"w": (6, 3), "b": (3,)}),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer_undoes_a_linear_fault(kind):
    nodes, weights = LAYERS[kind]
    model = load(
        f"g (float[1,4,6,6] x) => (float y) {{ h = Tanh(x) {nodes} }}".replace(
            "float y", "float[A,B,C,D] y" if "Gemm" not in kind else "float[A,B] y"
        ),
        weights,
    )
    broken = model.using(samples=noise(64, 4, 6, 6)).find("Tanh").insert_after(lambda op, x: x * -3)
    assert broken.heal().drift(noise(4, 4, 6, 6, seed=5)).outputs["y"].max_rel < 1e-3


MIDDLE = """g (float[1,8] x) => (float[1,4] y, int64[1,1] top) {
    [first] a = Gemm(x, w1)  n = BatchNormalization(a, g, m, m, v)  [act] h = HardSwish(n)
    [second] p = MatMul(h, w2)  [third] q = MatMul(p, w3)  [tied] y = MatMul(q, w3)
    top = ArgMax<axis=1>(y) }"""


@pytest.fixture(scope="module")
def swapped():
    shapes = {"w1": (8, 32), "g": (32,), "m": (32,), "w2": (32, 4), "w3": (4, 4)}
    model = load(MIDDLE, shapes | {"v": np.full(32, 9, "f4")})
    return model.using(samples=noise(400, 8) / 2).find("HardSwish").replace("Relu")


def test_the_plan_follows_the_edit_and_the_users_choices(swapped):
    plan = swapped.heal_plan()
    assert names(plan.trainable) == ["first", "second", "third", "tied"]
    assert [node.op for node in plan.blockers] == ["ArgMax"]
    late = swapped.heal_plan(freeze=swapped.find(["Gemm", "MatMul"]), free="t*")
    assert (names(late.trainable), names(late.frozen)) == (["third", "tied"], ["first", "second"])
    assert [node.op for node in late.backward] == ["ArgMax", "MatMul", "MatMul"]
    assert "<svg" in late._repr_html_()


def test_the_shift_ahead_of_an_activation_helps_through_a_batch_norm(swapped):
    whole, without = (swapped.heal(noise(999, 8) / 2, freeze=name) for name in (None, "first"))
    np.testing.assert_array_equal(without.weights["w1"], swapped.weights["w1"])
    errors = [
        model.drift(noise(99, 8, seed=7) / 2).outputs["y"].sqnr_db
        for model in (whole, without, swapped)
    ]
    assert errors[0] > errors[1] + 0.3 > errors[2] + 3


def test_a_removed_node_is_healed_too(swapped):
    assert names(swapped.original.find(name="act").remove().heal_plan().trainable) == [
        "second",
        "third",
        "tied",
    ]


def test_a_refit_that_is_no_better_on_held_out_samples_is_not_kept():
    model = load(
        "g (float[1,4] x) => (float[1,4] y) { h = Identity(x) y = Gemm(h, w) }", {"w": (4, 4)}
    )
    x = -np.abs(noise(64, 4))
    x[7::8] = np.abs(x[7::8]) - 0.01  # Here the edit does little harm, and the refit much.
    edited = model.using(samples=x).find("Identity").replace("Abs")
    healed = edited.heal()
    assert (healed.to_onnx(), healed.report.title[:10]) == (edited.to_onnx(), "Not healed")


def test_what_cannot_be_healed_is_refused(swapped, tiny):
    with pytest.raises(surgery.SampleError, match="real samples"):
        swapped.using(samples=None).heal()
    with pytest.raises(surgery.SampleError, match="at least 16"):
        swapped.heal(noise(8, 8))
    with pytest.raises(surgery.EditError, match="no layer can be refitted"):
        swapped.heal(freeze="*")
    with pytest.raises(surgery.SurgeryError, match="this version lacks"):
        swapped.heal(freeze=tiny.find("Conv"))
    assert swapped.original.heal().report.title.startswith("Nothing to heal")


def test_progress_is_reported_and_an_interrupt_does_no_harm(swapped):
    def interrupt(done, total, unit):
        if (unit, done, total) == ("layer", 2, 4):
            raise KeyboardInterrupt

    before = swapped.to_onnx()
    with pytest.raises(KeyboardInterrupt), watching(interrupt):
        swapped.heal()
    assert swapped.to_onnx() == before


def test_fit_can_heal_what_is_over_budget(fashion):
    target = surgery.target("tidl-11.0", deny="HardSwish")
    none = [
        surgery.Rule(r.name, "HardSwish", lambda op: None)
        for r in surgery.list_rules("HardSwish")
        if r.exact
    ]
    model = fashion.using(target=target, samples=fashion.samples[:256])
    assert "HardSwish" in ops(model.fit(rules=none, min_agreement=0.9))
    fitted = model.fit(rules=none, min_agreement=0.9, heal=True)
    assert "HardSwish" not in ops(fitted)
    assert fitted.drift(fashion.samples[256:]).agreement > 0.9
