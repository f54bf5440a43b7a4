"""A filter on ROW_NUMBER, RANK or DENSE_RANK is a top-k, however far above it stands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast, get_args

from flowgraph.core.expr import Call, Column, Expr, Literal
from flowgraph.core.specs import Cut, Numbering
from flowgraph.core.types import INTEGER
from flowgraph.plan.keyed import Over, Top
from flowgraph.plan.lowering.bounds import MIRRORED
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Project, Shared, filtered


def selected(node: Node, conditions: Sequence[Expr]) -> Node:
    left = []
    for condition in conditions:
        if (limit := _upper_limit(condition)) and (cut := _cut(node, *limit[:2])):
            node = cut
            if limit[2]:
                continue
        left.append(condition)
    return filtered(node, left)


def _upper_limit(condition: Expr) -> tuple[int, int, bool] | None:
    """A column, the most that it may be, and whether that is all that is asked of a rank."""
    if not isinstance(condition, Call) or condition.name not in MIRRORED:
        return None
    name, (a, b) = condition.name, condition.args
    name, column, limit = (MIRRORED[name], b, a) if isinstance(a, Literal) else (name, a, b)
    if not (isinstance(column, Column) and isinstance(limit, Literal) and limit.type == INTEGER):
        return None
    most = (limit.scalar.as_py() or 0) - (name == "<")
    if name[0] == ">" or not 0 < most < 2**40:
        return None
    return column.index, most, name != "=" or most == 1


def _cut(node: Node, column: int, last: int) -> Node | None:
    if isinstance(node, Shared):
        return _cut(node.inputs[0], column, last)
    if isinstance(node, Project) and isinstance(source := node.exprs[column], Column):
        below = _cut(node.inputs[0], source.index, last)
        return below and replace(node, inputs=(below,))
    if isinstance(node, Over) and not node.along_time and column == len(node.inputs[0].schema):
        function = node.analytics[0].call.function
        if len(node.analytics) == 1 and function in get_args(Numbering):
            cut = Cut(node.partition, node.order, last, 0, cast(Numbering, function), numbered=True)
            return Top(node.inputs, cut, node.window, node.time)
    return None
