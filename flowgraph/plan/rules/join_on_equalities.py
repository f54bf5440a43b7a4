"""An equality of a join's two sides is a key of its hash table, wherever it was written."""

from dataclasses import replace

from flowgraph.functions.logic import conjuncts
from flowgraph.plan.joining import Join
from flowgraph.plan.lowering.join import across
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter, filtered
from flowgraph.plan.rules.expressions import all_of, is_pure, is_pure_node
from flowgraph.plan.rules.rewriting import everywhere


@everywhere
def join_on_equalities(node: Node) -> Node:
    """Filter(a.k = b.k, cross join) becomes a join on k."""
    join, above = (node.inputs[0], node.conditions) if isinstance(node, Filter) else (node, ())
    if type(join) is not Join or join.match.kind != "inner" or join.match.nulls_match:
        return node
    match, width = join.match, len(join.inputs[0].schema)
    residual = conjuncts(match.residual) if match.residual else []
    tests = ((each, across(each, width)) for each in (*residual, *above) if is_pure(each))
    keys = {each: sides[1:] for each, sides in tests if sides and sides[0] == "="}
    if not keys or not is_pure_node(join):
        return node
    match = replace(
        match,
        left_keys=(*match.left_keys, *(left for left, _ in keys.values())),
        right_keys=(*match.right_keys, *(right for _, right in keys.values())),
        residual=all_of([each for each in residual if each not in keys]),
    )
    return filtered(replace(join, match=match), [each for each in above if each not in keys])
