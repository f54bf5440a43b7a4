"""Work out what reads no column. Binding has done so once; moving expressions makes more."""

from flowgraph.core.expr import Call, Expr, Literal
from flowgraph.functions import call, literal
from flowgraph.functions.kernels import folded
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter, filtered
from flowgraph.plan.rules.expressions import from_leaves, with_exprs
from flowgraph.plan.rules.rewriting import everywhere

_TRUE = literal(True)


@everywhere
def fold_constants(node: Node) -> Node:
    """`'a' = 'a' AND x > 1` becomes `x > 1`."""
    if isinstance(node, Filter) and _TRUE in node.conditions:
        return filtered(node.inputs[0], [each for each in node.conditions if each != _TRUE])
    return with_exprs(node, lambda each: from_leaves(each, _folded))


def _folded(expr: Expr) -> Expr:
    assert isinstance(expr, Call)
    if expr.name in ("and", "or") and any(isinstance(each, Literal) for each in expr.args):
        return call(expr.name, *expr.args)
    return folded(expr)
