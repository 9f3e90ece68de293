import nbclient
import nbformat
import pytest
from support.models import ROOT

TUTORIALS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def results(notebook):
    """The first word of each output, such as a verdict. Figures vary with the processor."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    texts = (
        output.get("text") or output.data["text/plain"]
        for output in outputs
        if output.output_type == "execute_result" or output.get("name") == "stdout"
    )
    return [text.split()[0] for text in texts if text.strip()]


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.full] * ("downloads" in path.read_text("utf-8")))
        for path in TUTORIALS
    ],
    ids=lambda path: path.stem,
)
def test_a_tutorial_runs_on_a_real_kernel_and_says_what_is_committed(path, tmp_path):
    ran = nbclient.execute(nbformat.read(path, 4), cwd=str(tmp_path), timeout=900)
    assert results(ran) == results(nbformat.read(path, 4))


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_committed_outputs_show_on_a_git_host(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    kinds = {kind for cell in cells for output in cell.outputs for kind in output.get("data", {})}
    assert kinds == {"image/png", "text/plain"}
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
