import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.full
LOAD = 'import surgery\nmodel = surgery.sample_model("fashion")\n'


def test_the_main_job_shows_and_survives_reopening(open_notebook):
    notebook = open_notebook(
        "main",
        LOAD + "model",
        'model.find("HardSwish").replace("Relu")',
        'model.find("HardSwish").replace(lambda op, x: x * op.HardSigmoid(x, alpha=1/6))',
    )

    def check():
        expect(notebook.output(0)).to_contain_text("depthwise 5x5 stride 2; stride 2 needs 3x3")
        expect(notebook.output(0).locator("svg .cluster")).to_have_count(6)
        expect(notebook.output(1)).to_contain_text("6 → 2 subgraphs")
        expect(notebook.output(1).locator(".sg-verdict")).to_have_text("drifted")
        expect(notebook.output(2).locator(".sg-verdict")).to_have_text("identical")

    notebook.run_all()
    check()
    notebook.command("docmanager:save")
    notebook.open()
    check()
    assert notebook.strays == []


def test_the_workbench_applies_and_undoes(open_notebook):
    notebook = open_notebook("bench", LOAD + "surgery.Workbench(model)")
    notebook.run_all()
    bench = notebook.output(0)
    bench.get_by_role("button", name="Apply").click()
    expect(bench.locator(".sg-verdict")).to_have_text("drifted")
    bench.get_by_role("button", name="Check all samples").click()
    expect(bench).to_contain_text("on 1,000 samples")
    bench.get_by_role("button", name="Undo").click()
    expect(bench).to_contain_text("6 subgraphs, 28 of 35")
    bench.get_by_label("with", exact=True).select_option(index=1)
    bench.get_by_role("button", name="Apply").click()
    expect(bench.locator(".sg-verdict")).to_have_text("identical")
    assert notebook.strays == []
