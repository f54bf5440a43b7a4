"""The table functions that follow moving things through regions."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from sqlglot import exp

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr
from flowgraph.core.types import BYTES, TEXT
from flowgraph.core.windows import Tumbling
from flowgraph.functions import call, cast
from flowgraph.plan.lowering import events
from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Project, Scan, Upsert, filtered, places_of
from flowgraph.plan.spatial import Crossings, Passes, Visits
from flowgraph.spatial.crossings import REGION, CrossingsSpec, plan_crossings
from flowgraph.spatial.passing import PassesSpec
from flowgraph.spatial.regions import Regions
from flowgraph.spatial.source import GeoSource
from flowgraph.sql import windows
from flowgraph.sql.relation import Relation, column_of, event_time
from flowgraph.sql.scope import Scope

FUNCTIONS = ("crossings", "visits", "occupancy", "flows", "passes")
_OPTIONS = ("key", "region", "lon", "lat", "crs", "max_speed", "dwell", "max_gap")
_GEOMETRY = ("geometry", "geom", "the_geom", "wkb_geometry", "shape", "wkt", "wkb", "geojson")
_ROUTE = ("route", "path", "track", "line", *_GEOMETRY)

Arguments = dict[str, exp.Expr]


def bind(node: exp.Anonymous, scope: Scope, table: Callable[[exp.Expr], Relation]) -> Relation:
    if (name := node.name.lower()) == "passes":
        return _passes(node, scope, table)
    named = ("size", "timezone", *_OPTIONS) if name == "flows" else _OPTIONS
    given = windows.arguments(node, ("pings", "regions", "key"), named, scope)
    if "regions" not in given:
        raise PlanError(f"Write {name}(pings, regions, key => column).")
    pings, regions = table(given.pop("pings")), table(given.pop("regions"))
    region = given.pop("region", None)
    cut: Arguments = {each: given.pop(each) for each in ("size", "timezone") if each in given}
    spec = replace(_spec(pings, _regions(regions), given, scope), measured=name == "visits")
    made: Node = Crossings(_inputs(pings, regions), spec)
    if region is not None:
        made = filtered(made, [_is_region(made, scope.constant(region, "region"))])
    attributes = len(spec.regions.shown) - 1
    if name == "visits":
        made = Visits((made,), spec)
    elif name == "occupancy":
        made = events.occupancy(made, attributes)
    elif name == "flows":
        window = windows.window_of(cut, scope) if cut else None
        assert window is None or isinstance(window, Tumbling)
        made = events.flows(made, attributes, window)
    return Relation(name, made)


def _passes(node: exp.Anonymous, scope: Scope, table: Callable[[exp.Expr], Relation]) -> Relation:
    given = windows.arguments(node, ("routes", "regions", "route"), ("route",), scope)
    if "regions" not in given:
        raise PlanError("Write passes(routes, regions, route => column).")
    routes, regions = table(given["routes"]), table(given["regions"])
    name, rows = routes.name or "The first table", routes.node
    if not rows.grows:
        raise PlanError(f"The rows of {name} can change. Join it on ST_Intersects instead.")
    if "route" not in given:
        route = _geometry(name, rows, _ROUTE)
    elif (route := rows.columns[column_of(routes, given["route"])]).type not in (BYTES, TEXT):
        raise PlanError(f"{route} is no geometry. Name a column of WKT, WKB or GeoJSON.")
    spec = PassesSpec(rows.schema, route, _regions(regions))
    return Relation("passes", Passes(_inputs(routes, regions), spec))


def _inputs(moving: Relation, regions: Relation) -> tuple[Node, ...]:
    """A GeoSet is at hand, and need not be read."""
    return (moving.node,) if _regions(regions).source else (moving.node, regions.node)


def _spec(pings: Relation, regions: Regions, given: Arguments, scope: Scope) -> CrossingsSpec:
    time, in_order_per = event_time(pings), pings.node.in_order_per
    if "key" not in given and len(in_order_per) != 1:
        raise PlanError("crossings needs the column that tells the tracks apart: key => column.")
    key = column_of(pings, given.pop("key")) if "key" in given else in_order_per[0]
    options: dict[str, object] = {} if "crs" in given else {"crs": _crs_of(pings.node)}
    for name, value in given.items():
        if name in ("lon", "lat"):
            options[name] = pings.node.schema.names[column_of(pings, value)]
        elif name in ("max_gap", "dwell"):
            options[name] = timedelta(microseconds=windows.duration(value, name, scope, 0))
        else:
            options[name] = scope.constant(value, name).scalar.as_py()
    return plan_crossings(pings.node.schema, time, key, regions, in_order_per == (key,), options)


def _regions(table: Relation) -> Regions:
    node, name = table.node, table.name or "The second table"
    if isinstance(node, Scan) and isinstance(node.origin.source, GeoSource):
        return Regions.of(node.origin.source)
    keyed, key = node, tuple[int, ...]()
    if isinstance(node, Project) and node.renames_only:  # As it was before it gained a column.
        [keyed] = node.inputs
    if isinstance(keyed, Upsert) and len(keyed.key) == 1:
        key = places_of(node.exprs, keyed.key)[:1] if isinstance(node, Project) else keyed.key
    if not key:
        raise PlanError(
            f"{name} is not a set of regions. Make it a source from GeoJSON, GeoParquet, a "
            "shapefile, a GeoPackage or a GeoDataFrame, or a table with a geometry column and a "
            "primary key of one column."
        )
    if any(origin.crs for origin in node.origins):
        raise PlanError(f"{name} must be in longitude and latitude. Remove its crs.")
    return Regions(node.schema, key, _geometry(name, node, _GEOMETRY))


def _geometry(name: str, node: Node, usual: tuple[str, ...]) -> Column:
    """The column with a usual name, or else the only one of bytes."""
    columns = [each for each in node.columns if each.type in (BYTES, TEXT)]
    by_name = {each.name.casefold(): each for each in columns}
    binary = [each for each in columns if each.type == BYTES]
    for found in (*filter(None, map(by_name.get, usual)), *(binary if len(binary) == 1 else ())):
        return found
    raise PlanError(f"{name} has no geometry. Give it a column of text or bytes called geometry.")


def _is_region(node: Node, wanted: Expr) -> Expr:
    ids = node.columns[REGION]
    return call("=", ids, cast(wanted, ids.type))


def _crs_of(pings: Node) -> str | None:
    """That of the source, unless the positions may have been computed since."""
    nodes = list(walk([pings], by_clock=True))
    found = {each.origin.crs for each in nodes if isinstance(each, Scan)}
    computed = any(isinstance(each, Project) and not each.renames_only for each in nodes)
    if len(found) > 1 or (computed and found != {None}):
        raise PlanError("Say in which system these pings' positions are: crs => 'EPSG:4326'.")
    return found.pop()
