"""Each feature through each interface: `python benchmarks/interfaces.py MODEL.onnx ...`.

The API and the widget start from a loaded model in a fresh process, with nothing cached. A widget
is timed in the kernel, from the message of a click until all its background work is done. A command
is timed whole, with Python's start and the loading. The edit makes the middle activation a Tanh.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import in_child, print_table, report  # isort: skip  (turns telemetry off first)

import numpy as np
from drift_cases import activation_of, feeds_for

import surgery

TARGET, HEALING_SAMPLES = "tidl-9.2", 64
COMMANDS = {
    "Offload": "check {model} -t {target}",
    "Picture": "check {model} -t {target} --html page.html",
    "Edit and drift": "compare {model} edited.onnx --samples x.npz",
    "Every layer": "compare {model} edited.onnx --samples x.npz --layers",
    "Fit and save": "fit {model} -t {target} --samples x.npz -o fitted.onnx",
}


def middle(model: surgery.Model) -> surgery.Selection:
    sites = model.find(activation_of(model))
    return sites[len(sites) // 2]


def swapped(model: surgery.Model) -> surgery.Model:
    return middle(model).replace("Tanh")


def click(bench: surgery.Workbench, action: str, **details: object) -> None:
    bench._receive({"do": action, "with": details, "serial": bench._serial})
    bench.wait()
    assert 'role="alert"' not in bench._part_status, bench._part_status


def edit(bench: surgery.Workbench) -> None:
    click(bench, "select", ids=[middle(bench.model).id])
    click(bench, "edit", how="replace", text="Tanh")


def layers(bench: surgery.Workbench) -> None:
    bench.overlay = "Drift"
    edit(bench)


def fit(bench: surgery.Workbench) -> None:
    click(bench, "fit")
    bench.model.save("fitted.onnx")


API = {
    "Offload": lambda model: str(model.offload()),
    "Picture": lambda model: model.to_html(),
    "Edit and drift": lambda model: swapped(model).drift(),
    "Every layer": lambda model: swapped(model).drift().layers,
    "Fit and save": lambda model: model.fit().save("fitted.onnx"),
    "Simplify": lambda model: model.simplify(),
    "Sensitivity": lambda model: model.find(activation_of(model)).sensitivity("Tanh"),
    "int8 and drift": lambda model: model.to_precision("int8").drift(),
    "Heal": lambda model: swapped(model).heal(),
}
CLICKS = {
    "Offload": lambda bench: click(bench, "target", value="tidl-11.0"),
    "Edit and drift": edit,
    "Every layer": layers,
    "Fit and save": fit,
    "int8 and drift": lambda bench: click(bench, "precision", value="int8"),
    "Heal": lambda bench: (edit(bench), click(bench, "heal")),
}


def child(interface: str, feature: str, path: str) -> None:
    model, widget = surgery.load(path, target=TARGET), surgery.Workbench
    model = model.using(samples=feeds_for(model, HEALING_SAMPLES if feature == "Heal" else 8))
    subject, action = model, API[feature] if interface == "api" else CLICKS.get(feature, widget)
    if action is not widget and interface == "widget":
        (subject := widget(model)).wait()
    start = time.perf_counter()
    action(subject)
    report(seconds=time.perf_counter() - start)


def command_seconds(line: str, path: Path) -> float:
    words = [word.format(model=path, target=TARGET) for word in line.split()]
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "surgery", *words], capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start


def columns_for(path: Path) -> list[dict[str, float]]:
    swapped(model := surgery.load(path)).save("edited.onnx")
    feeds = feeds_for(model)
    np.savez("x.npz", **{name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
    features = {"api": API, "widget": ["Picture", *CLICKS]}
    return [
        *(
            {name: in_child(SCRIPT, interface, name, path)["seconds"] for name in names}
            for interface, names in features.items()
        ),
        {name: command_seconds(line, path) for name, line in COMMANDS.items()},
    ]


def main() -> None:
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        columns = [column for path in paths for column in columns_for(path)]
    kinds = ("API", "widget", "command")
    headings = [f"{path.name.partition('.')[0]}, {kind}" for path in paths for kind in kinds]
    rows = ([name, *(f"{c[name]:.2f}" if name in c else "" for c in columns)] for name in API)
    print_table("Seconds", ["Feature", *headings], rows)
    print(f"\n--help: {command_seconds('--help', paths[0]):.3f}")


SCRIPT = str(Path(__file__).resolve())
if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1] == "--child" else main()
