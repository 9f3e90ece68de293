"""Runs the parts of a split model in turn. It needs only onnxruntime and NumPy.

    python runner.py INPUTS.npz OUTPUTS.npz

or, from Python, with your accelerator's provider:

    outputs = Runner(providers=["TIDLExecutionProvider"]).run({"image": array})
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

CPU = ("CPUExecutionProvider",)


class Runner:
    def __init__(self, providers: Sequence[Any] = CPU, options: Any = None) -> None:
        """The accelerator's parts are opened with `providers` and the session `options`."""
        folder = Path(__file__).parent
        plan = json.loads((folder / "parts.json").read_bytes())
        self.outputs = plan["outputs"]
        self.sessions = []
        for part in plan["parts"]:
            settings = (None, CPU) if part["device"] == "cpu" else (options, providers)
            self.sessions.append(
                onnxruntime.InferenceSession(str(folder / part["file"]), *settings)
            )

    def run(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        values = dict(feed)
        for session in self.sessions:
            results = session.run(
                None, {port.name: values[port.name] for port in session.get_inputs()}
            )
            for at, port in enumerate(session.get_outputs()):
                values[port.name] = results[at]
        return {name: values[name] for name in self.outputs}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    np.savez(sys.argv[2], **Runner().run(np.load(sys.argv[1])))
