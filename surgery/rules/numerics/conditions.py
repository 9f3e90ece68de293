"""What rules require of the numbers around a site, for `Rule.provided`. Each declines with why."""

import math

from surgery.editing.sites import Site
from surgery.graph.analysis import analysis_of
from surgery.graph.structure import Graph, Tensor
from surgery.graph.types import dtype_name
from surgery.rules.numerics.bounds import Scale, scale_of
from surgery.rules.numerics.estimates import bounds_of, estimate_of
from surgery.rules.numerics.gains import gain_after
from surgery.rules.rule import need


def _scale(graph: Graph, tensor: Tensor) -> Scale:
    return scale_of(dtype_name(analysis_of(graph).type(tensor).dtype))


def first_input(site: Site) -> Tensor:
    return next(filter(None, site.inputs))


def need_finite(graph: Graph, tensor: Tensor, *, everywhere: bool = False) -> None:
    """A node that drops elements may be what drops the spoilt ones, so it needs `everywhere`."""
    estimate = estimate_of(graph, tensor)
    is_finite = estimate.bounds.is_finite and not (everywhere and estimate.may_be_spoilt)
    need(is_finite, f"{tensor.name!r} may hold infinity or NaN, which it would not leave as it is.")


def need_no_infinity(graph: Graph, tensor: Tensor, *, below: bool, above: bool) -> None:
    bounds = bounds_of(graph, tensor)
    reaches = (below and bounds.low == -math.inf) or (above and bounds.high == math.inf)
    need(not reaches, f"{tensor.name!r} may hold infinity, which it would not leave as it is.")


def finite_inputs(graph: Graph, site: Site) -> None:
    """For a rule that multiplies by zero, or pools, what the old node passed on as it was."""
    for tensor in filter(None, site.inputs):
        need_finite(graph, tensor)


def finite_input_everywhere(graph: Graph, site: Site) -> None:
    """For a rule that multiplies by zero what the old node dropped."""
    need_finite(graph, first_input(site), everywhere=True)


def finite_input_to_max(graph: Graph, site: Site) -> None:
    """Pools and reductions that take the largest differ over NaN and over minus infinity."""
    if "Max" in site.root.op:
        finite_inputs(graph, site)


def no_nan_to_rank(graph: Graph, site: Site) -> None:
    """The largest of some numbers and a NaN depends on the order and on the runtime's kernel."""
    if any(word in site.root.op for word in ("Max", "Min", "TopK")):
        tensor = first_input(site)
        need(not bounds_of(graph, tensor).nan, f"{tensor.name!r} may hold NaN, which has no rank.")


def no_huge_input(graph: Graph, site: Site) -> None:
    """For a rule whose steps overflow before the result does."""
    tensor = first_input(site)
    is_moderate = bounds_of(graph, tensor).magnitude < _scale(graph, tensor).huge
    need(is_moderate, f"{tensor.name!r} may hold a huge number, which would overflow.")


def _need_small_gain(graph: Graph, site: Site, sporadic: bool) -> None:
    for result in filter(None, site.outputs):
        need(
            gain_after(graph, result, sporadic=sporadic) <= _scale(graph, result).tolerated_gain,
            f"it would round small values of {result.name!r}, and later nodes magnify that.",
        )


def small_results_unneeded(graph: Graph, site: Site) -> None:
    """For a rule that gets small results as a difference of large ones, and so loses them all."""
    _need_small_gain(graph, site, sporadic=False)


def zeros_unneeded(graph: Graph, site: Site) -> None:
    """For a rule that may give zero for the odd tiny result, or the reverse, at a kink or limit."""
    _need_small_gain(graph, site, sporadic=True)
