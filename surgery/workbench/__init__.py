"""Live notebook widgets."""

from surgery.workbench.bench import Workbench

__all__ = ["Workbench"]
