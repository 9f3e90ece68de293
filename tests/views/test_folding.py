import pytest
from onnx import TensorProto, helper

import surgery
from surgery.views.scene import Scene, View


def chain(count, name, refused=()):
    nodes = [
        helper.make_node("Erf" if at in refused else "Relu", [f"t{at}"], [f"t{at + 1}"], name(at))
        for at in range(count)
    ]
    ports = ([helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [4])] for at in (0, count))
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ports), opset_imports=[helper.make_opsetid("", 17)]
    )
    return surgery.load(model, target="nnapi")


NAMINGS = {"scoped": lambda at: f"/b{at // 100}/l{at // 10}/n{at}", "unnamed": lambda at: ""}


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_large_graph_folds_and_keeps_fallback_and_edits_in_view(naming):
    model = chain(3000, NAMINGS[naming], refused=(7, 1500, 2999))
    edited = model.nodes[2222]
    scene = Scene(model._graph, model.offload(), {edited.id})
    assert 5 < len(scene.boxes) <= 200
    assert sorted(n.id for box in scene.boxes for n in box.nodes) == [n.id for n in model.nodes]
    assert not any(scene.box_of[n.id].group for n in (*model.offload().fallback, edited))


@pytest.mark.parametrize("naming", NAMINGS)
def test_folders_say_what_falls_back_inside_them(naming):
    model = chain(6000, NAMINGS[naming], refused=range(0, 6000, 3))
    assert "Erf (not a supported" in model.to_svg()
    assert len(model._repr_html_()) < 600_000


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_folder_opens_in_place_and_closes_again(naming):
    graph = chain(3000, NAMINGS[naming])._graph
    boxes = Scene(graph, None).boxes
    folder = next(box for box in reversed(boxes) if box.group)
    opened = Scene(graph, None, view=View(opened=frozenset([folder.group.key]))).boxes
    assert len(opened) == len(boxes) - 1 + len(folder.group.children)
    deep = folder.nodes[5].id
    assert not Scene(graph, None, view=View(revealed=frozenset([deep]))).box_of[deep].group


def test_a_focus_shows_the_neighbourhood_and_where_it_comes_from():
    model = chain(50, NAMINGS["scoped"])
    scene = Scene(model._graph, None, view=View(focus=frozenset([model.nodes[20].id])))
    assert [node.id for node in scene.nodes] == [node.id for node in model.nodes[17:24]]
