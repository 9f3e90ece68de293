"""Finds a pattern in a graph by backtracking. Matching never changes anything."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgery.editing.building import Builder
from surgery.editing.draft import Draft
from surgery.editing.finding import same_value
from surgery.editing.patterns import Either, Pattern, Result, Step, Variable
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph import schemas
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Body, Graph, Node, Tensor
from surgery.graph.types import Array
from surgery.graph.walking import in_graph_order

_TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3}
_MOST_PERMUTED = 4


class Matches(NamedTuple):
    sites: tuple[Site, ...]
    nearest_miss: str


class _State(NamedTuple):
    """A partial match. A variable is bound to a tensor, or to the value of an attribute."""

    bound: Mapping[str, Any]
    nodes: Mapping[Step, Node]
    passed: tuple[Node, ...] = ()  # The Q and DQ nodes that were seen through.


class _Form(NamedTuple):
    """A step's arguments, sorted for one opset: Clip's bounds are inputs only from 11 on."""

    positional: int
    input_names: Sequence[str]
    named: list[tuple[str, Any]]
    mentioned: set[int]  # The positions of all the inputs that the step speaks of.


def _form(step: Step, schema: schemas.Schema | None) -> _Form:
    names = schemas.input_names(schema) if schema else ()
    count = min(len(step.operands), schema.max_input) if schema else len(step.operands)
    newest = schemas.schema_at(step.op, step.domain, schemas.NEWEST)
    later = schemas.input_names(newest)[count:] if newest else ()
    named = [*zip(later, step.operands[count:], strict=False), *step.named.items()]
    mentioned = {*range(count), *(names.index(name) for name, _ in named if name in names)}
    return _Form(count, names, named, mentioned)


def match(
    graph: Graph,
    pattern: Pattern,
    where: Callable[..., object] | None = None,
    through_qdq: bool = True,
) -> Matches:
    """Of matches that overlap, the one that starts first wins, and then the largest."""
    matcher = _Matcher(graph, pattern, list(filter(None, [pattern.guard, where])), through_qdq)
    index, ops = matcher.index, pattern.root_ops
    found = [site for node in index.nodes.values() if node.op in ops if (site := matcher.at(node))]
    found.sort(key=lambda site: (index.position[site.nodes[0].id], -len(site.nodes)))
    taken: set[Node] = set()
    sites = []
    for site in found:
        if taken.isdisjoint(site.nodes):
            taken.update(site.nodes)
            sites.append(site)
    return Matches(tuple(sites), matcher.nearest_miss)


class _Matcher:
    def __init__(
        self, graph: Graph, pattern: Pattern, guards: list[Callable[..., object]], through_qdq: bool
    ) -> None:
        self._draft = Draft(graph)  # Never committed: it lends guards their view of tensors.
        self.index = self._draft.index
        self._pattern, self._through_qdq = pattern, through_qdq
        self._guards = [(guard, list(inspect.signature(guard).parameters)) for guard in guards]
        known = [*pattern.names, "node"]
        for name in (name for _, names in self._guards for name in names if name not in known):
            raise EditError(f"The guard takes {name!r}, which is none of: {', '.join(known)}.")
        self._forms: dict[tuple[Step, Body], _Form] = {}
        self._best: tuple[int, Node, Callable[[], str]] | None = None

    @property
    def nearest_miss(self) -> str:
        if self._best is None:
            return f"The pattern ends in {' or '.join(sorted(self._pattern.root_ops))}."
        _, root, explain = self._best
        return f"The nearest miss ends at {root.label}: {explain()}."

    def at(self, root: Node) -> Site | None:
        self._root, self._body = root, self.index.home(root)
        for output in root.writes:
            for state in self._term(self._pattern.root, output, _State({}, {}), root):
                if self._is_guarded(state):
                    return self._site(state)
        return None

    def _miss(self, state: _State, explain: Callable[[], str]) -> list[_State]:
        progress = 2 * len(state.nodes) + len(state.bound)
        best, root, _ = self._best or (-1, None, None)
        if progress > best or (progress == best and root is self._root):  # Later is further on.
            self._best = (progress, self._root, explain)
        return []

    def _term(self, term: Any, value: Any, state: _State, reader: Node) -> list[_State]:
        """Return the ways in which a term matches an input of `reader`, or an attribute of it."""
        if isinstance(term, Variable):
            return self._variable(term, value, state, reader)
        if isinstance(term, Result):
            return self._result(term, value, state, reader)
        if isinstance(term, Either):
            return [way for form in term.forms for way in self._term(form, value, state, reader)]
        if self._is_literal(term, value):
            return [state]
        return self._miss(state, lambda: f"{reader.label} has {self._show(value)}, not {term!r}")

    def _variable(self, term: Variable, value: Any, state: _State, reader: Node) -> list[_State]:
        bound, nodes, passed = state
        if term.name not in bound:
            fits = value is not None or term.optional
            return [_State({**bound, term.name: value}, nodes, passed)] if fits else []
        if self._is_same(earlier := bound[term.name], value):
            return [state]
        show = self._show
        return self._miss(
            state, lambda: f"{reader.label} reads {show(value)}, but {term.name} is {show(earlier)}"
        )

    def _result(self, term: Result, value: Any, state: _State, reader: Node) -> list[_State]:
        step, (bound, nodes, passed) = term.step, state
        node = self.index.producer.get(value) if isinstance(value, Tensor) else None
        if node and node.op != step.op and (pair := self._pair(node)):
            through = _State(bound, nodes, (*passed, pair, node))
            return self._result(term, pair.inputs[0], through, reader)
        if (
            node is None
            or node.op != step.op
            or node.domain not in (step.domain, step.domain or "ai.onnx")
            or node.outputs[term.position : term.position + 1] != (value,)
            or self.index.home(node) is not self._body
            or nodes.get(step, node) is not node
        ):

            def explain() -> str:
                found = node.label if node else self._show(value)
                return f"{reader.label} reads {found} where {step.op} should be"

            return self._miss(state, explain)
        if step in nodes:
            return [state]
        return self._node(step, node, _State(bound, {**nodes, step: node}, passed))

    def _node(self, step: Step, node: Node, state: _State) -> list[_State]:
        if (step, self._body) not in self._forms:
            self._forms[step, self._body] = _form(
                step, schemas.schema_of(node, self.index.opsets(self._body))
            )
        count, names, named, mentioned = self._forms[step, self._body]
        inputs = node.inputs
        if len(inputs) > count and (
            extra := set(Site.of(node).data_positions(self.index)) - mentioned
        ):
            return self._miss(
                state, lambda: f"{node.label} has {count + len(extra)} inputs, not {count}"
            )
        inputs = inputs if len(inputs) == count else (*inputs, *[None] * count)[:count]
        settings = [self._setting(node, names, name, term) for name, term in named]
        swaps = node.op in schemas.COMMUTATIVE and count <= _MOST_PERMUTED
        found = []
        for order in dict.fromkeys(itertools.permutations(inputs)) if swaps else [inputs]:
            ways = [state]
            for term, value in (*zip(step.operands, order, strict=False), *settings):
                if len(ways) == 1:
                    ways = self._term(term, value, ways[0], node)
                else:
                    ways = [way for last in ways for way in self._term(term, value, last, node)]
            found += ways
        return found

    def _setting(self, node: Node, inputs: Sequence[str], name: str, term: Any) -> tuple[Any, Any]:
        """Pair a term with the parameter of that name. Axes compare from either end."""
        is_term = isinstance(term, Variable | Result | Either)
        if is_term and name in inputs:
            return term, (*node.inputs, *[None] * len(inputs))[inputs.index(name)]
        value = schemas.parameter(self.index, node, name)
        shape = (
            self._draft.analysis.type(node.inputs[0]).shape if name in ("axis", "axes") else None
        )
        if shape and not is_term and not callable(term) and isinstance(value, int | tuple):
            ends = [np.sort(np.ravel(axes) % len(shape)).tolist() for axes in (term, value)]
            return term, term if ends[0] == ends[1] else value
        return term, value

    def _pair(self, node: Node | None) -> Node | None:
        """Given a DequantizeLinear, return the QuantizeLinear that feeds it."""
        if (
            not self._through_qdq
            or node is None
            or node.op != "DequantizeLinear"
            or not node.inputs[0]
        ):
            return None
        source = self.index.producer.get(node.inputs[0])
        return source if source and source.op == "QuantizeLinear" else None

    def _is_same(self, one: Any, other: Any) -> bool:
        if one is other:
            return True
        if not isinstance(one, Tensor) or not isinstance(other, Tensor):
            return same_value(self._plain(one), self._plain(other))
        pairs = [self._pair(self.index.producer.get(tensor)) for tensor in (one, other)]
        if pairs[0] and pairs[0] is pairs[1]:  # Quantisers give each reader its own DQ.
            return True
        first, second = self.index.constant(one), self.index.constant(other)
        return bool(
            first and second and first.type == second.type and first.digest == second.digest
        )

    def _is_literal(self, literal: Any, value: Any) -> bool:
        if not isinstance(value, Tensor):
            return same_value(value, literal, self._pattern.tolerance)
        size = None if callable(literal) else np.size(literal)
        if literal is None or size not in (None, self._draft.analysis.type(value).elements):
            return False
        if (array := self._plain(value)) is not None:
            return same_value(
                array, literal, _TOLERANCES.get(array.dtype.name, self._pattern.tolerance)
            )
        quantized = self._dequantized(value) if size else None
        return bool(quantized and np.all(np.abs(quantized[0] - literal) <= quantized[1] * 0.501))

    def _plain(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        weight = self.index.constant(value)
        return weight.array() if weight else None

    def _dequantized(self, tensor: Tensor) -> tuple[Array, Array] | None:
        """Return the value of a quantised constant, and the size of its steps."""
        node = self.index.producer.get(tensor)
        if not self._through_qdq or node is None or node.op != "DequantizeLinear":
            return None
        values, scale, zero = map(self._plain, (*node.inputs, None, None)[:3])
        if scale is None or scale.size != 1:
            return None
        if pair := self._pair(node):
            return None if (real := self._plain(pair.inputs[0])) is None else (real, scale)
        offset = 0 if zero is None else zero.astype(float)
        return None if values is None else ((values.astype(float) - offset) * scale, scale)

    def _show(self, value: Any) -> str:
        plain = self._plain(value)
        if isinstance(value, Tensor) and (plain is None or plain.size > 8):
            return repr(value.name)
        if isinstance(value, Tensor | float):
            return np.array2string(np.asarray(plain), precision=6, separator=", ")
        return "nothing" if value is None else repr(value)

    def _is_guarded(self, state: _State) -> bool:
        if not self._guards:
            return True
        builder = Builder(self._draft, self._body, "")
        known = {
            n: builder.value(v) if isinstance(v, Tensor) else v for n, v in state.bound.items()
        }
        known.setdefault("node", NodeView(self._draft.graph, self._root))
        if all(guard(**{name: known.get(name) for name in names}) for guard, names in self._guards):
            return True
        self._miss(state._replace(bound={**state.bound, "": 0}), lambda: "the guard declined it")
        return False

    def _site(self, state: _State) -> Site:
        pattern = self._pattern
        nodes = in_graph_order(self.index, {*state.nodes.values(), *state.passed})
        inputs = [state.bound.get(name) for name in pattern.names]
        settings = None
        if not set(map(type, inputs)) <= {Tensor}:
            settings = {n: v for n, v in state.bound.items() if not isinstance(v, Tensor)}
            inputs = [value if isinstance(value, Tensor) else None for value in inputs]
        outputs = self._root.outputs
        if len(pattern.results) > 1 or (len(outputs) > 1 and isinstance(pattern.root, Result)):
            outputs = tuple(state.nodes[r.step].outputs[r.position] for r in pattern.results)
        return Site(tuple(nodes), tuple(inputs), outputs, pattern.names, settings, pattern)
