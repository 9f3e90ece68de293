"""The Workbench, timed in the browser: `python benchmarks/workbench.py MODEL.onnx[:TARGET] ...`.

A first picture is timed from running the cell that loads the model, in a fresh kernel that has
imported surgery. A click is timed until the frame after the new picture.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from support import print_table, residual_network  # isort: skip  (turns telemetry off first)

import onnx

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import lab

TIMED = """async ([start, selector]) => {
    const state = (shown = document.querySelector(selector)) =>
        shown?.dataset.picture ?? shown?.innerHTML;
    const [was, began] = [state(), performance.now()];
    if (start) document.querySelector(start).click();
    else jupyterapp.commands.execute("notebook:run-all-cells");
    while (state() === was) {
        if (performance.now() > began + 20000) throw Error(document.body.innerText);
        await new Promise(requestAnimationFrame);
    }
    await new Promise(requestAnimationFrame);
    return performance.now() - began;
}"""
PICTURE = ".sg-widget[data-picture]"


def measured(notebook: lab.Notebook) -> list[float]:
    notebook.execute("import surgery.api")
    page, edits = notebook.page, []
    first = page.evaluate(TIMED, [None, PICTURE])
    for _ in range(3):
        page.locator(".sg-row").first.dispatch_event("click")
        page.get_by_label("New operator").fill("Identity")
        page.wait_for_timeout(2000)
        edits.append(page.evaluate(TIMED, ["[data-with*=insert_after]", PICTURE]))
        undo = page.evaluate(TIMED, ["[title='Ctrl+Z']", PICTURE])
    overlay = page.evaluate(TIMED, ["[data-overlay=Cost]", ".sg-key"])
    return [first, statistics.median(edits), undo, overlay]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name, lab.chromium() as browser:
        onnx.save(residual_network(20_000), large := Path(name) / "20,000 synthetic nodes.onnx")
        with lab.jupyter_lab(Path(name)) as server:
            for at, argument in enumerate([*sys.argv[1:], str(large)]):
                path, _, target = argument.partition(":")
                source, target = str(Path(path).absolute()), target or "tidl-9.2"
                load = f"surgery.load({source!r}, target={target!r})"
                notebook = lab.Notebook(
                    browser, server, Path(name) / f"{at}.ipynb", [f"surgery.Workbench({load})"]
                )
                rows.append([Path(path).stem, *measured(notebook)])
                notebook.page.close()
    print_table("Milliseconds", ["Model", "First picture", "Edit", "Undo", "Overlay"], rows)


if __name__ == "__main__":
    main()
