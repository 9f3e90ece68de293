"""Selecting, searching and folding: all that changes the view and not the model."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence

import traitlets

from surgery.graph.index import index_of
from surgery.graph.structure import Graph, Node
from surgery.views.scene import Box, Scene, View
from surgery.workbench.base import Widget
from surgery.workbench.choosing import search

_START = View(merges_layers=False)  # Each node must be there to click.


class Browsing(Widget):
    _picture = traitlets.Dict().tag(sync=True)
    _overlays = traitlets.List(traitlets.Dict()).tag(sync=True)
    _marked = traitlets.Dict().tag(sync=True)
    overlay = traitlets.Unicode().tag(sync=True)
    _scene: Scene

    def __init__(self, frame: str) -> None:
        super().__init__(frame)
        self.overlay, self._view, self._drawn = "Offload", _START, 0
        self._chosen: list[int] = []
        self._folder: Box | None = None
        self._query, self._found, self._at_found, self._at_chosen = "", list[int](), 0, 0

    @abstractmethod
    def _draw(self, keeps_place: bool = True) -> None: ...

    @abstractmethod
    def _describe(self, nodes: list[Node]) -> None: ...

    @abstractmethod
    def _selection_line(self) -> str: ...

    def _moved_to(self, graph: Graph, related: bool) -> None:
        """Keep as much of the view and the selection as a new version still has."""
        nodes = index_of(graph).nodes
        self._view = self._view if related else _START
        self._chosen, self._folder = [key for key in self._chosen if key in nodes], None
        self._query, self._found = "", []
        self._put(found="")

    def _show_selection(self, jumps_to: int | None = None) -> None:
        scene, nodes = self._scene, index_of(self._scene.graph).nodes
        keys = {scene.box_of[key].key for key in self._chosen if key in scene.box_of}
        spot = scene.box_of.get(jumps_to or 0)
        count = self._marked.get("count", 0) + 1  # So that the same jump can be made twice.
        self._marked = {
            "keys": sorted(keys),
            "spot": spot and spot.key,
            "any": bool(self._chosen),
            "count": count,
        }
        self._describe([nodes[key] for key in self._chosen])

    def _look(self, keeps_place: bool = True, **changes: object) -> None:
        self._view, self._folder = dataclasses.replace(self._view, **changes), None  # type: ignore[arg-type]
        self._draw(keeps_place)

    def _bring_into_view(self, key: int) -> None:
        index, box = index_of(self._scene.graph), self._scene.box_of.get(key)
        if box is None or box.group:
            body = index.home(index.nodes[key])
            self._look(
                body is self._scene.body, body=body.id, focus=frozenset(), revealed=frozenset([key])
            )
        self._show_selection(jumps_to=key)

    def _on_select(self, ids: Sequence[int], jumps: bool = True) -> None:
        self._chosen, self._folder, self._at_chosen = list(ids), None, 0
        self._bring_into_view(ids[0]) if jumps and ids else self._show_selection()
        self._say_line(self._selection_line() if ids else "")

    def _box(self, key: str | None, picture: int | None) -> Box | None:
        """A key means nothing in another picture than the one that was clicked."""
        boxes = self._scene.boxes if picture in (None, self._drawn) else ()
        return next((box for box in boxes if box.key == key), None)

    def _on_pick(self, key: str | None, adds: bool = False, picture: int | None = None) -> None:
        box = self._box(key, picture)
        ids = [node.id for node in box.nodes] if box else []
        if adds:
            held = dict.fromkeys(self._chosen)
            gone = set(ids) if held.keys() >= set(ids) else set()
            ids = [each for each in held | dict.fromkeys(ids) if each not in gone]
        self._chosen, self._at_chosen = ids, 0
        self._folder = box if box and box.group and not adds else None
        self._show_selection()
        self._say_line(self._selection_line() if ids else "")

    def _on_step(self, by: int) -> None:
        self._at_chosen = (self._at_chosen + by) % len(self._chosen)
        self._bring_into_view(self._chosen[self._at_chosen])

    def _on_open(self, key: str, picture: int | None = None) -> None:
        if (box := self._box(key, picture)) is None:
            return
        view, node = self._view, box.nodes[0]
        function = index_of(self._scene.graph).callee(node)
        if box.group:
            self._chosen = []
            self._look(opened=view.opened | {box.group.key}, closed=view.closed - {box.group.key})
        elif function or node.bodies:
            self._on_enter((function.body if function else node.bodies[0]).id)

    def _on_fold(self, key: str) -> None:
        view, self._chosen = self._view, []
        self._look(opened=view.opened - {key}, closed=view.closed | {key}, revealed=frozenset())

    def _on_enter(self, body: int | None) -> None:
        self._look(False, body=body, focus=frozenset())

    def _on_focus(self) -> None:
        self._look(False, focus=frozenset(self._chosen))

    def _on_search(self, text: str) -> None:
        """Enter on the same text goes on to the next match."""
        if text != self._query:
            self._query, self._found, self._at_found = text, search(self._scene.graph, text), -1
        self._on_next_found(1)

    def _on_next_found(self, by: int, text: str | None = None) -> None:
        if text is not None and text != self._query:
            return self._on_search(text)
        if not self._found:
            return self._put(found="no match" * bool(self._query.strip()))
        self._at_found = (self._at_found + by) % len(self._found)
        self._put(found=f"{self._at_found + 1:,} of {len(self._found):,}")
        return self._on_select([self._found[self._at_found]])
