"""Keys and aggregates in one order, so that the order in which they are written is of no matter."""

from dataclasses import replace

from flowgraph.core.specs import Aggregation
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import projected
from flowgraph.plan.rules.expressions import is_pure_node, operands, standard_order
from flowgraph.plan.rules.rewriting import everywhere


@everywhere
def order_keys(node: Node) -> Node:
    """`GROUP BY b, a` becomes `GROUP BY a, b`, under a projection that swaps them back."""
    if isinstance(node, Aggregate):
        keys = tuple(sorted(dict.fromkeys(node.keys), key=standard_order))
        calls = tuple(sorted(dict.fromkeys(node.calls), key=_place))
        if (keys, calls) != (node.keys, node.calls) and is_pure_node(node):
            ordered = replace(node, keys=keys, calls=calls)
            edges, results = ordered.columns[: node.first_key], ordered.columns[node.first_key :]
            found = dict(zip((*keys, *calls), results, strict=True))
            written = (found[each] for each in (*node.keys, *node.calls))
            return projected(ordered, [*edges, *written], node.schema.names)
    if type(node) is Join:
        pairs = list(zip(node.match.left_keys, node.match.right_keys, strict=True))
        in_order = sorted(set(pairs), key=lambda pair: list(map(standard_order, pair)))
        if in_order != pairs and is_pure_node(node):
            left, right = zip(*in_order, strict=True)
            return replace(node, match=replace(node.match, left_keys=left, right_keys=right))
    return node


def _place(call: Aggregation) -> tuple[object, ...]:
    settings = call.function, call.distinct, str(call.order), str(call.type)
    parameter = "" if callable(call.parameter) else str(call.parameter)
    return list(map(standard_order, operands(call))), *settings, parameter
