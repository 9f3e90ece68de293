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
