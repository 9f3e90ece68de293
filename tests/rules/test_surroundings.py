"""Rules decline where the graph around a site makes them inexact, and hold where it does not."""

import time

import numpy as np
import pytest
from support.models import load, ops, run

import surgery

LOWEST = float(np.finfo("f4").min)
CONSTANTS = {
    name: np.array(value, "f4")
    for name, value in {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "minus": -1,
        "two": 2,
        "epsilon": 1e-9,
        "big": 1e12,
        "lowest": LOWEST,
        "gaps": [1, 0, 1, 1],
        "eye": np.eye(4),
    }.items()
} | {"last": np.array(1), "picks": np.array([0, 3]), "row": np.array([1, 4]), "w": (4, 4)}
FUNCTION = '<domain: "local", opset_import: ["": 17]> F (p) => (q) {{ {} }}'


def model_of(nodes, function=None):
    text = f"g (float[1,4] x, bool flag) => (float[1,?] y) {{ {nodes} }}"
    if function is None:
        return load(text, CONSTANTS)
    return load(text + FUNCTION.format(function), CONSTANTS, domains={"local": 1})


def results(model, values):
    return run(model, x=np.array([values], "f4"), flag=np.array(True))


def assert_declines(model, rule, reason):
    with pytest.raises(surgery.EditError, match=reason):
        model.apply(rule)


def branches(then, otherwise):
    return f"""If(flag) <then_branch = a () => (float[1,4] u) {{ u = {then} }},
        else_branch = b () => (float[1,4] v) {{ v = {otherwise} }}>"""


def looped(start, step):
    return f"""Loop(last, flag, {start}) <body = b (int64 i, bool go, float[1,4] s)
        => (bool on, float[1,4] n) {{ on = Identity(go) n = {step} }}>"""


MASK = "k = Less(x, zero) m = Where(k, lowest, zero)"
NOT_FINITE = [
    *(f"t = {op}(x)" for op in ("Asin", "Acos", "Sinh", "Cosh", "Exp", "Log", "Sqrt", "Atanh")),
    "t = Div(x, gaps)",
    "t = Mod<fmod = 1>(one, x)",
    "t = Pow(x, half)",
    "h = Cast<to = 10>(x) t = Cast<to = 1>(h)",
    "h = ReduceLogSum<axes = [0]>(x) t = Neg(h)",
    f"{MASK} t = Add(m, m)",
    f"{MASK} t = Mul(m, two)",
    f"{MASK} h = Sub(x, m) n = Where(k, m, h) t = LogSoftmax(n)",
    "h = Mul(x, big) i = Mul(h, big) t = Mul(i, big)",
    "h = Sigmoid(x) i = Sub(one, h) t = Log(i)",
    "h = Relu(x) i = Log(h) j = MatMul(i, eye) t = MatMul(j, eye)",
    "h = Log(x) t = MatMul(h, w)",
    f"t = {branches('Log(x)', 'Neg(x)')}",
    f"t = {looped('x', 'Log(s)')}",
]
FINITE = [
    "h = Sub(x, half) t = Div(h, half)",
    "h = Mul(x, x) i = Add(h, epsilon) t = Log(i)",
    "h = Tanh(x) t = Asin(h)",
    "h = Abs(x) i = Neg(h) t = Exp(i)",
    "h = Relu(x) i = Log(h) t = Max(i, minus)",
    "h = ReduceL2(x) i = Clip(h, epsilon) t = Div(x, i)",
    f"t = {branches('Relu(x)', 'Neg(x)')}",
]
USES = {
    "cumsum-as-matmul": "y = CumSum(t, last)",
    "where-as-arithmetic": "c = Greater(x, one) y = Where(c, t, one)",
    "gather-as-matmul": "y = Gather<axis = 1>(t, picks)",
}


@pytest.mark.parametrize("rule", USES)
@pytest.mark.parametrize("source", NOT_FINITE)
def test_nothing_that_may_be_infinite_is_multiplied_by_zero(source, rule):
    last = model_of(f"{source} {USES[rule]}").find(where=lambda node: "y" in node.outputs)
    assert_declines(last, rule, "'t' may hold infinity or NaN")


