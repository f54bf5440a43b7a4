"""Leave out of a join what need not be in it, so that more queries have the very same one."""

from dataclasses import replace

import pyarrow as pa

from flowgraph.functions.logic import conjuncts
from flowgraph.plan.joining import Join
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Project, filtered, projected
from flowgraph.plan.rules.expressions import is_pure
from flowgraph.plan.rules.joins import Moves, rejoined
from flowgraph.plan.rules.rewriting import everywhere

_FEW_COLUMNS = 8


@everywhere
def share_joins(node: Node) -> Node:
    """A further condition of a join by key goes above it, as does a look-up's choice of columns.

    A side whose rows never end keeps its choice: equal rows are stored once, so one more column
    can make its state grow for good.
    """
    if type(node) is not Join:
        return node
    match = node.match
    by_key = match.kind == "inner" and match.left_keys and not match.band
    if by_key and match.residual and is_pure(match.residual):
        plain = replace(node, match=replace(match, residual=None))
        return filtered(plain, conjuncts(match.residual))
    if match.table is None or not node.inputs[match.table].finite:
        return node
    sides = [_widened(node, port) for port in (0, 1)]
    if tuple(each for each, _ in sides) == node.inputs:
        return node
    wide, moves = rejoined(node, sides)
    return projected(wide, [moves[at] for at in range(len(node.schema))], node.schema.names)


def _widened(join: Join, port: int) -> tuple[Node, Moves]:
    side = join.inputs[port]
    if isinstance(side, Project) and side.renames_only:
        [whole] = side.inputs
        gives_columns = join.match.kind not in ("semi", "anti", "mark")
        if port != join.match.table or (gives_columns and _is_narrow(whole.schema)):
            return whole, dict(enumerate(side.exprs))
    return side, dict(enumerate(side.columns))


def _is_narrow(schema: pa.Schema) -> bool:
    bulky = (pa.types.is_nested(each) or pa.types.is_binary(each) for each in schema.types)
    return len(schema) <= _FEW_COLUMNS and not any(bulky)
