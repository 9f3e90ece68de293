"""Operate on ONNX graphs until an edge accelerator takes them, and see what each edit costs.

Names load on first use, so that the command line starts at once and scripts load no widgets.
"""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

# onnxruntime's wheels report usage unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from surgery.api import *  # noqa: F403
    from surgery.cli.replay import Replay as Replay
    from surgery.cli.replay import run_script as run_script
    from surgery.workbench import *  # noqa: F403

# The public names that `api` cannot hold, as their modules are built on it.
_ABOVE_API = dict.fromkeys(["CompareView", "DriftView", "GraphView", "Workbench"], "workbench")
_ABOVE_API |= dict.fromkeys(["Replay", "run_script"], "cli.replay")


def __getattr__(name: str) -> Any:
    if name in _ABOVE_API:
        return getattr(importlib.import_module(f"surgery.{_ABOVE_API[name]}"), name)
    if name == "__all__":
        return [*importlib.import_module("surgery.api").__all__, *_ABOVE_API]
    if not name.startswith("_") and name.isidentifier():
        if importlib.util.find_spec(f"surgery.{name}"):
            return importlib.import_module(f"surgery.{name}")
        if name in (api := importlib.import_module("surgery.api")).__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'surgery' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
