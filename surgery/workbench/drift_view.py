"""The drift of a model as a live widget: the verdict, the layers, and a histogram of any."""

import threading
from typing import Any

import ipywidgets
import traitlets

from surgery.drift.report import Drift
from surgery.drift.running import GLANCE, UNLIMITED
from surgery.errors import SurgeryError
from surgery.model import Model
from surgery.views.drift import drift_card, flips_card, layers_card
from surgery.views.markup import fragment, tag
from surgery.views.plots import histogram_card
from surgery.workbench.background import Job, Lane
from surgery.workbench.controls import progress_bar
from surgery.workbench.precision import PRECISION_CHOICES, measured_at


class DriftView(ipywidgets.VBox):  # type: ignore[misc]
    """Compares `model` with `against`, by default its original, in the background.

    `drift` is the report once it is ready. Setting `model` or `against` starts again.
    """

    model = traitlets.Instance(Model)
    against = traitlets.Instance(Model, allow_none=True)

    def __init__(self, model: Model, *, against: Model | None = None) -> None:
        if not isinstance(model, Model) or not isinstance(against, Model | None):
            raise SurgeryError("DriftView takes a Model. Make one with surgery.load(path).")
        self._cards = {
            name: ipywidgets.HTML()
            for name in ("progress", "drift", "layers", "flips", "histogram")
        }
        self._tensor = ipywidgets.Dropdown(description="Values of", layout={"width": "auto"})
        choices = [(text, name) for name, text in PRECISION_CHOICES.items()]
        self._precision = ipywidgets.Dropdown(description="Measure", options=choices)
        self._precision.observe(lambda change: self._start(), "value")
        *cards, histogram = self._cards.values()
        super().__init__([self._precision, *cards, self._tensor, histogram])
        self._lock = threading.RLock()
        self._measuring, self._counting = (Lane(self._lock, self._fail) for _ in range(2))
        self.model, self.against = model, against
        self.observe(lambda change: self._start(), ["model", "against"])
        self._tensor.observe(lambda change: self._count(change["new"]), "value")
        self._start()

    def wait(self) -> None:
        """Block until the comparison has finished."""
        self._measuring.join()
        self._counting.join()

    def _put(self, **cards: Any) -> None:
        for name, card in cards.items():
            self._cards[name].value = fragment(card) if card else ""

    def _fail(self, error: Exception) -> None:
        self._put(progress=tag("div.card.error", error))

    def _start(self) -> None:
        with self._lock:
            self._counting.cancel()
            self.drift: Drift | None = None
            self._tensor.options = []
            self._put(**dict.fromkeys(self._cards) | {"progress": tag("span.faint", "Comparing…")})
            self._measuring.start(
                self._measure, lambda *state: self._put(progress=progress_bar(*state))
            )

    def _measure(self, job: Job) -> None:
        """Layers and histograms rest on the first samples, and the verdict on all."""
        baseline = self.against or self.model.original
        model = measured_at(self.model, self._precision.value)()
        glance = self._first = model._glance(baseline, GLANCE)
        job.publish(lambda: self._put(drift=drift_card(glance)))
        if glance.repeat:
            layers = glance.layers
            first = next((name for name, x in layers.items() if x.verdict == "drifted"), None)
            job.publish(lambda: self._put(layers=layers_card(layers)))
            job.publish(lambda: self._offer(list(layers), first))
        whole = (
            model._glance(baseline, UNLIMITED) if 0 < glance.checked < glance.available else glance
        )
        job.publish(lambda: self._finish(whole))

    def _offer(self, names: list[str], first: str | None) -> None:
        self._tensor.options = names
        self._tensor.value = first or next(iter(names), None)

    def _finish(self, drift: Drift) -> None:
        self.drift = drift
        self._put(
            progress=None,
            drift=drift_card(drift),
            flips=drift.flipped and flips_card(drift.flipped),
        )

    def _count(self, name: str | None) -> None:
        def count(job: Job) -> None:
            card = histogram_card(drift.histogram(str(name)))
            job.publish(lambda: self._put(histogram=card))

        if name is not None:
            drift = self._first
            self._counting.start(count)
