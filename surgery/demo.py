"""The main job, end to end, on a bundled model: `python -m surgery.demo [FOLDER]`."""

import argparse
from pathlib import Path

from surgery.bundled import sample_model


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a model to TIDL, by hand and by fit().")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/demo"))
    folder = parser.parse_args().folder

    model = sample_model("fashion", target="tidl-9.2")
    print(f"As trained\n{model.offload()}")
    versions = {
        "relu": ("HardSwish → Relu", model.find("HardSwish").replace("Relu")),
        "fitted": ("fit()", model.fit()),
    }
    for name, (title, edited) in versions.items():
        print(f"\n{title}\n{edited.report or edited.offload()}\ndrift: {edited.drift()}")
        saved = edited.save(folder / f"{name}.onnx")
        saved.with_suffix(".html").write_text(edited.to_html(), encoding="utf-8")
        print(f"Wrote {saved} and {saved.with_suffix('.html')}")


if __name__ == "__main__":
    main()
