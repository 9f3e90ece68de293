import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import onnx
import pytest
from PIL import Image
from support.models import load, noise, replayed

import surgery

NET = """g (float[1,3,8,8] x) => (float[1,4] y) {
    [first] c = Conv(x, w)  [act] a = HardSwish(c)  [second] d = Conv(a, v)
    p = GlobalAveragePool(d)  f = Flatten(p)  [last] y = Gemm(f, u) }"""
ARRAYS = noise(32, 3, 8, 8)


@pytest.fixture(scope="module")
def net():
    return load(NET, {"w": (4, 3, 3, 3), "v": (4, 4, 1, 1), "u": (4, 4)})


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a script on in.onnx, beside x.npy. Gives the saved model, or the status and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TQDM_MININTERVAL", "2")
    np.save("x.npy", ARRAYS)

    def run(script, original, options=""):
        Path("edit.py").write_text(script, "utf-8")
        original.save("in.onnx")
        monkeypatch.setattr(sys, "argv", ["edit.py", "in.onnx", "out.onnx", *options.split()])
        capsys.readouterr()
        try:
            runpy.run_path("edit.py", run_name="__main__")
        except SystemExit as stop:
            return stop.code, capsys.readouterr().err
        return onnx.load("out.onnx")

    return run


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for at, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 12, 10, 3), "u1")):
        Image.fromarray(pixels).save(folder / f"{at}.png")
    return folder


def swapped(model):
    return model.find("HardSwish").replace("Relu")


def healed_against_a_sibling(model):
    teacher = model.find("HardSwish").replace("Elu")
    return swapped(model).heal(ARRAYS, against=teacher, freeze=model.find("Gemm"))


def healed_against_an_ancestor(model):
    scaled = model.using(samples=ARRAYS).find(name="first").set(W=lambda weight: weight * 2)
    return swapped(scaled).heal(scaled.samples, against=scaled)


