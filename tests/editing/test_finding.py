import re

import numpy as np
import pytest
from support.models import load, names

import surgery


@pytest.fixture(scope="module")
def model():
    text = """g (float[1,2,4,4] x) => (int64[1,1,2,2] y, float[1,2,4,4] z) {
        ["/stem/conv"] a = Conv<pads = [1, 1, 1, 1]>(x, w)
        ["/stem/act"] b = LeakyRelu<alpha = 0.1>(a)
        ["/body/act[0]"] c = LeakyRelu(b)
        ["/body/add"] d = Add(c, b)
        ["/body/pool"] e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
        [best] y = ArgMax<axis = 1>(e)
        [gelu] z = com.microsoft.Gelu(b)
    }"""
    return load(text, {"w": (2, 2, 3, 3)}, domains={"com.microsoft": 1}).using(target="tidl-9.2")


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"op": ["Add", "Conv"]}, ["/stem/conv", "/body/add"]),
        ({"op": "Gelu"}, ["gelu"]),
        ({"op": "com.microsoft.Gelu"}, ["gelu"]),
        ({"op": "ai.onnx.Gelu"}, []),
        ({"name": "/stem/*"}, ["/stem/conv", "/stem/act"]),
        ({"name": "/body/act[0]"}, ["/body/act[0]"]),
        ({"name": re.compile("po+l|^be")}, ["/body/pool", "best"]),
        ({"attrs": {"alpha": 0.1}}, ["/stem/act"]),
        ({"attrs": {"alpha": 0.01}}, ["/body/act[0]"]),
        ({"attrs": {"strides": lambda strides: max(strides) > 1}}, ["/body/pool"]),
        ({"shape": (1, None, 2, 2)}, ["/body/pool", "best"]),
        ({"dtype": np.int64}, ["best"]),
        ({"offloaded": False}, ["gelu"]),
        ({"op": "LeakyRelu", "offloaded": True, "where": lambda n: "a" in n.inputs}, ["/stem/act"]),
    ],
)
def test_conditions(model, conditions, expected):
    assert names(model.find(**conditions)) == expected


def test_walks(model):
    add = model.find("Add")
    assert names(add.producers()) == ["/stem/act", "/body/act[0]"]
    assert names(add.consumers()) == ["/body/pool"]
    assert names(add.upstream()) == ["/stem/conv", "/stem/act", "/body/act[0]"]
    assert names(add.downstream()) == ["/body/pool", "best"]
    assert names(model.between("b", "e")) == ["/body/act[0]", "/body/add", "/body/pool"]


def test_set_operations_keep_graph_order(model):
    body, acts = model.find(name="/body/*"), model.find("LeakyRelu")
    assert names(body | acts) == ["/stem/act", "/body/act[0]", "/body/add", "/body/pool"]
    assert names(body & acts) == ["/body/act[0]"]
    assert names(acts - body) == ["/stem/act"]
    with pytest.raises(surgery.SurgeryError, match="belongs to one version"):
        acts | acts.replace("Relu").find("Relu")


def test_an_index_a_slice_and_a_loop_give_selections(model):
    acts = model.find("LeakyRelu")
    assert (acts[-1].name, acts[0].attrs["alpha"]) == ("/body/act[0]", pytest.approx(0.1))
    assert [len(one.replace("Relu").find("Relu")) for one in (*acts, acts[:2])] == [1, 1, 2]
    with pytest.raises(IndexError, match="no item 2 among 2"):
        acts[2]


def test_nested_nodes_are_found_with_their_scope(awkward):
    assert surgery.load(awkward["loop_body"]).find("HardSwish").scope == "loop/body"
    assert (
        surgery.load(awkward["local_function"]).find(scope="local.*", name="act").op == "HardSwish"
    )
    branches = surgery.load(awkward["if_captures_outer"]).find("HardSwish")
    assert names(branches.consumers()) == ["mul", "neg"]
    assert names(branches.downstream()) == ["choose", "mul", "neg"]


def test_a_selection_shows_as_a_table_and_in_the_graph(model):
    acts = model.find("LeakyRelu")
    assert re.search(r"1 +LeakyRelu +/body/act\[0\] +float32\[1,2,4,4\] +subgraph 1", repr(acts))
    page = acts._repr_html_()
    assert "<table" in page
    assert page.count('stroke="#7b2fbf"') == 2


def test_mistakes_are_explained(model):
    with pytest.raises(surgery.SurgeryError, match=r"attrs=\{'group'"):
        model.find("Conv", group=2)
    with pytest.raises(surgery.SurgeryError, match=r"not a str\. Call surgery\.load"):
        model.diff("other.onnx")
    with pytest.raises(surgery.SurgeryError, match="where="):
        model.find(lambda node: True)
    with pytest.raises(surgery.SurgeryError, match=r"'best' is a node. Name its output, 'y'"):
        model.between("x", "best")


def test_a_deep_unsorted_chain_needs_no_recursion():
    links = " ".join(f"t{at + 1} = Relu(t{at})" for at in reversed(range(5000)))
    model = load(f"g (float[2] t0) => (float[2] t5000) {{ {links} }}")
    assert len(model.find()[0].downstream()) == len(model.find()[-1].upstream()) == 4999
    assert len(model.find("Relu")[1:].remove().nodes) == 1


def test_a_node_knows_the_shapes_of_its_inputs(tiny):
    assert tiny.find("HardSwish").input_shapes == [(1, 8, 14, 14)]
