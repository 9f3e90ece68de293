"""Runs any part of a graph on onnxruntime. Large weights are mapped from disk, never serialised."""

import dataclasses
import functools
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
from onnx import TensorProto

from surgery.errors import LimitError, LoadError, RunError
from surgery.forks import delaying_forks
from surgery.graph import wire
from surgery.graph.analysis import analysis_of
from surgery.graph.encoding import Encoder
from surgery.graph.index import Index, index_of
from surgery.graph.lineage import Feed
from surgery.graph.problems import fatal_fault
from surgery.graph.storage import Blob, OpenFile, make_private, private_folder
from surgery.graph.structure import Body, Graph, Info, Node, Port, Tensor
from surgery.graph.types import Type
from surgery.graph.walking import upstream
from surgery.graph.weights import Weight
from surgery.runtime.providers import Compiled, Compiler
from surgery.runtime.trip_limit import TripLimit, has_loop
from surgery.runtime.working import in_parallel, is_in_pool, on_stop

_FATAL_ONLY = 4
_OUT_OF_MEMORY = re.compile("Failed to allocate|Available memory of|bad_alloc|Integer overflow")
_INITIALIZERS_NEED_NO_LISTING = 4
custom_op_libraries: dict[Path, None] = {}


class _EncoderById(Encoder):
    """Names everything by id, as the real names may be missing or repeated."""

    def tensor_name(self, tensor: Tensor) -> str:
        return f"tensor#{tensor.id}"

    def node_name(self, node: Node) -> str:
        return f"node#{node.id}"


class Part(NamedTuple):
    """As much of a graph as some tensors need."""

    graph: Graph
    outputs: Sequence[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        return [port.tensor for port in self.graph.main.inputs]


class Session:
    """Computes a part on the CPU, or on a provider. Its graph keeps the mapped files in place."""

    def __init__(
        self, part: Part, provider: Compiler | None = None, *, optimised: bool = False
    ) -> None:
        self.inputs = part.inputs
        self._runtime = provider.provider if provider else "onnxruntime"
        self._outputs = [_NAMES.tensor_name(tensor) for tensor in part.outputs]
        self._trip_limit = TripLimit(part.graph) if has_loop(part.graph) and not provider else None
        self._graph = self._trip_limit.graph if self._trip_limit else part.graph
        try:
            self._session = (
                Compiled(encoded_by_id(self._graph), provider)
                if provider
                else _on_cpu(self._graph, optimised)
            )
        except LoadError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise self._failure("open", error) from error

    def run(self, feed: Feed) -> list[Any]:
        if self._trip_limit and not is_in_pool():
            [results] = in_parallel(self.run, [feed])  # This thread stays free for an interrupt.
            return results
        named = {_NAMES.tensor_name(tensor): feed[tensor.id] for tensor in self.inputs}
        try:
            return self._results(named)
        except Exception as error:
            raise self._failure("run", error) from error

    def _results(self, named: dict[str, Any]) -> list[Any]:
        if isinstance(self._session, Compiled):
            return self._session.run(self._outputs, named)
        options = onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        with delaying_forks(), on_stop(lambda: setattr(options, "terminate", True)):
            return list(self._session.run(self._outputs, named, options))

    def _failure(self, verb: str, error: Exception) -> RunError:
        cause = in_own_words(Index(self._graph), error)
        if self._trip_limit and (refusal := self._trip_limit.refusal(cause)):
            return refusal
        is_too_large = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(cause)
        kind = LimitError if is_too_large else RunError
        return kind(f"{self._runtime} cannot {verb} the model: {cause}")


def _on_cpu(graph: Graph, optimised: bool) -> onnxruntime.InferenceSession:
    """onnxruntime takes locks that all sessions share, so no fork may come in between."""
    model = encoded_by_id(graph)
    with delaying_forks():
        return onnxruntime.InferenceSession(model, _options(optimised), ["CPUExecutionProvider"])


def encoded_by_id(graph: Graph) -> bytes:
    """Encode a model with ids for names. Its weights are files in `private_folder()`."""
    blobs = [weight.blob for weight in Index(graph).all_weights() if weight.blob is not None]
    make_private(blob for blob in blobs if len(blob) > wire.INLINE_BYTES)
    return wire.join(_NAMES.model(graph))


def in_own_words(index: Index, message: object) -> str:
    """Put the real names back into a runtime's message, and leave out its codes and locations."""
    tensors = {str(tensor.id): tensor.name for tensor in index.defined_in}

    def name(found: re.Match[str]) -> str:
        node = index.nodes.get(int(found[2])) if found[1] == "node" else None
        return node.name or node.label if node else tensors.get(found[2], found[0])

    noise = r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*?\)( const)? "
    named = re.sub(r"(tensor|node)#(\d+)", name, re.sub(noise, "", str(message)))
    return " ".join(named.split()).rstrip(".") + "."


