"""`load`: makes a `Model` of whatever form the user has."""

import os
from pathlib import Path
from typing import Any

from onnx import ModelProto

from surgery.errors import LoadError
from surgery.graph.lineage import Version
from surgery.graph.loading import load_graph
from surgery.model import Model
from surgery.targets.choosing import TargetLike


def load(source: Any, *, target: TargetLike | None = None, samples: Any = None) -> Model:
    """Load a path, bytes, an `onnx.ModelProto` or a graphsurgeon `Graph`, which stays as is."""
    if isinstance(source, str | os.PathLike | bytes | ModelProto):
        graph = load_graph(source)
    elif any(kind.__module__ == "onnx_graphsurgeon.ir.graph" for kind in type(source).__mro__):
        from surgery.editing.bridge import from_graphsurgeon  # Slow to import, and seldom needed.

        graph = from_graphsurgeon(source)
    else:
        raise LoadError(
            f"Cannot load a {type(source).__name__}. Give a path, bytes, an onnx.ModelProto or a "
            "graphsurgeon Graph."
        )
    name = Path(source).name if isinstance(source, str | os.PathLike) else "model"
    return Model(Version(graph), name).using(target=target, samples=samples)
