"""Asks a real compiler about a model. It runs as a script in a child process, as some abort.

Reads a JSON request from the file named by its argument, and writes the answer over it: compilers
print to stdout. It imports nothing from surgery.
"""

import importlib
import json
import re
import sys
from pathlib import Path
from typing import Any


def ask_onnxruntime(model: str, request: dict[str, Any], folder: Path) -> dict[str, Any]:
    import onnxruntime as ort

    provider, options = request["provider"], dict(request["options"])
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 2  # Some mistakes in options show only as warnings.
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    trace = folder / "qnn_op_trace.json"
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
            options |= {"enable_framework_op_trace": "1", "framework_op_trace_dir": str(folder)}
        settings.add_provider_for_devices(devices[:1], options)
    session = ort.InferenceSession(model, settings, providers or None, enable_fallback=False)
    parts = [
        (part.ep_name == provider, [(node.name, node.op_type) for node in part.get_nodes()])
        for part in session.get_provider_graph_assignment_info()
    ]
    refusals = json.loads(trace.read_bytes()).get("unsupported_nodes", []) if trace.exists() else []
    return {
        "parts": parts,
        "reasons": [(entry["node_name"], entry["reason"]) for entry in refusals],
    }


def ask_openvino(model: str, request: dict[str, Any], folder: Path) -> dict[str, Any]:
    # The converter's package reports usage when it is imported, and openvino does without it.
    sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]
    core = importlib.import_module("openvino").Core()
    try:
        converted = core.read_model(model)
    except RuntimeError as error:
        listing = re.search(r"No conversion rule found for operations: (.*)", str(error))
        if listing is None:
            raise
        return {"unconvertible": [re.sub(r"-\d+$", "", op.strip()) for op in listing[1].split(",")]}
    options = dict(request["options"])
    taken = core.query_model(converted, options.pop("device", "CPU"), options)
    verdicts = [(op, op.get_friendly_name() in taken) for op in converted.get_ordered_ops()]
    parts = [
        (is_taken, [(name, "") for output in op.outputs() for name in output.get_names()])
        for op, is_taken in verdicts
        if op.get_type_name() not in ("Parameter", "Result")
    ]
    return {"parts": parts, "reasons": []}


def main(path: Path) -> None:
    request = json.loads(path.read_bytes())
    ask = ask_openvino if request["provider"] == "openvino" else ask_onnxruntime
    try:
        answer = ask(request["model"], request, path.parent)
    except Exception as error:  # Each vendor has its own kinds.
        answer = {"error": str(error)}
    path.write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
