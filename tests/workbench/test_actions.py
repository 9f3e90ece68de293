"""The workbench's side in the kernel, driven by the messages that the browser sends."""

import html
import threading

import pytest
from support.models import load, names, ops, replayed

import surgery
from surgery.views.dot import to_dot
from surgery.workbench import graph_view
from surgery.workbench.panels import drift_figures


def do(bench, action, **details):
    bench._receive({"do": action, "with": details, "serial": bench._serial})


def select(bench, *arguments, **conditions):
    do(bench, "select", ids=[node.id for node in bench.model.find(*arguments, **conditions).nodes])


def status(bench):
    return html.unescape(bench._part_status)


@pytest.fixture
def bench(tiny):
    return surgery.Workbench(tiny)


@pytest.mark.parametrize(
    ("action", "details", "line"),
    [
        ("edit", {"how": "replace", "text": " Relu "}, ".replace('Relu')"),
        (
            "edit",
            {"how": "replace", "text": "x * HardSigmoid(x, alpha=1/6)"},
            "x * op.HardSigmoid(x, alpha=1 / 6))",
        ),
        (
            "edit",
            {"how": "insert_after", "text": "op.Clip(x, 0, 6) * -2"},
            "lambda op, x: op.Clip(x, 0, 6) * -2)",
        ),
        ("edit", {"how": "insert_before", "text": "Tanh"}, ".insert_before('Tanh')"),
        ("remove", {}, "model = model.find(name='act').remove()"),
        ("fit", {}, "model = model.fit(target='tidl-9.2')"),
    ],
)
def test_each_edit_shows_a_line_that_repeats_it(bench, tiny, action, details, line):
    select(bench, "HardSwish")
    do(bench, action, **details)
    bench.wait()
    assert line in status(bench)
    exec(bench._timeline.current.line, namespace := {"model": tiny})
    assert namespace["model"].to_onnx() == bench.model.to_onnx() == replayed(bench.model).to_onnx()


def test_attributes_are_typed_as_plain_values(fashion):
    bench = surgery.Workbench(fashion)
    select(bench, "HardSigmoid")
    do(bench, "set", name="alpha", text="1/4")
    assert {node.attrs["alpha"] for node in bench.selection.nodes} == {0.25}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Rleu", "Did you mean 'Relu'"),
        ("x +", "Cannot read"),
        ("", "Cannot read"),
        ("w * x", "inputs are x, y and z"),
        ("__import__('os').getcwd()", "not an operator"),
        ("x.__class__ * 2", "cannot hold"),
        ("x * 9**9**9", "plain value"),
        ("x + [0] * 10**12", "plain value"),
        ("x * (1 / 0)", "division by zero"),
        ("Flatten", "would break"),
    ],
)
def test_a_refused_edit_shows_its_reason_and_changes_nothing(bench, tiny, text, reason):
    select(bench, "HardSwish")
    do(bench, "edit", how="replace", text=text)
    assert (bench.model is tiny, len(bench._timeline.entries)) == (True, 1)
    assert reason in status(bench)


def test_nodes_without_names_are_selected_exactly():
    model = load("g (float[4] x) => (float[4] y) { a = Relu(x) b = Neg(a) c = Relu(b) y = Neg(c) }")
    bench = surgery.Workbench(model)
    for key in ("n2", "n1", "n0", "n0"):
        do(bench, "pick", key=key, adds=True)
    assert [node.outputs for node in bench.selection.nodes] == [["b"], ["c"]]
    assert "(model.find('Neg')[0] | model.find('Relu')[1])" in status(bench)


def test_undo_redo_and_a_model_that_is_set(bench, tiny):
    bench.model = last = tiny.find("HardSwish").replace("Relu").find(name="relu").remove()
    do(bench, "undo")
    do(bench, "undo")
    assert bench.model is tiny
    do(bench, "jump", to=2)
    assert bench.model is last
    do(bench, "undo")
    do(bench, "target", value="nnapi")
    bench.wait()
    assert [(e.description, e.drift and e.drift.verdict) for e in bench._timeline.entries[1:]] == [
        ("Replace 1 HardSwish with Relu", "drifted"),
        ("Target nnapi", "drifted"),
    ]
    do(bench, "undo")
    assert bench.model.target.name == "tidl-9.2"


def test_a_second_click_on_a_version_that_is_gone_does_nothing(bench):
    select(bench, "HardSwish")
    click = {"do": "edit", "with": {"how": "insert_after", "text": "Neg"}, "serial": bench._serial}
    bench._receive(click)
    bench._receive(click)
    assert ops(bench.model).count("Neg") == 1


