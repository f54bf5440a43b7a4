"""Test each condition as early as it may be. Lowering does so within one SELECT."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from flowgraph.core.expr import Expr
from flowgraph.core.types import FLOAT
from flowgraph.core.windows import Hopping
from flowgraph.plan.joining import AsOf, Join
from flowgraph.plan.keyed import Aggregate, Assign, Hold, Over, Top
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter, Project, Union, Unnest, filtered
from flowgraph.plan.rules.expressions import MOST_PARTS, inlined, is_pure, is_pure_node
from flowgraph.plan.rules.rewriting import everywhere

_FILTERED_SIDES = {"inner": (0, 1), "right": (1,), "full": ()}


@everywhere
def push_filters(node: Node) -> Node:
    """Filter(Aggregate(x)) becomes Aggregate(Filter(x)), for a condition on the keys.

    Nothing passes an expression that can fail, or a user's function: they would see other rows.
    """
    if not isinstance(node, Filter):
        return node
    [below] = node.inputs
    if isinstance(below, Filter) and is_pure_node(below):
        return filtered(below.inputs[0], [*below.conditions, *node.conditions])
    if not (ways := _ways_down(below)) or not is_pure_node(below):
        return node
    inputs, moved = list(below.inputs), set[Expr]()
    for port, places in ways.items():
        own = [each for each in node.conditions if _can_move(each, places)]
        inputs[port] = filtered(inputs[port], inlined(own, places))
        moved.update(own)
    kept = [each for each in node.conditions if each not in moved]
    return filtered(replace(below, inputs=tuple(inputs)), kept) if moved else node


def _can_move(condition: Expr, places: Mapping[int, Expr]) -> bool:
    if not (read := condition.reads()) or not read <= places.keys() or not is_pure(condition):
        return False
    return inlined([condition], places)[0].size <= max(condition.size, MOST_PARTS)


def _ways_down(node: Node) -> dict[int, Mapping[int, Expr]]:
    """For each input that may be filtered instead: the node's columns, in that input's terms."""

    def columns(port: int = 0, start: int = 0) -> dict[int, Expr]:
        return dict(enumerate(node.inputs[port].columns, start))

    match node:
        case Project():
            return {0: dict(enumerate(node.exprs))}
        case Union():
            return {port: columns(port) for port in range(len(node.inputs))}
        case Join() if type(node) is Join:
            sides, width = _FILTERED_SIDES.get(node.match.kind, (0,)), len(node.inputs[0].schema)
            return {side: columns(side, side * width) for side in sides}
        case Hold() | Unnest() | AsOf() | Assign(window=Hopping()):
            return {0: columns()}
        case Aggregate():
            return {0: _as_keys(enumerate(node.keys, node.first_key))}
        case Top() | Over():
            partition = node.cut.partition if isinstance(node, Top) else node.partition
            return {0: _as_keys(each for each in columns().items() if each[0] in partition)}
    return {}


def _as_keys(keys: Iterable[tuple[int, Expr]]) -> dict[int, Expr]:
    """A condition could tell -0.0 from 0.0, which are one key."""
    return {at: key for at, key in keys if key.type != FLOAT and not pa.types.is_nested(key.type)}
