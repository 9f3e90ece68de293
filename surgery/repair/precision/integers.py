"""QDQ quantisation by onnxruntime's quantiser, in a target's scheme."""

import contextlib
import functools
import logging
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx

from surgery.editing.adopting import adopted, exported
from surgery.editing.committing import Edited
from surgery.errors import EditError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.schemas import WEIGHTED
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import Array
from surgery.repair.precision.calibrating import is_bounded
from surgery.repair.precision.floats import FULL, HALF, Ranges
from surgery.targets.offload import offload_of
from surgery.targets.placing import judges_of
from surgery.targets.scheme import Scheme
from surgery.targets.target import Target

_NEVER = {"Cast", "Constant", "ConstantOfShape", "If", "Loop", "Scan", "Shape", "Size"}


class Quantizer:
    """It holds the ranges, so that trying other layers at 16 bits needs no new calibration."""

    def __init__(self, graph: Graph, ranges: Ranges, scheme: Scheme, target: Target | None) -> None:
        self._graph, self._ranges, self._scheme = graph, dict(ranges), scheme
        self.wholes: set[Node] = set()
        index, analysis = index_of(graph), analysis_of(graph)
        if not ranges:
            raise EditError("This model has no float32 tensor. Quantise its float32 original.")
        self._others = {
            node
            for node in graph.main.nodes
            if any(analysis.type(t).dtype == HALF for t in node.reads + node.writes)
        }

        def is_unbounded(tensor: Tensor) -> bool:
            weight = index.constant(tensor)
            values = (
                weight.array() if weight and weight.type.dtype == FULL else ranges.get(tensor, 0)
            )
            return not is_bounded(values)

        self.unbounded = {
            n
            for n in graph.main.nodes
            if n.op not in _NEVER and any(map(is_unbounded, n.reads + n.writes))
        }
        if target and not any(device.compiler for device in target.devices):
            self.wholes = {
                n
                for judge in judges_of(graph, target)
                for w in judge.wholes.values()
                for n in w.nodes
            }
            chains = (chain for some in offload_of(graph, target).folds.values() for chain in some)
            for *_, inner, last in (
                chain for chain in chains if chain[-1].op in ("Relu", "Clip") and chain[1:]
            ):
                # The target never stores what a folded activation cuts off.
                self._ranges[inner._node.writes[0]] = ranges.get(last._node.writes[0], (0, 0))

    @functools.cached_property
    def _plain(self) -> Edited:
        return self._run(())

    def quantized(self, higher: Collection[Node] = ()) -> Edited:
        """The `higher` nodes get 16 bits for their weights and results."""
        return self._run(higher) if higher else self._plain

    def _run(self, higher: Collection[Node]) -> Edited:
        from onnxruntime import quantization  # Slow to import.
        from onnxruntime.quantization import calibrate

        graph, scheme = self._graph, self._scheme
        overrides = {tensor.name: entries for tensor, entries in self._overrides(higher).items()}
        ends = {
            t.name: calibrate.TensorData(
                lowest=np.array(low, np.float32), highest=np.array(high, np.float32)
            )
            for t, (low, high) in self._ranges.items()
            if is_bounded((low, high))
        }
        options = {
            "ActivationSymmetric": scheme.symmetric,
            "WeightSymmetric": True,
            "QDQKeepRemovableActivations": True,
            "MinimumRealRange": 1e-6,
            "TensorQuantOverrides": overrides,
            "UseQDQContribOps": (scheme.bits == 16 or bool(higher)) and graph.opset < 21,
        }
        proto, names = exported(graph)
        floats = self.wholes | self.unbounded | self._others
        operators = {node.op for node in graph.main.nodes if node.kind == node.op} - _NEVER
        try:
            with _without_logging():
                result: onnx.ModelProto = quantization.QDQQuantizer(
                    proto,
                    per_channel=scheme.per_channel,
                    reduce_range=False,
                    weight_qType=_kind(scheme.bits, True),
                    activation_qType=_kind(scheme.bits, scheme.symmetric),
                    tensors_range=calibrate.TensorsData(calibrate.CalibrationMethod.MinMax, ends),
                    nodes_to_quantize=[],
                    nodes_to_exclude=[names[node] for node in floats if node in names],
                    op_types_to_quantize=sorted(operators),
                    extra_options=options,
                ).quantize_model()
        except Exception as error:  # It raises all kinds.
            raise EditError(
                f"onnxruntime's quantiser failed: {error!r}. Try simplify() first."
            ) from error
        return adopted(graph, result, names, "quantise")

    def _overrides(self, higher: Collection[Node]) -> dict[Tensor, list[dict[str, Any]]]:
        graph, scheme, index = self._graph, self._scheme, index_of(self._graph)
        wide = {tensor for node in higher for tensor in node.writes}
        wide |= {t for t, _ in graph.main.feeds if set(index.readers.get(t, ())) <= set(higher)}
        found = {}
        for tensor, (low, high) in self._ranges.items():
            bits = 16 if tensor in wide else scheme.bits
            # A tensor that is never negative needs no sign, and its zero point is 0 either way.
            is_signed = scheme.symmetric and low < 0
            if is_bounded((low, high)) and (tensor in wide or scheme.symmetric):
                found[tensor] = self._entries(np.array([max(-low, high)]), bits, is_signed)
        for node in graph.main.nodes:
            bits = 16 if node in higher else scheme.bits
            for at, tensor in enumerate(node.reads[: 2 if node.op in WEIGHTED else None]):
                weight, is_kernel = index.constant(tensor), node.op in WEIGHTED and at == 1
                if (
                    weight
                    and weight.type.dtype == FULL
                    and weight.count
                    and (scheme.power_of_two or node in higher)
                ):
                    axis = (
                        _channel_axis(node, weight.array().ndim)
                        if is_kernel and scheme.per_channel
                        else None
                    )
                    rows = (
                        weight.array()[None]
                        if axis is None
                        else np.moveaxis(weight.array(), axis, 0)
                    )
                    found[tensor] = self._entries(
                        np.abs(rows).reshape(len(rows), -1).max(axis=1), bits, True
                    )
                    found[tensor][0] |= {} if axis is None else {"axis": axis}
        return found

    def _entries(self, sizes: Array, bits: int, is_signed: bool) -> list[dict[str, Any]]:
        """Return the quantiser's overrides for a tensor, with an entry for each channel."""
        kind = {"quant_type": _kind(bits, is_signed)}
        if not self._scheme.power_of_two:
            return [kind | {"symmetric": is_signed}]
        scales = np.exp2(np.ceil(np.log2(np.maximum(sizes, 1e-6) / (2 ** (bits - is_signed) - 1))))
        zero = np.array(0, f"int{bits}" if is_signed else f"uint{bits}")
        return [kind | {"scale": np.array(x, np.float32), "zero_point": zero} for x in scales]


def _kind(bits: int, is_signed: bool) -> Any:
    from onnxruntime.quantization import QuantType

    return QuantType[f"QInt{bits}" if is_signed else f"QUInt{bits}"]


def _channel_axis(node: Node, rank: int) -> int:
    by_row = node.op == "Conv" or node.get("transB")
    return 0 if by_row else 1 if node.op == "ConvTranspose" else rank - 1


@contextlib.contextmanager
def _without_logging() -> Iterator[None]:
    """The quantiser warns of harmless things on the root logger, which would also set that up."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
