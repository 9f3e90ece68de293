"""`Selection`: some nodes of one version, and the edits that apply to them."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from surgery.editing import replacing
from surgery.editing.committing import commit
from surgery.editing.draft import Draft
from surgery.editing.finding import filter_nodes
from surgery.editing.sites import Site, refusing
from surgery.errors import EditError, did_you_mean
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import first_versions
from surgery.wording import tallied

if TYPE_CHECKING:
    from surgery.model import Model


def find(model: "Model", op: Any, **conditions: Any) -> "Selection":
    graph = model._version.graph
    nodes = filter_nodes(graph, index_of(graph).nodes.values(), op, **conditions)
    return Selection(model, tuple(map(Site.of, nodes)), op)


class Selection:
    """Nodes of one version, in graph order. Each edit returns a new `Model`."""

    def __init__(self, model: "Model", sites: tuple[Site, ...], sought: Any) -> None:
        self.model, self._sites, self._sought = model, sites, sought

    def __len__(self) -> int:
        return len(self._sites)

    def __getitem__(self, key: int | slice) -> "Selection":
        sites = self._sites[key] if isinstance(key, slice) else (self._sites[key],)
        return Selection(self.model, sites, None)

    def __iter__(self) -> Iterator[NodeView]:
        return (NodeView(self.model._version.graph, site.root) for site in self._sites)

    def replace(
        self,
        replacement: replacing.Replacement,
        /,
        *,
        inputs: Sequence[int | str] | None = None,
        change_outputs: bool = False,
        **attrs: Any,
    ) -> "Model":
        """Replace each node by an operator, or by what a function builds from its inputs."""
        new = replacement if isinstance(replacement, str) else "a function"
        return self._edit(
            "replace",
            f" with {new}",
            lambda draft, site: replacing.replace(draft, site, replacement, attrs, inputs),
            change_outputs,
        )

    def remove(self, keep: int | str | None = None, *, change_outputs: bool = False) -> "Model":
        """Remove each node, and connect its readers to its input, or to the input `keep`."""
        return self._edit(
            "remove", "", lambda draft, site: replacing.remove(draft, site, keep), change_outputs
        )

    def _edit(
        self, verb: str, detail: str, edit: Callable[[Draft, Site], None], change_outputs: bool
    ) -> "Model":
        graph = self.model._version.graph
        if not self._sites:
            ops = [node.op for node in index_of(graph).nodes.values()]
            misspelt = isinstance(self._sought, str) and self._sought not in first_versions()
            hint = did_you_mean(self._sought, ops) if misspelt else ""
            raise EditError(
                f"There is nothing to {verb}: the selection is empty.{hint} The model has "
                f"{tallied(ops, 200)}."
            )
        draft = Draft(graph)
        for site in self._sites:
            with refusing(verb, site):
                edit(draft, site)
        what = tallied(site.root.op for site in self._sites)
        edited = commit(draft, f"{verb} {what}", change_outputs=change_outputs)
        return self.model._edited(edited, f"{verb.capitalize()} {what}{detail}")
