"""Operate on ONNX graphs until an edge accelerator takes them, and see what each edit costs."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# onnxruntime's wheels report usage unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from surgery import views as _views  # noqa: F401  (registers the notebook displays)
from surgery.bundled import sample_model
from surgery.drift.tasks import box_agreement, pixel_agreement
from surgery.editing.patterns import Pattern
from surgery.errors import (
    DriftError,
    EditError,
    LayoutError,
    LoadError,
    RunError,
    SampleError,
    SaveError,
    SurgeryError,
    TargetError,
)
from surgery.model import Model
from surgery.rules.library import list_rules
from surgery.rules.rule import Rule
from surgery.runtime.images import images
from surgery.runtime.samples import Samples
from surgery.runtime.sessions import load_custom_ops
from surgery.selection import Selection
from surgery.sources import load
from surgery.targets.choosing import target, target_names
from surgery.versions import compare_versions

if TYPE_CHECKING:
    from surgery.workbench import CompareView, DriftView, GraphView, Workbench

__all__ = [
    "CompareView",
    "DriftError",
    "DriftView",
    "EditError",
    "GraphView",
    "LayoutError",
    "LoadError",
    "Model",
    "Pattern",
    "Rule",
    "RunError",
    "SampleError",
    "Samples",
    "SaveError",
    "Selection",
    "SurgeryError",
    "TargetError",
    "Workbench",
    "box_agreement",
    "compare_versions",
    "images",
    "list_rules",
    "load",
    "load_custom_ops",
    "pixel_agreement",
    "sample_model",
    "target",
    "target_names",
]


def __getattr__(name: str) -> Any:
    if name in __all__:  # Widget libraries are slow to import, and scripts do not need them.
        return getattr(importlib.import_module("surgery.workbench"), name)
    raise AttributeError(f"module 'surgery' has no attribute {name!r}")
