import numpy as np
import onnx
import pytest
from onnx import helper
from support.models import assert_valid, load, noise, plain_session, proto

import surgery
from surgery.cli.main import main


def assert_shapes_are_true(saved):
    """Compare each tensor's entry with what onnxruntime computes from the file without them."""
    graph = saved.graph
    stated = {entry.name: entry.type.tensor_type for entry in (*graph.value_info, *graph.output)}
    feed = {
        entry.name: noise(*(dim.dim_value for dim in entry.type.tensor_type.shape.dim))
        for entry in graph.input
    }
    plain_session(saved).run(None, feed)
    made = [name for node in graph.node for name in node.output]
    bare = onnx.ModelProto.FromString(saved.SerializeToString())
    del bare.graph.value_info[:], bare.graph.output[:]
    bare.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    for name, value in zip(made, plain_session(bare).run(None, feed), strict=True):
        assert stated[name].HasField("shape"), name
        assert tuple(dim.dim_value for dim in stated[name].shape.dim) == value.shape, name
        assert helper.tensor_dtype_to_np_dtype(stated[name].elem_type) == value.dtype, name


@pytest.fixture(scope="module")
def fitted(fashion):
    return fashion.using(samples=fashion.samples[:16]).fit()


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model,
        lambda model: model.original.fit("tensorrt"),
        lambda model: model.rename({model.nodes[0].outputs[0]: "first"}).using(target=None),
        lambda model: model.find("Relu").replace(lambda op, x: op.Abs(x) + x),
        lambda model: model.fix_shapes(batch=3),
        lambda model: model.to_precision("fp16"),
        lambda model: model.to_precision("int8"),
        lambda model: model.to_precision("int16"),
        lambda model: model.split(surgery.target("tidl-9.2", deny="Gemm")).parts[0].model,
    ],
)
def test_a_fitted_model_is_saved_with_every_shape(fitted, edit, tmp_path):
    edited = edit(fitted)
    saved = onnx.load(edited.save(tmp_path / "fitted.onnx"))
    assert saved == edited.to_onnx()
    assert_valid(saved)
    assert_shapes_are_true(saved)


def test_a_model_that_was_never_fitted_gets_no_shapes(fitted):
    assert not fitted.parent.find("HardSwish").replace("Relu").to_onnx().graph.value_info


def test_stale_and_vague_shapes_are_put_right():
    source = proto("g (float[2,3] x) => (float[a,b] y) <float[1,3] r> { r = Relu(x) y = Tanh(r) }")
    assert "lacks the shapes of 2 tensors" in surgery.load(source).offload("tidl-9.2").notes[0]
    assert_shapes_are_true(surgery.load(source).fit("tidl-9.2").to_onnx())


def test_a_size_from_before_the_batch_was_freed_is_not_kept():
    model = load("g (float[n,3] x) => (float[n,3] y) <float[1,3] r> { r = Relu(x) y = Tanh(r) }")
    [entry] = model.fit("tensorrt").to_onnx().graph.value_info
    assert entry == helper.make_tensor_value_info("r", 1, ["n", 3])


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_last_window_that_starts_in_the_padding_is_not_counted(pool):
    window = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
    text = f"g (float[1,1,5,6] x) => (float[1,1,3,4] y) {{ p = {pool}<{window}>(x) y = Relu(p) }}"
    assert_shapes_are_true(load(text).fit("tensorrt").to_onnx())


def test_nested_graphs_get_shapes_and_free_dims_keep_their_names():
    model = load("""g (float[n,3] x, bool c) => (float[rows,3] y) { y = If(c) <
        then_branch = t () => (float[n,3] a) { r = Relu(x) a = Tanh(r) },
        else_branch = e () => (float[n,3] b) { b = Tanh(x) }> }""")
    saved = model.fit("tensorrt").to_onnx()
    inner = saved.graph.node[0].attribute[0].g
    assert list(inner.value_info) == [helper.make_tensor_value_info("r", 1, ["n", 3])]
    assert saved.graph.output == model.to_onnx().graph.output


def test_the_report_says_that_shapes_are_missing_until_its_advice_is_followed(tmp_path, capsys):
    model = load("g (float[1,3] x) => (float[1,3] y) { r = Relu(x) y = Tanh(r) }")
    offload = model.offload("tidl-11.0")
    assert offload.complete
    assert "lacks the shapes of 1 tensor " in offload.notes[0]
    assert model.offload("rknn").notes == model.fit("tidl-11.0").offload().notes == []
    bare, fitted = str(model.save(tmp_path / "bare.onnx")), str(tmp_path / "fitted.onnx")
    assert main(["check", bare, "-t", "tidl-11.0"]) == 0
    assert "value_info" in capsys.readouterr().out
    assert main(["fit", bare, "-t", "tidl-11.0", "-o", fitted]) == 0
    assert main(["check", fitted, "-t", "tidl-11.0"]) == 0
    assert "value_info" not in capsys.readouterr().out


def test_shapes_that_cannot_be_inferred_are_named_until_they_are_declared():
    text = (
        "g (float[1,3] x) => (float[1,3] y) { u = com.microsoft.Gelu(x) r = Relu(u) y = Tanh(r) }"
    )
    source = proto(text)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    fitted = surgery.load(source).fit("tidl-11.0")
    assert "The shapes of 'u', 'r' cannot be inferred" in fitted.offload().notes[0]
    declared = fitted.declare("u", np.float32, [1, 3])
    assert declared.offload().notes == []
    assert_shapes_are_true(declared.to_onnx())
