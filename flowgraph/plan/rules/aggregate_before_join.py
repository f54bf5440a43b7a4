"""A join that is only summed up need keep no more than a row for each key of the summed side."""

from dataclasses import replace

from flowgraph.core.expr import Expr
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.lowering.block import reads, shifted
from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Upsert
from flowgraph.plan.rules.expressions import is_pure_node, operands, with_exprs
from flowgraph.plan.rules.rewriting import everywhere
from flowgraph.plan.rules.stages import first_stage, second_stage


@everywhere
def aggregate_before_join(node: Node) -> Node:
    """`sum(o.price) BY c.city` of `o JOIN c ON k` joins c with `sum(o.price) BY k`."""
    if not (isinstance(node, Aggregate) and node.window is None):
        return node
    [join] = node.inputs
    if type(join) is not Join or not _keeps_both_sides(join) or not (calls := first_stage(node)):
        return node
    width = len(join.inputs[0].schema)
    sides = {at >= width for each in calls for at in reads(operands(each))}
    if len(sides) != 1:  # To count alone, the join's own count of equal rows does as well.
        return node
    side = int(sides.pop())
    summed, other, start = join.inputs[side], join.inputs[1 - side], side * width
    own_keys = [each for each in node.keys if _is_on(each, side, width)]
    if not all(each in own_keys or _is_on(each, 1 - side, width) for each in node.keys):
        return node
    if any(isinstance(each, Aggregate | Upsert | Join) for each in walk([summed])):
        return node  # It may well have one row a key already.
    on = (join.match.left_keys, join.match.right_keys)[side]
    keys = tuple(dict.fromkeys([*(shifted(each, start) for each in on), *own_keys]))
    small = with_exprs(Aggregate((summed,), keys, calls), lambda each: shifted(each, -start))
    found = tuple(small.columns[keys.index(shifted(each, start))] for each in on)
    if side:
        joined = Join((other, small), replace(join.match, right_keys=found))
    else:
        joined = Join((small, other), replace(join.match, left_keys=found))
    columns, moved = joined.columns[start:], 0 if side else len(small.schema) - width
    new_keys = tuple(
        columns[keys.index(each)] if each in own_keys else shifted(each, moved)
        for each in node.keys
    )
    results = columns[len(keys) : len(small.schema)]
    return second_stage(node, results, lambda merges: Aggregate((joined,), new_keys, merges))


def _keeps_both_sides(join: Join) -> bool:
    """A look-up or a time bound keeps few rows as it is."""
    match = join.match
    is_plain = match.table is None and not match.band and not match.residual
    return match.kind == "inner" and is_plain and is_pure_node(join)


def _is_on(expr: Expr, side: int, width: int) -> bool:
    return all((at >= width) == side for at in expr.reads())
