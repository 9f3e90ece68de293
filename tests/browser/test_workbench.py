import re

import onnx
import pytest
from playwright.sync_api import expect
from support import lab

import surgery

pytestmark = pytest.mark.full
LOAD = 'import surgery\nmodel = surgery.sample_model("fashion")\n'
HOSTILE = """"><img src=//example.invalid/x onerror=alert(1)>'</script>${x} $a$ 输出"""


def press(bench, name):
    bench.get_by_role("button", name=name, exact=True).first.click()


def replace(bench, text):
    bench.get_by_label("New operator").fill(text)
    bench.get_by_label("New operator").press("Enter")


def node(bench, text):
    return bench.locator("g.node", has_text=text).first


def test_the_whole_job_by_point_and_click(open_notebook):
    notebook = open_notebook("bench", LOAD + "bench = surgery.Workbench(model)\nbench")
    notebook.run_all()
    bench = notebook.output(0)
    summary, line = bench.locator(".sg-summary"), bench.locator(".sg-python")

    bench.get_by_role("button", name="6 HardSwish").click()
    expect(line).to_have_text("model.find('HardSwish')")
    expect(bench).to_contain_text("hardswish-as-hardsigmoid")
    replace(bench, "Flatten")
    expect(bench.get_by_role("alert")).to_contain_text("would break")
    replace(bench, "Relu")
    expect(line).to_have_text("model = model.find('HardSwish').replace('Relu')")
    expect(summary).to_have_text(
        re.compile(r"2 subgraphs.*drifted top-1 94.1% → 2.*on 1,000 samples")
    )
    press(bench, "Drift")
    expect(bench.locator(".sg-badges")).to_contain_text("first to drift")

    bench.locator(".sg-stage").click(position={"x": 60, "y": 60})
    notebook.page.keyboard.press("Control+z")
    expect(summary).to_contain_text("6 subgraphs")
    notebook.page.keyboard.press("Control+Shift+z")
    expect(summary).to_contain_text("2 subgraphs")
    notebook.page.keyboard.press("1")
    expect(summary).to_contain_text("6 subgraphs")

    press(bench, "Fit")
    expect(summary).to_have_text(re.compile("1 subgraph · 100% offloaded.*identical"))
    press(bench, "Script")
    expect(bench.locator(".sg-script")).to_contain_text("model = model.fit(target='tidl-9.2')")
    press(bench, "Copy the script")
    expect(bench).to_contain_text("Copied")

    (saved := notebook.folder / "fashion_edited.onnx").write_text("precious")
    press(bench, "Save…")
    press(bench, "Save")
    expect(bench).to_contain_text("exists. Replace it?")
    assert saved.read_text() == "precious"
    press(bench, "Replace it")
    expect(line).to_have_text("model.save('fashion_edited.onnx')")
    assert "HardSwish" not in {each.op_type for each in onnx.load(saved).graph.node}
    assert notebook.strays == []


def test_the_viewport_stays_through_an_edit(open_notebook):
    notebook = open_notebook("viewport", LOAD + "surgery.Workbench(model)")
    notebook.run_all()
    bench = notebook.output(0)
    bench.get_by_label("Search").fill("Gemm")
    bench.get_by_label("Search").press("Enter")
    expect(bench).to_contain_text("1 of ")
    press(bench, "Zoom in")
    before = bench.locator(".sg-chosen").bounding_box()
    name = bench.locator(".sg-chosen text").nth(1).text_content()
    press(bench, "Fit")
    expect(bench.locator(".sg-summary")).to_contain_text("1 subgraph")
    assert node(bench, name).bounding_box() == pytest.approx(before, abs=2)
    assert notebook.strays == []


