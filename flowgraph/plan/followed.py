"""Which sets of regions are read as plain tables, and which are only followed."""

from collections.abc import Iterable

from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Scan
from flowgraph.plan.spatial import SpatialJoin
from flowgraph.spatial.source import GeoSource


def tell_followed(ends: Iterable[Node]) -> None:
    """`ends` are all the queries. A set that is only followed may have been edited between runs."""
    waiting = list(read := set(ends))
    for node in waiting:
        follows = isinstance(node, SpatialJoin) and node.spec.regions.source and node.spec
        inputs = {node.inputs[1 - follows.side]} if follows else set(node.inputs)
        waiting += inputs - read
        read |= inputs
    plain = {node.origin.source for node in read if isinstance(node, Scan)}
    for node in walk(waiting):
        if isinstance(node, Scan) and isinstance(source := node.origin.source, GeoSource):
            source.is_only_followed = source not in plain
