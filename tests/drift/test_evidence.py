import re

import numpy as np
import pytest
from support.models import load, noise

import surgery

BRANCHES = """g (float[2,4] x, bool flag) => (float[2,4] y) { y = If(flag) <
    then_branch = yes () => (float[2,4] u) { u = HardSwish(x) },
    else_branch = no () => (float[2,4] v) { v = Neg(x) } > }"""


def exact(op, x):
    return x * op.HardSigmoid(x, alpha=1 / 6)


@pytest.mark.parametrize(
    ("new", "flags", "verdict"),
    [
        ("Relu", [False], "inconclusive"),
        ("Relu", [False, True], "drifted"),
        (exact, [False], "inconclusive"),
        (exact, [False, True], "identical"),
    ],
)
def test_an_edited_branch_must_be_taken(new, flags, verdict):
    feeds = [{"x": noise(2, 4), "flag": np.array(flag)} for flag in flags]
    drift = load(BRANCHES).find("HardSwish").replace(new).drift(feeds)
    assert drift.verdict == verdict
    assert ("No sample enters" in drift.cause) == (verdict == "inconclusive")


def test_a_silent_output_does_not_excuse_drift_inside():
    text = (
        "g (float[1,64] x) => (float[1,64] y) <float gate = {40}> "
        "{ h = HardSwish(x) shut = Sub(h, gate) y = Relu(shut) }"
    )
    site = load(text).find("HardSwish")
    drift = site.replace("Relu").drift()
    assert drift.verdict == "inconclusive"
    assert "too nearly constant" in drift.cause
    assert site.replace(exact).drift().verdict == "identical"


def test_random_operators_raise_no_alarm_and_hide_no_drift():
    text = """g (float[1,8] x) => (float[1,8] noisy, float[1,8] y) {
        r = RandomNormalLike(x) noisy = Add(r, x) y = HardSwish(x) }"""
    site = load(text).find("HardSwish")
    drift = site.replace(exact).drift()
    assert (drift.verdict, list(drift.outputs)) == ("inconclusive", ["y"])
    assert "random numbers" in drift.cause
    assert site.replace("Relu").drift().verdict == "drifted"


@pytest.mark.parametrize(
    "case", ["nan_inf", "scalar_and_empty", "sequence_type", "string_type", "map_type"]
)
def test_unusual_outputs_get_the_true_verdict(awkward, case):
    site = surgery.load(awkward[case]).find("HardSwish")
    assert site.replace(exact).drift().verdict == "identical"
    assert site.replace(lambda op, x: 1 - x).drift().verdict == "drifted"


def test_large_integers_must_be_equal():
    site = load("g (int64[1,2] x) => (int64[1,2] y) { y = Identity(x) }").find()
    drift = site.replace(lambda op, x: x + 1).drift(np.array([[2**60, 2**61]]))
    assert drift.verdict == "drifted"


def test_a_lively_output_does_not_vouch_for_a_silent_one():
    text = """g (float[1,64] x) => (float[1,64] y, float[1,64] lively) <float gate = {40}> {
        h = HardSwish(x) shut = Sub(h, gate) y = Relu(shut) lively = Neg(x) }"""
    assert load(text).find("HardSwish").replace("Relu").drift().verdict == "inconclusive"


def test_the_last_digits_of_a_silent_sigmoid_raise_no_alarm():
    text = """g (float[1,4096] x) => (float[1,4096] y) <float low = {-14}> {
        h = Tanh(x) logit = Add(h, low) y = Sigmoid(logit) }"""
    site = load(text).find("Tanh")
    assert site.replace(lambda op, x: op.Sigmoid(x * 2) * 2 - 1).drift().verdict == "rounding"
    assert site.replace(lambda op, x: op.Tanh(x * 1.1)).drift().verdict == "inconclusive"


def test_look_alike_tensors_inside_a_rewrite_are_not_compared():
    text = """g (float[1,64] x) => (float[1,64] y) <float a = {3}, float b = {0}, float c = {6}> {
        shifted = Add(x, a) ramp = Clip(shifted, b, c) p = Mul(x, ramp) y = Div(p, c) }"""
    drift = load(text).match("HardSwish").replace(exact).drift()
    assert (list(drift.layers), drift.first_divergence) == (["y"], None)


def test_a_length_that_random_numbers_decide_is_no_drift():
    model = load("""g (float[4000] x) => (int64[1,N] y) { r = RandomNormalLike(x) h = Tanh(x)
        above = Greater(r, h) y = NonZero(above) }""")
    drift = model.find("RandomNormalLike").set(seed=5.0).drift()
    assert (drift.verdict, "random numbers" in drift.cause) == ("inconclusive", True)


