"""ASOF JOIN: along event time where it can be, and otherwise by ranking the candidates."""

from collections.abc import Sequence

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr
from flowgraph.core.order import SortKey
from flowgraph.core.specs import Cut, JoinKind, Match, Nearest
from flowgraph.functions import call
from flowgraph.plan.joining import AsOf, Join
from flowgraph.plan.keyed import Aggregate, Top
from flowgraph.plan.lowering.block import shifted
from flowgraph.plan.lowering.join import Side, across
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import extended, projected


def join_as_of(left: Side, right: Side, kind: JoinKind, conditions: Sequence[Expr]) -> Side:
    tests = [across(each, len(left.node.schema)) for each in conditions]
    keys = [each[1:] for each in tests if each and each[0] == "="]
    times = [each for each in tests if each and each[0][0] in "<>"]
    if kind not in ("inner", "left") or len(times) != 1 or len(keys) + 1 != len(tests):
        raise PlanError(
            "Write a ASOF [LEFT] JOIN b ON a.key = b.key AND a.ts >= b.ts: any number of "
            "equalities, and one comparison of the two times."
        )
    [(sign, left_time, right_time)] = times
    left_keys, right_keys = tuple(a for a, _ in keys), tuple(b for _, b in keys)
    inputs, of_streams = (left.node, right.node), bool(left.stream or right.stream)
    if (
        isinstance(left_time, Column)
        and isinstance(right_time, Column)
        and left_time.index in left.node.times
        and right_time.index in right.node.times
        and all(each.grows and (of_streams or each.finite) for each in inputs)
    ):
        where = left_time.index, right_time.index, sign[0] == ">", len(sign) == 1
        nearest = Nearest(left_keys, right_keys, *where, outer=kind == "left")
        return Side(AsOf(inputs, nearest), left.timing)
    if right.stream:
        raise PlanError("An ASOF JOIN of streams must compare their two event times.")
    probes = (*left_keys, left_time)
    best = _nearest_rows(left.node, right.node, probes, (*right_keys, right_time), sign)
    found = tuple(best.columns[: len(probes)])
    joined = Join((left.node, best), Match(kind, probes, found, table=1 if left.stream else None))
    width, columns = len(left.node.schema), joined.columns
    theirs = columns[width + len(probes) :][: len(right.node.schema)]
    return Side(projected(joined, [*columns[:width], *theirs]), left.timing)


def _nearest_rows(
    left: Node, right: Node, probes: Sequence[Expr], targets: Sequence[Expr], sign: str
) -> Node:
    """Each distinct key and time of the left rows, followed by its nearest right row."""
    wanted, count = Aggregate((left,), tuple(probes), ()), len(probes)
    right, [time] = extended(right, targets[-1:])
    *keys, when = wanted.columns
    allowed = call(sign, when, shifted(right.columns[time], count))
    pairs = Join((wanted, right), Match("inner", tuple(keys), tuple(targets[:-1]), allowed))
    nearest_first = SortKey(count + time, descending=sign[0] == ">")
    return Top((pairs,), Cut(tuple(range(count)), (nearest_first,), 1))
