"""Each part of an output is judged on its own scale, and small values raise no false alarm."""

import numpy as np
import pytest
from support.models import load, noise, run

import surgery

JOINS = {
    "concat": ("[1,8,100]", "y = Concat<axis=1>(boxes, scores)"),
    "transposed": ("[1,100,8]", "c = Concat<axis=1>(boxes, scores) y = Transpose<perm=[0,2,1]>(c)"),
    "flattened": ("[1,800]", "c = Concat<axis=1>(boxes, scores) y = Flatten(c)"),
    "no concat last": ("[1,8,100]", "c = Concat<axis=1>(boxes, scores) y = Abs(c)"),
    "channels last": (
        "[1,100,8]",
        "c = Concat<axis=1>(boxes, scores) t = Transpose<perm=[0,2,1]>(c) y = Abs(t)",
    ),
}


def detector(join, dtype="float32"):
    kind, (shape, nodes) = dtype.removesuffix("32"), JOINS[join]
    model = load(
        f"""g ({kind}[1,4,100] b, {kind}[1,4,100] s) => ({kind}{shape} y) {{
            u = Sigmoid(b) boxes = Mul(u, side) [scoring] scores = Sigmoid(s) {nodes} }}""",
        {"side": np.array(640, dtype)},
    )
    samples = {"b": noise(4, 4, 100).astype(dtype), "s": noise(4, 4, 100, seed=2).astype(dtype)}
    return model.using(samples=samples)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("join", JOINS)
def test_boxes_do_not_hide_lost_scores(join, dtype):
    drift = detector(join, dtype).find(name="scoring").insert_after(lambda op, x: x * 0).drift()
    output = drift.outputs["y"]
    assert (drift.verdict, drift.with_tolerance(0.5).verdict) == ("drifted", "drifted")
    assert output.max_rel == pytest.approx(1, abs=0.01)
    assert (output.cosine, output.sqnr_db) == pytest.approx((0, 0), abs=0.01)


@pytest.mark.parametrize("join", JOINS)
def test_the_advice_names_the_scores_own_error(join):
    drift = detector(join).find(name="scoring").insert_after(lambda op, x: x * 0.94).drift()
    with pytest.raises(surgery.DriftError, match=r"0\.060\d? would pass"):
        drift.check(0.003)
    assert drift.check(0.061).verdict == "rounding"


@pytest.mark.parametrize("join", JOINS)
def test_an_exact_edit_of_boxes_and_scores_is_rounding(join):
    assert detector(join).apply("sigmoid-as-tanh").drift().verdict == "rounding"


def test_one_layer_may_give_channels_of_any_scale():
    scales = np.logspace(-2, 3, 6, dtype="f4")
    model = load(
        "g (float[1,32] x) => (float[1,6] y) { y = MatMul(x, w) }", {"w": noise(32, 6) * scales}
    )
    edited = model.set_weights({"w": lambda w: w * [1, 0.5, 1, 1, 1, 1]})
    assert edited.drift(noise(16, 32)).with_tolerance(0.01).verdict == "drifted"


@pytest.mark.parametrize("low", [-100, -1e4, -1e9, np.finfo("f4").min, -np.inf, 1e9])
def test_a_mask_sets_no_scale(low):
    model = load(
        "g (float[1,100] x, float[1,100] m) => (float[1,100] y) { h = Relu(x) y = Add(h, m) }"
    )
    masked = noise(8, 100, seed=3) > 1  # Other places in each sample.
    x = noise(8, 100)
    edited = model.find("Relu").replace("Tanh")
    output = edited.drift({"x": x, "m": np.where(masked, low, 0).astype("f4")}).outputs["y"]
    before, after = np.where(masked, 0, np.maximum(x, 0)), np.where(masked, 0, np.tanh(x))
    assert output.max_rel >= (np.abs(after - before).max(1) / before.max(1)).max() * 0.99
    assert output.sqnr_db <= 10 * np.log10((before**2).sum() / ((after - before) ** 2).sum()) + 0.01


def test_a_changed_mask_is_drift():
    text = "g (float[1,4] x) => (float[1,4] y) { y = Add(x, m) }"
    model = load(text, {"m": np.array([0, 0, -1e9, -1e4], "f4")})
    assert model.set_weights({"m": [0, 0, -1e9, -2e4]}).drift().verdict == "drifted"


