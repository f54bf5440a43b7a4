"""GROUP BY and DISTINCT, over all rows so far or within each window."""

from collections.abc import Sequence
from dataclasses import replace

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr, Literal
from flowgraph.core.specs import Match
from flowgraph.core.time import MILLISECOND
from flowgraph.core.types import INTERVAL
from flowgraph.core.windows import INSTANT, Hopping, RowCount, Sessions, Tumbling, after
from flowgraph.functions import call, literal
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.lowering.block import Aggregated, Edge, Timing, find
from flowgraph.plan.lowering.work import Work, event_time
from flowgraph.plan.node import Node, listed


def window_time(end: Expr) -> Expr:
    """Flink's name for the last millisecond of a window."""
    return call("-", end, Literal.of(MILLISECOND, INTERVAL))


def group(work: Work, domain: Node | None = None) -> None:
    """`domain` has the rows of `work.domain`: without keys, each has a group, if an empty one."""
    keys, calls = work.clauses.pop("keys"), find(Aggregated, work.exprs)
    work.drop_lost_windows()
    timing = work.timing
    if timing and not timing.scoped and not set(keys) & set(timing.edges):
        timing = None
    if timing is None and (settled := _settled_key(work.node, keys)):
        timing = replace(Timing.of(INSTANT, settled), scoped=False)
    if timing is None:
        places = _over_all_rows(work, keys, calls, domain)
    else:
        implied = {*timing.stamps, *timing.edges, window_time(timing.edges[1])}
        keys = tuple(each for each in keys if each not in implied)
        if timing is work.timing and not _by_panes(timing, [*keys, *calls]):
            work.clauses["keys"] = keys
            work.assign_windows()
            keys, calls, timing = (
                work.clauses.pop("keys"),
                find(Aggregated, work.exprs),
                work.timing,
            )
        assert timing
        places = _within_windows(work, timing, keys, calls)
    timing, work.timing = work.timing, None
    work.rewrite(lambda each: places.get(each) or _refuse_column(each))
    work.timing = timing


def _settled_key(node: Node, keys: Sequence[Expr]) -> Expr | None:
    """Grouped by a time whose rows all come at once, each group is final when it is first seen."""
    settled = [node.columns[index] for index in node.settled if node.grows]
    return next((each for each in keys if each in settled), None)


def _by_panes(timing: Timing, exprs: Sequence[Expr]) -> bool:
    return not isinstance(timing.window, RowCount) and not find(Edge, exprs)


def _over_all_rows(
    work: Work, keys: Sequence[Expr], calls: Sequence[Aggregated], domain: Node | None
) -> dict[Expr, Expr]:
    every_key = tuple(dict.fromkeys([*work.domain, *keys]))
    node: Node = Aggregate((work.node,), every_key, tuple(each.call for each in calls))
    results: list[Expr] = list(node.columns)
    if domain and not keys:
        width = len(every_key)
        match = Match("left", tuple(domain.columns), tuple(results[:width]), nulls_match=True)
        node = Join((domain, node), match)
        results = [*node.columns[:width], *node.columns[2 * width :]]
        for place, each in enumerate(calls, width):
            if each.template.function == "count":
                results[place] = call("coalesce", results[place], literal(0))
    work.node, work.timing = node, None
    return dict(zip([*every_key, *calls], results, strict=True))


def _within_windows(
    work: Work, timing: Timing, keys: Sequence[Expr], calls: Sequence[Aggregated]
) -> dict[Expr, Expr]:
    window, time = timing.window, event_time(work.node, timing)
    assert not isinstance(window, RowCount)
    if isinstance(window, Sessions):
        _check_sessions(timing, keys, calls)
    every_key = tuple(dict.fromkeys([*timing.keys, *work.domain, *keys]))
    cut_by = INSTANT if timing.closed else window
    node = Aggregate((work.node,), every_key, tuple(each.call for each in calls), cut_by, time)
    start, results = node.columns[0], node.columns[1 + isinstance(window, Sessions) :]
    places = dict[Expr, Expr](zip([*every_key, *calls], results, strict=True))
    end: Expr
    if timing.edges[1] in places:
        end = places[timing.edges[1]]
    elif isinstance(window, Sessions):
        end = node.columns[1]
    else:
        end = window.end(start) if isinstance(window, Tumbling) else after(start, window.size)
        if window.size >= MILLISECOND and not getattr(window, "zone", None):
            last = after(start, window.size - MILLISECOND, "window_time")
            places[window_time(timing.edges[1])] = last
    places |= dict.fromkeys([*timing.stamps, timing.edges[0]], start) | {timing.edges[1]: end}
    kept = tuple(places[each] for each in timing.keys)
    if isinstance(window, Hopping):
        window, kept = INSTANT, (*kept, end)
    work.node = node
    work.timing = Timing(window, start, (start, end), (start,), timing.scoped, kept, closed=True)
    return places


def _check_sessions(timing: Timing, keys: Sequence[Expr], calls: Sequence[Expr]) -> None:
    if find(Edge, [*keys, *calls]):
        raise PlanError("A session's edges are known only after GROUP BY, so it cannot use them.")
    if not timing.scoped and set(keys) != set(timing.keys):
        wanted = listed([*timing.keys, "window_start", "window_end"])
        raise PlanError(f"SESSION needs GROUP BY {wanted}: its PARTITION BY and its edges.")


def _refuse_column(expr: Expr) -> Expr | None:
    if isinstance(expr, Column | Edge):
        raise PlanError(f"{expr} must be in GROUP BY (or in DISTINCT), or inside an aggregate.")
    return None
