"""The main job by point and click."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import ipywidgets
import traitlets

from surgery.errors import SurgeryError
from surgery.model import Model
from surgery.views.drift import drift_card
from surgery.views.markup import fragment, tag

REPLACEMENTS: dict[str, Any] = {
    "Relu": "Relu",
    "x * HardSigmoid(x, alpha=1/6)": lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6),
    "x * Sigmoid(x)": lambda op, x: x * op.Sigmoid(x),
    "Clip(x, 0, 6)": lambda op, x: op.Clip(x, 0, 6),
    **{op: op for op in ("LeakyRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh")},
    "nothing (remove it)": None,
}


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """Shows a model with its offload and drift, and replaces its operators.

    `model` is the current version. Setting it updates the view.
    """

    model = traitlets.Instance(Model)

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise SurgeryError("Workbench takes a Model. Make one with surgery.load(path).")
        compact = {"layout": {"width": "auto"}, "style": {"description_width": "initial"}}
        self._operator = ipywidgets.Dropdown(description="Replace", **compact)
        self._replacement = ipywidgets.Dropdown(
            description="with", options=[*REPLACEMENTS], **compact
        )
        self._apply = self._button("Apply", self._replace, button_style="primary")
        self._undo = self._button("Undo", self._step_back)
        self._check = self._button("Check all samples", self._check_all)
        self._status, self._view = ipywidgets.HTML(), ipywidgets.HTML()
        controls = [self._operator, self._replacement, self._apply, self._undo, self._check]
        toolbar = ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"})
        super().__init__([toolbar, self._status, self._view])
        self.observe(lambda _: self._refresh(), "model")
        self.model = model

    def _button(self, text: str, action: Callable[[], None], **options: str) -> Any:
        def run(_: object) -> None:
            self._status.value = fragment(tag("div.faint", "Working…"))
            try:
                action()
            except SurgeryError as error:
                self._status.value = fragment(tag("div.card.error", error))

        button = ipywidgets.Button(description=text, layout={"width": "auto"}, **options)
        button.on_click(run)
        return button

    def _replace(self) -> None:
        selection, new = (
            self.model.find(self._operator.value),
            REPLACEMENTS[self._replacement.value],
        )
        self.model = selection.remove() if new is None else selection.replace(new)

    def _step_back(self) -> None:
        self.model = self.model.parent or self.model

    def _check_all(self) -> None:
        self._status.value = fragment(drift_card(self.model.drift(), "Drift since loading"))

    def _refresh(self) -> None:
        model = self.model
        counts = Counter(node.op for node in model.find() if node.op != "Constant")
        fallback = model.offload().fallback if model.target else []
        refused = Counter(node.op for node in fallback if node.refused)
        ranked = sorted(counts, key=lambda op: (-refused[op], -counts[op]))
        self._operator.options = [(f"{op} ({counts[op]})", op) for op in ranked]
        self._operator.value = ranked[0] if ranked else None
        self._undo.disabled = model.parent is None
        self._check.disabled = model.parent is None or model.samples is None
        self._view.value = model._repr_html_()
        self._status.value = ""
