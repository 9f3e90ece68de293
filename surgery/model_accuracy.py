"""The edits of a `Model` that concern its accuracy on real hardware: healing, and precision."""

from abc import ABC, abstractmethod
from typing import Any, Self

from surgery.drift.aligning import Sampled
from surgery.drift.sensitivity import Sensitivity
from surgery.editing.finding import Names
from surgery.errors import SurgeryError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.model_repairs import RepairEdits
from surgery.recorded import recorded
from surgery.repair.approximating import Allowance
from surgery.repair.healing.healing import healed
from surgery.repair.healing.plan import HealPlan, plan_of
from surgery.repair.precision.converting import Converter
from surgery.repair.trail import named_nodes
from surgery.selection import Selection
from surgery.targets.target import Target

Nodes = Selection | Names | None


class AccuracyEdits(RepairEdits, ABC):
    target: Target | None

    def heal_plan(
        self, *, against: Self | None = None, freeze: Nodes = None, free: Nodes = None
    ) -> HealPlan:
        """Say which layers `heal()` would refit with the same arguments, and which it cannot."""
        return plan_of(self._baseline(against), self._version, self._ids(freeze), self._ids(free))

    @recorded
    def heal(
        self,
        samples: Any = None,
        *,
        against: Self | None = None,
        freeze: Nodes = None,
        free: Nodes = None,
    ) -> Self:
        """Refit the weights so that the model imitates `against`, by default the original.

        It needs a few hundred real samples, and no labels. `freeze` and `free` are selections or
        names: layers to leave as they are, and layers to refit in any case.
        """
        self._require_valid("heal")
        plan = self.heal_plan(against=against, freeze=freeze, free=free)
        version, report = healed(
            self._baseline(against), self._version, plan, self._own_unless(samples)
        )
        return self._repaired(version, "Heal", report)

    @recorded
    def to_precision(
        self,
        precision: str,
        *,
        higher: Nodes = None,
        min_agreement: float | None = None,
        tolerance: float | None = None,
        simulate: bool = False,
        symmetric: bool | None = None,
        per_channel: bool | None = None,
        power_of_two: bool | None = None,
    ) -> Self:
        """Go to "fp16", "bf16", "int8" or "int16". Inputs and outputs stay float32.

        `higher` nodes stay in float32, or get 16 bits in an int8 model. With a budget, int8 chooses
        the fewest such nodes that meet it. The scheme comes from the target unless it is given.
        """
        self._require_valid("convert")
        converter = Converter(self._version, precision, self.target, self._sampled)
        allowance, ids = Allowance(min_agreement, tolerance), self._ids(higher)
        if allowance != Allowance() and precision != "int8":
            raise SurgeryError("Only int8 takes a budget, as it chooses the nodes to give 16 bits.")
        if precision.startswith("int"):
            scheme = {
                "symmetric": symmetric,
                "per_channel": per_channel,
                "power_of_two": power_of_two,
            }
            version, report = converter.in_integers(converter.quantizer(scheme), ids, allowance)
        else:
            version, report = converter.in_floats(ids, simulate)
        return self._repaired(version, f"Convert to {precision}", report)

    def int8_sensitivity(self) -> Sensitivity:
        """Quantise each node alone, in the target's scheme, and rank the nodes by the damage."""
        converter = Converter(self._version, "int8", self.target, self._sampled)
        return converter.sensitivity(
            converter.quantizer(dict.fromkeys(("symmetric", "per_channel", "power_of_two")))
        )

    def _ids(self, nodes: Nodes) -> set[int]:
        if not isinstance(nodes, Selection):
            return {node.id for node in named_nodes(self._graph, nodes)}
        if not (ids := {node.id for node in nodes.nodes}) <= index_of(self._graph).nodes.keys():
            raise SurgeryError("The selection has nodes that this version lacks. Select from it.")
        return ids

    @abstractmethod
    def _baseline(self, against: Any) -> Version: ...

    @abstractmethod
    def _own_unless(self, samples: Any) -> Sampled | None: ...
