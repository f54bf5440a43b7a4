"""An estimate for every operator of a graph, to set beside what it really gave."""

from flowgraph.plan.cost.arranged import Arranged
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node


def estimates(graph: Graph, statistics: Statistics) -> dict[Node, int]:
    """Those that rest on a source of unknown size are left out."""
    found = {node: statistics.rows(node) for node in graph.nodes if not statistics.is_guessed(node)}
    for top in graph.nodes:
        if isinstance(top, Arranged) and (region := top.region):
            if len(region.inputs) == 2 or any(map(statistics.is_guessed, region.inputs)):
                continue
            for path, left, right in top.joins():  # The very figures by which it was chosen.
                after_filters = path[any(each.kind == "filter" for each in path) * -1 :]
                found |= dict.fromkeys(after_filters, statistics.joined(region, left | right))
    return {node: round(rows) for node, rows in found.items()}
