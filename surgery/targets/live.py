"""Asks a real compiler what it takes, and maps its answer back to our nodes."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

from onnx import parser

from surgery.errors import TargetError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import Index, index_of
from surgery.graph.loading import load_graph
from surgery.graph.problems import fatal_fault
from surgery.graph.structure import Graph, Info, Node, Port
from surgery.runtime.providers import Compiled, Compiler
from surgery.runtime.sessions import encoded_by_id, in_own_words
from surgery.targets.partitioning import Task, onnxruntime_groups
from surgery.targets.target import Objection, Target
from surgery.targets.units import units_of

# Any working provider takes some of this.
_KNOWN_GOOD = """<ir_version: 8, opset_import: ["": 17]>
g (float[1,1,8,8] x) => (float[1,1,8,8] y) <float[1,1,1,1] w = {2}>
{ h = Conv(x, w) y = Relu(h) }"""


class CompilerReport(NamedTuple):
    """`groups` is None if the compiler judges node by node."""

    objections: dict[Node, Objection]
    groups: list[list[Node]] | None

    @property
    def refused(self) -> set[Node]:
        return {node for node, objection in self.objections.items() if not objection.uncertain}


def ask(graph: Graph, target: Target) -> CompilerReport:
    if fault := fatal_fault(graph):
        raise TargetError(f"{target.name} cannot compile an invalid model. {fault}")
    answer, unconvertible = _answer(graph, target), []
    while kinds := answer.get("unconvertible"):  # OpenVINO then refuses the model as a whole.
        found = [n for n in graph.main.nodes if n not in unconvertible and _holds(graph, n, kinds)]
        if not found:
            raise TargetError(f"{target.name} cannot convert {', '.join(kinds)}.")
        unconvertible += found
        answer = _answer(_without(graph, unconvertible), target)
    if not any(taken for taken, _ in answer["parts"]):
        known_good = _answer(load_graph(parser.parse_model(_KNOWN_GOOD)), target)
        if not any(taken for taken, _ in known_good["parts"]):
            raise TargetError(
                f"{target.name} takes nothing, not even a plain Conv, so it is misconfigured. "
                "Check its chip= and options=, and that its libraries are installed."
            )
    report = _mapped(graph, target, answer)
    report.objections.update(
        dict.fromkeys(unconvertible, Objection("unsupported", "no conversion rule"))
    )
    return report


def _answer(graph: Graph, target: Target) -> dict[str, Any]:
    assert target.compiler
    answer = _run(encoded_by_id(graph), target.compiler)
    if "error" in answer:
        raise TargetError(f"{target.name} failed: {in_own_words(index_of(graph), answer['error'])}")
    return answer


@functools.lru_cache(maxsize=16)
def _run(model: bytes, compiler: Compiler) -> dict[str, Any]:
    return Compiled(model, compiler).answer


def _holds(graph: Graph, node: Node, kinds: list[str]) -> bool:
    function = index_of(graph).callee(node)
    inside = (
        inner for body in ([function.body] if function else node.bodies) for inner in body.nodes
    )
    return node.kind in kinds or any(_holds(graph, inner, kinds) for inner in inside)


def _without(graph: Graph, nodes: list[Node]) -> Graph:
    """Cut nodes out: what they made becomes an input, and what they read an output."""
    main, analysis, index = graph.main, analysis_of(graph), index_of(graph)
    kept = tuple(node for node in main.nodes if node not in nodes)
    made = {tensor for node in kept for tensor in node.writes}
    inputs = [
        Port(t, Info.of(analysis.type(t)))
        for node in nodes
        for t in node.writes
        if t in index.readers
    ]
    wanted = [*(port.tensor for port in main.outputs), *(t for node in nodes for t in node.reads)]
    outputs = [Port(t, Info.of(analysis.type(t))) for t in dict.fromkeys(wanted) if t in made]
    body = dataclasses.replace(
        main, nodes=kept, inputs=(*main.inputs, *inputs), outputs=tuple(outputs)
    )
    return dataclasses.replace(graph, main=body)


def _mapped(graph: Graph, target: Target, answer: dict[str, Any]) -> CompilerReport:
    """Layout changes add to names and add nodes. An operator that is expanded loses its name."""
    index = index_of(graph)
    nodes = [node for node in graph.main.nodes if node.kind != "Constant"]
    by_key = {f"node#{node.id}": node for node in nodes}
    by_key |= {f"tensor#{tensor.id}": node for node in nodes for tensor in node.writes}
    prefix = "tensor" if target.compiler and target.compiler.provider == "openvino" else "node"

    def identify(name: str) -> Node | None:
        found = re.match(prefix + r"#\d+", name)
        return by_key.get(found[0]) if found else None

    reasons = {identify(name): in_own_words(index, text) for name, text in answer["reasons"]}
    objections: dict[Node, Objection] = {}
    groups, seen = [], set[Node]()
    for taken, members in sorted(answer["parts"], key=lambda part: not part[0]):
        own = [
            n for n in dict.fromkeys(identify(name) for name, _ in members) if n and n not in seen
        ]
        seen.update(own)
        if taken and own:
            groups.append(own)
        elif not taken:
            objections |= {node: _refusal(reasons.get(node)) for node in own}
    unnamed = {taken for taken, members in answer["parts"] if any(not name for name, _ in members)}
    missing = [node for node in nodes if node not in seen]
    forms_subgraphs = target.compiler and target.compiler.forms_subgraphs
    if unnamed == {False}:
        objections |= {node: _refusal(reasons.get(node)) for node in missing}
    elif prefix == "node":
        if forms_subgraphs and len(groups) == len(answer["parts"]):  # So none is on the CPU.
            missing = _not_absorbed(index, missing, groups)
        doubt = "the runtime expands or removes it, and does not say where the pieces go"
        expanded = "offloaded in pieces; the runtime does not say in which subgraph"
        objections |= dict.fromkeys(
            missing, Objection("expanded", expanded if unnamed == {True} else doubt, True)
        )
        units = units_of(index, graph.main, ())
        accepted = {unit for unit in units if unit.core in missing}
        extra = onnxruntime_groups(Task(index, analysis_of(graph), target, units, accepted))
        groups += [
            [node for unit in group for node in unit.nodes if node in missing] for group in extra
        ]
    if not forms_subgraphs and all(len(group) == 1 for group in groups):
        return CompilerReport(objections, None)
    ordered = [sorted(group, key=lambda node: index.position[node.id]) for group in groups]
    ordered.sort(key=lambda group: index.position[group[0].id])
    return CompilerReport(objections, ordered if prefix == "node" else None)


def _not_absorbed(index: Index, missing: list[Node], groups: list[list[Node]]) -> list[Node]:
    """Put nodes that the runtime optimised away, such as Transposes, with their neighbours."""
    if len(groups) == 1:
        groups[0] += missing
        return []
    homes, left = {node: group for group in groups for node in group}, []
    for node in missing:
        makers = [index.producer.get(t) for t in node.reads if t not in index.fixed]
        if len(makers) == 1 and makers[0] in homes:
            homes[node] = homes[makers[0]]
            homes[node].append(node)
        else:
            left.append(node)
    return left


def _refusal(reason: str | None) -> Objection:
    if reason and reason.startswith("Operators of type"):
        return Objection("unsupported", "not a supported operator")
    text = re.sub(r"\S* ?node `.*?` will not be assigned.*", "", reason or "").strip(" .")
    return Objection(
        re.sub(r"`.*?`|\S*/\S*|\d+", "", text) or "refused", text or "the compiler refuses it"
    )
