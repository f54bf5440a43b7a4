"""Choosing how two inputs are joined: by key, within a time bound or a window, or by look-up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Call, Expr
from flowgraph.core.specs import Band, JoinKind, Match
from flowgraph.core.windows import INSTANT, Tumbling
from flowgraph.functions import call
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Hold
from flowgraph.plan.lowering.block import Timing, shifted
from flowgraph.plan.lowering.bounds import MIRRORED, Bound, time_bound
from flowgraph.plan.lowering.spatial import spatial_join
from flowgraph.plan.lowering.work import event_time
from flowgraph.plan.node import Node

MAY_BE_TABLE: dict[JoinKind, tuple[int, ...]] = {"inner": (1, 0), "right": (0,), "full": ()}


class Side(NamedTuple):
    node: Node
    timing: Timing | None = None

    @property
    def stream(self) -> Timing | None:
        return self.timing if self.timing and self.timing.scoped else None


def join(left: Side, right: Side, kind: JoinKind, conditions: Sequence[Expr]) -> Side:
    """The conditions read the left columns and then the right, as does the result's timing."""
    width, inputs = len(left.node.schema), (left.node, right.node)
    timings = left.timing, moved(right.timing, width)
    bound = time_bound(conditions, left.node.times, [each + width for each in right.node.times])
    if left.stream and right.stream:
        timing = timings[kind == "right"]
        if bound is None or _is_same_instant(bound, left.stream, right.stream, width):
            return _within_windows(left, right, kind, conditions)
        match = match_of(kind, conditions, inputs, bound)
        return Side(Join(inputs, match, of_streams=match.band is not None), timing)
    may_be_table = MAY_BE_TABLE.get(kind, (1,))
    if left.stream or right.stream:
        table = 1 if left.stream else 0
        if table not in may_be_table:
            raise PlanError(
                f"A stream only looks a table up, so a {kind.upper()} JOIN cannot keep that "
                "table's rows. Put the stream first and use LEFT JOIN, or leave out stream(...)."
            )
        match = replace(match_of(kind, conditions, inputs), table=table)
        node = spatial_join(inputs, match, conditions, [table]) or Join(inputs, match)
        return Side(node, timings[1 - table])
    banded = kind == "inner" and left.node.grows and right.node.grows
    match = match_of(kind, conditions, inputs, bound if banded else None)
    if not match.band:
        if indexed := spatial_join(inputs, match, conditions, may_be_table):
            return Side(indexed, timings[0] or timings[1])
        tables = (side for side in may_be_table if _is_fixed_table(inputs[side], inputs[1 - side]))
        match = replace(match, table=next(tables, None))
    return Side(Join(inputs, match), timings[0] or timings[1])


def moved(timing: Timing | None, by: int) -> Timing | None:
    return timing and timing.rewrite(lambda each: shifted(each, by))


def _is_fixed_table(table: Node, other: Node) -> bool:
    """Loading it first changes no answer, and lets the other's rows pass without being kept."""
    passes = not other.finite or (bool(other.times) and not table.times)
    return table.finite and passes and not table.origins & other.origins


def _is_same_instant(bound: Bound, left: Timing, right: Timing, width: int) -> bool:
    times = {bound.left}, {bound.right - width}
    own = times == (left.time.reads(), right.time.reads())
    return own and bound.low == bound.high == 0 and left.window == right.window


def _within_windows(left: Side, right: Side, kind: JoinKind, conditions: Sequence[Expr]) -> Side:
    assert left.timing and right.timing
    width, window = len(left.node.schema), left.timing.window
    if not isinstance(window, Tumbling) or window != right.timing.window:
        raise PlanError(
            f"One stream is cut by {window} and the other by {right.timing.window}, so their rows "
            "cannot meet. Give both the same tumbling or hopping window, or bound the time in ON."
        )
    held, starts = [], []
    for node, timing in ((left.node, left.timing), (right.node, right.timing)):
        time = event_time(node, timing)
        complete = time.index in node.settled and (timing.closed or window == INSTANT)
        held.append(node if complete else Hold((node,), window, time.index))
        starts.append(time if timing.closed else window.start(time))
    other = moved(right.timing, width)
    assert other
    same = [call("=", *pair) for pair in zip(left.timing.keys, other.keys, strict=False)]
    match = match_of(kind, [*conditions, *same], held)
    keys = zip(match.left_keys, match.right_keys, strict=True)
    pairs = [each for each in keys if list(each) != starts]
    match = replace(
        match,
        left_keys=tuple(a for a, _ in pairs),
        right_keys=tuple(b for _, b in pairs),
        band=Band(starts[0], starts[1], 0, 0),
    )
    timing = other if kind == "right" else left.timing
    if kind == "inner":
        timing = replace(timing, stamps=(*timing.stamps, *other.stamps, *other.edges[:1]))
    return Side(Join(tuple(held), match, of_streams=True), timing)


def match_of(
    kind: JoinKind, conditions: Sequence[Expr], inputs: Sequence[Node], bound: Bound | None = None
) -> Match:
    width = len(inputs[0].schema)
    tests = [(each, across(each, width)) for each in conditions]
    keys = [(each, *sides) for each, sides in tests if sides and sides[0][0] not in "<>"]
    nulls_match = any(name != "=" for _, name, _, _ in keys)
    done = {each for each, name, _, _ in keys if not (nulls_match and name == "=")}
    rest = [each for each in conditions if each not in done]
    band = None
    if bound and bound.low is not None and bound.high is not None:
        left, right = inputs[0].columns[bound.left], inputs[1].columns[bound.right - width]
        band = Band(left, right, bound.low, max(bound.low, bound.high))
    return Match(
        kind,
        tuple(left for _, _, left, _ in keys),
        tuple(right for _, _, _, right in keys),
        call("and", *rest) if len(rest) > 1 else next(iter(rest), None),
        band,
        nulls_match=nulls_match,
    )


def across(condition: Expr, width: int) -> tuple[str, Expr, Expr] | None:
    """A comparison of one side with the other: its sign, and each operand in its side's terms."""
    names = {**MIRRORED, "is_not_distinct_from": "is_not_distinct_from"}
    if not isinstance(condition, Call) or condition.name not in names:
        return None
    a, b = condition.args
    for name, left, right in ((condition.name, a, b), (names[condition.name], b, a)):
        if max(left.reads(), default=width) < width <= min(right.reads(), default=-1):
            return name, left, shifted(right, -width)
    return None
