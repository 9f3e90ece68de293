import pytest
from support.models import load

import surgery


def conv(kernel, stride, group=1):
    attributes = f"strides = [{stride}, {stride}], group = {group}"
    text = f"g (float[1,4,32,32] x) => (float[1,4,h,w] y) {{ y = Conv<{attributes}>(x, w) }}"
    return load(text, {"w": (4, 4 // group, kernel, kernel)}).offload("tidl-9.2")


def test_a_refusal_gives_the_offending_value():
    assert conv(5, 2, group=4).fallback[0].reason == "depthwise 5x5 stride 2; stride 2 needs 3x3"
    assert conv(5, 1, group=4).offloaded == conv(7, 2).offloaded == conv(16, 16).offloaded == 1


def test_an_ambiguous_node_is_offloaded_and_listed():
    offload = conv(9, 1)
    assert (offload.offloaded, len(offload.uncertain), offload.fallback) == (1, 1, [])


def test_dynamic_shapes_fall_back():
    offload = load("g (float[n,4] x) => (float[n,4] y) { y = Relu(x) }").offload("tidl-9.2")
    assert "static" in offload.fallback[0].reason


def test_groups_past_the_sixteenth_fall_back():
    pairs = " ".join(f"a{at} = Relu(t{at}) t{at + 1} = Abs(a{at})" for at in range(18))
    offload = load(f"g (float[4] t0) => (float[4] t18) {{ {pairs} }}").offload("tidl-9.2")
    assert (len(offload.subgraphs), offload.offloaded, offload.total) == (16, 16, 36)
    assert [node.op for node in offload.fallback if "limit of 16" in node.reason] == ["Relu"] * 2


def test_a_run_joins_the_group_that_makes_all_its_inputs():
    model = load("""g (float[4] x) => (float[4] side, float[4] y, float[4] z) {
        a = Relu(x)  side = Abs(a)  y = Tanh(a)  other = Abs(y)  z = Add(other, y)
    }""")
    groups = model.offload("tidl-9.2").subgraphs
    assert [[node.op for node in group] for group in groups] == [["Relu", "Tanh"], ["Add"]]


def test_an_unknown_target_suggests_a_known_one(tiny):
    with pytest.raises(surgery.TargetError, match=r"Did you mean 'tidl-9.2'"):
        tiny.using(target="tidl9.2")
