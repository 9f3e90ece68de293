"""A model as separate parts, for accelerator and CPU, with a runner that chains them."""

import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from surgery.editing.extracting import extract_tensors
from surgery.errors import TargetError
from surgery.graph.lineage import Feed
from surgery.graph.problems import problems_of
from surgery.graph.staging import atomic_folder, write_file
from surgery.runtime.feeding import batches
from surgery.runtime.samples import Samples
from surgery.runtime.sessions import Session, part_of
from surgery.targets.offload import offload_of
from surgery.targets.staging import stages
from surgery.targets.target import Target
from surgery.wording import columns, counted, listed

if TYPE_CHECKING:
    from surgery.model import Model

_RUNNER = Path(__file__).with_name("split_runner.py")
_CONTROL_FLOW = ("If", "Loop", "Scan")


class Part(NamedTuple):
    """`device` is the name of the target that runs it, or "cpu"."""

    model: "Model"
    device: str


@dataclass(frozen=True, repr=False)
class Split:
    """The `parts` of a `model`, in the order that they run."""

    model: "Model"
    parts: list[Part]

    def run(self, sample: Any) -> dict[str, Any]:
        """Run the parts in turn on the CPU, and return the whole model's outputs by name."""
        graph = self.model._graph
        values: Feed = next(batches(Samples([sample]), graph)).feed
        for part in self.parts:
            outputs = [port.tensor for port in part.model._graph.main.outputs]
            results = Session(part_of(part.model._graph, outputs)).run(values)
            values |= {tensor.id: result for tensor, result in zip(outputs, results, strict=True)}
        return {tensor.name: values[tensor.id] for tensor, _ in graph.main.outputs}

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the parts, `parts.json` and `runner.py`, which needs only onnxruntime.

        The folder appears whole or not at all. It must be new or empty, so that parts of two
        splits are never mixed.
        """
        destination = Path(folder).expanduser()
        files = [
            f"part{at}_{'cpu' if p.device == 'cpu' else 'accelerator'}.onnx"
            for at, p in enumerate(self.parts)
        ]
        plan: Mapping[str, Any] = {
            "format": 1,
            "inputs": [port.name for port in self.model.inputs],
            "outputs": [port.name for port in self.model.outputs],
            "parts": [
                {"file": file, "device": p.device}
                for file, p in zip(files, self.parts, strict=True)
            ],
        }
        extras = {
            "runner.py": _RUNNER.read_bytes(),
            "parts.json": json.dumps(plan, indent=2).encode(),
        }
        with atomic_folder(destination, "parts") as staged:
            for file, part in zip(files, self.parts, strict=True):
                part.model.save(staged / file)
            for file, content in extras.items():
                write_file(staged / file, [content])
        return destination

    def __repr__(self) -> str:
        rows = [
            [
                str(at),
                part.device,
                counted(len(part.model.nodes), "node"),
                *(
                    listed((t.name for t in ports), 3)
                    for ports in (part.model.inputs, part.model.outputs)
                ),
            ]
            for at, part in enumerate(self.parts)
        ]
        return columns([["Part", "Device", "Size", "Inputs", "Outputs"], *rows])


def split(model: "Model", target: Target, largest: bool) -> Split:
    graph = model._graph
    for fault in problems_of(graph):
        raise TargetError(f"An invalid model cannot be split. {fault}")
    offload = offload_of(graph, _loop_free(target) if largest else target)
    placed = list(zip(offload._placement.groups, offload.devices, strict=True))
    if largest and not placed:
        raise TargetError(f"{target.name} takes no part of this model. offload() says why.")
    if largest:
        placed = [max(placed, key=lambda item: (offload.macs_of(item[0]) or 0, len(item[0])))]
    parts = []
    for at, stage in enumerate(stages(graph, [group for group, _ in placed])):
        edited = extract_tensors(graph, stage.inputs, stage.outputs, model._probe)
        names = [[tensor.name for tensor in ports] for ports in (stage.inputs, stage.outputs)]
        part = model._edited(edited, f"Extract part {at}")._recorded_as("extract", *names)
        parts.append(Part(part, "cpu" if stage.subgraph is None else placed[stage.subgraph][1]))
    return Split(model, parts)


def _loop_free(target: Target) -> Target:
    """The same target, less control flow and less its limit on the number of subgraphs."""
    if target.preferred:
        return dataclasses.replace(target, preferred=tuple(map(_loop_free, target.preferred)))
    limits = {name: limit for name, limit in target.limits.items() if name != "subgraphs"}
    return dataclasses.replace(target, deny=(*target.deny, *_CONTROL_FLOW), limits=limits)
