"""Shows what differs between two models."""

from surgery.editing.diffing import Diff
from surgery.views.markup import Markup, table, tag

_MOST_ROWS = 100


def diff_card(diff: Diff) -> Markup:
    nodes = [("removed", node, "") for node in diff.removed] + [
        ("added", n, "") for n in diff.added
    ]
    nodes += [("changed", node, "; ".join(node.differences)) for node in diff.changed]
    rows = [
        (verb, node.op, tag("span.name", node.name or node.outputs[0]), detail)
        for verb, node, detail in nodes[:_MOST_ROWS]
    ]
    rows += [
        (
            "changed",
            "weight",
            tag("span.name", weight.name),
            f"{weight.before.type} → {weight.after.type}"
            if weight.before.type != weight.after.type
            else "other values",
        )
        for weight in diff.weights[:_MOST_ROWS]
    ]
    more = max(len(nodes), len(diff.weights)) > _MOST_ROWS
    return tag(
        "div.card.scroll",
        tag("div.heading", str(diff)),
        table(["", "What", "Name", "How"], rows) if rows else None,
        tag("div.faint", f"Only the first {_MOST_ROWS} nodes and weights are listed.")
        if more
        else None,
    )
