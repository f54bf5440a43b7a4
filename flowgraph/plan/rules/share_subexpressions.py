"""A part that a node's expressions have in common is computed once, by a projection below."""

from collections import Counter
from dataclasses import replace

from flowgraph.core.expr import Expr
from flowgraph.core.types import TIMESTAMP
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Project, extended
from flowgraph.plan.rules.expressions import exprs_of, is_pure, with_exprs
from flowgraph.plan.rules.rewriting import everywhere


@everywhere
def share_subexpressions(node: Node) -> Node:
    """`min(lower(s)), max(lower(s))` becomes `min(x), max(x)` of `lower(s) AS x`."""
    if not isinstance(node, Project | Aggregate):
        return node
    seen, waiting = Counter[Expr](), list(exprs_of(node))
    for expr in waiting:
        seen[expr] += 1
        waiting += expr.children if seen[expr] == 1 else ()
    # Times stay in sight, for a node's watermark is told from its expressions.
    repeated = (each for each, count in seen.items() if count > 1 and each.children)
    if not (common := [each for each in repeated if is_pure(each) and each.type != TIMESTAMP]):
        return node
    wider, places = extended(node.inputs[0], common)
    found = dict[Expr, Expr](zip(common, map(wider.columns.__getitem__, places), strict=True))
    return replace(with_exprs(node, lambda each: each.rewrite(found.get)), inputs=(wider,))
