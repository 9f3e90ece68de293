"""The cases in which TI's optimiser goes wrong, and near misses that must be left alone."""

import numpy as np
import pytest
from support.cases import Case
from support.models import assert_valid, plain_session

import surgery


def conv(c, shape, kernel, **attributes):
    return c.op.Conv(c.x(shape), c.array([2, shape[1], *kernel]), **attributes)


def pool(c, kernel, **attributes):
    return c.op.MaxPool(c.x([1, 2, 16, 16]), kernel_shape=kernel, **attributes)


def strided(c, start, end):
    return c.op.Slice(c.x([1, 2, 9, 9]), [start] * 2, [end] * 2, [2, 3], [2, 2])


def cubic_gelu(c, gain):
    return (x := c.x([4])) * 0.5 * (c.op.Tanh((x + x**3 * gain) * 0.7978845608) + 1)


MUST_BE_RIGHT = [
    ("pad-as-concat", lambda c: c.op.Pad(c.x([2, 99]), [0, 40, 0, 3], mode="reflect")),
    ("softmax-on-last-axis", lambda c: c.op.Softmax(c.x([1, 4, 4, 4]), axis=1)),
    ("softmax-on-last-axis", lambda c: c.op.Softmax(c.x([1, 4, 4, 4]), axis=-2)),
    ("softmax-on-rows", lambda c: c.op.Softmax(c.x([1, 2048, 1, 8]), axis=3)),
    ("maxpool-as-cascade", lambda c: pool(c, [5, 1], pads=[2, 0, 2, 0])),
    ("maxpool-as-cascade", lambda c: pool(c, [5, 5], strides=[2, 2], pads=[2] * 4)),
    ("maxpool-as-cascade", lambda c: pool(c, [4, 4])),
    ("conv-kernel-cropped", lambda c: conv(c, [1, 3, 2, 2], [7, 7], pads=[3] * 4)),
    ("conv-kernel-cropped", lambda c: conv(c, [1, 3, 2, 8], [7, 7], pads=[3] * 4)),
    ("conv-stride-as-pool", lambda c: conv(c, [1, 3, 19, 19], [7, 7], strides=[4, 4])),
    ("conv-kernel-made-odd", lambda c: conv(c, [1, 3, 9, 9], [2, 2], dilations=[2, 2])),
    ("patches-as-matmul", lambda c: conv(c, [1, 3, 8, 6], [4, 2], strides=[4, 2])),
    ("transpose-at-rank-4", lambda c: c.op.Transpose(c.x([2, 2, 3, 3, 3]), perm=[0, 1, 4, 3, 2])),
    ("space-to-depth-as-transpose", lambda c: c.op.SpaceToDepth(c.x([1, 4, 8, 8]), blocksize=2)),
    ("reduce-as-matmul", lambda c: c.op.ReduceMean(c.x([1, 2, 3, 4]), axes=[2])),
    ("reduce-as-matmul", lambda c: c.op.ReduceSum(c.x([1, 2, 3, 4]), axes=[2, 1])),
    ("global-pool-as-reduce", lambda c: c.op.GlobalAveragePool(c.x([1, 2, 3, 4, 5]))),
    ("gather-as-slices", lambda c: c.op.Gather(c.x([1, 3, 4]), -1, axis=-1)),
    ("slice-axis-by-axis", lambda c: c.op.Slice(c.x([3, 4]), [1, 1], [3, 3])),
    ("strided-slice-as-pool", lambda c: strided(c, 1, 6)),
    ("expand-as-concat", lambda c: c.op.Expand(c.x([1, 1, 3]), [1, 4, 3])),
    ("uniform-where-removed", lambda c: 2 - c.op.Where([False], c.x([3]), c.x([3]))),
    ("idle-resize-removed", lambda c: c.op.Resize(c.x([1, 1, 2, 2]), None, np.ones(4, "f4"))),
    ("gemm-as-matmul", lambda c: c.op.Gemm(c.x([4, 4]), c.array([4, 4]), transA=1)),
    (
        "layernorm-spelt-out",
        lambda c: c.op.LayerNormalization(c.x([2, 4, 4]), c.array([4, 4]), axis=-2),
    ),
    ("sub-as-add", lambda c: c.x([2, 3]) - c.x([3])),
]
MUST_NOT_FIRE = [
    ("gelutanh-to-erf", lambda c: cubic_gelu(c, 0.05)),
    ("gelutanh-to-erf", lambda c: c.op.Tanh(c.op.Relu(c.x([4])))),
    ("gelu-as-erf", lambda c: c.op.Gelu(c.x([4]), approximate="tanh")),
    ("resize-by-scales", lambda c: c.op.Resize(c.x([1, 1, 3, 3]), None, None, [1, 1, 7, 7])),
    ("patches-as-matmul", lambda c: conv(c, [1, 3, 8, 8], [2, 2], strides=[2, 1])),
    ("patches-as-matmul", lambda c: conv(c, [1, 3, 8, 8], [2, 2], strides=[2, 2], pads=[1] * 4)),
    ("uniform-where-removed", lambda c: c.op.Where([True], c.x([3]), c.x([2, 3]))),
    ("neutral-operand-removed", lambda c: c.x([3]) * np.ones([2, 3])),
    ("neutral-operand-removed", lambda c: 1 / c.x([3])),
    ("casts-merged", lambda c: c.op.Cast(c.op.Cast(c.x([3]), to="float16"), to="float32")),
    (
        "pad-into-pool",
        lambda c: c.op.MaxPool(c.op.Pad(c.x([1, 1, 4]), [0, 0, 1] * 2), kernel_shape=[3]),
    ),
    (
        "pad-into-conv",
        lambda c: c.op.Conv(c.op.Pad(c.x([1, 1, 4]), [0, 0, 1] * 2, mode="edge"), [[[1.0]]]),
    ),
    ("arithmetic-into-layer", lambda c: conv(c, [1, 3, 2, 2], [1, 1]) + c.array([2])),
    ("arithmetic-into-layer", lambda c: (y := conv(c, [1, 3, 2, 2], [1, 1]), y * 2)),
    ("transpose-as-reshape", lambda c: c.op.Transpose(c.x([2, 1, 3]))),
    ("bounds-as-clip", lambda c: c.op.Min(c.op.Max(c.x([3]), [[0]]), 6)),
    ("where-as-arithmetic", lambda c: c.op.Where(c.op.IsNaN(x := c.x([3])), 0, x)),
    ("where-as-arithmetic", lambda c: c.op.Where((x := c.x([3])) > 0, c.op.Log(x), 0)),
    ("reduce-as-global-pool", lambda c: c.op.ReduceMax(c.x([2]) + np.array([0, -np.inf]))),
    ("div-as-mul", lambda c: c.x([2]) / [1, 0]),
    ("div-as-mul", lambda c: c.input(np.arange(4)) / 2),
    ("clip-as-relus", lambda c: c.op.Clip(c.x([3]), -1e9, 1e9)),
    ("dropout-removed", lambda c: c.op.Dropout(c.x([3]), 0.5, True)),
]


