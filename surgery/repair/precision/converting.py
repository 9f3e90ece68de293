"""Takes a model to a lower precision, and says what that means for its target."""

import bisect
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from onnx import TensorProto

from surgery.display import Report
from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, compare, compare_each
from surgery.drift.observing import value_ranges
from surgery.drift.report import Drift
from surgery.drift.sensitivity import Sensitivity, harm_of
from surgery.editing.committing import Edited
from surgery.editing.opsets.converting import to_opset
from surgery.errors import EditError, SampleError
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Node
from surgery.repair.approximating import Allowance
from surgery.repair.precision import floats, ranking
from surgery.repair.precision.calibrating import WHOLE, candidate_ranges
from surgery.repair.precision.integers import Quantizer
from surgery.rules import pruning
from surgery.targets.choosing import required
from surgery.targets.lists import compiler_name
from surgery.targets.offload import offload_of
from surgery.targets.scheme import Scheme
from surgery.targets.target import Target
from surgery.targets.tidl_precision import precision_options, scheme_fault
from surgery.wording import counted, listed, tallied

PRECISIONS = ("fp16", "bf16", "int8", "int16")
_TRIAL_SAMPLES = 16
_LEAST_OPSET = 13  # For bfloat16, and for scales per channel.


@dataclass(repr=False)
class Conversion(Report):
    """`higher` are the nodes at a higher precision. `passed` is False if a budget is unproven."""

    title: str
    source: Graph
    target: Target | None
    higher: list[NodeView] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scheme: Scheme | None = None  # None for a float format.
    wide_tensors: frozenset[int] = frozenset()  # The ids of the results of `higher`.
    passed: bool = True

    def tidl_options(self) -> dict[str, Any]:
        """Return the settings with which TIDL quantises the float model as was measured here."""
        return precision_options(self.source, required(self.target), self.scheme, self.wide_tensors)

    def __str__(self) -> str:
        return "\n  ".join([self.title, *self.notes])


