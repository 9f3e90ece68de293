import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from support.models import assert_valid, names, noise, ops, run

import surgery


def usual_script(graph):
    for node in [node for node in graph.nodes if node.op == "HardSwish"]:
        old, new = node.outputs[0], gs.Variable(f"{node.name}_relu")
        graph.nodes.append(gs.Node("Relu", "relu", inputs=[node.inputs[0]], outputs=[new]))
        for consumer in list(old.outputs):
            consumer.inputs = [new if tensor is old else tensor for tensor in consumer.inputs]
        graph.outputs = [new if tensor is old else tensor for tensor in graph.outputs]
    graph.cleanup()


def test_the_usual_script_is_one_checked_edit(fashion):
    edited = fashion.graphsurgeon(usual_script)
    assert (len(edited.history), str(edited.diff())) == (1, "removed 6 HardSwish; added 6 Relu")
    swapped = fashion.find("HardSwish").replace("Relu")
    assert ops(edited) == ops(swapped)
    assert edited.drift(fashion.samples[:4], against=swapped).verdict == "identical"
    assert_valid(edited)


def test_a_new_untyped_output_is_typed_and_still_compared(awkward):
    edited = surgery.load(awkward["graph_output"]).graphsurgeon(usual_script)
    assert (repr(edited.outputs), edited.drift().verdict) == ("[act_relu: float32[2,4]]", "drifted")
    assert_valid(edited)


@pytest.mark.parametrize(
    "case",
    [
        "metadata",
        "qdq",
        "function_overloads",
        "ir3_initializers_as_inputs",
        "map_type",
        "if_captures_outer",
    ],
)
@pytest.mark.parametrize(
    "script", [lambda g: g.cleanup().toposort(), lambda g: g.copy()], ids=["cleanup", "copy"]
)
def test_what_the_round_trip_drops_is_restored(awkward, case, script):
    assert surgery.load(awkward[case]).graphsurgeon(script).to_onnx() == onnx.load(awkward[case])


def test_weights_that_are_only_read_stay_shared_and_changed_ones_are_seen(tiny):
    def scale(graph):
        tensors = graph.tensors()
        tensors["w2"].values[...] *= tensors["w1"].values.size

    edited = tiny.graphsurgeon(scale)
    assert names(edited.diff().weights) == ["w2"]
    np.testing.assert_array_equal(edited.weights["w2"], tiny.weights["w2"] * 72)


def test_layer_calls_attributes_and_renames(tiny):
    def script(graph):
        graph.inputs[0].name = "pixels"
        graph.nodes[1].attrs["pads"] = (0, 0, 0, 0)
        [graph.outputs[0]] = graph.layer(
            op="Mul", inputs=[graph.outputs[0], np.float32([2])], outputs=["o"]
        )

    edited, x = tiny.graphsurgeon(script), noise(1, 1, 28, 28)
    np.testing.assert_array_equal(run(edited, pixels=x), run(tiny, image=x) * 2)
    assert (names(edited.diff().changed), edited.drift().verdict) == (["pool"], "drifted")


def test_constant_folding_and_export_work_on_the_lazy_weights(awkward):
    model = surgery.load(awkward["nan_inf"])
    folded = model.graphsurgeon(lambda graph: graph.fold_constants().cleanup())
    assert (ops(folded), folded.drift().verdict) == (["HardSwish", "Add"], "identical")
    assert_valid(gs.export_onnx(surgery.load(awkward["external_data"]).to_graphsurgeon()))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (lambda graph: setattr(graph.nodes[2], "op", "Rellu"), "Did you mean 'Relu'"),
        (lambda graph: setattr(graph.nodes[2], "op", "Not"), "Not 'act' would break"),
        (lambda graph: graph.nodes[2].outputs.clear(), "Nothing in scope defines 'activated'"),
        (lambda graph: graph.nodes[2].inputs.__setitem__(0, graph.outputs[0]), "cycle"),
    ],
)
def test_a_script_that_breaks_the_model_is_refused(tiny, script, cause):
    with pytest.raises(surgery.EditError, match=cause):
        tiny.graphsurgeon(script)


@pytest.mark.parametrize(
    "case",
    ["loop_body", "local_function", "constant_nodes", "int4", "sparse_initializer", "opset7"],
)
def test_a_graph_that_graphsurgeon_imported_loads(awkward, case):
    graph = gs.import_onnx(onnx.load(awkward[case]))
    before = gs.export_onnx(graph)
    model = surgery.load(graph)
    assert not model.diff(surgery.load(awkward[case]))
    assert model.drift(against=surgery.load(awkward[case])).verdict == "identical"
    assert gs.export_onnx(graph) == before
