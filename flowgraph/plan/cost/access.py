"""How a join that cannot be moved finds a row's partners."""

from dataclasses import replace

from flowgraph.core.expr import Expr
from flowgraph.functions import call
from flowgraph.functions.logic import conjuncts
from flowgraph.plan.cost.region import are_apart
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.joining import Join
from flowgraph.plan.lowering.join import MAY_BE_TABLE, match_of
from flowgraph.plan.rowwise import filtered
from flowgraph.plan.rules.expressions import is_pure
from flowgraph.plan.spatial import SpatialJoin

_TESTS_AN_INDEXED_REGION = 8
"""So many points can be tested against regions in the time that it takes to index one."""


def has_paths(node: Join) -> bool:
    """Whether its sides can be read, or searched, in another way than was planned."""
    if isinstance(node, SpatialJoin):
        spec = node.spec
        is_plain = spec.kind == "inner" and spec.makes_points and spec.predicate != "dwithin"
        builds_index = spec.table_ends and not (spec.revises or spec.regions.source)
        is_keyed = spec.residual and is_pure(spec.residual) and _by_key(node).match.left_keys
        return bool(is_plain and builds_index and is_keyed)
    is_timed = node.match.band or node.of_streams
    return not is_timed and node.match.table is None and are_apart(*node.inputs)


def best_table(join: Join, statistics: Statistics) -> int | None:
    """The side to keep in a hash table, or None if the join is best as it is."""
    rows = [statistics.rows(each) for each in join.inputs]
    if isinstance(join, SpatialJoin):
        by_key, side = _by_key(join), join.spec.side
        is_cheaper = statistics.rows(by_key) < _TESTS_AN_INDEXED_REGION * rows[side]
        return side if is_cheaper and not statistics.is_guessed(by_key) else None
    sides = MAY_BE_TABLE.get(join.match.kind, (1,))
    smaller = (each for each in sides if rows[each] <= rows[1 - each])
    return next((each for each in smaller if statistics.may_load(join.inputs[each])), None)


def with_table(join: Join, side: int) -> Join:
    if not isinstance(join, SpatialJoin):
        return replace(join, match=replace(join.match, table=side))
    from flowgraph.spatial.roster import ShapeReader

    # As with the index, a row whose geometry is bad fails once, whether or not it has a partner.
    shapes = {side: ShapeReader(join.spec.regions.geometry).expr, 1 - side: join.spec.geometry}
    inputs = [
        filtered(each, [call("is_not_null", shapes[port])]) for port, each in enumerate(join.inputs)
    ]
    return Join(tuple(inputs), replace(_by_key(join, join.condition).match, table=side))


def _by_key(join: SpatialJoin, *more: Expr) -> Join:
    assert join.spec.residual
    conditions = [*conjuncts(join.spec.residual), *more]
    return Join(join.inputs, match_of("inner", conditions, join.inputs))
