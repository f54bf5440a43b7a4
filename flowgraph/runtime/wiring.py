"""Which tasks a source's steps reach, and how sources bear on one another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from flowgraph.plan.graph import Graph
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Over
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.rowwise import Project, Scan, Union
from flowgraph.plan.spatial import Crossings, Fenced, SpatialJoin
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.sequencer import Route
from flowgraph.runtime.station import Station
from flowgraph.spatial.crossings import CrossingsSpec
from flowgraph.spatial.regions import Regions


def route(starts: Sequence[Outlet], stations: Sequence[Station]) -> Route:
    """`stations` come after those that they read."""
    reached, stops = set(starts), []
    for station in stations:
        if ports := [port for port, each in enumerate(station.inputs) if each in reached]:
            reached.update([station.outlet], station.reaches)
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


def loads(table: Node) -> bool:
    """Whether there is a moment at which a looked-up table is whole."""
    return all(each.finite or (each.source and each.source.loads_first) for each in table.origins)


def needs_end(graph: Graph, origin: Origin) -> bool:
    """Whether some query gives nothing until a finite source has ended."""
    tables = [table for table, _ in look_ups(graph)]
    sorts = [each for each in graph.nodes if isinstance(each, Over) and not each.grows]
    is_unclocked = origin in graph.ordered and origin.lateness is None
    return is_unclocked or any(origin in each.origins for each in (*tables, *sorts))


def serve(intake: Intake, graph: Graph) -> None:
    """Tell an intake what the queries need of its rows: as pings, as regions, and in time."""
    fenced = [each for each in graph.nodes if isinstance(each, Fenced)]
    pings = (each for each in fenced if isinstance(each, Crossings))
    specs = filter(None, (_at_source(n) for n in pings if intake.origin in n.inputs[0].origins))
    tracked = list({(spec.key, spec.position, spec.crs): spec for spec in specs}.values())
    fences = (each for each in fenced if any(intake.origin in t.origins for t in each.inputs[1:]))
    checks = [each.spec.regions.bad_rows for each in fences]
    intake.serve(intake.origin in graph.ordered, tracked, checks)


def _at_source(node: Crossings) -> CrossingsSpec | None:
    """Its spec in the columns of the source, if it reads that as it is or as it once was."""
    rows, spec = node.inputs[0], node.spec
    if not (isinstance(rows, Project) and rows.renames_only):
        return spec if isinstance(rows, Scan) else None
    scan, places = rows.inputs[0], tuple(min(each.reads()) for each in rows.exprs)
    if not (isinstance(scan, Scan) and places in scan.earlier):
        return None
    time, key, lon, lat = (places[each] for each in (spec.time, spec.key, *spec.position))
    return replace(spec, pings=scan.schema, time=time, key=key, position=(lon, lat))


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
