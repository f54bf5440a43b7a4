"""Aggregates in two stages: first of small groups, and then of those groups' results."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from flowgraph.core.expr import Column, Expr
from flowgraph.core.specs import Aggregation
from flowgraph.core.types import FLOAT, INTEGER
from flowgraph.functions import call, cast, literal
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import projected
from flowgraph.plan.rules.expressions import is_pure_node

_WIDE = pa.decimal128(38, 0)
"""Holds any sum of integers, so that still only a whole group's result can overflow."""


def first_stage(node: Aggregate) -> tuple[Aggregation, ...] | None:
    """What the small groups compute, if all the node's results can be made from such parts."""
    parts = [_parts(each) for each in node.calls]
    if not (parts and all(parts) and is_pure_node(node)):
        return None
    return tuple(dict.fromkeys(each for own in parts for each in own))


def second_stage(
    node: Aggregate, results: Sequence[Column], make: Callable[[tuple[Aggregation, ...]], Aggregate]
) -> Node:
    """The node's rows. `make` groups the first stage's `results` by the node's keys."""
    found = dict(zip(first_stage(node) or (), results, strict=True))
    merges = [[_merge(each, part, found[part]) for part in _parts(each)] for each in node.calls]
    merged = make(tuple(dict.fromkeys(each for own in merges for each in own)))
    width = len(merged.schema) - len(merged.calls)
    columns = dict(zip(merged.calls, merged.columns[width:], strict=True))
    pairs = zip(node.calls, merges, strict=True)
    finished = (_finish(each, [columns[merge] for merge in own], node) for each, own in pairs)
    return projected(merged, [*merged.columns[:width], *finished], node.schema.names)


def _parts(whole: Aggregation) -> list[Aggregation]:
    if whole.distinct:
        return []
    if whole.function in ("count", "extreme"):
        return [whole]
    if whole.function not in ("sum", "avg") or whole.args[0].type not in (INTEGER, FLOAT):
        return []
    [value] = whole.args
    type_ = FLOAT if value.type == FLOAT else _WIDE
    total = replace(whole, function="sum", type=type_, label=f"sum({value})")
    count = replace(whole, function="count", type=INTEGER, label=f"count({value})")
    return [total] if whole.function == "sum" else [total, count]


def _merge(whole: Aggregation, part: Aggregation, result: Column) -> Aggregation:
    function = "sum" if part.function == "count" else part.function
    like = part if whole.function == "avg" else whole
    return replace(like, function=function, args=(result,), where=None)


def _finish(whole: Aggregation, merged: Sequence[Column], node: Aggregate) -> Expr:
    if whole.function == "avg":
        return call("/", *(cast(each, FLOAT) for each in merged))
    may_be_empty = whole.function == "count" and not node.keys and not node.window
    return call("coalesce", merged[0], literal(0)) if may_be_empty else merged[0]
