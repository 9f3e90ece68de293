"""Shows a selection as a table, beside the graph with its nodes marked."""

from collections.abc import Collection, Sequence

from surgery.editing.sites import Site
from surgery.graph.structure import Graph
from surgery.targets.offload import Offload
from surgery.views.listing import node_rows
from surgery.views.markup import Markup, fragment, table, tag
from surgery.views.overview import figure
from surgery.wording import columns

_MOST_ROWS = 200


def _rows(graph: Graph, sites: Sequence[Site], offload: Offload | None) -> list[list[str]]:
    """The first column is the index that selects the node's site."""
    numbered = [(at, node) for at, site in enumerate(sites[:_MOST_ROWS]) for node in site.nodes]
    headings, *rows = node_rows(graph, [node for _, node in numbered], offload, outputs=False)
    numbers = [str(at) if node is sites[at].nodes[0] else "" for at, node in numbered]
    rest = [["…", *[""] * len(headings)]] if len(sites) > _MOST_ROWS else []
    return [["#", *headings], *([n, *row] for n, row in zip(numbers, rows, strict=True)), *rest]


def selection_text(title: str, graph: Graph, sites: Sequence[Site], offload: Offload | None) -> str:
    return f"{title}\n{columns(_rows(graph, sites, offload))}" if sites else title


def selection_html(
    title: str,
    graph: Graph,
    sites: Sequence[Site],
    offload: Offload | None,
    highlighted: Collection[int],
) -> Markup:
    if not sites:
        return fragment(tag("div.card", title))
    headings, *rows = _rows(graph, sites, offload)
    cells = (
        [tag("span.name" if h == "Name" else "span", c) for h, c in zip(headings, row, strict=True)]
        for row in rows
    )
    return fragment(
        tag("div.title", title.rstrip(".")),
        tag(
            "div.columns",
            tag("div.panels.wide", tag("div.card.scroll", table(headings, cells))),
            figure(graph, offload, highlighted, "selected"),
        ),
    )