GATES = {
    "If": """y = If(on) <then_branch = yes () => (float[1,64] u) { u = Identity(h) },
        else_branch = no () => (float[1,64] v) { v = Neg(x) }>""",
    "Where": "y = Where(on, h, x)",
    "mask": "m = Cast<to=1>(on) kept = Mul(h, m) y = Add(kept, x)",
    "dead Relu": """m = Cast<to=1>(on) low = Sub(m, one) shift = Mul(low, hundred)
        s = Add(h, shift) r = Relu(s) y = Add(r, x)""",
    "Loop": """n = Cast<to=7>(on) y = Loop(n, , x) <body = b (int64 i, bool c, float[1,64] v)
        => (bool co, float[1,64] o) { co = Identity(c) o = Add(v, h) }>""",
    "Gather": """n = Cast<to=7>(on) both = Concat<axis=0>(x, h) row = Gather(both, n)
        y = Add(row, x)""",
}


def gated(gate, on):
    model = load(f"""g (float[1,64] x, bool on) => (float[1,64] y)
        <float one = {{1}}, float hundred = {{100}}> {{ h = HardSwish(x) {GATES[gate]} }}""")
    return model.using(samples=[{"x": x, "on": np.array(on)} for x in noise(4, 64)])


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("gate", GATES)
def test_an_edit_whose_result_is_never_used_is_inconclusive(gate, from_file):
    def verdict(on, new):
        model = gated(gate, on)
        edited = model.find("HardSwish").replace(new)
        edited = surgery.load(edited.to_onnx()) if from_file else edited
        return edited.drift(model.samples, against=model).verdict

    assert verdict(False, "Relu") == "inconclusive"
    assert verdict(True, "Relu") == "drifted"
    assert verdict(True, exact) == "identical"


@pytest.mark.parametrize("gate", GATES)
def test_an_unused_result_may_be_shown_right_by_itself(gate):
    assert gated(gate, False).find("HardSwish").replace(exact).drift().verdict == "identical"


@pytest.mark.parametrize("gate", GATES)
def test_a_removal_is_an_edit_too(gate):
    assert gated(gate, False).find("HardSwish").remove().drift().verdict == "inconclusive"


def test_a_change_that_a_later_layer_makes_up_for_passes_a_gate():
    text = """g (float[1,8] x) => (float[1,8] y) {
        a = MatMul(x, v) r = Relu(a) b = MatMul(r, w) big = Greater(b, x) y = Where(big, b, x) }"""
    model = load(text, {"v": (8, 8), "w": (8, 8)})
    assert model.set_weights({"v": lambda v: v * 3, "w": lambda w: w / 3}).drift().passed


DETECTIONS = """g (float[1,8] x) => ({outputs}) <float least = {{{least}}}, float side = {{640}}> {{
    h = Tanh(x) found = Greater(h, least) flat = Squeeze(found) kept = Compress<axis=1>(x, flat)
    boxes = Mul(kept, side) all = Neg(x) y = Concat<axis=1>(boxes, all) }}"""


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("float[1,?] boxes", "Every output is empty"),
        ("float[1,?] boxes, float[1,8] all", "Mul.* is empty in every sample"),
        ("float[1,?] y", "Mul.* is empty in every sample"),
    ],
)
def test_no_detections_prove_nothing(outputs, cause):
    none, some = (load(DETECTIONS.format(outputs=outputs, least=least)) for least in (2, 0))
    drift = none.set_weights({"side": 320}).drift()
    assert drift.verdict == "inconclusive"
    assert re.search(cause, drift.cause)
    assert some.set_weights({"side": 320}).drift().verdict == "drifted"


def test_lively_boxes_do_not_vouch_for_silent_scores():
    model = load("""g (float[1,64] x) => (float[1,128] y) <float low = {-30}> { boxes = Neg(x)
        h = Tanh(x) logit = Add(h, low) scores = Sigmoid(logit)
        y = Concat<axis=1>(boxes, scores) }""")
    assert model.find("Tanh").replace("Relu").drift().verdict == "inconclusive"


def test_a_looser_tolerance_needs_the_same_evidence():
    edited = gated("Where", False).find("HardSwish").replace("Relu")
    drift = edited.find("Where").insert_after(lambda op, x: x * 1.001).drift()
    assert (drift.verdict, drift.with_tolerance(0.01).verdict) == ("drifted", "inconclusive")


CENTRED = "g (float[N,10] x) => (float[N,10] y) { a = ReduceMean<axes=[1]>(x) y = Sub(x, a) }"
POOLED = "g (float[1,2,H,W] x) => (float[1,2,?,?] y) { h = Relu(x) y = GlobalMaxPool(h) }"


@pytest.mark.parametrize("samples", [None, noise(1, 10), noise(9, 10)])
def test_a_free_batch_is_run_with_more_than_one_row(samples):
    drift = load(CENTRED).find("ReduceMean").set(axes=[0, 1]).drift(samples)
    assert (drift.verdict, drift.with_tolerance(0.01).verdict) == ("drifted", "drifted")
    assert "not with x [2,10]" in drift.cause
    assert drift.first_divergence.op == drift.worst_divergence().op == "ReduceMean"
    assert drift.layers["a"].verdict == "drifted"


