import dataclasses
import os
import sys

import pytest
from support.models import load, names, ops
from support.partitions import partition, random_graph

import surgery

REJECTED = """g (float[1,3,8,8] x) => (float[1,3,8,8] y) <int64[2] axes = {2, 3}> {
    [first] a = Conv(x, w)  b = HardSwish(a)  [det] d = Det(b)  u = Unsqueeze(d, axes)
    [sum] e = Add(b, u)  [last] y = Conv(e, w)
}"""


@pytest.fixture(scope="module")
def model():
    return load(REJECTED, {"w": (3, 3, 1, 1)})


def test_any_installed_provider_can_be_named(tiny):
    relu = tiny.find("HardSwish").replace("Relu")
    for name in ("CPUExecutionProvider", "cpu"):
        offload = relu.offload(name)
        assert (len(offload.subgraphs), offload.offloaded, offload.basis) == (
            1,
            5,
            "reported by the real compiler",
        )
    assert names(relu.offload(surgery.target("cpu", deny="pool")).fallback) == ["pool"]


def plugin(tmp_path, monkeypatch, name, source):
    (tmp_path / f"onnxruntime_ep_{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_a_compiler_that_aborts_is_an_error_and_not_the_end(tiny, tmp_path, monkeypatch):
    plugin(tmp_path, monkeypatch, "fragile", "import os\nos.abort()")
    with pytest.raises(surgery.TargetError, match="fragile crashed, with status -6"):
        tiny.offload("fragile")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    with pytest.raises(surgery.TargetError, match="pip install onnxruntime-qnn"):
        surgery.target("qnn-htp")


@pytest.mark.full
def test_qnn_reports_true_partitions_and_reasons(model):
    offload = model.offload("qnn-htp")
    assert [[n.op for n in group] for group in offload.subgraphs] == [
        ["Conv", "HardSwish"],
        ["Unsqueeze", "Add", "Conv"],
    ]
    assert [(node.name, node.reason) for node in offload.fallback] == [
        ("det", "not a supported operator")
    ]
    dynamic = model.fix_shapes(batch="n").offload("qnn-htp")
    assert (dynamic.offloaded, "shape" in dynamic.fallback[0].reason.lower()) == (0, True)


@pytest.mark.full
def test_qnn_takes_an_expanded_operator_in_pieces():
    offload = load("g (float[1,8] x) => (float[1,8] y) { y = Mish(x) }", opset=18).offload(
        "qnn-htp"
    )
    assert (offload.offloaded, len(offload.uncertain)) == (1, 1)


@pytest.mark.full
@pytest.mark.parametrize(
    "choices", [{"chip": "SM0000"}, {"chip": "9999"}, {"options": {"backend_type": "cpu"}}]
)
def test_a_provider_that_silently_takes_nothing_is_an_error(model, choices):
    with pytest.raises(surgery.TargetError, match="misconfigured"):
        model.offload(surgery.target("qnn-htp", **choices))


@pytest.mark.full
def test_our_partitioner_reproduces_qnns_from_its_verdicts():
    several = 0
    for seed in range(200):
        model = random_graph(seed, refused=("Softsign", "Sinh"))
        real = model.offload("qnn-htp")
        ours = dataclasses.replace(surgery.target("tensorrt"), deny=tuple(names(real.fallback)))
        assert partition(model.offload(ours)) == partition(real), seed
        several += len(real.subgraphs) > 1
    assert several > 100


@pytest.mark.full
def test_openvino_reports_what_it_cannot_convert_with_telemetry_off(
    model, fashion, tmp_path, monkeypatch
):
    (tmp_path / "openvino_telemetry.py").write_text("import os\nos.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    offload = model.offload("openvino")
    assert (names(offload.fallback), len(offload.subgraphs)) == (["det"], 2)
    assert fashion.offload("openvino").offloaded == len(ops(fashion))
    with pytest.raises(surgery.TargetError, match="openvino on ABSENT failed"):
        fashion.offload(surgery.target("openvino", chip="ABSENT"))


@pytest.mark.full
def test_a_transpose_that_the_runtime_cancels_makes_no_subgraph_of_its_own():
    model = load(
        """g (float[1,8,8,3] x) => (float[1,8,8,3] y) { r = Relu(x) a = Transpose<perm=[0,3,1,2]>(r)
        b = Conv(a, w) c = Transpose<perm=[0,2,3,1]>(b) y = Tanh(c) }""",
        {"w": (3, 3, 1, 1)},
    )
    assert model.offload("qnn-htp").summary == "1 subgraph, 5 of 5 nodes offloaded"
