import numpy as np
import pytest
from support.models import assert_valid, load, names, noise, ops

import surgery

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "sixth": 0.166667}
NUMBERS |= {"root2": 1.4142135, "gain": 0.7978845, "cubic": 0.044715, "eps": 1e-5, "five": 5}


def model_of(body, outputs="float[2,8] y", **header):
    used = {name: np.array(value, "f4") for name, value in NUMBERS.items() if name in body}
    used |= {name: (8,) for name in ("scale", "bias") if name in body}
    return load(f"g (float[2,8] x) => ({outputs}) {{ {body} }}", used, **header)


def silu(op, x):
    return op.Mul(x, op.Sigmoid(x))


def test_operands_commute_and_variables_must_agree():
    assert len(model_of("s = Sigmoid(x) y = Mul(s, x)").match(silu)) == 1
    assert not model_of("n = Neg(x) s = Sigmoid(n) y = Mul(s, x)").match(silu)
    assert not model_of("s = Sigmoid(x) y = Sub(s, x)").match(lambda op, x: x - op.Sigmoid(x))


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Clip(x, zero, six)", 17),
        (
            "a = Constant<value_float = 0.0>() b = Constant<value = float {6}>() y = Clip(x, a, b)",
            17,
        ),
        ("y = Clip<min = 0.0, max = 6.0>(x)", 9),
    ],
)
def test_constants_match_in_every_form(body, opset):
    model = model_of(body, opset=opset)
    assert len(model.match(lambda op, x: op.Clip(x, 0, 6))) == 1
    assert len(model.match(lambda op, x: op.Clip(x, max=6))) == 1
    assert not model.match(lambda op, x: op.Clip(x, 0, 5))
    doubled = model.match(lambda op, x, top: op.Clip(x, max=top)).replace(
        lambda op, x, top: x * top
    )
    assert [float(value) for value in doubled.weights.values()] == [6]


def test_an_input_that_the_pattern_leaves_out_is_a_miss():
    model = load(
        "g (float[2,8] x) => (float[2,8] y) { y = Gemm(x, w, b) }", {"w": (8, 8), "b": (8,)}
    )
    assert "has 3 inputs, not 2" in model.match(lambda op, x, w: op.Gemm(x, w)).nearest_miss
    assert len(model.match(lambda op, x, w, b=None: op.Gemm(x, w, b))) == 1


def test_guards_see_shapes_and_constants():
    model = model_of("[a] h = Mul(x, two) [b] y = Mul(three, h)")
    found = model.match(lambda op, x, c: x * c, where=lambda c: c.shape == () and c.constant > 2)
    assert names(found) == ["b"]
    assert (
        "guard declined" in model.match(lambda op, x, c: x * c, where=lambda x: False).nearest_miss
    )
    with pytest.raises(surgery.EditError, match="guard takes 'z'"):
        model.match(silu, where=lambda z: True)


def test_of_overlapping_matches_the_first_wins():
    model = model_of("[a] h = Neg(x) [b] i = Neg(h) [c] y = Neg(i)")
    found = model.match(lambda op, x: op.Neg(op.Neg(x)))
    assert names(found.nodes) == ["a", "b"]
    assert names(found.remove().nodes) == ["c"]
    with pytest.raises(surgery.EditError, match="overlap"):
        (found | model.find(name="a")).remove()


def test_the_nearest_miss_is_explained():
    model = model_of("[add] a = Add(x, three) [clip] c = Clip(a, zero, five) [mul] y = Mul(x, c)")
    found = model.match(lambda op, x: x * op.Clip(x + 3, 0, 6))
    assert found.nearest_miss == "The nearest miss ends at Mul 'mul': Clip 'clip' has 5., not 6."
    with pytest.raises(surgery.EditError, match="nearest miss"):
        found.replace("Relu")


def test_a_shared_intermediate_is_refused_unless_kept():
    model = model_of("[gate] s = Sigmoid(x) [mul] m = Mul(x, s) [add] y = Add(m, s)")
    with pytest.raises(surgery.EditError, match="Mul 'mul': Sigmoid 'gate' also feeds Add 'add'"):
        model.match(silu).replace("Relu")
    assert ops(model.match(silu).replace("Relu", keep_shared=True)) == ["Sigmoid", "Relu", "Add"]

    def both(op, x):
        gate = op.Sigmoid(x)
        return x * gate, gate

    edited = model.match(both).replace(lambda op, x: (op.Relu(x), op.Tanh(x)))
    assert ops(edited) == ["Relu", "Tanh", "Add"]
    assert_valid(edited)


def test_a_match_stays_within_one_body(awkward):
    model = surgery.load(awkward["if_captures_outer"])
    assert not model.match(lambda op, x: op.Neg(op.HardSwish(x)))
    inner = surgery.load(awkward["loop_body"]).match(lambda op, a, b: op.HardSwish(a + b))
    assert_valid(inner.replace(lambda op, b, a: op.Max(a, b)))