class Converter:
    def __init__(
        self, version: Version, precision: str, target: Target | None, sampled: Sampled | None
    ) -> None:
        if precision not in PRECISIONS:
            raise EditError(f"The precision is one of {listed(PRECISIONS)}, not {precision!r}.")
        if any(node.op == "DequantizeLinear" for node in version.graph.main.nodes):
            raise EditError("This model is quantised already. Start from the float model.")
        self._precision, self._target, self._sampled = precision, target, sampled
        self._report = Conversion(f"Converted to {precision}", version.graph, target)
        self._version = version
        if precision != "fp16" and version.graph.opset < _LEAST_OPSET:
            self._then(to_opset(version.graph, _LEAST_OPSET))
            self._report.notes.append(f"Went to opset {_LEAST_OPSET}, which {precision} needs.")

    def _then(self, edited: Edited) -> None:
        self._version = self._after(edited)

    def _after(self, edited: Edited) -> Version:
        return Version(edited.graph, self._version, edited.change)

    def _nodes(self, ids: Collection[int]) -> list[Node]:
        return [node for node in self._version.graph.main.nodes if node.id in ids]

    def in_floats(self, kept_ids: Collection[int], simulate: bool) -> tuple[Version, Conversion]:
        graph, notes = self._version.graph, self._report.notes
        kept = set(self._nodes(kept_ids))
        if self._precision == "fp16":
            tensors = floats.live_floats(graph)
            ends = value_ranges(
                self._version, tensors, self._sampled or Sampled.synthetic(self._version)
            )
            if beyond := floats.beyond_half(graph, dict(zip(tensors, ends, strict=True))):
                notes.append(
                    f"{tallied(n.op for n in beyond)} stay in float32: float16 cannot hold their "
                    "values."
                )
            notes += ["Overflow was looked for on synthetic samples only."] * (not self._sampled)
            kept |= beyond
        if simulate or self._precision == "bf16":
            dtype = TensorProto.BFLOAT16 if self._precision == "bf16" else floats.HALF
            self._then(floats.rounded_to(graph, dtype, kept))
            notes.append(
                "This is a simulation in float32, with every result rounded. It is for measuring "
                "drift, not for deployment."
            )
        else:
            self._then(floats.in_half(graph, kept))
            notes.append(
                "onnxruntime's CPU rounds the weights but not every result. simulate=True shows "
                "both."
            )
            self._recheck_offload()
        return self._finished(kept)

    def quantizer(self, choices: dict[str, bool | None]) -> Quantizer:
        if self._sampled is None or self._sampled.samples.synthetic:
            raise SampleError(
                f"{self._precision} is calibrated on real samples. Call using(samples=...) first."
            )
        stated = self._target.devices[0].quantization if self._target else {}
        chosen = {
            k: stated[k] if v is None else v
            for k, v in choices.items()
            if v is not None or k in stated
        }
        scheme = Scheme(int(self._precision[3:]), **chosen)
        scheme = scheme._replace(symmetric=scheme.symmetric or scheme.power_of_two)
        if stored := pruning.without_dead_code(self._version.graph, lambda node: True):
            self._then(stored.edited)  # The quantiser takes a Constant node for an activation.
        self._report.title += f" ({scheme})"
        self._report.scheme = scheme
        tried = {
            name: Quantizer(self._version.graph, ranges, scheme, self._target)
            for name, ranges in candidate_ranges(self._version, self._sampled).items()
            if scheme.bits == 8 or name == WHOLE
        }
        best = self._least_harmful(tried, self._sampled) if scheme.bits == 8 else WHOLE
        self._report.notes.append(
            f"This is onnxruntime's quantiser, with ranges {best}. It approximates the vendor's, "
            "which may do better."
        )
        return tried[best]

    def _least_harmful(self, tried: dict[str, Quantizer], sampled: Sampled) -> str:
        versions = (self._after(quantizer.quantized()) for quantizer in tried.values())
        drifts = compare_each(self._version, versions, Settings(sampled.spread(_TRIAL_SAMPLES)))
        noises = dict(zip(tried, (harm_of(drift).noise for drift in drifts), strict=True))
        return min(noises, key=noises.__getitem__)

    def sensitivity(self, quantizer: Quantizer) -> Sensitivity:
        assert self._sampled
        return ranking.ranked(self._version, quantizer.quantized().graph, self._sampled)

    def in_integers(
        self, quantizer: Quantizer, higher_ids: Collection[int], allowance: Allowance
    ) -> tuple[Version, Conversion]:
        higher, notes = self._nodes(higher_ids), self._report.notes
        if allowance != Allowance():
            higher = self._within(allowance, quantizer, higher)
        self._then(quantizer.quantized(higher))
        for nodes, why in (
            (quantizer.wholes, "the target needs their patterns whole"),
            (quantizer.unbounded, "they hold infinite or huge values"),
        ):
            notes += [f"{tallied(node.op for node in nodes)} stay in float, as {why}."] * bool(
                nodes
            )
        widths = {int(self._precision[3:]), 16} if higher else {int(self._precision[3:])}
        for device in self._target.devices if self._target else ():
            notes += self._deployment_notes(device, widths)
        self._recheck_offload()
        return self._finished(higher)

    def _deployment_notes(self, device: Target, widths: set[int]) -> list[str]:
        """Say if a device cannot import the result, or cannot quantise in this scheme itself."""
        assert self._report.scheme
        is_tidl = device.toolchain == "tidl"
        fault = scheme_fault(device, self._report.scheme) if is_tidl else ""
        readable = device.quantization.get("imports_qdq_bits", widths if device.compiler else ())
        if readable and not widths <= set(readable):
            takes = f"only {listed(readable)}-bit QDQ"
        elif not readable or not (device.compiler or "DequantizeLinear" in device.accepts):
            takes = "no QDQ nodes that its profile lists"
        else:
            return [fault] if fault else []
        options = ", with report.tidl_options()" if is_tidl else ""
        advice = fault or f"Deploy the float model{options}."
        return [f"{device.name} cannot import this model, as it takes {takes}. {advice}"]

    def _within(self, allowance: Allowance, quantizer: Quantizer, given: list[Node]) -> list[Node]:
        """Return the fewest of the most harmful nodes that, at 16 bits, meet the budget."""
        allowance.require_valid(self._sampled)

        def drift_with(higher: list[Node]) -> Drift:
            tried = self._after(quantizer.quantized(higher))
            return compare(self._version, tried, Settings(self._sampled))

        def is_met(higher: list[Node]) -> bool:
            return allowance.is_met(drift_with(higher))

        first = drift_with(given)
        if lack := allowance.lack_of_proof(first):
            self._report.passed = False
            self._report.notes.append(lack)
        if allowance.is_met(first):
            return given
        ranked = [
            s.node._node for s in self.sensitivity(quantizer).sites if s.node._node not in given
        ]
        count = bisect.bisect_left(
            range(len(ranked) + 1), True, 1, key=lambda n: is_met(given + ranked[:n])
        )
        if count > len(ranked):
            raise EditError("The budget is not met even with every node at 16 bits. Loosen it.")
        return given + ranked[:count]

    def _recheck_offload(self) -> None:
        if self._target:
            graphs = self._report.source, self._version.graph
            before, after = (offload_of(graph, self._target).summary for graph in graphs)
            self._report.notes.append(f"On {self._target.name}: {after}. In float32: {before}.")

    def _finished(self, higher: Collection[Node]) -> tuple[Version, Conversion]:
        report, nodes = self._report, index_of(self._version.graph).nodes
        raised = {node.id for node in higher}
        report.wide_tensors = frozenset(tensor.id for node in higher for tensor in node.writes)
        report.higher = [NodeView(self._version.graph, n) for n in nodes.values() if n.id in raised]
        if higher and self._precision == "int8":
            report.notes.insert(
                0,
                f"{counted(len(higher), 'node')} at 16 bits: "
                f"{listed((compiler_name(n) for n in higher), 4)}.",
            )
        return self._version, report
