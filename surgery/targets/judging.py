"""Decides, unit by unit, what a target will take."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from surgery.editing.matching import match
from surgery.editing.sites import Site
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import DQ, Q
from surgery.graph.structure import Graph, Node
from surgery.targets import live
from surgery.targets.lists import detection_nodes, listed_nodes, stopped_nodes
from surgery.targets.properties import look_up
from surgery.targets.subject import Context, Subject, is_weight
from surgery.targets.target import Objection, Target
from surgery.targets.units import Unit

_CYCLE = Objection("cycle", "it lies on or after a cycle")


class Whole(NamedTuple):
    """A match of one of the target's patterns."""

    name: str
    nodes: tuple[Node, ...]
    doubt: Objection | None


class Judge:
    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self.target = graph, target
        self._index, self._analysis = index_of(graph), analysis_of(graph)
        self._accepted: set[Node] = set()
        self._context = Context(
            self._index, self._analysis, look_up, target.chip, target.bits, self._accepted
        )
        self._shared: dict[object, Objection | None] = {}
        self._calls: dict[object, Objection | None] = {}
        self.report = live.ask(graph, target) if target.compiler else None
        self.wholes = {whole.nodes[-1]: whole for whole in self._wholes()}
        self.detection = detection_nodes(graph, target.heads)
        self._barred = dict(self._bars())

    def verdicts(self, units: Sequence[Unit]) -> dict[Node, Objection]:
        """Return an objection for every node that has one. A unit stands or falls together."""
        found: dict[Node, Objection] = {}
        for unit in units:
            if objections := self._of_unit(unit):
                found |= objections
            if unit.core not in found or found[unit.core].uncertain:
                self._accepted.update(unit.nodes)
        for unit in units:  # A DQ that several share goes where its readers are.
            shared = unit.core.op == DQ and unit.consumers and unit.core not in found
            if shared and self._accepted.isdisjoint(consumer.core for consumer in unit.consumers):
                found[unit.core] = Objection(
                    "quantized", "supported, but all that read it fall back"
                )
        return found

    def _of_unit(self, unit: Unit) -> dict[Node, Objection] | None:
        core = unit.core
        if unit.on_cycle:
            return dict.fromkeys(unit.nodes, _CYCLE)
        whole = self.wholes.get(core)
        if whole:
            bars = (self._barred[node] for node in whole.nodes if node in self._barred)
            objection = whole.doubt if self.target.toolchain == "tidl" else next(bars, whole.doubt)
            return dict.fromkeys(whole.nodes, objection) if objection else None
        if len(unit.nodes) == 1:
            return (
                {core: objection}
                if (objection := self._of_node(core, self._shared_dtype(core)))
                else None
            )
        quantizer = unit.nodes[-1]
        dtype = self._analysis.type(quantizer.outputs[0]).dtype
        own = {n: found for n in (core, *unit.nodes) if (found := self._of_node(n, dtype))}
        culprit = next((node for node, found in own.items() if not found.uncertain), None)
        if culprit is None:
            return own
        blame = own[culprit]
        reason = f"its quantised unit falls back with {culprit.op}: {blame.reason}"
        along = Objection(blame.cause, reason, culprit=culprit.op)
        return dict.fromkeys(unit.nodes, along) | {n: o for n, o in own.items() if not o.uncertain}

    def _shared_dtype(self, node: Node) -> int:
        """A DQ that several units read is in none, but counts as quantised."""
        readers = (
            self._index.readers.get(node.writes[0], ()) if node.op == DQ and node.writes else ()
        )
        shared = len(readers) > 1 and all(reader.op != Q for reader in readers)
        return self._analysis.type(node.inputs[0]).dtype if shared else 0

    def _of_node(self, node: Node, quantized: int = 0) -> Objection | None:
        if node in self._barred:
            return self._barred[node]
        if node in self.detection:
            return None
        objection = (
            self.report.objections.get(node) if self.report else self._by_profile(node, quantized)
        )
        if self.target.check and (objection is None or objection.uncertain):
            reason = self.target.check(NodeView(self._graph, node))
            return Objection("check", str(reason)) if reason else objection
        return objection

    def _by_profile(self, node: Node, quantized: int) -> Objection | None:
        index, target = self._index, self.target
        if index.functions and (function := index.callee(node)) and node.kind not in target.accepts:
            if function not in self._calls:  # Runtimes inline it.
                self._calls[function] = _CYCLE
                self._calls[function] = self._of_inside(function.body.nodes, "its function")
            return self._calls[function]
        if node.bodies or node.kind in target.particular_ops or index.home(node) is not index.main:
            objection = target.objection(Subject(self._context, node, quantized))
            if not node.bodies or (objection and not objection.uncertain):
                return objection
            inside = [inner for body in node.bodies for inner in body.nodes]
            return self._of_inside(inside, "its body") or objection
        facts = self._analysis.facts
        key = (
            node.op,
            node.domain,
            node.attributes,
            quantized,
            *[t and (facts.get(t.id), is_weight(index, t)) for t in node.inputs],
            *[t and facts.get(t.id) for t in node.outputs],
        )
        if key not in self._shared:
            self._shared[key] = target.objection(Subject(self._context, node, quantized))
        return self._shared[key]

    def _of_inside(self, nodes: Sequence[Node], place: str) -> Objection | None:
        """Control flow and functions are taken only with all that they hold."""
        in_patterns = {node for whole in self.wholes.values() for node in whole.nodes}
        judged = [
            (n, self._of_node(n)) for n in nodes if n.kind != "Constant" and n not in in_patterns
        ]
        found = sorted(((n, o) for n, o in judged if o), key=lambda pair: pair[1].uncertain)
        if not found:
            return None
        node, objection = found[0]
        return objection._replace(reason=f"{node.label} in {place}: {objection.reason}")

    def _wholes(self) -> Iterator[Whole]:
        taken: set[Node] = set()
        ops = {node.op for node in self._index.nodes.values()} if self.target.patterns else set()
        for name, whole in self.target.patterns.items():
            if not whole.pattern.needed_ops <= ops:
                continue
            for site in match(self._graph, whole.pattern, through_qdq=False).sites:
                variables = dict(zip(site.names or (), site.inputs, strict=True))
                subject = Subject(self._context, site.root, variables=variables)
                fits = whole.require is None or whole.require.hold(subject, absent=True)
                if fits and taken.isdisjoint(site.nodes) and self._is_closed(site):
                    taken.update(site.nodes)
                    doubted = whole.uncertain_when and whole.uncertain_when.hold(
                        subject, absent=False
                    )
                    doubt = Objection(name, f"part of {name}: {whole.reason}", True)
                    yield Whole(name, site.nodes, doubt if doubted else None)

    def _is_closed(self, site: Site) -> bool:
        index = self._index
        inner = [tensor for node in site.nodes[:-1] for tensor in node.writes]
        readers = {reader for tensor in inner for reader in index.readers.get(tensor, ())}
        return readers <= set(site.nodes) and index.exits.keys().isdisjoint(inner)

    def _bars(self) -> Iterator[tuple[Node, Objection]]:
        """Yield the nodes that stop operators and the user's lists keep off, the strongest last."""
        graph, index, target = self._graph, self._index, self.target
        for kind in sorted(target.stop_ops):
            objection = Objection("stop", f"at or after {kind}, where offloading stops")
            yield from ((node, objection) for node in stopped_nodes(graph, kind))
        if target.allow is not None:
            allowed = listed_nodes(graph, target.allow)
            objection = Objection("listed", "not on the allow list")
            yield from ((node, objection) for node in index.nodes.values() if node not in allowed)
        objection = Objection("listed", "on the deny list")
        yield from ((node, objection) for node in listed_nodes(graph, target.deny))
