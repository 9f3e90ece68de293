"""The main job, end to end, on a bundled model: `python -m surgery.demo [FOLDER]`."""

import argparse
from pathlib import Path

from surgery.bundled import sample_model


def main() -> None:
    parser = argparse.ArgumentParser(description="Swap HardSwish in a trained model, two ways.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/demo"))
    folder = parser.parse_args().folder

    model = sample_model("fashion", target="tidl-9.2")
    print(f"As trained\n{model.offload()}")
    hardswish = model.find("HardSwish")
    swaps = {
        "relu": ("Relu", hardswish.replace("Relu")),
        "exact": (
            "x * HardSigmoid(x, alpha=1/6)",
            hardswish.replace(lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6)),
        ),
    }
    for name, (formula, edited) in swaps.items():
        print(f"\nHardSwish → {formula}\n{edited.offload()}\ndrift: {edited.drift()}")
        saved = edited.save(folder / f"{name}.onnx")
        saved.with_suffix(".html").write_text(edited.to_html(), encoding="utf-8")
        print(f"Wrote {saved} and {saved.with_suffix('.html')}")


if __name__ == "__main__":
    main()
