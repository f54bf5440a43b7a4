"""UNION, INTERSECT and EXCEPT: the last two count each distinct row on both sides."""

from collections.abc import Sequence
from functools import reduce

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr, Literal
from flowgraph.core.specs import Aggregation
from flowgraph.core.types import INTEGER, NULL
from flowgraph.functions import call, cast, common_type, literal
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Repeat, Union, filtered, projected


def combine(operation: str, sides: Sequence[Node], distinct: bool, by_name: bool) -> Node:
    names, rows = (
        _by_name(sides) if by_name else (sides[0].schema.names, [s.columns for s in sides])
    )
    if len({len(each) for each in rows}) > 1:
        counts = " and ".join(str(len(each)) for each in rows)
        raise PlanError(f"The sides of {operation.upper()} have {counts} columns. Make them equal.")
    types = [
        reduce(common_type, (each.type for each in column)) for column in zip(*rows, strict=True)
    ]
    aligned = [list(map(cast, each, types)) for each in rows]
    node: Node
    if operation == "union":
        node = Union(tuple(map(projected, sides, aligned, [names] * len(sides))))
        return Aggregate((node,), tuple(node.columns), ()) if distinct else node
    tagged = ([*each, literal(place == 0)] for place, each in enumerate(aligned))
    node = Union(tuple(map(projected, sides, tagged, [[*names, "is_left"]] * 2)))
    *keys, is_left = node.columns
    counts_of = (
        Aggregation("count", (), INTEGER, where=is_left, label="left rows"),
        Aggregation("count", (), INTEGER, where=call("not", is_left), label="right rows"),
    )
    node = Aggregate((node,), tuple(keys), counts_of)
    *keys, left, right = node.columns
    if operation == "intersect":
        copies = call("least", left, right)
    else:
        copies = call("-", call("least", left, literal(1)) if distinct else left, right)
    node = filtered(node, [call(">", copies, literal(0))])
    return projected(node if distinct else Repeat((node,), copies), keys, names)


def _by_name(sides: Sequence[Node]) -> tuple[list[str], Sequence[Sequence[Expr]]]:
    names: dict[str, str] = {}
    for name in (name for side in sides for name in side.schema.names):
        names.setdefault(name.casefold(), name)
    columns = ({each.name.casefold(): each for each in side.columns} for side in sides)
    missing = Literal.of(None, NULL)
    return list(names.values()), [[each.get(name, missing) for name in names] for each in columns]
