"""What can stand in FROM: a name, a subquery, or a function that gives a table."""

from dataclasses import replace

from sqlglot import exp

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.windows import INSTANT
from flowgraph.plan.graph import Query
from flowgraph.plan.lowering.select import to_query
from flowgraph.plan.node import listed
from flowgraph.sql import geofencing, windows
from flowgraph.sql.context import Context
from flowgraph.sql.relation import Relation, column_of, event_time
from flowgraph.sql.scope import Scope

_FUNCTIONS = ("stream", *geofencing.FUNCTIONS, *windows.FLINK)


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
        return replace(rows, window=window, time=event_time(rows))
    if name in geofencing.FUNCTIONS:
        return geofencing.bind(node, scope, lambda table: _plain(table, scope.context))
    if name not in windows.FLINK:
        raise PlanError(f"There is no table function {name}. {suggest(name, _FUNCTIONS)}")
    lengths, given = windows.FLINK[name], node.expressions
    if len(given) < 2 + len(lengths) or (given[2 + len(lengths) :] and name != "session"):
        raise PlanError(f"Write {name.upper()}(TABLE t, DESCRIPTOR(ts), {listed(lengths)}).")
    rows = _plain(given[0], scope.context)
    window = windows.window_of(dict(zip(lengths, given[2:], strict=False)), scope)
    time, *keys = (column_of(rows, each) for each in (given[1], *given[2 + len(lengths) :]))
    if time != event_time(rows) and time not in rows.node.times:
        wanted, actual = (rows.node.schema.names[each] for each in (time, event_time(rows)))
        raise PlanError(
            f"The event time of {rows.name} is {actual}, not {wanted}. To change that, give its "
            f"source time={wanted}, or WATERMARK FOR {wanted}."
        )
    return replace(rows, window=window, time=time, scoped=False, keys=tuple(keys))


def _plain(node: exp.Expr, context: Context) -> Relation:
    if (rows := relation(node, context)).window not in (None, INSTANT):
        raise context.error(node, "A window cannot be used here. Put its query in a view.")
    return rows
