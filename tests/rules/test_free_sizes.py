"""simplify() and to_opset() on sizes that are empty, uneven, or unequal under one name."""

import numpy as np
import pytest
from support.models import assert_valid, load, noise, ops, plain_session

import surgery

AXES = {f"axis{at}": np.array([at]) for at in range(3)}
AXES |= {"four": np.array([4]), "rest": np.array([-1])}
SIZES = "s = Shape(x) n = Gather(s, axis0) k = Gather(s, axis1)"


def assert_same(model, edited, **shapes):
    assert_valid(edited)
    feed = {name: noise(*shape) for name, shape in shapes.items()}
    for got, want in zip(*(plain_session(m).run(None, feed) for m in (edited, model)), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{SIZES} m = Mul(k, four) t = Concat<axis = 0>(n, m) y = Reshape(x, t)",
        f"{SIZES} t = Concat<axis = 0>(rest, n) y = Reshape(x, t)",
        "t = Unsqueeze(x, axis1) y = Flatten(t)",
    ],
)
def test_simplify_keeps_an_empty_batch_working(nodes):
    model = load(f"g (float[N,K,4] x) => (float[?,?] y) {{ {nodes} }}", AXES)
    assert_same(model, model.simplify(), x=(0, 3, 4))


def test_a_size_that_cannot_be_inferred_is_still_known_to_be_itself():
    text = f"""g (float[N,K,4] a) => (float[N,M,4,1] y) <int64[2] tail = {{4, 1}}> {{
        x = Concat<axis = 1>(a, a) {SIZES} t = Concat<axis = 0>(n, k, tail) y = Reshape(x, t) }}"""
    model = load(text, AXES)
    simple = model.simplify()
    assert ops(simple) == ["Concat", "Reshape"]
    assert_same(model, simple, a=(0, 3, 4))


@pytest.mark.parametrize(
    ("nodes", "other"),
    [
        ("y = Expand(a, s)", 3),
        ("t = Concat<axis = 0>(n, rest) y = Reshape(a, t)", 2),
        ("t = Concat<axis = 0>(n, rest) r = Reshape(a, t) u = Shape(r) y = Expand(one, u)", 2),
        ("t = Concat<axis = 0>(n, rest) r = Reshape(a, t) u = Flatten(r) y = Flatten(u)", 2),
    ],
)
def test_inputs_that_share_the_name_of_a_dim_may_differ(nodes, other):
    text = f"""g (float[N,6] a, float[N,6] x) => (float[?,?] y) <float one = {{1}}>
        {{ {SIZES} {nodes} }}"""
    model = load(text, AXES)
    assert_same(model, model.simplify(), a=(1, 6), x=(other, 6))


def test_a_declared_name_is_not_believed():
    text = """g (float[N] x) => (float[?] y) <float[N] first>
        { first = Slice(x, axis0, axis1) s = Shape(x) y = Expand(first, s) }"""
    model = load(text, AXES)
    assert_same(model, model.simplify(), x=(3,))


@pytest.mark.parametrize("opset", [9, 11, 13])
@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (2, 3, 4)])
def test_allowzero_keeps_its_effect_at_an_opset_without_it(opset, shape):
    text = f"""g (float[N,K,4] x) => (float[K,N,4] y)
        {{ {SIZES} t = Concat<axis = 0>(k, n, four) y = Reshape<allowzero = 1>(x, t) }}"""
    model = load(text, AXES)
    assert_same(model, model.to_opset(opset), x=shape)


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (2, 3, 4)])
def test_a_softmax_over_several_axes_takes_an_empty_tensor(opset, shape):
    model = load("g (float[A,B,C] x) => (float[A,B,C] y) { y = Softmax<axis = 1>(x) }", opset=11)
    assert_same(model, model.to_opset(opset), x=shape)


@pytest.mark.parametrize("declared", ["N,4,3", "N,4,L"])
def test_a_group_norm_takes_an_empty_batch(declared):
    text = f"""g (float[{declared}] x) => (float[{declared}] y)
        {{ y = GroupNormalization<num_groups = 2>(x, scale, scale) }}"""
    model = load(text, {"scale": (4,)}, opset=21, ir_version=10)
    assert_same(model, moved := model.to_opset(13), x=(2, 4, 3))
    assert plain_session(moved).run(None, {"x": noise(0, 4, 3)})[0].shape == (0, 4, 3)


SPLIT = """g (float[2,N] x) => (float[2,?] a, float[2,?] b, float[2,?] c)
    { a, b, c = Split<axis = -1, num_outputs = 3>(x) }"""


@pytest.mark.parametrize("opset", [10, 11, 13, 17])
@pytest.mark.parametrize("length", [0, 4, 6, 7])
def test_an_uneven_split_of_a_free_axis_stays_uneven(opset, length):
    # Older runtimes refuse the original where its last part is empty, so NumPy is the judge.
    moved, x = load(SPLIT, opset=18).to_opset(opset), noise(2, length)
    assert_valid(moved)
    parts = plain_session(moved).run(None, {"x": x})
    ends = -(-length // len(parts)) * np.arange(1, len(parts))
    for got, want in zip(parts, np.split(x, ends, axis=1), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_split_of_a_free_axis_is_refused_where_it_cannot_be_written():
    with pytest.raises(surgery.EditError, match=r"needs opset 10; use fix_shapes\(\)"):
        load(SPLIT, opset=18).to_opset(9)
