"""The public names that need no widget library."""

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

__all__ = [
    "DriftError",
    "EditError",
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
