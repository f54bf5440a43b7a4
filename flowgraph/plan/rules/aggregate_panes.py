"""Hopping windows are put together from panes, which windows of other lengths then share."""

from dataclasses import replace

from flowgraph.core.windows import Hopping, Tumbling
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rules.rewriting import everywhere
from flowgraph.plan.rules.stages import first_stage, second_stage


@everywhere
def aggregate_panes(node: Node) -> Node:
    """A sum over 5 minutes, every minute, becomes the sum of five sums over 1 minute."""
    if not (isinstance(node, Aggregate) and isinstance(window := node.window, Hopping)):
        return node
    pane, [source] = Tumbling(window.slide), node.inputs
    has_panes = isinstance(source, Aggregate) and source.window == pane
    if has_panes or window.size % window.slide or not (calls := first_stage(node)):
        return node
    panes = replace(node, calls=calls, window=pane)
    start, *keys = panes.columns[: -len(calls)]
    return second_stage(
        node,
        panes.columns[-len(calls) :],
        lambda merges: Aggregate((panes,), tuple(keys), merges, window, start),
    )
