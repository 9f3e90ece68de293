"""Runs any part of a graph on onnxruntime. Large weights are mapped from disk, never serialised."""

import dataclasses
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from surgery.errors import RunError
from surgery.graph import wire
from surgery.graph.analysis import analysis_of
from surgery.graph.encoding import Encoder
from surgery.graph.index import Index, index_of
from surgery.graph.lineage import Feed
from surgery.graph.problems import problems_of
from surgery.graph.storage import Blob, OpenFile, make_private, private_folder
from surgery.graph.structure import Body, Graph, Info, Node, Port, Tensor
from surgery.graph.types import Type
from surgery.graph.walking import upstream
from surgery.graph.weights import Weight

_FATAL_ONLY = 4
_INITIALIZERS_NEED_NO_LISTING = 4
_libraries: dict[Path, None] = {}


class _EncoderById(Encoder):
    """Names everything by id, as the real names may be missing or repeated."""

    def tensor_name(self, tensor: Tensor) -> str:
        return f"tensor#{tensor.id}"

    def node_name(self, node: Node) -> str:
        return f"node#{node.id}"


class Session:
    """Computes some tensors of the main graph from the model's inputs, or from `given` tensors."""

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[Tensor],
        given: Container[Tensor] = (),
        *,
        optimised: bool = False,
    ) -> None:
        for fault in problems_of(graph):
            if fault.kind != "duplicate name":
                raise RunError(f"The model cannot run. {fault}")
        self._index = index_of(graph)
        part = _part(graph, outputs, given)
        self.inputs = [port.tensor for port in part.main.inputs]
        self._encoder = _EncoderById(_locate)
        self._outputs = [self._encoder.tensor_name(tensor) for tensor in outputs]
        self._graph = part  # Keeps the mapped files in place.
        model = encoded_by_id(part)
        try:
            self._session = onnxruntime.InferenceSession(
                model, _options(optimised), ["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise RunError(
                f"onnxruntime cannot open the model: {in_own_words(self._index, error)}"
            ) from error

    def run(self, feed: Feed) -> list[Any]:
        named = {self._encoder.tensor_name(tensor): feed[tensor.id] for tensor in self.inputs}
        try:
            return list(self._session.run(self._outputs, named))
        except Exception as error:
            raise RunError(
                f"onnxruntime cannot run the model: {in_own_words(self._index, error)}"
            ) from error


def encoded_by_id(graph: Graph) -> bytes:
    """Encode a model with ids for names. Its weights are files in `private_folder()`."""
    blobs = [weight.blob for weight in Index(graph).all_weights() if weight.blob is not None]
    make_private(blob for blob in blobs if len(blob) > wire.INLINE_BYTES)
    return wire.join(_EncoderById(_locate).model(graph))


def in_own_words(index: Index, message: object) -> str:
    """Put the real names back into a runtime's message, and leave out its codes and locations."""
    tensors = {str(tensor.id): tensor.name for tensor in index.defined_in}

    def name(found: re.Match[str]) -> str:
        node = index.nodes.get(int(found[2])) if found[1] == "node" else None
        return node.name or node.label if node else tensors.get(found[2], found[0])

    noise = r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*?\)( const)? "
    named = re.sub(r"(tensor|node)#(\d+)", name, re.sub(noise, "", str(message)))
    return " ".join(named.split()).rstrip(".") + "."


def _part(graph: Graph, outputs: Sequence[Tensor], given: Container[Tensor]) -> Graph:
    main, analysis = graph.main, analysis_of(graph)
    nodes = upstream(index_of(graph), outputs, stop_at=given)
    read = dict.fromkeys([*(tensor for node in nodes for tensor in node.reads), *outputs])
    made = {tensor for node in nodes for tensor in node.outputs}
    weights = {t: main.weights[t] for t in read if t in main.weights and t not in given}
    fed = [tensor for tensor in read if tensor not in made and tensor not in weights]
    inputs = tuple(Port(tensor, Info.of(_loosened(analysis.type(tensor)))) for tensor in fed)
    body = Body(tuple(nodes), inputs, tuple(map(Port, dict.fromkeys(outputs))), weights)
    ir_version = max(graph.ir_version, _INITIALIZERS_NEED_NO_LISTING)
    return dataclasses.replace(graph, main=body, ir_version=ir_version, rest=b"")


def _loosened(kind: Type) -> Type:
    """Sizes may rest on what a file declares, wrongly. The samples were checked already."""
    return kind if kind.shape is None else kind._replace(shape=(None,) * len(kind.shape))


def _locate(weight: Weight, blob: Blob) -> tuple[str, int] | None:
    home, offset = blob.place
    mapped = isinstance(home, OpenFile) and len(blob) > wire.INLINE_BYTES
    return (home.path.name, offset) if mapped and isinstance(home, OpenFile) else None


def load_custom_ops(library: str | os.PathLike[str]) -> None:
    """Let every later run use the operators of an onnxruntime custom-op library."""
    path = Path(library).expanduser().resolve()
    try:
        onnxruntime.SessionOptions().register_custom_ops_library(str(path))
    except Exception as error:
        raise RunError(f"Cannot load {str(path)!r} as a custom-op library: {error}") from None
    _libraries[path] = None


def _options(optimised: bool) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    folder_key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_key, str(private_folder()))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for library in _libraries:
        options.register_custom_ops_library(str(library))
    if optimised:
        return options
    # Fusion changes rounding, which would hide whether an edit is exact.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads = 1  # Samples run in parallel instead.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = False  # An arena for each of many sessions would never shrink.
    return options