def test_drift_is_never_shown_against_another_version(bench, tiny, monkeypatch):
    started, go_on, glance = threading.Event(), threading.Event(), surgery.Model._glance
    lossy, shown = tiny.find("HardSwish").replace("Relu"), []

    def slow(model, *arguments):
        drift = glance(model, *arguments)
        if model is lossy:
            started.set()
            go_on.wait()
        return drift

    monkeypatch.setattr(surgery.Model, "_glance", slow)
    bench.model = lossy
    started.wait()
    overtaken = bench._checking._thread
    bench.observe(lambda change: shown.append(change["new"]), "_part_summary")
    bench.model = tiny.fit()
    bench.wait()
    go_on.set()
    overtaken.join()
    assert "identical" in shown[-1]
    assert not any("drifted" in summary for summary in shown)


def test_saving_over_a_file_asks_first(bench, tmp_path):
    (path := tmp_path / "taken.onnx").write_text("precious")
    do(bench, "save", path=str(path))
    assert ("Replace it?" in status(bench), path.read_text()) == (True, "precious")
    do(bench, "save", path=str(path), overwrites=True)
    assert len(surgery.load(path).nodes) == 5


def test_switching_overlays_lays_nothing_out(bench, monkeypatch):
    bench.model = bench.model.find("HardSwish").replace("Relu")
    monkeypatch.setattr(graph_view, "lay_out", None)
    bench.show_values({"conv*": 2.5}, "Milliseconds")
    bench.overlay = "Drift"
    bench.wait()
    badges = {
        overlay["name"]: [paint["badge"] for paint in overlay["paints"].values()]
        for overlay in bench._overlays[1:]
    }
    assert badges["Diff"] == ["", "", "− 1 HardSwish", "", ""]
    assert badges["Milliseconds"] == ["2.5", "", "", "2.5", ""]
    assert ["first" in badge for badge in badges["Drift"]] == [False, False, True, False, False]
    assert badges["Cost"][0] == "56.4k, 20.0%"


def test_search_steps_into_bodies_and_finds_tensors(awkward):
    bench = surgery.Workbench(surgery.load(awkward["loop_body"]))
    do(bench, "search", text="hardswish")
    assert [node.op for node in bench.selection.nodes] == ["HardSwish"]
    assert bench.selection.scope in bench._part_crumbs
    assert "HardSwish" in to_dot(bench._scene)


def test_search_goes_round_in_both_directions(bench):
    seen = []
    for by in (1, 1, 1, -1):
        do(bench, "next_found", by=by, text="CONV")
        seen += names(bench.selection.nodes)
    assert seen == ["conv1", "conv2", "conv1", "conv2"]
    do(bench, "search", text="pooled")
    assert names(bench.selection.nodes) == ["pool"]


def test_every_node_of_every_awkward_model_can_be_inspected(awkward):
    for name, path in awkward.items():
        bench = surgery.Workbench(surgery.load(path, target="coreml"))
        for node in bench.model.find().nodes:
            do(bench, "select", ids=[node.id])
            do(bench, "focus")
            bench.wait()
            assert "Error:" not in status(bench), name
            assert [chosen.id for chosen in bench.selection.nodes] == [node.id], name


def test_the_separate_widgets_compare_two_files(tiny):
    other = surgery.load(tiny.find("HardSwish").replace("Relu").to_onnx())
    view = surgery.CompareView(tiny, other)
    view.drift.wait()
    assert view.drift.drift.verdict == "drifted"
    for side in (view.before, view.after):
        bold = [paint["is_bold"] for paint in side._overlays[2]["paints"].values()]
        assert bold == [False, False, True, False, False]


def test_a_path_is_not_a_model():
    with pytest.raises(surgery.SurgeryError, match=r"surgery\.load"):
        surgery.Workbench("model.onnx")


def test_healing_and_the_precision_switch(fashion):
    relu = fashion.using(samples=fashion.samples[:64]).find("HardSwish").replace("Relu")
    do(bench := surgery.Workbench(relu), "heal")
    bench.wait()
    assert (bench.model.parent is relu, "Healed" in bench._part_report) == (True, True)
    do(bench, "precision", value="int8")
    bench.wait()
    assert bench._drift.to_json() == bench.model.to_precision("int8").drift().to_json()
    assert bench._timeline.current.drift.to_json() == bench.model.drift().to_json()


def test_a_precision_that_cannot_be_reached_ends_the_check_and_says_why(tiny):
    bench = surgery.Workbench(tiny.using(samples=None))
    do(bench, "precision", value="int8")
    bench.wait()
    assert "real samples" in status(bench)
    assert "inconclusive" in bench._part_summary


def test_drift_at_other_sizes_is_not_shown_beside_an_error_of_0():
    text = "g (float[N,4] x) => (float[N,4] y) { a = ReduceMean<axes=[1]>(x) y = Sub(x, a) }"
    shown = drift_figures(load(text).find("ReduceMean").set(axes=[0, 1]).drift(), is_edited=True)
    assert ("only at other sizes" in shown, "x [2,4]" in shown) == (True, True)
    assert " error " not in shown
