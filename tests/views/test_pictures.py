import xml.etree.ElementTree as ET

import pytest
from onnx import TensorProto, helper
from support.models import load

import surgery
from surgery.views import repairs
from surgery.views.layout import lay_out

HOSTILE = [
    '"><script>alert(1)</script>',
    "a\\Nb\\",
    "&amp;&bad; {x|y}",
    "<b>输出</b>",
    "n]; q -> r",
]


def named(name):
    x, y = (helper.make_tensor_value_info(name + end, TensorProto.FLOAT, [name]) for end in "xy")
    graph = helper.make_graph([helper.make_node("Abs", [x.name], [y.name], name)], name, [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return surgery.load(model, target="tidl-9.2")


def texts(svg):
    return [element.text for element in ET.fromstring(svg).iterfind(".//{*}text")]


def test_subgraphs_are_boxed_and_fallback_nodes_give_their_reason(tiny):
    shown = texts(tiny.to_svg())
    assert {"subgraph 1", "subgraph 2", "CPU: not a supported operator"} <= set(shown)
    assert tiny.to_dot().count("subgraph cluster_") == 2


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(name):
    model = named(name)
    assert name in texts(model.to_svg())
    page = model.find("Abs").replace("Neg").to_html()
    assert page.count("<script") == 1
    assert "<b>输出" not in page


def test_control_characters_do_not_break_the_picture():
    assert "a\ufffd\ufffdb" in texts(named("a\x01\nb").to_svg())


def test_every_awkward_model_shows(awkward):
    for path in awkward.values():
        assert "<svg" in surgery.load(path, target="tidl-9.2").to_html(), path.name


def test_a_second_edit_shows_its_own_drift_and_the_total(tiny):
    relu = tiny.find("HardSwish").replace("Relu")
    page = relu.find(name="relu").replace(lambda op, x: op.Max(x, 0)).to_html()
    own, total = page.split("Drift of this edit")[1].split("Drift since loading")
    assert ">identical<" in own
    assert ">drifted<" in total


def test_the_display_checks_the_first_samples_and_says_so(fashion):
    assert "of 1,000 samples" in fashion.find("HardSwish").replace("Relu").to_html()


def test_a_widely_shared_tensor_is_drawn_as_stubs():
    adds = " ".join(f"t{at + 1} = Add(t{at}, mask)" for at in range(9))
    model = load(f"g (float[4] t0, float[4] mask) => (float[4] t9) {{ {adds} }}")
    assert texts(model.to_svg()).count("from above") == 8


def test_a_layout_that_is_slow_or_fails_leaves_the_rest_of_the_report(tiny, monkeypatch):
    with pytest.raises(surgery.LayoutError, match="Graphviz failed"):
        lay_out("digraph { unfinished")
    monkeypatch.setattr(repairs, "lay_out", lambda dot: lay_out(dot, seconds=0.001))
    page = tiny._repr_html_()
    assert "No picture. The graph took over 0.001 s" in page
    assert "not a supported operator" in page
