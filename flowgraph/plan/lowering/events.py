"""The tables that are made from the events of `crossings`."""

from collections.abc import Sequence

from flowgraph.core.expr import Expr
from flowgraph.core.names import distinct_names
from flowgraph.core.order import SortKey
from flowgraph.core.specs import Aggregation
from flowgraph.core.types import INTEGER
from flowgraph.core.windows import Tumbling
from flowgraph.functions import call, literal
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Upsert, filtered, projected
from flowgraph.plan.spatial import Presence
from flowgraph.spatial.crossings import EVENT, KEY, REGION, TIME

_COUNTED = {"inflow": "enter", "outflow": "exit", "touches": "touch"}


def flows(events: Node, attributes: int, window: Tumbling | None) -> Node:
    """For each region, and each window if there are any, how often its border was met."""
    columns = events.columns
    event, time, region = columns[EVENT], columns[TIME], columns[REGION]
    newest = (  # A region that is replaced may get other attributes, and still has one row.
        Aggregation("arg", (each, time), each.type, order=(SortKey(1, True),), label=each.name)
        for each in columns[REGION + 1 : REGION + 1 + attributes]
    )
    counts = (
        Aggregation("count", (event,), INTEGER, where=call("=", event, literal(kind)), label=name)
        for name, kind in _COUNTED.items()
    )
    counted = filtered(events, [call("in", event, *map(literal, _COUNTED.values()))])
    node = Aggregate((counted,), (region,), (*newest, *counts), window, time if window else None)
    exprs: list[Expr] = [*node.columns, call("-", *node.columns[-3:-1])]
    names = [*node.schema.names[bool(window) :], "net"]
    if window:
        exprs.insert(1, window.end(exprs[0]))
        names = ["window_start", "window_end", *names]
    return _named(node, exprs, names)


def occupancy(events: Node, attributes: int) -> Node:
    """A row for each key and each region that it is in."""
    node = Upsert((Presence((events,)),), (KEY, REGION))
    columns = node.columns
    exprs = [columns[KEY], *columns[REGION : REGION + 1 + attributes]]
    return _named(node, [*exprs, columns[TIME]], [*(each.name for each in exprs), "since"])


def _named(node: Node, exprs: Sequence[Expr], names: Sequence[str]) -> Node:
    return projected(node, exprs, distinct_names(names))