def test_a_match_sees_through_quantization():
    text = """g (float[2,8] x) => (float[2,8] y) <float s = {0.05}, int8 z = {0}, int8 c = {60}> {
        q = QuantizeLinear(x, s, z)  d1 = DequantizeLinear(q, s, z)  d2 = DequantizeLinear(q, s, z)
        three = DequantizeLinear(c, s, z)  a = Add(d1, three)
        aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)  m = Mul(ad, d2)
        mq = QuantizeLinear(m, s, z)  y = DequantizeLinear(mq, s, z)
    }"""
    model = load(text)
    assert not model.match(lambda op, x: x * (x + 3), through_qdq=False)
    edited = model.match(lambda op, x: x * (x + 3)).replace("Relu")
    assert [op[0] for op in ops(edited)] == list("QDRQD")
    assert_valid(edited)


NORM = """m = ReduceMean<axes = [{}]>(x) d = Sub(x, m) p = Pow(d, two)
    v = ReduceMean<axes = [-1]>(p) e = Add(v, eps) r = Sqrt(e) """
CUBE = "c = Pow(x, three) k = Mul(c, cubic) a = Add(x, k) b = Mul(a, gain) "
CUBE += "t = Tanh(b) u = Add(t, one) "
RELU6 = "a = Add(x, three) c = Clip(a, zero, six) "
SPELT_OUT = [
    ("HardSwish", RELU6 + "m = Mul(x, c) y = Div(m, six)"),
    ("HardSwish", RELU6 + "m = Mul(c, sixth) y = Mul(m, x)"),
    ("HardSwish", "s = HardSigmoid<alpha = 0.1666667>(x) y = Mul(x, s)"),
    ("HardSigmoid", RELU6 + "y = Div(c, six)"),
    ("HardSigmoid", "a = Add(x, three) r = Relu(a) c = Min(r, six) y = Mul(c, sixth)"),
    ("Mish", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"),
    ("Gelu", "d = Div(x, root2) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"),
    ("Gelu", "d = Div(x, root2) e = Erf(d) a = Add(e, one) m = Mul(half, a) y = Mul(x, m)"),
    ("GeluTanh", CUBE + "h = Mul(x, half) y = Mul(h, u)"),
    ("LayerNorm", NORM.format(1) + "n = Div(d, r) s = Mul(n, scale) y = Add(s, bias)"),
    ("LayerNorm", NORM.format(-1) + "y = Div(d, r)"),
]


@pytest.mark.parametrize(("name", "body"), SPELT_OUT)
def test_a_spelt_out_operator_is_found_and_fuses_to_the_same_numbers(name, body):
    op = {"LayerNorm": "LayerNormalization", "GeluTanh": "Gelu"}.get(name, name)
    model = model_of(body)
    assert f"use match({name!r})" in repr(model.find(op))
    fused = model.to_opset(20).match(name).replace(op)
    assert ops(fused) == [op]
    assert fused.drift(noise(8, 8)).verdict in ("identical", "rounding")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("HardSwish", "s = HardSigmoid(x) y = Mul(x, s)"),
        ("HardSwish", RELU6 + "m = Mul(x, c) y = Div(m, five)"),
        ("SiLU", "n = Neg(x) s = Sigmoid(n) y = Mul(x, s)"),
        ("Gelu", "d = Div(x, two) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"),
        ("LayerNorm", NORM.format(0) + "y = Div(d, r)"),
    ],
)
def test_near_misses_are_left_alone(name, body):
    assert not model_of(body).match(name)


def test_a_residual_add_is_not_taken_for_a_layer_norms_bias():
    model = model_of(NORM.format(1) + "n = Div(d, r) s = Mul(n, scale) y = Add(s, x)")
    assert ops(model.match("LayerNorm").replace("LayerNormalization")) == [
        "LayerNormalization",
        "Add",
    ]


def test_an_edit_of_a_missing_operator_points_to_its_spelt_out_form():
    with pytest.raises(surgery.EditError, match=r"spelt out in 1 place: use match\('SiLU'\)"):
        model_of("s = Sigmoid(x) y = Mul(x, s)").find("Swish").replace("Relu")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (lambda op, x: op.Rellu(x), "Did you mean 'Relu'"),
        (lambda op, x: op.Elu(x, alpah=1), "Did you mean 'alpha'"),
        (lambda op, x: x, "returns an operator's result"),
        ("Relu", "no pattern 'Relu'"),
    ],
)
def test_a_bad_pattern_is_explained(tiny, pattern, cause):
    with pytest.raises(surgery.EditError, match=cause):
        tiny.match(pattern)
