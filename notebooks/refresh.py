"""Run tutorials in a real JupyterLab, and store their outputs: `python refresh.py [NOTEBOOK ...]`.

Git hosts strip styles, inline SVG and widgets, so those outputs are stored as pictures.
"""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbformat
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import lab

RICH = {"text/html", "application/vnd.jupyter.widget-view+json"}


def picture(element) -> str:
    Image.open(io.BytesIO(element.screenshot())).convert("RGB").quantize(
        128, Image.Quantize.FASTOCTREE
    ).save(png := io.BytesIO(), "PNG", optimize=True)
    return base64.b64encode(png.getvalue()).decode()


def refresh(path: Path, browser, server, folder: Path) -> None:
    tutorial = nbformat.read(path, 4)
    cells = [cell for cell in tutorial.cells if cell.cell_type == "code"]
    live = lab.Notebook(browser, server, folder / path.name, [cell.source for cell in cells])
    live.page.set_viewport_size({"width": 1180, "height": 1400})
    live.run_all()
    live.page.wait_for_timeout(4000)  # For a widget's work in the background.
    live.command("docmanager:save")
    for at, ran in enumerate(nbformat.read(folder / path.name, 4).cells):
        kept = []
        for output in ran.outputs:
            if output.output_type == "error":
                sys.exit(f"{path.name}, code cell {at + 1}: {output.ename}: {output.evalue}")
            if output.output_type == "execute_result" and RICH & output.data.keys():
                shown = live.output(at).locator(".jp-OutputArea-output").last
                text = output.data["text/plain"].splitlines()[0]
                output.data = {"image/png": picture(shown), "text/plain": text}
            if output.output_type == "execute_result" or output.get("name") == "stdout":
                kept.append(output)
        cells[at].outputs, cells[at].execution_count = kept, ran.execution_count
    nbformat.write(tutorial, path)


with (
    tempfile.TemporaryDirectory() as name,
    lab.chromium() as chromium,
    lab.jupyter_lab(Path(name)) as address,
):
    for notebook in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        refresh(notebook, chromium, address, Path(name))
