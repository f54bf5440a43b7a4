"""What can stand in FROM: a name, a subquery, or a function that gives a table."""

from dataclasses import dataclass, replace
from datetime import timedelta

from sqlglot import exp

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.windows import INSTANT, Window
from flowgraph.plan.graph import Query
from flowgraph.plan.joining import Crossings
from flowgraph.plan.lowering.select import to_query
from flowgraph.plan.node import Node, listed, walk
from flowgraph.plan.rowwise import Project, Scan
from flowgraph.spatial.crossings import plan_crossings
from flowgraph.spatial.source import GeoSource
from flowgraph.sql import windows
from flowgraph.sql.context import Context
from flowgraph.sql.scope import Scope

_FUNCTIONS = ("stream", "crossings", *windows.FLINK)
_CROSSINGS = ("key", "lon", "lat", "crs", "max_speed", "dwell", "max_gap")


@dataclass(frozen=True)
class Relation:
    name: str
    node: Node
    window: Window | None = None
    time: int = 0
    scoped: bool = True
    keys: tuple[int, ...] = ()


def relation(node: exp.Expr, context: Context) -> Relation:
    with context.at(node):
        if isinstance(node, exp.Table):
            context.only(node, ("this", "alias", "joins"))
            return relation(node.this, context)
        if isinstance(node, exp.Identifier) or (isinstance(node, exp.Column) and not node.table):
            found = context.ctes.get(node.name.casefold()) or context.catalog.get(node.name)
            return Relation(node.name, found.output)
        if isinstance(node, exp.Query | exp.Values):
            return Relation("", subquery("", node, context).output)
        if isinstance(node, exp.Anonymous):
            return _function(node, Scope(context))
        raise PlanError(
            f"{node.sql('duckdb')[:60]} is not supported in FROM. Name a source or a view."
        )


def subquery(name: str, node: exp.Expr, context: Context) -> Query:
    block = context.block(node)
    with context.at(node):
        return to_query(name, block)


def _function(node: exp.Anonymous, scope: Scope) -> Relation:
    name = node.name.lower()
    if name == "stream":
        table, window = windows.stream_arguments(node, scope)
        rows = _plain(table, scope.context)
        return replace(rows, window=window, time=_event_time(rows))
    if name == "crossings":
        return _crossings(node, scope)
    if name not in windows.FLINK:
        raise PlanError(f"There is no table function {name}. {suggest(name, _FUNCTIONS)}")
    lengths, given = windows.FLINK[name], node.expressions
    if len(given) < 2 + len(lengths) or (given[2 + len(lengths) :] and name != "session"):
        raise PlanError(f"Write {name.upper()}(TABLE t, DESCRIPTOR(ts), {listed(lengths)}).")
    rows = _plain(given[0], scope.context)
    window = windows.window_of(dict(zip(lengths, given[2:], strict=False)), scope)
    time, *keys = (_column(rows, each) for each in (given[1], *given[2 + len(lengths) :]))
    if time != _event_time(rows) and time not in rows.node.times:
        wanted, actual = (rows.node.schema.names[each] for each in (time, _event_time(rows)))
        raise PlanError(
            f"The event time of {rows.name} is {actual}, not {wanted}. To change that, give its "
            f"source time={wanted}, or WATERMARK FOR {wanted}."
        )
    return replace(rows, window=window, time=time, scoped=False, keys=tuple(keys))


def _plain(node: exp.Expr, context: Context) -> Relation:
    if (rows := relation(node, context)).window not in (None, INSTANT):
        raise context.error(node, "A window cannot be used here. Put its query in a view.")
    return rows


def _event_time(rows: Relation) -> int:
    node, name = rows.node, rows.name or "This subquery"
    if not node.grows:
        raise PlanError(
            f"{name} is no stream, since its rows can change. Query it without stream(...), or "
            "make it from windows."
        )
    if not node.times:
        stamps = [each.name for each in node.schema if each.type == TIMESTAMP]
        fix = "Have it select the event time of a stream, and join only streams or look-ups."
        if isinstance(node, Scan):
            fix = f"Name the column with time=, as in time={(stamps or ['column'])[0]}."
        raise PlanError(f"{name} has no event time. {fix}")
    return node.times[0]


def _column(rows: Relation, node: exp.Expr) -> int:
    names = rows.node.schema.names
    if not isinstance(node, exp.Column | exp.Literal | exp.Identifier):
        raise PlanError(f"{node.sql('duckdb')[:60]} must be a column. Compute it in a view first.")
    for index, name in enumerate(names):
        if name.casefold() == node.name.casefold():
            return index
    raise PlanError(f"{rows.name} has no column {node.name}. {suggest(node.name, names)}")


def _crs_of(pings: Node) -> str | None:
    """That of the source, unless the positions may have been computed since."""
    nodes = list(walk([pings], by_clock=True))
    found = {each.origin.crs for each in nodes if isinstance(each, Scan)}
    computed = any(isinstance(each, Project) and not each.renames_only for each in nodes)
    if len(found) > 1 or (computed and found != {None}):
        raise PlanError("Say in which system these pings' positions are: crs => 'EPSG:4326'.")
    return found.pop()


def _crossings(node: exp.Anonymous, scope: Scope) -> Relation:
    given = windows.arguments(node, ("pings", "regions", "key"), _CROSSINGS, scope)
    if "regions" not in given:
        raise PlanError("Write crossings(pings, regions, key => column).")
    pings, regions = (_plain(given.pop(each), scope.context) for each in ("pings", "regions"))
    source = regions.node.origin.source if isinstance(regions.node, Scan) else None
    if not isinstance(source, GeoSource):
        raise PlanError(
            f"{regions.name or 'The second table'} is not a set of regions. Make it a source from "
            "GeoJSON, GeoParquet, a shapefile, a GeoPackage or a GeoDataFrame."
        )
    time, in_order_per = _event_time(pings), pings.node.in_order_per
    if "key" not in given and len(in_order_per) != 1:
        raise PlanError("crossings needs the column that tells the tracks apart: key => column.")
    key = _column(pings, given.pop("key")) if "key" in given else in_order_per[0]
    options: dict[str, object] = {} if "crs" in given else {"crs": _crs_of(pings.node)}
    for name, value in given.items():
        if name in ("lon", "lat"):
            options[name] = pings.node.schema.names[_column(pings, value)]
        elif name in ("max_gap", "dwell"):
            options[name] = timedelta(microseconds=windows.duration(value, name, scope, 0))
        else:
            options[name] = scope.constant(value, name).scalar.as_py()
    in_order = in_order_per == (key,)
    spec = plan_crossings(pings.node.schema, time, key, source.geoset, in_order, options)
    return Relation("crossings", Crossings((pings.node,), spec))