@pytest.mark.parametrize("rule", USES)
@pytest.mark.parametrize("source", FINITE)
def test_what_is_surely_finite_does_not_stop_a_rule(source, rule):
    model, values = model_of(f"{source} {USES[rule]}"), [-300, 0, 1e-20, 40]
    np.testing.assert_allclose(results(model.apply(rule), values), results(model, values), 1e-5)


def test_a_node_that_drops_spoilt_rows_is_kept_however_far_they_came():
    source = "h = Log(x) i = MatMul(h, w) j = MatMul(i, w) t = MatMul(j, w)"
    for rule in ("where-as-arithmetic", "gather-as-matmul"):
        assert_declines(model_of(f"{source} {USES[rule]}"), rule, "may hold infinity or NaN")
    assert (
        model_of(f"{source} y = CumSum(t, last)").apply("cumsum-as-matmul").find("CumSum").nodes
        == []
    )


def test_values_are_followed_into_and_out_of_functions_and_loops():
    rule, total = "cumsum-as-matmul", "a = Constant<value_int = 1>() q = CumSum(p, a)"
    for model in (
        model_of("t = local.F(x) y = CumSum(t, last)", "q = Log(p)"),
        model_of("t = Log(x) y = local.F(t)", total),
        model_of(f"t = Log(x) y = {looped('t', 'CumSum(s, last)')}"),
    ):
        assert_declines(model, rule, "may hold infinity or NaN")
    model = model_of("t = local.F(x) y = CumSum(t, last)", "q = Relu(p)")
    np.testing.assert_array_equal(results(model.apply(rule), [1, -1, 2, 3]), [[1, 1, 3, 6]])


def test_a_custom_operator_may_give_anything():
    text = """g (float[1,4] x) => (float[1,4] y) <float[1,4] t, int64 last = {1}>
        { t = com.example.Odd(x) y = CumSum(t, last) }"""
    assert_declines(load(text, domains={"com.example": 1}), "cumsum-as-matmul", "may hold inf")


def test_the_guard_after_softmax_stays_where_two_masks_may_meet():
    def attention(masks):
        guarded = "p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p)"
        return model_of(f"{MASK} q = MatMul(x, w) s = Sum(q, {masks}) {guarded}").simplify()

    np.testing.assert_array_equal(results(attention("m, m"), [-1] * 4), [[0] * 4])
    assert "IsNaN" not in ops(attention("m"))


def test_two_inputs_may_both_be_masks():
    text = """g (float[4] a, float[4] b, bool[4] c) => (float[4] y)
        { t = Add(a, b) y = Where(c, t, a) }"""
    assert_declines(load(text), "where-as-arithmetic", "may hold infinity")


def test_a_clip_that_tames_infinity_stays():
    model = model_of("h = Relu(x) t = Log(h) y = Clip(t, lowest, one)")
    for rule in ("clip-as-min-max", "clip-as-relus"):
        assert_declines(model, rule, "may hold infinity")


def test_one_site_that_declines_does_not_speak_for_others_like_it():
    model = model_of(
        "t = Log(x) [first] a = CumSum(t, last) b = Sigmoid(x) c = CumSum(b, last) y = Add(a, c)"
    )
    assert [node.name for node in model.fit("rknn").find("CumSum").nodes] == ["first"]


