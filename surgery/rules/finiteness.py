"""Some rewrites multiply by zero, or pool, what the old node dropped or passed on as it was."""

import numpy as np

from surgery.editing.building import Builder, Value
from surgery.graph.types import is_float
from surgery.rules.rule import need

_UNBOUNDED = {"Acosh", "Atanh", "Exp", "IsInf", "IsNaN", "Log", "Pow", "Reciprocal", "Sqrt", "Tan"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def need_finite(builder: Builder, x: Value, trusts_inputs: bool = True) -> None:
    """Decline if a tensor may hold infinity or NaN by design, as masked attention scores do.

    The search ends at layers with weights, through which no working model passes those.
    """
    index, pending, seen = builder.draft.index, [x.tensor], {x.tensor}
    while pending:
        node = index.producer.get(tensor := pending.pop())
        if weight := index.constant(tensor):
            need(not is_float(weight.type.dtype) or np.isfinite(weight.array()).all())
        elif node and not (node.op in _LAYERS and node.reads[1] in index.fixed):
            need(node.op not in _UNBOUNDED and (node.op != "Div" or node.reads[1] in index.fixed))
            fill = node.get("value") if node.op == "ConstantOfShape" else None
            need(fill is None or np.isfinite(fill.array()).all())
            pending += set(node.reads) - seen
            seen.update(node.reads)
        elif not node:
            need(trusts_inputs or not is_float(builder.draft.fact(tensor).type.dtype))
