import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.models import ROOT, assert_valid, exact_hardswish, ops, plain_session

import surgery


def test_five_nodes_are_two_subgraphs_and_one_after_the_swap(tiny):
    before, after = tiny.offload(), tiny.find("HardSwish").replace("Relu").offload()
    assert (len(before.subgraphs), before.offloaded, before.total) == (2, 4, 5)
    assert [(node.name, node.reason) for node in before.fallback] == [
        ("act", "not a supported operator")
    ]
    assert (len(after.subgraphs), after.offloaded, after.total) == (1, 5, 5)
    assert (tiny.to_onnx().ir_version, tiny.to_onnx().opset_import[0].version) == (8, 18)


def test_the_fashion_sample_is_trained_and_small(fashion):
    session = plain_session(fashion)
    guesses = [session.run(None, {"image": image[None]})[0].argmax() for image in fashion.samples]
    accuracy = np.mean(np.array(guesses) == np.concatenate(fashion.samples.labels))
    assert accuracy >= 0.9
    assert fashion.drift().accuracy.before == accuracy
    assert sum(path.stat().st_size for path in (ROOT / "sample_models").glob("*.*")) < 2e6


def test_relu_ruins_the_model_and_the_exact_swap_does_not(fashion, tmp_path):
    hardswish = fashion.find("HardSwish")
    relu, exact = hardswish.replace("Relu"), hardswish.replace(exact_hardswish)
    assert (relu.drift().verdict, exact.drift().verdict) == ("drifted", "identical")
    assert relu.drift().accuracy.after < 0.5
    assert exact.drift().agreement == 1
    assert hardswish.replace(lambda op, x: x * op.HardSigmoid(x)).drift().verdict == "drifted"
    for edited in (relu, exact):
        assert len(edited.offload().subgraphs) < len(fashion.offload().subgraphs)
        assert_valid(path := edited.save(tmp_path / "edited.onnx"))
        assert plain_session(path).run(None, {"image": fashion.samples[:1][0][None]})[0].size == 10


def test_versions_are_immutable_and_remember_their_parents(tiny):
    loaded = tiny.to_onnx()
    relu = tiny.find("HardSwish").replace("Relu")
    shorter = relu.find(name="relu").remove()
    assert ops(shorter) == ["Conv", "MaxPool", "Relu", "Conv"]
    assert (shorter.parent, relu.parent, tiny.parent, shorter.original) == (relu, tiny, None, tiny)
    assert [str(step) for step in shorter.history] == [
        "Replace 1 HardSwish with Relu",
        "Remove 1 Relu",
    ]
    assert tiny.to_onnx() == loaded
    assert shorter.nodes[0].id == tiny.nodes[0].id
    with pytest.raises(AttributeError):
        tiny.target = None


def test_target_and_samples_travel_with_a_version(tiny):
    relu = tiny.find("HardSwish").replace("Relu")
    assert (relu.target, relu.samples) == (tiny.target, tiny.samples)
    bare = relu.using(target=None, samples=tiny.samples[:3])
    assert (bare.parent.target, bare.drift().checked) == (None, 3)
    with pytest.raises(surgery.TargetError, match="no target"):
        bare.offload()


def test_an_edit_of_nothing_says_what_the_model_has(tiny):
    with pytest.raises(surgery.EditError, match=r"empty.*2 Conv, 1 MaxPool, 1 HardSwish, 1 Relu"):
        tiny.find("Gelu").replace("Relu")
    with pytest.raises(surgery.EditError, match="Did you mean 'HardSwish'"):
        tiny.find("hardswish").remove()


def test_print_lists_shapes_and_placement(tiny):
    rows = [" ".join(line.split()) for line in str(tiny).splitlines()]
    assert "HardSwish act activated float32[1,8,14,14] CPU: not a supported operator" in rows
    assert "Conv conv2 mixed float32[1,16,14,14] subgraph 2" in rows


def test_the_demo_prints_the_swap_and_the_fit_and_writes_reports(tmp_path):
    command = [sys.executable, "-m", "surgery.demo", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.index("6 subgraphs") < printed.index("drifted") < printed.index("identical")
    assert "<svg" in (tmp_path / "relu.html").read_text(encoding="utf-8")
    assert len(onnx.load(tmp_path / "fitted.onnx").graph.node) == 42


def test_importing_turns_telemetry_off_unless_the_user_chose():
    program = "import os, surgery; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    for environment, expected in (({}, "1"), ({"ORT_DISABLE_TELEMETRY": "true"}, "true")):
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True
        )
        assert result.stdout.decode().strip() == expected
