"""Two models side by side."""

import ipywidgets

from surgery.model import Model
from surgery.workbench.drift_view import DriftView
from surgery.workbench.graph_view import GraphView


class _Half(GraphView):
    _is_bare = True


class _Older(_Half):
    _is_older = True


class CompareView(ipywidgets.VBox):  # type: ignore[misc]
    """Shows two models, related or not, with their differences marked and their drift."""

    def __init__(self, before: Model, after: Model) -> None:
        self.before, self.after = _Older(before, against=after), _Half(after, against=before)
        self.before.overlay = "Diff"
        self.drift = DriftView(after, against=before)
        for graph in (self.before, self.after):
            graph.layout = {"flex": "1 1 0", "min_width": "0"}
        ipywidgets.link((self.before, "overlay"), (self.after, "overlay"))
        pair = ipywidgets.HBox([self.before, self.after], layout={"grid_gap": "8px"})
        super().__init__([pair, ipywidgets.HTML(after.diff(before)._repr_html_()), self.drift])