@pytest.mark.parametrize("width", [1, 2, 5])
def test_more_samples_bring_no_false_alarm(width):
    text = f"g (float[1,64] x) => (float[1,{width}] y) {{ a = HardSwish(x) y = Gemm(a, w) }}"
    model, x = load(text, {"w": (64, width)}), noise(300, 64)
    weight = model.weights["w"][:, 0]
    # HardSwish passes on what is over 3, so one element can cancel the first output.
    x[:, [weight.argmax(), weight.argmin()]] = 40
    for row in x[::50]:
        result = run(model, x=row[None])[0, 0]
        lever = weight.argmin() if result > 0 else weight.argmax()
        row[lever] -= result / weight[lever]
        assert abs(run(model, x=row[None])[0, 0]) < 1e-3
    assert model.apply("hardswish-as-relu6").drift(x).verdict == "rounding"


@pytest.mark.parametrize("width", [1, 64])
def test_a_loud_sample_does_not_hide_the_others(width):
    model = load(f"g (float[1,{width}] x) => (float[1,{width}] y) {{ y = Identity(x) }}")
    x = np.abs(noise(200, width))
    x[7] += 1e7
    drift = model.find().replace(lambda op, x: op.Max(x, 1.0)).drift(x)
    assert drift.outputs["y"].max_rel > 0.1


def test_a_quiet_sample_is_judged_on_its_own_scale():
    model, x = load("g (float[1,64] x) => (float[1,64] y) { y = Identity(x) }"), noise(200, 64)
    x[150] *= 1e-6
    drift = model.find().replace(lambda op, x: x + 1e-6).drift(x)
    assert (drift.verdict, drift.outputs["y"].worst_sample) == ("drifted", 150)


def test_a_layer_that_is_an_output_has_the_outputs_figures():
    drift = detector("concat").find(name="scoring").insert_after(lambda op, x: x / 2).drift()
    assert drift.layers["y"].max_rel == drift.outputs["y"].max_rel == pytest.approx(0.5)


@pytest.mark.parametrize("shape", [(3, 400, 6), (1, 100, 6), (20, 20, 6), (3, 9, 9, 6), (6000,)])
def test_scores_are_found_in_any_layout(shape):
    units = np.tile(np.float16([640] * 4 + [1] * 2), shape[-1] // 6)
    kind = f"float16[1,{','.join(map(str, shape))}]"
    model = load(f"g ({kind} x) => ({kind} y) {{ a = Sigmoid(x) y = Mul(a, k) }}", {"k": units})
    edited = model.set_weights({"k": np.where(units > 1, units, 0.5)})
    assert edited.drift(noise(8, *shape).astype("f2")).outputs["y"].max_rel > 0.4


def test_a_modest_mask_hides_no_faint_values():
    text = "g (float16[1,100] x) => (float16[1,100] y) { a = Mul(x, k) y = Add(a, m) }"
    model = load(text, {"k": np.float16([0.02]), "m": np.float16([-30, 0] * 50)})
    assert model.set_weights({"k": lambda k: -k}).drift().verdict == "drifted"


@pytest.mark.parametrize("count", [1, 4, 200])
def test_plain_logits_keep_the_plain_figure(count):
    model = load("g (float[1,1000] x) => (float[1,1000] y) { y = Identity(x) }")
    x = noise(count, 1000)
    output = model.find().replace(lambda op, x: x + 0.01).drift(x).outputs["y"]
    assert output.max_rel == pytest.approx(0.01 / np.abs(x).max(axis=1).min(), rel=1e-3)


def test_float16_layers_round_as_float16_behind_a_cast(fashion):
    half = surgery.load(fashion.to_precision("fp16").to_onnx(), samples=fashion.samples[:8])
    drift = half.apply("hardswish-as-relu6").drift()
    assert (drift.passed, drift.outputs["logits"].tolerance) == (True, 1e-2)
    assert half.find("HardSwish").replace("Relu").drift().verdict == "drifted"
    assert fashion.to_precision("fp16").drift(half.samples).outputs["logits"].tolerance == 1e-4
