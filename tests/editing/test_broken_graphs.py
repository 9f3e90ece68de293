import numpy as np
import pytest
from support.models import assert_valid, load, names, noise, run

import surgery


@pytest.mark.parametrize(
    ("case", "kind", "nodes", "mend"),
    [
        ("invalid_cycle", "cycle", ["add", "act"], lambda m: m.find("Add").remove(keep="x")),
        ("invalid_cycle", "cycle", ["add", "act"], lambda m: m.find("Add").rewire({1: "x"})),
        (
            "invalid_dangling_input",
            "dangling input",
            ["add"],
            lambda m: m.find("Add").remove(keep=0),
        ),
        (
            "invalid_dangling_input",
            "dangling input",
            ["add"],
            lambda m: m.add_input("missing", "f4", [4]),
        ),
        ("duplicate_node_names", "duplicate name", ["layer"] * 3, lambda m: m.rename_duplicates()),
    ],
)
def test_a_broken_model_loads_is_marked_and_can_be_mended(
    awkward, tmp_path, case, kind, nodes, mend
):
    model = surgery.load(awkward[case]).find("HardSwish").replace("Relu")
    assert [(problem.kind, names(problem.nodes)) for problem in model.problems] == [(kind, nodes)]
    assert f">{kind}<" in model.to_svg()
    with pytest.raises(surgery.SaveError, match="not valid"):
        model.save(tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []
    assert mend(model).problems == []
    assert_valid(mend(model).save(tmp_path / "m.onnx"))


def test_a_cycle_is_listed_in_order_without_the_nodes_around_it():
    model = load("""g (float[2] x) => (float[2] y) {
        [after] y = Neg(c)  [third] c = Abs(b)  [first] a = Add(p, c)  [before] p = Neg(x)
        [second] b = Relu(a)
    }""")
    [cycle] = model.problems
    assert "third first second" in " ".join(names(cycle.nodes) * 2)
    assert len(cycle.nodes) == 3
    with pytest.raises(surgery.EditError, match="only feed each other"):
        model.find(name=["first", "second", "third"]).remove(keep=-1)


def test_a_cycle_through_a_nested_graph_is_found():
    model = load("""g (bool c) => (float[2] y) {
        [choose] y = If(c) <then_branch = a () => (float[2] p) { p = Neg(h) },
                            else_branch = b () => (float[2] q) { q = Abs(h) }>
        [act] h = Relu(y)
    }""")
    assert names(model.problems[0].nodes) == ["choose", "act"]


def test_a_tensor_defined_twice_keeps_each_readers_meaning():
    model = load("g (float[2,4] x) => (float[2,4] y) { y = Neg(x) h = Relu(y) y = Add(h, y) }")
    assert "2 tensors are named 'y'" in model.problems[0].message
    x = noise(2, 4)
    np.testing.assert_array_equal(run(model.rename_duplicates(), x=x), (-x).clip(0) - x)
    assert names(model.rename_duplicates().outputs) == ["y"]


def test_unsorted_nodes_and_rejoining_branches_are_no_fault(awkward):
    assert surgery.load(awkward["unsorted_nodes"]).problems == []


def test_reading_a_tensor_from_another_scope_is_refused(awkward):
    with pytest.raises(surgery.EditError, match="Nothing in scope defines 'doubled'"):
        surgery.load(awkward["if_captures_outer"]).find("Neg").rewire({0: "doubled"})
