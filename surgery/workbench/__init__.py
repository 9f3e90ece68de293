"""Live notebook widgets."""

from surgery.workbench.bench import Workbench
from surgery.workbench.compare_view import CompareView
from surgery.workbench.drift_view import DriftView
from surgery.workbench.graph_view import GraphView

__all__ = ["CompareView", "DriftView", "GraphView", "Workbench"]