def built(make):
    case = Case(0, least_opset=20)
    case.dtype, case.dynamic = "float32", False
    return case.model(make(case)), case.feed


@pytest.mark.parametrize(("rule", "make"), MUST_BE_RIGHT, ids=[rule for rule, _ in MUST_BE_RIGHT])
def test_a_trap_is_avoided(rule, make):
    proto, feed = built(make)
    assert_valid(edited := surgery.load(proto).apply(rule))
    [want], [got] = (plain_session(model).run(None, feed) for model in (proto, edited))
    np.testing.assert_allclose(got, want, 0, 1e-5 * np.abs(want).max(), strict=True)


@pytest.mark.parametrize(("rule", "make"), MUST_NOT_FIRE, ids=[rule for rule, _ in MUST_NOT_FIRE])
def test_a_near_miss_is_left_alone(rule, make):
    with pytest.raises(surgery.EditError, match=f"Cannot apply {rule}: (it matches|nothing)"):
        surgery.load(built(make)[0]).apply(rule)


@pytest.mark.parametrize(
    ("rule", "op", "bound"),
    [
        ("erf-as-tanh", "Erf", 5e-7),
        ("erf-to-tanh", "Erf", 4e-4),
        ("gelu-to-tanh", "Gelu", 5e-4),
        ("gelu-to-sigmoid", "Gelu", 0.021),
        ("mish-to-sigmoid", "Mish", 0.1),
        ("sigmoid-to-hardsigmoid", "Sigmoid", 0.07),
    ],
)
def test_the_stated_error_holds_everywhere(rule, op, bound):
    x = np.r_[np.linspace(-12, 12, 20_001), -1e30, 1e30].astype("f4")
    proto, feed = built(lambda c: getattr(c.op, op)(c.input(x)))
    assert (
        bound / 10
        < surgery.load(proto).apply(rule).drift([feed]).outputs.popitem()[1].max_abs
        <= bound
    )
