import numpy as np
import pytest
from support.models import assert_unharmed, assert_valid, load, noise, ops, plain_session, run

import surgery


def test_shape_arithmetic_goes_and_the_model_stays_dynamic():
    model = load("""g (float[B,S,6] x) => (float[B,S,2,3] y)
        <int64 i = {0}, int64 j = {1}, int64[1] a = {0}, int64[2] tail = {2, 3}> {
        s = Shape(x) b = Gather(s, i) t = Shape(x) n = Gather(t, j) bb = Unsqueeze(b, a)
        nn = Unsqueeze(n, a) whole = Concat<axis=0>(bb, nn, tail) y = Reshape(x, whole) }""")
    simple = model.simplify()
    assert ops(simple) == ["Reshape"]
    assert run(simple, x=noise(5, 7, 6)).shape == (5, 7, 2, 3)


def test_dims_that_only_share_a_name_are_not_taken_as_equal():
    model = load("""g (float[D,D,D] x) => (float[D,D,D] y) <int64[3] order = {2, 0, 1}>
        { s = Shape(x) t = Gather(s, order) y = Reshape(x, t) }""")
    assert run(model.simplify(), x=noise(2, 3, 4)).shape == (4, 2, 3)


def test_duplicates_and_dead_code_go_but_outputs_and_random_nodes_stay():
    model = load("""g (float[4] x) => (float[4] y, float[4] twin, float[4] r) {
        a = Relu(x) b = Relu(x) dead = Sin(b) y = Add(a, b) twin = Add(b, a)
        p = RandomNormalLike(x) q = RandomNormalLike(x) r = Sub(p, q) }""")
    assert_valid(simple := model.simplify())
    assert ops(simple) == ["Relu", "Add", "Add", "RandomNormalLike", "RandomNormalLike", "Sub"]


def test_folding_does_not_bloat_the_file():
    text = """g (float[512,512] x) => (float[512,512] y) <int64[2] s = {512, 512}> {
        big = Expand(w, s) small = Neg(w) t = Transpose(m)
        a = Max(x, big, small) y = MatMul(a, t) }"""
    model = load(text, {"w": (512,), "m": (512, 512)})
    simple = model.simplify()
    assert ops(simple) == ["Expand", "Max", "MatMul"]
    assert simple.to_onnx().ByteSize() < 1.01 * model.to_onnx().ByteSize()


def test_qdq_pairs_stay():
    text = """g (float[1,4] x) => (float[1,4] y) <float s = {0.05}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(w, s, z) wd = DequantizeLinear(wq, s, z)
        p = MatMul(a, wd) y = Add(p, b) }"""
    model = load(text, {"w": (4, 4)})
    assert ops(model.simplify()) == ops(model)


def test_an_input_with_a_default_can_still_be_fed():
    model = load("""g (float[2] x, float[2] gain) => (float[2] y)
        <float[2] gain = {1, 1}, float two = {2}>
        { g2 = Mul(gain, two) h = Mul(x, g2) y = Mul(h, gain) }""")
    feed = {"x": noise(2), "gain": noise(2, seed=2)}
    want, got = (plain_session(m).run(None, feed)[0] for m in (model, model.simplify()))
    np.testing.assert_array_equal(got, want)


def test_layers_fuse_and_a_shared_weight_is_copied():
    text = """g (float[1,2,6,6] x) => (float[1,2,6,6] y, float[1,2,4,4] z)
        <int64[8] p = {0,0,1,1,0,0,1,1}, float[2] v = {1, 2}> { a = Pad(x, p) b = Conv(a, w)
        [norm] c = BatchNormalization(b, g, g, g, v) y = Mul(c, k) z = Conv(x, w) }"""
    model = load(text, {"w": (2, 2, 3, 3), "g": (2,), "k": (2, 1, 1)})
    simple = model.simplify()
    assert (ops(simple), simple.drift().outputs["z"].verdict) == (["Conv", "Conv"], "identical")
    assert simple.report.drift.verdict == "rounding"
    assert ops(model.simplify(keep="norm")) == ["Conv", "BatchNormalization", "Mul", "Conv"]


def test_every_awkward_model_is_simplified_once_and_for_all(awkward):
    for name, path in awkward.items():
        if not (model := surgery.load(path)).problems:
            simple = model.simplify()
            assert_unharmed(name, simple)
            assert "Dropped" not in str(simple.report), name
            assert (simple.inputs, simple.outputs) == (model.inputs, model.outputs), name
            assert simple.simplify().report.applied == [], name


def test_wrong_requests_are_refused(tiny, awkward):
    with pytest.raises(surgery.EditError, match="activation-to-relu is not"):
        tiny.simplify(rules="activation-to-relu")
    with pytest.raises(surgery.EditError, match="Did you mean 'neg-as-mul'"):
        tiny.apply("neg-to-mul")
    with pytest.raises(surgery.EditError, match="cycle runs through"):
        surgery.load(awkward["invalid_cycle"]).simplify()


def test_a_rule_applies_to_a_selection(fashion):
    edited = fashion.find("HardSwish")[:2].apply("hardswish-as-hardsigmoid")
    assert len(edited.find("HardSwish")) == len(fashion.find("HardSwish")) - 2
    assert edited.history[0].description == "Apply hardswish-as-hardsigmoid to 2 HardSwish"


def test_a_dead_branch_does_not_take_live_nodes_with_it():
    model = load("""g (float[4] x, bool c) => (float[4] y) { y = Relu(x) picked = If(c) <
        then_branch = a () => (float[4] u) { v = Neg(y) unread = Abs(v) u = Abs(x) },
        else_branch = b () => (float[4] w) { w = Neg(x) } > dead = Sin(picked) }""")
    assert ops(model.simplify()) == ["Relu"]
