"""The switch that measures drift at a lower precision, without changing the model."""

import functools
import threading
from collections.abc import Callable

from surgery.model import Model
from surgery.repair.precision.converting import PRECISIONS

PRECISION_CHOICES = {name: f"in {name}" for name in ("float", *PRECISIONS)}


def measured_at(model: Model, precision: str) -> Callable[[], Model]:
    """Return a function that converts the model once, in whichever thread asks first."""
    lock = threading.Lock()

    @functools.cache
    def converted() -> Model:
        return model if precision == "float" else model.to_precision(precision, simulate=True)

    def shared() -> Model:
        with lock:
            return converted()

    return shared


def drift_line(precision: str) -> str:
    simulated = ", simulate=True" * (precision == "fp16")
    return (
        "model" + f".to_precision({precision!r}{simulated})" * (precision != "float") + ".drift()"
    )
