"""Which nodes are sharded among the workers of one process, and by what."""

from collections.abc import Iterable

from flowgraph.core.expr import Expr, Literal
from flowgraph.core.types import INTEGER
from flowgraph.core.windows import Sessions, Tumbling
from flowgraph.plan.joining import AsOf, Join
from flowgraph.plan.keyed import Aggregate, Over, Top
from flowgraph.plan.node import Node
from flowgraph.plan.partitioning import Keys, Split, Spread, needs, output_of, splits_of
from flowgraph.plan.python import calls_python
from flowgraph.plan.rowwise import Upsert
from flowgraph.plan.spatial import Crossings, SpatialJoin, Visits


def shard_keys(node: Node) -> tuple[Keys, ...]:
    """For each input, its keys, or none if it is copied. Empty if the node has no keyed state."""
    match node:
        case SpatialJoin():
            return ()
        case Join() if not node.match.left_keys or node.in_order_per:
            return ()
        case AsOf() if not node.nearest.left_keys:
            return ()
        case Crossings() if node.spec.regions.source:  # The set's changes come as an input.
            return (node.inputs[0].columns[node.spec.key],), ()
        case Aggregate() | Top() | Over() | Upsert() | Join() | AsOf() | Crossings() | Visits():
            splits = needs(node)
            if Spread.WHOLE not in splits and not calls_python(node):
                return tuple(() if isinstance(each, Spread) else each for each in splits)
    return ()


def inherited_keys(node: Node) -> tuple[Keys, ...]:
    """As `shard_keys`, for a node that only a cluster shards, whose checkpoint may be restored."""
    if node.stateless or calls_python(node) or Spread.WHOLE in (splits := splits_of(node)):
        return ()
    spread: dict[Spread, Keys] = {Spread.COPY: (), Spread.ANY: (Literal.of(0, INTEGER),)}
    return tuple(spread[each] if isinstance(each, Spread) else each for each in splits)


def is_worth_sharding(node: Node) -> bool:
    """A look-up keeps the order of its rows, and each shard would index a table of regions anew."""
    if isinstance(node, Join) and node.match.table is not None:
        return False
    return bool(shard_keys(node)) and not (isinstance(node, Crossings) and len(node.inputs) > 1)


def is_costly(node: Node) -> bool:
    """Whether it is slow however few its keys, and may put off its work until the end."""
    return isinstance(node, Crossings) or (isinstance(node, Over) and not node.along_time)


def is_summarized(node: Node) -> bool:
    """Whether its rows are aggregated before they are exchanged, while that makes them fewer."""
    if not isinstance(node, Aggregate) or not isinstance(node.window, Tumbling | None):
        return False
    return node.inputs[0].grows and not any(each.keeps_rows(False) for each in node.calls)


def emitted_by(node: Node) -> Expr | None:
    """The time in whose order it gives the rows that a watermark releases."""
    match node:
        case Aggregate(window=window) if window:
            return node.columns[isinstance(window, Sessions)]
        case Top(window=window) | Over(window=window) if window:
            return window.start(node.columns[node.time])
    return node.columns[node.times[0]] if node.waits_for and node.times else None


def exchanges(nodes: Iterable[Node]) -> dict[tuple[Node, int], Keys]:
    """The keys of each input, by its node and port, whose rows do not already lie by them."""
    lying: dict[Node, Split] = {}
    found: dict[tuple[Node, int], Keys] = {}
    for node in nodes:
        given = [lying[each] for each in node.inputs]
        if is_worth_sharding(node):
            wanted = shard_keys(node)[: len(given)]
            found |= {(node, port): keys for port, keys in enumerate(wanted) if keys != given[port]}
            lying[node] = output_of(node, wanted)
        else:
            lying[node] = output_of(node, given) if node.stateless else Spread.ANY
    return found
