"""What rules need to know about expressions, and to do with them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from flowgraph.core.expr import Expr
from flowgraph.core.specs import Aggregation
from flowgraph.functions import call
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.python import calls_python, parts_of
from flowgraph.plan.rowwise import Filter, Project

Change = Callable[[Expr], Expr]
Places = Sequence[Expr] | Mapping[int, Expr]
"""What stands for each column, by its number."""

MOST_PARTS = 100
"""No rule makes an expression larger than this by putting one into another."""


def is_pure(expr: Expr) -> bool:
    """Whether nobody can tell on which rows it is evaluated."""
    return not expr.can_fail and not expr.calls_python


def is_pure_node(node: Node) -> bool:
    fails = any(isinstance(each, Expr) and each.can_fail for each in parts_of(node))
    return not fails and not calls_python(node)


def inlined(exprs: Iterable[Expr], places: Places) -> tuple[Expr, ...]:
    return tuple(each.substitute(lambda column: places[column.index]) for each in exprs)


def standard_order(expr: Expr) -> tuple[list[int], str]:
    return sorted(expr.reads()), str(expr)


def all_of(conditions: Sequence[Expr]) -> Expr | None:
    return call("and", *conditions) if conditions else None


def operands(each: Aggregation) -> tuple[Expr, ...]:
    return *each.args, *filter(None, [each.where])


def with_exprs(node: Node, change: Change) -> Node:
    """A filter, projection or aggregate with each expression changed; a join with its residual."""
    changed = node
    match node:
        case Filter():
            changed = replace(node, conditions=tuple(map(change, node.conditions)))
        case Project():
            changed = replace(node, exprs=tuple(map(change, node.exprs)))
        case Aggregate():
            calls = tuple(
                replace(e, args=tuple(map(change, e.args)), where=e.where and change(e.where))
                for e in node.calls
            )
            keys, time = tuple(map(change, node.keys)), node.time and change(node.time)
            changed = replace(node, keys=keys, calls=calls, time=time)
        case Join() if type(node) is Join and node.match.residual:
            changed = replace(node, match=replace(node.match, residual=change(node.match.residual)))
    return node if changed is node or changed.signature() == node.signature() else changed


def exprs_of(node: Project | Aggregate) -> tuple[Expr, ...]:
    if isinstance(node, Project):
        return node.exprs
    of_calls = (each for own in node.calls for each in operands(own))
    return *node.keys, *of_calls, *filter(None, [node.time])


def reading(node: Node, source: Node, places: Places) -> Node:
    """The node on another input, where `places` has its old input's columns."""
    moved = with_exprs(node, lambda each: inlined([each], places)[0])
    return replace(moved, inputs=(source,))


def from_leaves(expr: Expr, change: Change) -> Expr:
    """Change each pure part, after its own parts."""
    children = [from_leaves(each, change) for each in expr.children]
    if any(new is not old for new, old in zip(children, expr.children, strict=True)):
        expr = expr.with_children(children)
    return change(expr) if children and is_pure(expr) else expr
