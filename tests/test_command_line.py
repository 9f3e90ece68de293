import json
import shutil
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import onnx
import pytest
from PIL import Image
from support.models import ROOT, assert_valid, proto

import surgery
from surgery.cli.lab import notebook_for
from surgery.cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, fashion):
    """Runs a command beside model.onnx, relu.onnx and x.npy. Gives status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TQDM_MININTERVAL", "2")
    shutil.copy(ROOT / "sample_models/fashion.onnx", "model.onnx")
    fashion.find("HardSwish")[3].replace("Relu").save("relu.onnx")
    np.save("x.npy", np.stack(list(fashion.samples[:64])))

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_check_fails_until_the_model_is_fitted(cli):
    status, out, _ = cli("check model.onnx --target tidl-9.2")
    assert (status, "6 subgraphs" in out, "not a supported operator" in out) == (1, True, True)
    status, out, _ = cli("fit model.onnx --target tidl-9.2 -o out/fitted.onnx --samples x.npy")
    assert (status, "hardswish-as-hardsigmoid" in out) == (0, True)
    assert_valid("out/fitted.onnx")
    assert cli("check out/fitted.onnx -t tidl-9.2")[0] == 0
    assert cli("compare model.onnx out/fitted.onnx")[0] == 0


def test_json_is_alone_on_stdout_and_agrees_with_the_api(cli, fashion, tmp_path):
    found = json.loads(cli("check --json model.onnx -t tidl-9.2 --html pages/check.html")[1])
    assert [n["name"] for n in found["fallback"]] == [n.name for n in fashion.offload().fallback]
    assert (len(found["subgraphs"]), found["complete"]) == (6, False)
    assert "<svg" in (tmp_path / "pages/check.html").read_text("utf-8")
    found = json.loads(cli("fit model.onnx -t tidl-9.2 -o f.onnx --json --html fit.html")[1])
    assert (found["passed"], found["offload"]["complete"], found["output"]) == (
        True,
        True,
        "f.onnx",
    )
    found = json.loads(cli("compare model.onnx relu.onnx --json --layers --html drift.html")[1])
    assert (found["verdict"], len(found["layers"])) == ("drifted", len(fashion.nodes))
    assert "The numbers part at" in (tmp_path / "drift.html").read_text("utf-8")
    assert [t["name"] for t in json.loads(cli("targets --json")[1])] == surgery.target_names()


def test_compare_names_the_layer_and_takes_a_budget(cli, fashion):
    line = "compare model.onnx relu.onnx --samples x.npy"
    status, out, _ = cli(line)
    assert (status, fashion.find("HardSwish")[3].name in out.splitlines()[-1]) == (1, True)
    statuses = [cli(f"{line} {budget}")[0] for budget in ("--tolerance 9", "--min-agreement 0.5")]
    assert statuses == [0, 0]
    assert cli(f"{line} --min-agreement 0.5 --tolerance 1e-3")[0] == 1


def test_compare_proves_no_agreement_on_too_few_samples(cli, fashion):
    fashion.find("Gemm").set(B=lambda weight: weight * 1.001).save("close.onnx")
    line = "compare model.onnx close.onnx --samples x.npy --min-agreement"
    status, out, _ = cli(f"{line} 0.99")
    assert (status, "agreement 100.0%" in out, "at least 100 samples" in out) == (1, True, True)
    assert cli(f"{line} 0.98")[0] == 0
    assert cli(f"{line.replace('close', 'model')} 0.99")[0] == 0


def test_a_folder_is_pictures_or_test_data(cli, fashion, tmp_path):
    for name in ("photos/3", "data/test_data_set_0"):
        (tmp_path / name).mkdir(parents=True)
    Image.fromarray((fashion.samples[0][0] * 255).astype("u1")).save("photos/3/a.png")
    onnx.save_tensor(
        onnx.numpy_helper.from_array(fashion.samples[0][None]), "data/test_data_set_0/input_0.pb"
    )
    line = "compare model.onnx model.onnx --samples"
    assert "top-1 accuracy" in cli(f"{line} photos --mean 0.5 --std 0.5 --size 28x28")[1]
    assert cli(f"{line} data")[1].startswith("identical, on 1 sample")


def test_uncertain_nodes_are_listed_and_fail_only_if_strict(cli, tmp_path):
    (tmp_path / "npu.toml").write_text(
        'format = 1\naccepts = ["Relu"]\n[rules.r]\nuncertain = true\nreason = "who knows"'
    )
    onnx.save(proto("g (float[1] x) => (float[1] y) { [act] y = Relu(x) }"), "one.onnx")
    status, out, _ = cli("check one.onnx -t npu.toml")
    assert (status, out.split()[-5:]) == (0, ["1", "Relu", "who", "knows", "act"])
    assert cli("check one.onnx -t npu.toml --strict")[0] == 1


def test_an_opset_that_the_target_cannot_read_fails(cli, fashion):
    fashion.fit().to_opset(21).save("new.onnx")
    status, out, _ = cli("check new.onnx -t tidl-9.2")
    assert (status, "reads up to opset" in out) == (1, True)


def test_what_cannot_be_checked_fails(cli):
    text = "g (float[1,4,8,8] x) => (float[1,4,8,8] y) { h = HardSwish(x) y = custom.Op(h) }"
    model = proto(text)
    model.opset_import.add(domain="custom", version=1)
    onnx.save(model, "custom.onnx")
    status, out, _ = cli("compare custom.onnx custom.onnx --layers")
    assert (status, out[:12]) == (1, "inconclusive")
    found = json.loads(cli("fit custom.onnx -t tidl-9.2 -o f.onnx --json")[1])
    assert (found["passed"], found["drift"]["verdict"]) == (False, "inconclusive")


@pytest.mark.parametrize("sizes", ["image=2,1,28,28", "image:2x1x28x28", "n=2"])
def test_free_sizes_are_asked_for_and_taken(cli, fashion, sizes):
    fashion.fix_shapes(batch="n").save("free.onnx")
    status, _, error = cli("fit free.onnx -t tidl-9.2 -o f.onnx")
    assert (status, error.endswith("that is --shapes.\n")) == (2, True)
    cli(f"fit free.onnx -t tidl-9.2 -o f.onnx --shapes {sizes}")
    assert surgery.load("f.onnx").inputs[0].shape == (2, 1, 28, 28)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("check missing.onnx -t nnapi", "no file"),
        ("check x.npy -t nnapi", "x.npy"),
        ("check . -t nnapi", "folder"),
        ("check cycle.onnx -t nnapi", "cycle"),
        ("check model.onnx -t tidl-9", "Did you mean 'tidl-9.2'"),
        ("check model.onnx -t nnapi --shapes image=a", "whole numbers"),
        ("check model.onnx -t nnapi --html relu.onnx", "report.html"),
        ("check model.onnx -t nnapi --html x.npy/a.html", "x.npy"),
        ("check model.onnx -t nnapi --unknown", "unrecognized"),
        ("fit model.onnx -t nnapi -o x.npy/f.onnx", "x.npy"),
        ("fit model.onnx -t nnapi -o x.npy --samples x.npy", "x.npy"),
        ("fit model.onnx -t nnapi -o f.onnx --tolerance 1", "--samples"),
        ("compare model.onnx relu.onnx --samples missing", "no file or folder"),
        ("compare model.onnx relu.onnx --samples x.npy --mean 1", "folder of pictures"),
        ("compare model.onnx relu.onnx --tolerance nan", "not negative"),
        ("compare model.onnx relu.onnx --min-agreement 0.9", "--samples"),
        ("lab missing.onnx", "no file"),
    ],
)
def test_bad_input_gives_2_and_the_cause_and_changes_no_file(cli, tmp_path, line, cause):
    onnx.save(proto("g (float[1] x) => (float[1] y) { a = Add(x, y) y = Relu(a) }"), "cycle.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, error = cli(line)
    assert (status, out) == (2, "")
    assert cause in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_name_cannot_drive_the_terminal(cli, tiny):
    tiny.rename({"act": "\x1b[2Jact"}).save("odd.onnx")
    assert "\ufffd[2Jact" in cli("check odd.onnx -t tidl-9.2")[1]


def test_the_ready_notebook_runs_and_is_never_overwritten(cli, tmp_path):
    model = (tmp_path / "model.onnx").rename(tmp_path / 'it\'s "mine".onnx')
    path = notebook_for(model, "nnapi", tmp_path / "x.npy")
    nbformat.write(ran := nbclient.execute(nbformat.read(path, 4), cwd=str(tmp_path)), path)
    assert "Fitted to nnapi" in ran.cells[-1].outputs[-1].data["text/html"]
    saved = path.read_bytes()
    assert notebook_for(model, "nnapi", tmp_path / "x.npy") == path
    assert notebook_for(model, "tidl-9.2", None) != path
    assert path.read_bytes() == saved


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("from surgery.cli.main import main; main(['--help'])", {"numpy", "onnx"}),
        (
            "import surgery; surgery.sample_model('tiny').fit().drift()",
            {"anywidget", "graphviz", "IPython", "ipywidgets", "matplotlib", "pygraphviz"},
        ),
    ],
)
def test_slow_libraries_load_only_when_needed(program, unwanted):
    program = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {program}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert (done.returncode, "surgery" in loaded, loaded & unwanted) == (0, True, set())


def test_an_input_that_chooses_a_branch_is_named_and_can_be_frozen(cli):
    text = """g (float[1,4] x, int64 rate) => (float[1,4] y) <int64 high = {16000}> {
        fast = Equal(rate, high)
        y = If(fast) <then_branch = a () => (float[1,4] p) { p = Relu(x) },
                      else_branch = b () => (float[1,4] q) { q = Tanh(x) }> }"""
    onnx.save(proto(text), "switched.onnx")
    line = "fit switched.onnx -t tidl-11.0 -o f.onnx"
    assert "Only the input 'rate' chooses the branch" in cli(line)[1]
    assert cli(f"{line} --freeze rate=16000")[0] == 0
    assert [node.op for node in surgery.load("f.onnx").nodes] == ["Relu"]