@pytest.mark.parametrize("samples", [None, noise(2, 2, 32, 32)])
def test_free_height_and_width_are_run_unequal(samples):
    def by_way_of_a_square(op, x):
        return op.Relu(x) + op.Transpose(x, perm=[0, 1, 3, 2]) * 0

    site = load(POOLED).find("Relu")
    drift = site.replace(by_way_of_a_square).drift(samples)
    assert (drift.verdict, "cannot run" in drift.cause) == ("inconclusive", True)
    sound = site.replace(lambda op, x: op.Max(x, 0)).drift(samples)
    assert (sound.verdict, sound.to_dict()["other_sizes"]) == ("identical", ["x [1,2,64,96]"])


def test_sizes_that_the_baseline_cannot_run_do_not_count():
    model = load("""g (float[N,10] x) => (float[1,10] y) <int64[2] one_row = {1, 10}> {
        h = HardSwish(x) y = Reshape(h, one_row) }""")
    drift = model.find("HardSwish").replace(exact).drift()
    assert (drift.verdict, drift.evidence) == ("identical", "4 synthetic samples")


def test_only_an_edit_may_drop_an_output():
    model = load("g (float[1,4] x) => (float[1,4] a, float[1,4] b) { a = Relu(x) b = Neg(x) }")
    dropped = model.drop_outputs("b")
    assert dropped.drift().passed
    assert "lacks the baseline's output 'b'" in str(dropped.drift())
    drift = surgery.load(dropped.to_onnx()).drift(against=model)
    assert (drift.verdict, "output 'b'" in drift.cause) == ("inconclusive", True)


def as_file(model):
    return surgery.load(model.to_onnx())


def test_a_twin_in_the_other_branch_does_not_hide_an_edit():
    model = load(BRANCHES)
    edited = as_file(model.find("HardSwish").replace("Neg"))
    feeds = [{"x": noise(2, 4), "flag": np.array(False)}]
    assert "No sample enters" in edited.drift(feeds, against=model).cause


@pytest.mark.parametrize(("padded", "verdict"), [(0, "inconclusive"), (2, "drifted")])
def test_a_fill_value_must_be_used(padded, verdict):
    model = load("""g (float[1,10] x, bool[1,10] pad) => (float[1,10] y) <float fill = {-1e4}> {
        c = Where(pad, fill, x) y = Softmax(c) }""")
    samples = {"x": noise(4, 10), "pad": np.tile(np.arange(10) < padded, (4, 1))}
    edited = model.set_weights({"fill": 1e4})
    assert edited.drift(samples).verdict == verdict
    assert as_file(edited).drift(samples, against=model).verdict == verdict


def test_a_large_offset_does_not_vouch_for_what_rides_on_it():
    model = load("""g (float[1,2] x) => (float[1,2] y) <float k = {0.002}, float[2] at = {48, 111}>
        { r = Tanh(x) b = Mul(r, k) y = Add(b, at) }""")
    assert model.find("Tanh").replace("Relu").drift(noise(8, 2) / 4).verdict == "inconclusive"


def test_noise_does_not_excuse_an_edit_that_real_data_would_show():
    model = load("""g (float[1,64] x) => (float[1,64] y) <float k = {1e-5}> {
        h = Sin(x) square = Mul(x, x) gain = Mul(square, k) b = Mul(h, gain) y = Add(x, b) }""")
    edited = model.find("Sin").replace("Cos")
    assert edited.drift(noise(4, 64) * 300).verdict == "drifted"
    assert "on synthetic samples the outputs do not show it" in edited.drift().cause


def test_a_resize_to_a_computed_size_runs_across_any_cut():
    model = load("""g (float[N,2,H,W] x) => (float[N,2,H,W] y)
        <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}> {
        whole = Shape(x) plane = Slice(whole, two, four) h = HardSwish(x)
        small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(h) own = Shape(small)
        front = Slice(own, zero, two) sizes = Concat<axis=0>(front, plane)
        y = Resize(small, , , sizes) }""")
    assert model.find("HardSwish").replace(exact).drift().verdict == "identical"


def test_shape_arithmetic_that_no_data_can_wake_is_no_hidden_edit():
    text = """g (float[N] x) => (float[N] y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        n = Size(x) places = Range(zero, n, one) {} fine = GreaterOrEqual(p, zero)
        h = Neg(x) y = Where(fine, h, x) }}"""
    old, new = load(text.format("p = Abs(places)")), load(text.format("p = Identity(places)"))
    assert new.drift(against=old).verdict == "identical"


def test_a_weight_must_meet_a_value():
    model = load("g (float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }", {"w": (8, 8)})
    edited, x = model.set_weights({"w": lambda w: w * (np.arange(8) != 3)[:, None]}), noise(4, 8)
    assert edited.drift(x).verdict == "drifted"
    assert "no sample meets" in edited.drift(x * (np.arange(8) != 3)).cause


def test_a_stride_that_a_pool_takes_over_is_not_blamed_between_files():
    text = (
        "g (float[1,2,8,8] x) => (float[1,2,4,4] y) { c = Conv<strides=[2,2]>(x, w) y = Tanh(c) }"
    )
    model = load(text, {"w": (2, 2, 1, 1)})
    drift = as_file(model.apply("conv-stride-as-pool")).drift(against=model)
    assert (drift.passed, drift.first_divergence) == (True, None)
