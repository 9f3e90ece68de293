"""Take the README's screenshot in a real JupyterLab: `python docs/screenshot.py MODEL PHOTOS`."""

import argparse
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import lab

CELL = """import surgery

model = surgery.load("{name}", target="tidl-9.2", samples=surgery.images("photos"))
model.find("HardSwish").replace("Relu")"""

parser = argparse.ArgumentParser(description="Write docs/screenshot.png.")
parser.add_argument("model", type=Path, help="an ImageNet classifier with HardSwish nodes")
parser.add_argument("photos", type=Path, help="a folder of labelled photos")
given = parser.parse_args()

with tempfile.TemporaryDirectory() as name, lab.chromium() as browser:
    folder = Path(name)
    (folder / given.model.name).symlink_to(given.model.resolve())
    (folder / "photos").symlink_to(given.photos.resolve())
    with lab.jupyter_lab(folder) as server:
        cells = [CELL.format(name=given.model.name)]
        notebook = lab.Notebook(browser, server, folder / "swap.ipynb", cells)
        notebook.run_all()
        expect(notebook.output(0)).to_contain_text("agreement")
        cell = notebook.page.locator(".jp-CodeCell").first
        cell.screenshot(path=Path(__file__).with_suffix(".png"))