def part_of(
    graph: Graph, outputs: Sequence[Tensor], given: Container[Tensor] = (), static: bool = False
) -> Part:
    """Return what computes some tensors of the main graph from its inputs, or from `given` ones.

    Only a `static` part states its inputs' sizes, which accelerators need.
    """
    if fault := fatal_fault(graph):
        raise RunError(f"The model cannot run. {fault}")
    main, analysis = graph.main, analysis_of(graph)
    nodes = upstream(index_of(graph), outputs, stop_at=given)
    read = dict.fromkeys([*(tensor for node in nodes for tensor in node.reads), *outputs])
    made = {tensor for node in nodes for tensor in node.outputs}
    weights = {t: main.weights[t] for t in read if t in main.weights and t not in given}
    fed = [tensor for tensor in read if tensor not in made and tensor not in weights]
    kinds = (
        analysis.type(tensor) if static else _loosened(analysis.type(tensor)) for tensor in fed
    )
    inputs = tuple(map(Port, fed, map(Info.of, kinds)))
    body = Body(tuple(nodes), inputs, tuple(map(Port, dict.fromkeys(outputs))), weights, id=main.id)
    ir_version = max(graph.ir_version, _INITIALIZERS_NEED_NO_LISTING)
    return Part(dataclasses.replace(graph, main=body, ir_version=ir_version, rest=b""), outputs)


def may_hold_a_shape(kind: Type) -> bool:
    """As an input it needs its length, or onnxruntime infers shapes as if it were empty."""
    return kind.dtype == TensorProto.INT64 and (kind.shape is None or len(kind.shape) == 1)


def _loosened(kind: Type) -> Type:
    """Sizes may rest on what a file declares, wrongly. The samples were checked already."""
    if kind.shape is None or may_hold_a_shape(kind):
        return kind
    return kind._replace(shape=(None,) * len(kind.shape))


def _locate(weight: Weight, blob: Blob) -> tuple[str, int] | None:
    home, offset = blob.place
    mapped = isinstance(home, OpenFile) and len(blob) > wire.INLINE_BYTES
    return (home.path.name, offset) if mapped and isinstance(home, OpenFile) else None


_NAMES = _EncoderById(_locate)


def load_custom_ops(library: str | os.PathLike[str]) -> None:
    """Let every later run use the operators of an onnxruntime custom-op library."""
    path = Path(library).expanduser().resolve()
    try:
        onnxruntime.SessionOptions().register_custom_ops_library(str(path))
    except Exception as error:
        raise RunError(f"Cannot load {str(path)!r} as a custom-op library: {error}") from None
    custom_op_libraries[path] = None


def _options(optimised: bool) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    folder_key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_key, str(private_folder()))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for library in custom_op_libraries:
        options.register_custom_ops_library(str(library))
    if optimised:
        return options
    # Fusion changes rounding, which would hide whether an edit is exact.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads = 1  # Samples run in parallel instead.
    options.enable_mem_pattern = False
    _share_one_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    return options


@functools.cache
def _share_one_arena() -> None:
    """Without an arena, page faults can double a run's time. One per session would hoard memory."""
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    # A run that would exhaust the memory then fails, before the system ends the kernel for it.
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
    limit = onnxruntime.OrtArenaCfg({"max_mem": size * 3 // 4})
    onnxruntime.create_and_register_allocator(memory, limit)
