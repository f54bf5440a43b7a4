"""Which tasks a source's steps reach, and how sources bear on one another."""

from collections.abc import Iterator, Sequence

from flowgraph.plan.graph import Graph
from flowgraph.plan.joining import Join
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.rowwise import Scan, Union
from flowgraph.plan.spatial import Crossings, Fenced, SpatialJoin
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.sequencer import Route
from flowgraph.runtime.station import Station
from flowgraph.spatial.crossings import CrossingsSpec
from flowgraph.spatial.regions import Regions


def route(starts: Sequence[Outlet], stations: Sequence[Station]) -> Route:
    """`stations` come after those that they read."""
    reached, stops = set(starts), []
    for station in stations:
        if ports := [port for port, each in enumerate(station.inputs) if each in reached]:
            reached.add(station.outlet)
            stops.append((station, ports))
    return Route(stops)


def look_ups(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each table that is looked up, with the stream that does so."""
    for node in graph.nodes:
        if isinstance(node, Join) and (side := node.match.table) is not None:
            yield node.inputs[side], node.inputs[1 - side]
        elif isinstance(node, Fenced) and len(node.inputs) > 1:
            yield node.inputs[1], node.inputs[0]


def regions(node: Node) -> Regions | None:
    return node.spec.regions if isinstance(node, Fenced | SpatialJoin) else None


def fenced(graph: Graph) -> Iterator[tuple[Origin, Regions]]:
    """Each keyed origin whose rows are the regions of crossings or passes."""
    for node in graph.nodes:
        if isinstance(node, Fenced) and len(node.inputs) > 1:
            yield from ((origin, node.spec.regions) for origin in node.inputs[1].origins)


def partners(graph: Graph) -> Iterator[tuple[Origin, Origin]]:
    """Pairs of origins whose rows an operator holds until the time of both has passed."""
    for node in graph.nodes:
        banded = isinstance(node, Join) and node.match.band is not None
        if len(node.clocks) > 1 and (banded or node.waits_for or isinstance(node, Union)):
            clocked = [
                each.origin
                for each in walk([node], by_clock=True)
                if isinstance(each, Scan)
                and (each.origin in graph.ordered or (banded and each.origin.lateness is not None))
            ]
            yield from ((a, b) for a in clocked for b in clocked if a is not b)


def tracked(graph: Graph, scan: Scan) -> list[CrossingsSpec]:
    """The crossings that take the origin's rows as they are, one for each way of reading them."""
    specs = (n.spec for n in graph.nodes if isinstance(n, Crossings) and n.inputs[0] is scan)
    return list({(spec.key, spec.position, spec.crs): spec for spec in specs}.values())
