"""Which sets of regions are read as plain tables, and which are only followed."""

from flowgraph.plan.graph import Graph
from flowgraph.plan.rowwise import Scan
from flowgraph.plan.spatial import SpatialJoin
from flowgraph.spatial.source import GeoSource


def tell_followed(graph: Graph) -> None:
    """Call before sources seek: a set that is only followed may have been edited between runs."""
    waiting = list(read := set(graph.ends.values()))
    for node in waiting:
        follows = isinstance(node, SpatialJoin) and node.spec.regions.source and node.spec
        inputs = {node.inputs[1 - follows.side]} if follows else set(node.inputs)
        waiting += inputs - read
        read |= inputs
    plain = {node.origin.source for node in read if isinstance(node, Scan)}
    for node in graph.nodes:
        if isinstance(node, Scan) and isinstance(source := node.origin.source, GeoSource):
            source.is_only_followed = source not in plain
