"""The operator test cases that the installed onnx package generates."""

import functools
import warnings

import numpy as np
from onnx.backend.test.loader import load_model_tests

from support.models import plain_session


@functools.cache
def operator_cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def outputs_of(model, case):
    """Run a model on a case's inputs. None if onnxruntime cannot."""
    try:
        session = plain_session(model)
        names = [entry.name for entry in case.model.graph.input]
        values = (np.asarray(x) if isinstance(x, np.generic) else x for x in case.data_sets[0][0])
        feed = dict(zip(names, values, strict=False))
        taken = [*session.get_inputs(), *session.get_overridable_initializers()]
        return session.run(
            None, {port.name: feed[port.name] for port in taken if port.name in feed}
        )
    except Exception:
        return None


def close(first, second):
    if isinstance(first, list):
        return len(first) == len(second) and all(map(close, first, second))
    second = np.asarray(second) if isinstance(second, np.generic) else second
    if (
        not isinstance(second, np.ndarray)
        or not isinstance(first, np.ndarray)
        or first.dtype.kind != "f"
    ):
        return np.array_equal(first, second)
    tolerance = 1e-2 if first.dtype == np.float16 else 1e-4
    same_form = (first.shape, first.dtype) == (second.shape, second.dtype)
    return same_form and np.allclose(first, second, tolerance, tolerance, equal_nan=True)
