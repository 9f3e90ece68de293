"""heal() after every activation becomes a Relu: `python benchmarks/heal.py PHOTOS MODEL.onnx ...`.

Each model is healed on 256 photos chosen by a seeded shuffle, and scored on the others, in a fresh
process. A ViT is taken to expect a mean and a deviation of 0.5.
"""

import sys
import time
from pathlib import Path

from support import in_child, print_table, report  # isort: skip  (turns telemetry off first)

import numpy as np

import surgery

GIVEN = 256


def child(folder: str, path: str) -> None:
    photos = surgery.images(folder, **({"mean": 0.5, "std": 0.5} if "vit" in path else {}))
    order = np.random.default_rng(0).permutation(len(photos)).tolist()
    model = surgery.load(path, samples=photos.picked(order[:GIVEN]))
    sites = (model.find(["HardSwish", "Gelu"]), model.match("SiLU"), model.match("Gelu"))
    swapped = next(filter(None, sites)).replace("Relu")
    start = time.perf_counter()
    healed = swapped.heal()
    seconds = time.perf_counter() - start
    before, after = (version.drift(photos.picked(order[GIVEN:])) for version in (swapped, healed))
    scores = {"original": after.accuracy.before, "healed": after.accuracy.after}
    report(seconds=seconds, before=before.agreement, after=after.agreement, **scores)


def main() -> None:
    rows = []
    for path in sys.argv[2:]:
        found = in_child(__file__, sys.argv[1], path)
        shares = (f"{found[key]:.1%}" for key in ("before", "after", "original", "healed"))
        rows.append([Path(path).stem, *shares, found["seconds"], found["peak_mb"]])
    headings = ["Agreement, swapped", "Agreement, healed", "Top-1, original", "Top-1, healed"]
    print_table("Healing", ["Model", *headings, "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1] == "--child" else main()
