"""Groups accepted units into subgraphs as onnxruntime does. Contracting them makes no cycle."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from surgery.graph.analysis import Analysis
from surgery.graph.index import Index
from surgery.graph.structure import Node
from surgery.targets.target import Objection, Target
from surgery.targets.units import Unit

Group = list[Unit]


@dataclass
class Task:
    """What a partitioner works on. It adds to `dropped` the accepted units that it leaves out."""

    index: Index
    analysis: Analysis
    target: Target
    units: Sequence[Unit]
    accepted: Collection[Unit]
    detection: Collection[Node] = ()
    dropped: dict[Unit, Objection] = field(default_factory=dict)

    def drop(self, units: Iterable[Unit], cause: str, reason: str) -> None:
        self.dropped |= dict.fromkeys(units, Objection(cause, reason))


def onnxruntime_groups(task: Task) -> list[Group]:
    """Grow one group as far as it goes. A refused unit that reads it must wait for the next."""
    waiting = {unit: len(unit.producers) for unit in task.units}
    ready = deque(unit for unit in task.units if not unit.producers)
    groups = []
    while ready:
        group: Group = []
        border: set[Unit] = set()
        postponed: deque[Unit] = deque()
        while ready:
            unit = ready.popleft()
            if unit in task.accepted:
                group.append(unit)
                border.update(unit.consumers)
            elif unit in border:
                postponed.append(unit)
                continue
            for consumer in unit.consumers:
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    ready.append(consumer)
        if group and _is_worth_running(task, group):
            groups.append(group)
        ready = postponed
    return groups


def _is_worth_running(task: Task, group: Group) -> bool:
    target = task.target
    if len(group) == 1 and group[0].core.kind in target.never_alone:
        task.drop(group, "alone", "supported, but not as a subgraph of its own")
        return False
    if target.needs_live_input:
        members = set(group)
        if not any(unit.reads_input or not members.issuperset(unit.producers) for unit in group):
            task.drop(
                group, "constant", "supported, but its subgraph would have only constant inputs"
            )
            return False
    return True
