"""A projection becomes part of the projection or aggregate that reads it."""

from collections import Counter

from flowgraph.core.expr import Column
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Project
from flowgraph.plan.rules.expressions import MOST_PARTS, exprs_of, is_pure, reading
from flowgraph.plan.rules.rewriting import everywhere


@everywhere
def fuse_projections(node: Node) -> Node:
    """`sum(y)` of `x * 2.0 AS y` becomes `sum(x * 2.0)`. Nothing is computed twice for it."""
    if not (isinstance(node, Project | Aggregate) and isinstance(below := node.inputs[0], Project)):
        return node
    if not below.renames_only:
        exprs = exprs_of(node)
        uses = Counter(e.index for expr in exprs for e in expr.walk() if isinstance(e, Column))
        repeats = any(below.exprs[at].children for at, count in uses.items() if count > 1)
        size = max((e.size for e in exprs), default=0) + max(e.size for e in below.exprs)
        if repeats or size > MOST_PARTS or not all(map(is_pure, below.exprs)):
            return node
        time = node.time if isinstance(node, Aggregate) else None
        if time and not all(isinstance(below.exprs[at], Column) for at in time.reads()):
            return node
    return reading(node, below.inputs[0], below.exprs)
