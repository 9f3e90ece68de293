"""Builds small models from ONNX text, and judges them with plain onnx and onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import surgery
from support.awkward_models import parse

ROOT = Path(__file__).parents[2]


def proto(text, weights=None, **header):
    """`weights` maps names to arrays, or to shapes that are filled with seeded noise."""
    model, generator = parse(text, **header), np.random.default_rng(0)
    for name, value in (weights or {}).items():
        array = generator.normal(size=value).astype("f4") if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def load(text, weights=None, **header):
    return surgery.load(proto(text, weights, **header))


def ops(model):
    return [node.op for node in model.nodes]


def plain_session(model):
    if isinstance(model, surgery.Model):
        model = model.to_onnx()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def run(model, **feed):
    """Check a model in full, and return its first output."""
    assert_valid(model)
    return plain_session(model).run(None, feed)[0]


def assert_valid(model):
    checked = model.to_onnx() if isinstance(model, surgery.Model) else model
    onnx.checker.check_model(checked, full_check=True)


def assert_unharmed(name, edited):
    """An awkward model must pass, unless no run of it can prove anything."""
    drift = edited.drift()
    if cause := {"custom_domain": "cannot open", "random_ops": "random numbers"}.get(name):
        assert (drift.verdict, cause in drift.cause) == ("inconclusive", True), name
    else:
        assert drift.passed, (name, drift)


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(0, 2, shape).astype("f4")


def hardswish(x):
    return x * np.clip(x / 6 + 0.5, 0, 1)


def exact_hardswish(op, x):
    return x * op.HardSigmoid(x, alpha=1 / 6)


def all_nodes(model):
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while pending:
        yield (node := pending.pop())
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]


def names(nodes):
    return [node.name for node in nodes]


def replayed(model):
    """Run a model's script on its original."""
    namespace = {}
    exec(model.to_script(), namespace)
    return namespace["edit"](model.original)
