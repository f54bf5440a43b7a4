"""A join on ST_Contains or its kin looks its partners up in an index of one side."""

from collections.abc import Sequence

from flowgraph.core.expr import Call, Expr
from flowgraph.core.specs import Match
from flowgraph.functions import call
from flowgraph.plan.lowering.block import shifted
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter, Project, Scan, Shared
from flowgraph.plan.spatial import SpatialJoin
from flowgraph.spatial.joining import JoinSpec
from flowgraph.spatial.predicates import BY_SQL_NAME, CONVERSE
from flowgraph.spatial.regions import Regions
from flowgraph.spatial.source import GeoSource

_Table = tuple[Regions, tuple[Expr, ...], tuple[Expr, ...]]


def spatial_join(
    inputs: tuple[Node, Node], match: Match, conditions: Sequence[Expr], tables: Sequence[int]
) -> SpatialJoin | None:
    """In place of the join by `match`, if a condition suits. `tables` may be indexed."""
    for condition in conditions:
        if not (tables and isinstance(condition, Call)):
            continue
        predicate = BY_SQL_NAME.get(condition.name)
        if predicate is None or predicate == "disjoint":
            continue
        a, b, *distance = (_own(each, len(inputs[0].schema)) for each in condition.args)
        if not (a and b and all(distance) and a[0] != b[0] and a[1].reads() and b[1].reads()):
            continue
        shapes, reach = dict([a, b]), dict(filter(None, distance))
        if any(each.can_fail for each in reach.values()):
            continue
        side = max(tables, key=lambda each: _fitness(inputs[each], shapes[each]))
        table, rest = inputs[side], [each for each in conditions if each != condition]
        regions, columns, chosen = _as_set(table, shapes[side]) or _as_rows(table, shapes[side])
        if predicate == "dwithin" and match.left_keys and not regions.source:
            continue  # Among many points, the key is likely to leave fewer pairs.
        # A GeoSet may change, and a row must be retracted with the partners that it has.
        is_safe = inputs[1 - side].grows or not regions.source
        looks_up = is_safe and (match.table == side or table.finite)
        spec = JoinSpec(
            kind=match.kind,
            side=side,
            names=(*inputs[0].schema.names, *inputs[1].schema.names),
            rows=inputs[1 - side].schema,
            geometry=shapes[1 - side],
            regions=regions,
            columns=columns,
            conditions=chosen,
            predicate=predicate if a[0] == side else CONVERSE[predicate],
            reach=reach.get(1 - side),
            table_reach=reach.get(side),
            residual=call("and", *rest) if len(rest) > 1 else next(iter(rest), None),
            table_ends=table.finite,
            revises=not looks_up,
        )
        planned = Match(match.kind, table=side if looks_up else None)
        return SpatialJoin(inputs, planned, spec=spec, condition=condition)
    return None


def _own(expr: Expr, width: int) -> tuple[int, Expr] | None:
    """The one side that an expression reads, and the expression in that side's terms."""
    sides = {each >= width for each in expr.reads()}
    return None if len(sides) > 1 else (1, shifted(expr, -width)) if any(sides) else (0, expr)


def _fitness(table: Node, geometry: Expr) -> tuple[bool, ...]:
    is_point = isinstance(geometry, Call) and geometry.name == "st_point"
    return bool(_as_set(table, geometry)), table.finite, not is_point, not table.times


def _as_rows(table: Node, geometry: Expr) -> _Table:
    regions = Regions(table.schema, tuple(range(len(table.schema))), geometry)
    return regions, tuple(table.columns), ()


def _as_set(table: Node, geometry: Expr) -> _Table | None:
    """If it only picks from a GeoSet, that set's own index serves."""
    width, node = len(table.schema), table
    exprs: list[Expr] = [*table.columns, geometry]
    while isinstance(node, Project | Filter | Shared):
        if isinstance(node, Project):
            below = dict[Expr, Expr](zip(node.columns, node.exprs, strict=True))
            exprs = [each.rewrite(below.get) for each in exprs]
        elif isinstance(node, Filter):
            exprs += node.conditions
        [node] = node.inputs
    if not (isinstance(node, Scan) and isinstance(source := node.origin.source, GeoSource)):
        return None
    regions = Regions.of(source)
    as_read = node.schema.types == source.schema.types
    if exprs[width] != regions.geometry or not as_read or any(each.can_fail for each in exprs):
        return None
    return regions, tuple(exprs[:width]), tuple(exprs[width + 1 :])
