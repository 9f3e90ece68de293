"""Published models, downloaded by name from Hugging Face."""

import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.models import assert_valid

import surgery

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
pytestmark = pytest.mark.full


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def resnet(repository):
    """Wire timm's ResNet weights into the graph that PyTorch exports, so as not to need PyTorch."""
    from safetensors.numpy import load_file

    state, nodes = load_file(download(repository, "model.safetensors")), []

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, name, norm, stride):
        pads = [state[f"{name}.weight"].shape[-1] // 2] * 4
        x = add("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", conv("x", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({key[:8] for key in state if key.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth, y = 3 if f"{block}.conv3.weight" in state else 2, x
        for at in range(1, depth + 1):
            y = conv(y, f"{block}.conv{at}", f"{block}.bn{at}", stride if at == depth - 1 else 1)
            y = add("Relu", y) if at < depth else y
        if f"{block}.downsample.0.weight" in state:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = add("Relu", add("Add", y, x))
    y = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    shapes = {"x": [1, 3, 224, 224], y: [1, 1000]}
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in shapes.items()]
    weights = [numpy_helper.from_array(array, name) for name, array in state.items()]
    graph = helper.make_graph(nodes, "resnet", *ports, weights)
    return surgery.load(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    )


@pytest.mark.parametrize("repository", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_resnets_are_one_subgraph_on_tidl_as_ti_publishes(repository):
    model = resnet(repository)
    for release in ("9.2", "10.1", "11.0", "11.2"):
        offload = model.offload(f"tidl-{release}")
        assert (len(offload.subgraphs), offload.fallback, offload.uncertain) == (1, [], [])
    assert len(offload.folds["Conv + BatchNormalization + Relu"]) > 8
    assert model.fix_shapes(batch=2).drift().verdict in ("identical", "rounding")


@pytest.fixture(scope="module")
def minilm():
    return surgery.load(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def test_minilms_spelt_out_operators_fuse_to_the_same_numbers(minilm, tmp_path):
    assert (len(minilm.match("Gelu")), len(minilm.match("LayerNorm"))) == (6, 13)
    fused = minilm.to_opset(20).match("Gelu").replace("Gelu")
    fused = fused.match("LayerNorm").replace("LayerNormalization")
    assert not fused.find(["Erf", "Pow"])
    assert fused.drift().verdict == "rounding"
    assert_valid(fused.save(tmp_path / "fused.onnx"))


def test_minilm_on_the_real_qualcomm_compiler_splits_and_runs(minilm):
    pinned = minilm.fix_shapes(batch_size=1, sequence_length=16)
    offload = pinned.offload("qnn-htp")
    assert len(offload.subgraphs) > 1
    assert {node.reason for node in offload.fallback if node.op == "Erf"} == {
        "not a supported operator"
    }
    feed = {port.name: np.ones((1, 16), np.int64) for port in pinned.inputs}
    whole, parts = (pinned.split(target).run(feed) for target in ("tensorrt", "qnn-htp"))
    np.testing.assert_array_equal(parts["last_hidden_state"], whole["last_hidden_state"])


def test_minilm_fits_the_real_qualcomm_compiler_whole(minilm):
    fitted = minilm.fit("qnn-htp", shapes={"batch_size": 1, "sequence_length": 16})
    offload = fitted.offload()
    assert (len(offload.subgraphs), offload.fallback, offload.uncertain) == (1, [], [])
    assert fitted.drift().verdict in ("identical", "rounding")
    assert fitted.drift(provider="qnn-htp").outputs["last_hidden_state"].cosine > 0.999


def test_simplify_folds_a_resnets_batch_norms():
    simple = resnet("timm/resnet18.a1_in1k").simplify()
    assert (len(simple.nodes), simple.drift().verdict) == (49, "rounding")


def test_simplified_minilm_still_takes_any_size(minilm):
    feed = {port.name: np.ones((3, 7), np.int64) for port in minilm.inputs}
    simple = minilm.simplify()
    assert len(simple.nodes) < len(minilm.nodes) * 0.55
    assert simple.drift([feed]).verdict in ("identical", "rounding")
