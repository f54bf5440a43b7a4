"""The FROM clause: each condition runs as early as it may, and a join keeps no unread column."""

from collections.abc import Sequence
from dataclasses import replace

from flowgraph.core.expr import Column, Expr
from flowgraph.core.windows import Hopping
from flowgraph.plan.lowering.as_of import join_as_of
from flowgraph.plan.lowering.block import Edge, Exploded, Joined, Leaf, Tree, find, reads
from flowgraph.plan.lowering.join import Side, join
from flowgraph.plan.lowering.ranks import selected
from flowgraph.plan.lowering.work import event_time, with_windows
from flowgraph.plan.rowwise import Unnest, projected

Places = dict[Expr, Expr]
"""From the block's columns to those of a node."""


def lower_tree(tree: Tree, conditions: Sequence[Expr], needed: set[int]) -> tuple[Side, Places]:
    """`needed` are the columns that later clauses read."""
    if isinstance(tree, Leaf):
        places = dict[Expr, Expr](zip(tree.columns, tree.node.columns, strict=True))
        side = Side(tree.node, tree.timing and tree.timing.rewrite(places.get))
    elif isinstance(tree, Exploded):
        below, conditions = _split(conditions, tree.left)
        side, places = lower_tree(tree.left, below, needed | reads([tree.items, *conditions]))
        items = Unnest((side.node,), tree.items.rewrite(places.get), tree.columns[-1].name)
        side, places[tree.columns[-1]] = Side(items, side.timing), items.columns[-1]
    else:
        side, places, conditions = _lower_join(tree, conditions, needed)
    node = selected(side.node, [each.rewrite(places.get) for each in conditions])
    return Side(node, side.timing), places


def _split(conditions: Sequence[Expr], tree: Tree) -> tuple[list[Expr], list[Expr]]:
    """Those that read only the tree's columns, and the others."""
    own = {column.index for column in tree.columns}
    inside = [each for each in conditions if each.reads() <= own and not find(Edge, [each])]
    return inside, [each for each in conditions if each not in inside]


def _lower_join(
    tree: Joined, above: Sequence[Expr], needed: set[int]
) -> tuple[Side, Places, Sequence[Expr]]:
    kind, on = tree.kind, list(tree.on)
    to_left: list[Expr] = []
    to_right: list[Expr] = []
    if kind == "inner" and not tree.as_of:
        to_left, on = _split([*on, *above], tree.left)
        (to_right, on), above = _split(on, tree.right), []
    elif kind == "right":
        (to_right, above), (to_left, on) = _split(above, tree.right), _split(on, tree.left)
    elif kind != "full":
        (to_left, above), (to_right, on) = _split(above, tree.left), _split(on, tree.right)
    needed = needed | reads([*on, *above])
    left, places = lower_tree(tree.left, to_left, needed)
    if tree.as_of:  # Every column breaks ties, whichever of them are selected.
        needed = needed | reads(tree.right.columns)
    right, theirs = _pruned(*lower_tree(tree.right, to_right, needed), needed)
    if kind in ("right", "full") or find(Edge, on) or (right.timing and right.timing.keys):
        left, places = _with_hops(left, places)
    left, places = _pruned(left, places, needed)
    for column, place in theirs.items():
        assert isinstance(place, Column)
        places[column] = replace(place, index=place.index + len(left.node.schema))
    make = join_as_of if tree.as_of else join
    return make(left, right, kind, [each.rewrite(places.get) for each in on]), places, above


def _with_hops(side: Side, places: Places) -> tuple[Side, Places]:
    """For a join by window, each row comes once for each hopping window that it is in."""
    if not (timing := side.timing) or not isinstance(timing.window, Hopping):
        return side, places
    node, assigned = with_windows(side.node, timing, event_time(side.node, timing))
    edges = {
        edge.with_children([time]): column
        for time, place in places.items()
        for edge, column in zip(timing.edges, assigned.edges, strict=True)
        if place == timing.time
    }
    return Side(node, assigned), places | edges


def _pruned(side: Side, places: Places, needed: set[int]) -> tuple[Side, Places]:
    places = {column: place for column, place in places.items() if column.reads() <= needed}
    used = reads([*places.values(), *(side.timing.exprs if side.timing else ())])
    kept = [each for each in side.node.columns if each.index in used] or side.node.columns[:1]
    node = projected(side.node, kept)
    moves = dict[Expr, Expr](zip(kept, node.columns, strict=True))
    timing = side.timing and side.timing.rewrite(moves.get)
    return Side(node, timing), {column: moves[place] for column, place in places.items()}
