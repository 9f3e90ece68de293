"""The errors that a user can cause. Each message gives the cause and the next step."""

import difflib
from collections.abc import Iterable


class SurgeryError(Exception):
    """Base of every error that a user can cause."""


class LoadError(SurgeryError):
    """A model or its weights cannot be read."""


class SaveError(SurgeryError):
    """A model cannot be written. Whatever was at the destination is unchanged."""


class EditError(SurgeryError):
    """An edit was refused. No version was changed."""


class TargetError(SurgeryError):
    """A target is unknown, or its profile has a mistake."""


class SampleError(SurgeryError):
    """Samples cannot be read, or do not fit the model."""


class RunError(SurgeryError):
    """onnxruntime cannot open or run a model."""


class LimitError(RunError):
    """A run would take more time or memory than is allowed, whether or not the model is sound."""


class DriftError(SurgeryError, AssertionError):
    """`Drift.check()` found drift, or could not rule it out."""


class LayoutError(SurgeryError):
    """Graphviz failed or ran out of time."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that proposes the closest known word, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    closest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.75)
    return f" Did you mean {by_folded[closest[0]]!r}?" if closest else ""
