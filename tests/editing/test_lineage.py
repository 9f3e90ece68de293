import itertools
import re
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import onnx
import pytest
from support.models import exact_hardswish, load, names, replayed

import surgery


def renamed(model):
    """The same model as another exporter would name it, in an unrelated file."""
    proto = model.to_onnx()
    for node in proto.graph.node:
        node.name = ""
        node.input[:], node.output[:] = (
            [f"v{name[::-1]}" for name in side] for side in (node.input, node.output)
        )
    for entry in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        entry.name = f"v{entry.name[::-1]}"
    return surgery.load(proto)


def test_diff_of_related_versions(tiny):
    edited = (
        tiny.find("HardSwish")
        .replace("Relu")
        .find(name="conv1")
        .set(W=lambda w: w + 0.5, pads=[0, 0, 2, 2], group=1)
    )
    edited = edited.find(name="relu").remove().rename({"image": "x"})
    diff = edited.diff(tiny)
    assert (names(diff.removed), names(diff.added)) == (["act", "relu"], ["act"])
    assert [node.differences for node in diff.changed] == [["pads [1, 1, 1, 1] → [0, 0, 2, 2]"]]
    assert [(w.name, w.max_abs) for w in diff.weights] == [("w1", pytest.approx(0.5))]
    assert diff.renamed["image"] == "x"
    assert "conv1" in diff._repr_html_()
    assert not tiny.diff()


def test_the_same_edit_made_twice_is_no_difference(fashion):
    first, second = (fashion.find("HardSwish").replace(exact_hardswish) for _ in range(2))
    assert not first.diff(second)


def test_diff_of_unrelated_files_whose_names_differ(fashion):
    assert not renamed(fashion).diff(fashion)
    edited = fashion.find("HardSwish").replace("Relu").find("HardSigmoid")[1].set(beta=0.25)
    diff = renamed(edited.find("Conv")[7].set(B=lambda bias: bias * 2)).diff(fashion)
    assert [node.op for node in (*diff.removed, *diff.added)] == ["HardSwish"] * 6 + ["Relu"] * 6
    assert [(n.before.name, n.differences) for n in diff.changed] == [
        (fashion.find("HardSigmoid")[1].name, ["beta unset → 0.25"])
    ]
    assert len(diff.weights) == 1


def test_diff_of_a_retrained_model_lists_only_weights(fashion):
    retrained = fashion.set_weights(dict.fromkeys(fashion.weights, lambda w: w + 1))
    assert str(renamed(retrained).diff(fashion)).startswith(
        f"{len(fashion.weights)} weights changed"
    )


def test_diff_sees_rewiring_and_nested_changes(awkward):
    text = "g (float[2] x) => (float[2] y) {{ a = Neg(x) b = Abs(x) y = Sub({}) }}"
    assert load(text.format("a, b")).diff(load(text.format("b, a")))
    loop = awkward["loop_body"]
    other = surgery.load(surgery.load(loop).find("HardSwish").replace("Relu").to_onnx())
    assert str(other.diff(surgery.load(loop))) == "removed 1 HardSwish; added 1 Relu"


def test_a_script_repeats_the_history_on_a_retrained_model(fashion, tmp_path):
    def history(model):
        model = model.find("HardSwish", offloaded=False)[1:].replace(exact_hardswish)
        model = (model.find(name=re.compile("stem")) - model.find("Conv")).replace("Elu", alpha=0.5)
        model = (
            model.match("HardSwish")[0].consumers().insert_before(lambda op, x: x * np.float32(2))
        )
        model = model.find("Gemm").set(C=np.arange(10.0), B=lambda weight: weight[::-1])
        return model.fix_shapes(batch=2).rename({"logits": 'y"\n'}).to_opset(13)

    retrained = fashion.set_weights(dict.fromkeys(fashion.weights, lambda w: w * 0.9))
    (script := tmp_path / "edit.py").write_text(history(fashion).to_script(), encoding="utf-8")
    paths = retrained.save(tmp_path / "retrained.onnx"), tmp_path / "edited.onnx"
    subprocess.run([sys.executable, script, *paths], check=True)
    assert onnx.load(paths[1]) == history(retrained).to_onnx()


def test_a_script_holds_the_values_that_variables_had_at_each_edit(tiny):
    def scaled(value, gain):
        return value * gain * offsets[0]

    model, offsets = tiny, np.ones(100)
    for gain in (2, float("1e-3")):
        model = model.find("Conv")[0].insert_after(
            lambda op, x, extra=gain: scaled(x, gain) + extra  # noqa: B023
        )
        offsets += 1
    first, second = (lambda op, x: op.Abs(x)), (lambda op, x: op.Neg(x))
    model = model.find("HardSwish").replace(second).find("Relu").replace(first)
    model = model.match(surgery.Pattern(lambda op, x: -x, lambda x: x.dtype == "float32")).remove()
    assert replayed(model).to_onnx() == model.to_onnx()


def test_a_graphsurgeon_function_is_written_out(tiny):
    import onnx_graphsurgeon as gs

    def swap(graph: gs.Graph):
        graph.nodes[2].op = "Mul"
        graph.nodes[2].inputs.append(gs.Constant("gain", np.float32([2])))

    edited = tiny.graphsurgeon(swap)
    assert replayed(edited).to_onnx() == edited.to_onnx()


COUNTER = itertools.count(2)


def restless(op, x):
    return x * np.random.default_rng().random()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (eval("lambda op, x: -x"), "source of the function <lambda> cannot be recovered"),
        (lambda op, x: x * next(COUNTER), "a count cannot be written"),
        (restless, "gives another model"),
    ],
)
def test_an_edit_that_cannot_be_repeated_is_said_so(tiny, function, cause):
    edited = tiny.find("HardSwish").replace(function).find("Relu").remove()
    with pytest.warns(UserWarning, match=f"Edit 1 .*{cause}"):
        assert ".remove()" in edited.to_script()
    with pytest.warns(UserWarning, match="Edit 1"), pytest.raises(NotImplementedError, match=cause):
        replayed(edited)


def test_names_stay_text_in_a_script(awkward):
    model = surgery.load(awkward["odd_names"])
    edited = model.rename({node.name: f"'''\n{node.name}\"\"\"" for node in model.nodes})
    edited = edited.find(name=edited.nodes[2].name).replace("com.example.Op", **{"a=1, b": 2})
    assert replayed(edited).to_onnx() == edited.to_onnx()


def test_a_lambda_from_a_notebook_cell_is_recovered():
    cells = [
        "import surgery\nalpha = 1 / 6\nswish = lambda op, x: x * op.HardSigmoid(x, alpha=alpha)",
        'model = surgery.sample_model("tiny").find("HardSwish").replace(swish)',
        "print(model.to_script())",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    script = nbclient.execute(notebook).cells[2].outputs[0].text
    assert (
        "alpha = 0.16666666666666666\n    model = model.find('HardSwish').replace(lambda" in script
    )