@pytest.mark.parametrize("target", ["tidl-11.0", "tidl-11.2"])
def test_softplus_keeps_small_values_and_mish_is_lowered(target):
    values = [-80, -30, -17, 3]
    for nodes in ("y = Softplus(x)", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"):
        model = model_of(nodes)
        fitted = model.fit(target)
        assert "Softplus" not in ops(fitted)
        np.testing.assert_allclose(results(fitted, values), results(model, values), 1e-5)


LOSSY = {
    "sigmoid-as-tanh": "t = Sigmoid(x)",
    "tanh-as-sigmoid": "t = Tanh(x)",
    "elu-as-exp": "t = Elu(x)",
    "clip-as-relus": "t = Clip(x, zero, one)",
    "clip-as-relu6": "t = Clip(x, minus, one)",
    "hardsigmoid-as-relu6": "t = HardSigmoid(x)",
}
MAGNIFYING = [
    "y = Log(t)",
    "y = Div(one, t)",
    "y = Pow(t, half)",
    "y = Mul(t, big)",
    "y = Div(t, epsilon)",
    "k = Greater(t, zero) y = Cast<to = 1>(k)",
    "h = Reshape(t, row) i = Mul(h, half) j = Add(i, epsilon) y = Reciprocal(j)",
    "h = MatMul(t, eye) y = Sqrt(h)",
    f"y = {branches('Neg(t)', 'Log(t)')}",
    f"y = {looped('t', 'Log(s)')}",
]
HARMLESS = [
    "y = Mul(t, x)",
    "h = Add(t, two) y = Log(h)",
    "h = MatMul(t, w) y = Log(h)",
    "k = Greater(t, half) y = Cast<to = 1>(k)",
    "y = Softmax(t)",
]


@pytest.mark.parametrize("rule", LOSSY)
@pytest.mark.parametrize("reader", MAGNIFYING)
def test_small_values_are_not_lost_before_a_magnifier(reader, rule):
    assert_declines(model_of(f"{LOSSY[rule]} {reader}"), rule, "later nodes magnify")


@pytest.mark.parametrize("rule", LOSSY)
@pytest.mark.parametrize("reader", HARMLESS)
def test_other_readers_do_not_stop_a_rule(reader, rule):
    model, values = model_of(f"{LOSSY[rule]} {reader}"), [-2, 1e-9, 0.25, 3]
    got, want = results(model.apply(rule), values), results(model, values)
    np.testing.assert_allclose(got, want, 1e-5, 1e-6)


def test_a_magnifier_is_seen_in_a_function_and_in_normalising():
    for model in (
        model_of("t = Tanh(x) y = local.F(t)", "q = Log(p)"),
        model_of("t = local.F(x) y = Log(t)", "q = Tanh(p)"),
        model_of("t = Tanh(x) y = LpNormalization(t)"),
        model_of("t = Tanh(x) n = ReduceSum(t) y = Div(t, n)"),
    ):
        assert_declines(model, "tanh-as-sigmoid", "later nodes magnify")


def test_an_epsilon_is_never_rounded_away():
    assert_declines(model_of("y = Clip(x, epsilon, one)"), "clip-as-relus", "the bound 1e-09")
    floored = model_of("t = Clip(x, epsilon) y = Log(t)").apply("clip-as-relus")
    np.testing.assert_allclose(
        results(floored, [0, 1e-8, 1, 2]), np.log([[1e-9, 1e-8, 1, 2]]), 1e-6
    )
    shifted = model_of("h = Add(x, one) t = Add(h, epsilon) y = Log(t)").simplify()
    np.testing.assert_allclose(results(shifted, [-1] * 4), np.log([[1e-9] * 4]), 1e-6)


def test_the_reciprocal_of_a_tiny_divisor_is_not_taken():
    assert_declines(model_of("t = Abs(x) y = Div(x, t)"), "div-as-pow", "too close to zero")


def test_a_gemm_that_ignores_its_bias_still_does():
    model = model_of("t = Log(x) y = Gemm<beta = 0.0>(x, eye, t)").apply("gemm-as-matmul")
    np.testing.assert_array_equal(results(model, [0, 1, 2, 3]), [[0, 1, 2, 3]])


def test_a_deep_graph_takes_time_in_proportion():
    def seconds(depth):
        nodes = "".join(f"t{at + 1} = Tanh(t{at}) " for at in range(depth))
        model = model_of(f"t0 = Abs(x) {nodes} y = Mul(t{depth}, x)")
        start = time.process_time()
        assert not model.apply("tanh-as-sigmoid").find("Tanh")
        return time.process_time() - start

    assert seconds(2000) < 30 * seconds(200)
