"""Holds a model on a real compiler. It runs as a script in a child process, as some abort.

Reads pickled requests from stdin and answers each in turn: the first opens the model, and any
others run it. It imports nothing from surgery.
"""

import contextlib
import functools
import importlib
import json
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Answer = dict[str, Any]
Runner = Callable[[list[str], dict[str, Any]], list[Any]]


def open_onnxruntime(request: dict[str, Any]) -> tuple[Answer, Runner | None]:
    import onnxruntime as ort

    provider, options = request["provider"], dict(request["options"])
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 2  # Some mistakes in options show only as warnings.
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    trace = Path.cwd() / "qnn_op_trace.json"
    providers = [(provider, options)]
    if request["plugin"]:
        plugin = importlib.import_module(request["plugin"])
        provider, providers = plugin.get_ep_name(), []
        if not any(device.ep_name == provider for device in ort.get_ep_devices()):
            ort.register_execution_provider_library(provider, plugin.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
        if not devices:
            raise RuntimeError(f"{provider} finds no device")
        if request["plugin"] == "onnxruntime_qnn":
            options["enable_framework_op_trace"] = "1"
            options["framework_op_trace_dir"] = str(trace.parent)
        settings.add_provider_for_devices(devices[:1], options)
    session = ort.InferenceSession(
        request["model"], settings, providers or None, enable_fallback=False
    )
    parts = [
        (part.ep_name == provider, [(node.name, node.op_type) for node in part.get_nodes()])
        for part in session.get_provider_graph_assignment_info()
    ]
    refusals = json.loads(trace.read_bytes()).get("unsupported_nodes", []) if trace.exists() else []
    reasons = [(entry["node_name"], entry["reason"]) for entry in refusals]
    return {"parts": parts, "reasons": reasons}, session.run


def open_openvino(request: dict[str, Any]) -> tuple[Answer, Runner | None]:
    # The converter's package reports usage when it is imported, and openvino does without it.
    sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]
    core = importlib.import_module("openvino").Core()
    try:
        converted = core.read_model(request["model"])
    except RuntimeError as error:
        listing = re.search(r"No conversion rule found for operations: (.*)", str(error))
        if listing is None:
            raise
        kinds = [re.sub(r"-\d+$", "", op.strip()) for op in listing[1].split(",")]
        return {"unconvertible": kinds}, None
    # By default it computes in 16 bits on some processors, and in 32 on others.
    options = {"EXECUTION_MODE_HINT": "ACCURACY", **dict(request["options"])}
    device = options.pop("device", "CPU")
    compiled = functools.cache(lambda: core.compile_model(converted, device, options))
    taken = core.query_model(converted, device, options)
    verdicts = [(op, op.get_friendly_name() in taken) for op in converted.get_ordered_ops()]
    parts = [
        (is_taken, [(name, "") for output in op.outputs() for name in output.get_names()])
        for op, is_taken in verdicts
        if op.get_type_name() not in ("Parameter", "Result")
    ]

    def run(outputs: list[str], feed: dict[str, Any]) -> list[Any]:
        results = compiled()(feed)
        return [results[name] for name in outputs]

    return {"parts": parts, "reasons": []}, run


def main() -> None:
    answers, run = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # Compilers print to stdout.
    while True:
        request = pickle.load(sys.stdin.buffer)
        try:
            if run:
                answer: Answer = {"results": run(request["outputs"], request["feed"])}
            else:
                opener = open_openvino if request["provider"] == "openvino" else open_onnxruntime
                answer, run = opener(request)
        except Exception as error:  # Each vendor has its own kinds.
            answer = {"error": str(error)}
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        main()
