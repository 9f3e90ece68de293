import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import all_nodes, assert_valid, load, noise, ops, plain_session

import surgery

X = noise(3, 4)


def assert_same(model, edited, **feed):
    assert_valid(edited)
    for want, got in zip(*(plain_session(m).run(None, feed) for m in (model, edited)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def branches(condition):
    return load(f"""g (float[3,4] x, bool live) => (float[3,4] y)
    <bool yes = {{1}}, bool no = {{0}}> {{ y = If({condition}) <
        then_branch = a () => (float[3,4] u) <float k = {{3}}> {{ h = Mul(x, k) u = If(live) <
            then_branch = c () => (float[3,4] p) {{ p = Relu(h) }},
            else_branch = d () => (float[3,4] q) {{ q = Neg(h) }} > }},
        else_branch = b () => (float[3,4] v) {{ v = Abs(x) }} > }}""")


@pytest.mark.parametrize(("condition", "left"), [("yes", ["Mul", "If"]), ("no", ["Abs"])])
def test_a_constant_if_is_inlined(condition, left):
    simple = (model := branches(condition)).simplify()
    assert ops(simple) == left
    for live in (True, False):
        assert_same(model, simple, x=X, live=np.array(live))


def loop(trips, going_on="Identity(go)", condition="start", opset=17):
    return load(
        f"""g (float[3,4] x, int64 n) => (float[3,4] y, float[T,3,4] all)
        <int64 m = {{{trips}}}, bool start = {{1}}, bool never = {{0}}, float limit = {{5}}> {{
        y, all = Loop({"n" if trips < 0 else "m"}, {condition or '""'}, x) <
        body = b (int64 i, bool go, float[3,4] h)
            => (bool more, float[3,4] next, float[3,4] each) {{
            f = Cast<to=1>(i)  p = MatMul(h, w)  next = Add(p, f)  each = Tanh(next)
            small = Less(f, limit)  more = {going_on} }} > }}""",
        {"w": (4, 4)},
        opset=opset,
    )


@settings(max_examples=20)
@given(st.integers(1, 9), st.sampled_from(["start", ""]), st.sampled_from([11, 13, 17, 21]))
def test_a_counted_loop_is_unrolled(trips, condition, opset):
    unrolled = (model := loop(trips, condition=condition, opset=opset)).apply("loop-unrolled")
    assert ops(unrolled).count("MatMul") == trips
    assert "Cast" not in ops(unrolled)
    assert sum(weight.shape == (4, 4) for weight in unrolled.weights.values()) == 1
    assert_same(model, unrolled, x=X, n=np.array(2))


@pytest.mark.parametrize(
    "model",
    [loop(-1), loop(9, "Identity(small)"), loop(3, condition="never"), loop(0), loop(10**9)],
    ids=["live count", "early exit", "never entered", "no trips", "too long"],
)
def test_a_loop_whose_course_is_open_stays(model):
    with pytest.raises(surgery.EditError, match="does not hold"):
        model.apply("loop-unrolled")


@settings(max_examples=25)
@given(*[st.integers(0, 1)] * 4, st.sampled_from([11, 17, 21]))
def test_a_scan_is_unrolled(axis, backwards, out_axis, out_backwards, opset):
    model = load(
        f"""g (float[4] s, float[4,4] x) => (float[4] y, float[4,4] all) {{
        y, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [{axis}],
            scan_input_directions = [{backwards}], scan_output_axes = [{out_axis}],
            scan_output_directions = [{out_backwards}],
            body = b (float[4] h, float[4] e) => (float[4] next, float[4] each)
            {{ t = Tanh(h) next = Sub(t, e) each = Neg(next) }} > }}""",
        opset=opset,
    )
    unrolled = model.apply("scan-unrolled")
    assert "Scan" not in {node.op_type for node in all_nodes(unrolled.to_onnx())}
    assert_same(model, unrolled, s=noise(4), x=noise(4, 4))


def test_fit_takes_a_bidirectional_gru_onto_a_target_without_loops():
    text = """g (float[6,1,5] x) => (float[6,2,1,3] y)
        { y = GRU<hidden_size=3, direction="bidirectional", linear_before_reset=1>(x, w, r, b) }"""
    model = load(text, {"w": (2, 9, 5), "r": (2, 9, 3), "b": (2, 18)})
    fitted = model.fit("tidl-9.2")
    assert (len(fitted.offload().subgraphs), fitted.offload().fallback) == (1, [])
    assert fitted.drift().verdict == "rounding"