def test_two_workbenches_hostile_names_other_cells_and_a_reload(open_notebook):
    notebook = open_notebook(
        "two",
        f'import surgery\nmodel = surgery.sample_model("tiny").rename({{"act": {HOSTILE!r}}})\n'
        "one = surgery.Workbench(model)\none",
        'two = surgery.Workbench(surgery.sample_model("tiny", target="nnapi"))\ntwo',
    )
    notebook.run_all()
    one, two = notebook.output(0), notebook.output(1)
    node(one, "HardSwish").click()
    expect(one.locator("[data-part=selection]")).to_contain_text(HOSTILE)
    notebook.execute(f"assert one.selection.name == {HOSTILE!r}")
    notebook.execute("two.model = two.model.find(name='relu').remove()")
    expect(two.locator("g.node", has_text="Relu")).to_have_count(0)
    replace(one, "x * Sigmoid(x)")
    expect(one.locator(".sg-summary")).to_contain_text("drifted")

    notebook.command("docmanager:save")
    notebook.open()
    expect(one.locator(".sg-chip")).to_have_count(3)
    press(one, "Undo")
    expect(node(one, "HardSwish")).to_be_visible()
    expect(two.locator(".sg-current")).to_contain_text("Remove 1 Relu")
    assert notebook.strays == []


def test_folders_unfold_and_bodies_can_be_entered(open_notebook, awkward):
    deep = """from onnx import parser
steps = " ".join(f'["/b{at // 20}/n{at}"] t{at + 1} = Relu(t{at})' for at in range(2000))
header = '<ir_version: 8, opset_import: ["": 17]> g (float[4] t0) => (float[4] t2000)'
surgery.GraphView(surgery.load(parser.parse_model(header + "{" + steps + "}")))"""
    notebook = open_notebook(
        "deep",
        f"import surgery\n{deep}",
        f"surgery.GraphView(surgery.load({str(awkward['loop_body'])!r}))",
    )
    notebook.run_all()
    folded, looped = notebook.output(0), notebook.output(1)
    node(folded, "b1").dblclick()
    expect(node(folded, "/b1/n20")).to_be_visible()
    node(looped, "Loop").dblclick()
    expect(node(looped, "HardSwish")).to_be_visible()
    press(looped, "Whole model")
    expect(node(looped, "Loop")).to_be_visible()
    assert notebook.strays == []


def test_two_models_side_by_side_in_notebook_7(open_notebook):
    cell = 'surgery.CompareView(model, model.find("HardSwish").replace("Relu"))'
    notebook = open_notebook("classic", LOAD + cell, route="notebooks")
    notebook.strays.clear()  # Notebook 7 logs errors of its own as it starts.
    notebook.run_all()
    view = notebook.output(0)
    expect(view.locator(".sg-badges").last).to_contain_text("− 1 HardSwish")
    expect(view).to_contain_text("predictions changed")
    expect(view).to_contain_text("counts on a log scale")
    assert notebook.strays == []


def test_a_saved_page_pans_zooms_and_shows_details_offline(browser, tmp_path):
    model = surgery.sample_model("tiny").rename({"act": HOSTILE})
    (path := tmp_path / "page.html").write_text(model.to_html(), encoding="utf-8")
    page, strays = lab.watched_page(browser, path.as_uri())
    page.goto(path.as_uri())
    (box := node(page, "HardSwish")).click()
    expect(page.locator(".sg-details")).to_contain_text(HOSTILE)
    before = box.bounding_box()
    page.mouse.down()
    page.mouse.move(
        before["x"] + before["width"] / 2 + 40, before["y"] + before["height"] / 2, steps=4
    )
    page.mouse.up()
    assert box.bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=2)
    press(page, "Zoom in")
    assert box.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, rel=0.05)
    assert strays == []


def test_healing_shows_progress_and_the_precision_switch_changes_the_drift(open_notebook):
    cell = 'surgery.Workbench(model.using(samples=model.samples[:256]).find("HardSwish")'
    notebook = open_notebook("heal", f'{LOAD}{cell}.replace("Relu"))')
    notebook.run_all()
    bench = notebook.output(0)
    summary = bench.locator(".sg-summary")
    expect(summary).to_contain_text(re.compile(r"→ 2\d"))
    press(bench, "Heal")
    expect(bench.locator("[data-part=progress]")).to_contain_text("of 16 layers")
    expect(bench.locator(".sg-python")).to_have_text("model = model.heal()")
    expect(summary).to_contain_text(re.compile(r"→ 9\d"))
    bench.get_by_label("Precision").select_option("int8")
    expect(bench.locator(".sg-python")).to_have_text("model.to_precision('int8').drift()")
    expect(summary).to_contain_text(re.compile(r"→ [89]\d"))
    assert notebook.strays == []