HISTORIES = {
    "int8": lambda m: m.using(target="tidl-9.2", samples=ARRAYS).fit().to_precision("int8"),
    "target changed": lambda m: (
        m.fit("tidl-11.0").using(target=None, samples=ARRAYS).to_precision("int8")
    ),
    "budget": lambda m: m.using(target="tidl-11.0", samples=ARRAYS).to_precision(
        "int8", tolerance=0.02
    ),
    "calibrated": lambda m: swapped(m.using(samples=ARRAYS).to_precision("int8")),
    "generator": lambda m: swapped(m).heal(row for row in ARRAYS),
    "slices": lambda m: (
        swapped(m)
        .heal(samples=surgery.Samples(ARRAYS)[8:])
        .using(samples=surgery.Samples(ARRAYS.copy())[:16][::2])
        .to_precision("int8")
    ),
    "sibling": healed_against_a_sibling,
    "ancestor": healed_against_an_ancestor,
    "before new input": lambda m: (
        m.using(samples=ARRAYS).normalize_input(0.5, 0.2).to_precision("int8")
    ),
    "after new input": lambda m: (
        m.normalize_input(0.5, 0.2).using(samples=ARRAYS).to_precision("int8")
    ),
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
@pytest.mark.filterwarnings("error")
def test_the_same_samples_give_the_same_model(net, command, history):
    edited = history(net)
    script = edited.to_script()
    assert "frombuffer" not in script
    assert command(script, net, "--samples x.npy") == edited.to_onnx()


def test_a_folder_is_read_as_it_was_for_the_edits(net, command, photos):
    def history(mean):
        pictures = surgery.images(photos, 6, mean=mean, std=(1, 2, 3), crop=None, bgr=True)
        return net.fix_shapes(x=(1, 3, 6, 6)).using(samples=pictures).to_precision("int8")

    script = history(0.5).to_script()
    assert command(script, net, "--samples photos") == history(0.5).to_onnx()
    assert command(script, net, "--samples photos --mean 0.25") == history(0.25).to_onnx()
    exec(script, namespace := {})
    assert namespace["edit"](net, "photos").to_onnx() == history(0.5).to_onnx()


def test_recurrent_state_is_carried(command):
    model = load("g (float[1,3,8,8] x, float[1,3,8,8] h) => (float[1,3,8,8] y) { y = Add(x, h) }")
    edited = model.using(samples=surgery.Samples(ARRAYS, state={"h": "y"})).to_precision("int8")
    assert command(edited.to_script(), model, "--samples x.npy") == edited.to_onnx()


def test_a_second_set_and_a_second_model_are_asked_for(net, command):
    teacher = surgery.load(net.find("HardSwish").replace("Elu").save("teacher.onnx"))
    np.save("few.npy", ARRAYS[:4] * 3)
    healed = swapped(net).heal("x.npy", against=teacher)
    edited = healed.using(samples="few.npy").to_precision("int8")
    script, options = edited.to_script(), "--samples x.npy --against teacher.onnx"
    assert command(script, net, f"{options} --samples-2 few.npy") == edited.to_onnx()
    with pytest.warns(UserWarning, match="--samples-2"):
        assert command(script, net, options) != edited.to_onnx()
    assert "Add --against" in command(script, net, "--samples x.npy")[1]


def test_a_script_that_lacks_its_samples_says_so_in_one_line(net, command):
    script = net.using(samples=ARRAYS).to_precision("int8").to_script()
    status, message = command(script, swapped(net))
    assert (status, message.count("\n"), "Add --samples" in message) == (2, 1, True)
    assert not Path("out.onnx").exists()
    exec(script, namespace := {})
    with pytest.raises(surgery.SampleError, match=r"edit\(model, samples\)"):
        namespace["edit"](net)


def test_samples_are_optional_where_no_edit_depends_on_them(net, command):
    fitted = net.using(samples=ARRAYS).fit("tidl-9.2")
    script = fitted.to_script()
    assert command(script, net) == command(script, net, "--samples x.npy") == fitted.to_onnx()


def test_the_result_has_the_final_target_with_its_choices(net):
    denied = ["Gemm"]
    target = surgery.target("tidl-11.0", chip="tda4vm", deny=denied, check=lambda node: None)
    denied.append("Conv")
    edited = net.fit("tidl-9.2").using(target=[target, "xnnpack"])
    exec(edited.to_script(), namespace := {})
    assert namespace["edit"](net).offload().to_dict() == edited.offload().to_dict()


def test_a_target_that_cannot_be_written_stops_no_edit_that_ignores_it(net):
    edited = swapped(net.using(target=surgery.target("rknn", check=eval("lambda node: None"))))
    with pytest.warns(UserWarning, match="The target rknn must be set by hand"):
        assert replayed(edited).to_onnx() == edited.to_onnx()


def test_a_variable_of_the_users_cannot_take_the_place_of_the_scripts(net):
    samples, replay = 2, 3
    doubled = net.find("HardSwish").insert_after(lambda op, x: x * samples)
    edited = doubled.using(samples=ARRAYS).to_precision("int8")
    assert replayed(edited).to_onnx() == edited.to_onnx()
    with pytest.warns(UserWarning, match="it reads 'replay'"):
        net.find("HardSwish").insert_after(lambda op, x: x * replay).to_script()


def test_a_script_of_the_first_format_still_runs(tiny, command):
    script = Path(__file__).with_name("script_format_1.txt").read_text("utf-8")
    edited = tiny.find("Relu").insert_after(lambda op, x: x * 2)
    edited = edited.fit(surgery.target("tidl-11.0", chip="am62a")).rename({"image": "x"})
    assert command(script, tiny) == edited.to_onnx()


def test_a_script_of_a_later_format_asks_for_a_newer_surgery(net, command):
    status, message = command(swapped(net).to_script().replace("format=2", "format=3"), net)
    assert (status, "has format 3" in message) == (2, True)


def test_in_a_notebook_cell_a_script_only_defines_edit(net, tmp_path):
    edited = net.using(target="tidl-11.0", samples=ARRAYS).to_precision("int8")
    net.save(tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", ARRAYS)
    cells = [
        "__file__ = 'as some editors set it'",
        edited.to_script(),
        "edit(surgery.load('in.onnx', samples='x.npy')).save('out.onnx')",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    assert nbclient.execute(notebook, cwd=str(tmp_path)).cells[1].outputs == []
    assert onnx.load(tmp_path / "out.onnx") == edited.to_onnx()
