"""Every awkward model through load, edit and save, compared field for field."""

import onnx
import pytest
from support.awkward_models import CASES
from support.models import all_nodes, exact_hardswish

import surgery

INVALID = {"invalid_cycle", "invalid_dangling_input", "duplicate_node_names"}
VALID = sorted(CASES.keys() - INVALID)
ACTIVATIONS = ("HardSwish", "Sigmoid")


def read(path):
    """As the file has it, but sorted: surgery accepts any order and saves a valid one."""
    model = onnx.load(path)
    if path.stem == "unsorted_nodes":
        model.graph.node.reverse()
    return model


def swapped(model):
    for node in all_nodes(model):
        if node.op_type in ACTIVATIONS:
            node.op_type = "Relu"
    return model


@pytest.mark.parametrize("name", VALID)
def test_load_and_save_lose_nothing(awkward, tmp_path, name):
    saved = surgery.load(awkward[name]).save(tmp_path / "saved.onnx")
    assert onnx.load(saved) == read(awkward[name])


@pytest.mark.parametrize("name", VALID)
def test_a_swap_changes_only_the_op_type(awkward, tmp_path, name):
    saved = surgery.load(awkward[name]).find(ACTIVATIONS).replace("Relu").save(tmp_path / "m.onnx")
    assert onnx.load(saved) == swapped(read(awkward[name]))


@pytest.mark.parametrize("name", VALID)
def test_graphsurgeon_loses_nothing(awkward, tmp_path, name):
    def swap(graph):
        for part in (graph, *graph.functions):
            for inner in (part, *part.subgraphs(recursive=True)):
                for node in inner.nodes:
                    node.op = "Relu" if node.op in ACTIVATIONS else node.op
        graph.toposort()

    model = surgery.load(awkward[name])
    assert onnx.load(surgery.load(model.to_graphsurgeon()).save(tmp_path / "a")) == read(
        awkward[name]
    )
    assert onnx.load(model.graphsurgeon(swap).save(tmp_path / "b")) == swapped(read(awkward[name]))


@pytest.mark.parametrize("name", [name for name in VALID if name != "qdq"])
def test_a_replacement_with_a_constant_is_valid_and_close(awkward, name):
    model = surgery.load(awkward[name])
    edited = model.find(ACTIVATIONS).insert_after(lambda op, x: x * 2 / 2)
    if model.find("HardSwish"):
        edited = edited.find("HardSwish").replace(exact_hardswish)
    onnx.checker.check_model(edited.to_onnx())
    expected = {"custom_domain": "inconclusive", "random_ops": "inconclusive", "fp16": "rounding"}
    assert edited.drift().verdict in ("identical", expected.get(name, "identical"))
    assert [port.name for port in edited.outputs] == [port.name for port in model.outputs]


@pytest.mark.parametrize("name", VALID)
def test_removal_keeps_the_interface(awkward, name):
    model = surgery.load(awkward[name])
    before, after = model.to_onnx(), model.find(ACTIVATIONS).remove().to_onnx()
    onnx.checker.check_model(after)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert not [node for node in all_nodes(after) if node.op_type in ACTIVATIONS]
