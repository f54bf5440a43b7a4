"""Functions with OVER: one node for each partition and order."""

from dataclasses import replace
from typing import get_args

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr
from flowgraph.core.specs import Analytic, Numbering
from flowgraph.core.windows import INSTANT, Tumbling
from flowgraph.plan.keyed import Over
from flowgraph.plan.lowering.block import Analysed, find
from flowgraph.plan.lowering.work import Work, event_time
from flowgraph.plan.rowwise import extended


def analyse(work: Work) -> None:
    if not find(Analysed, work.exprs):
        return
    work.narrow()
    # Functions of one clause share a node, and so agree on the order of equal rows. Other ranks go
    # last and alone, so that a filter on one can become a top-k.
    alike: dict[object, list[Analysed]] = {}
    for each in sorted(find(Analysed, work.exprs), key=_is_rank):
        clause = each.parts()[1:], each.order
        alike.setdefault(each if _is_rank(each) and clause not in alike else clause, []).append(
            each
        )
    for calls in alike.values():
        work.drop_lost_windows()
        work.node = _over(work, calls)
        work.rewrite(
            dict[Expr, Expr](zip(calls, work.node.columns[-len(calls) :], strict=True)).get
        )


def _is_rank(call: Analysed) -> bool:
    return call.function.template.function in get_args(Numbering)


def _over(work: Work, calls: list[Analysed]) -> Over:
    _, partition, sorted_by = calls[0].parts()
    analytics = tuple(Analytic(each.parts()[0], each.frame) for each in calls)
    first = sorted_by[0] if sorted_by and not calls[0].order[0].descending else None
    by_time = isinstance(first, Column) and first.index in work.node.times and work.node.grows
    stream = work.stream
    along_time = by_time and bool(stream and (stream.closed or stream.window == INSTANT))
    along_time = along_time and not (stream and stream.keys and not stream.closed)
    window, time, keys = (None, first, work.domain) if along_time else work.windows("OVER")
    if not stream:
        window, time = _window_among(work, partition)
    node, places = extended(work.node, [*sorted_by, *dict.fromkeys([*keys, *partition])])
    order = tuple(replace(key, column=at) for key, at in zip(calls[0].order, places, strict=False))
    over = Over((node,), tuple(places[len(order) :]), order, analytics)
    if isinstance(first, Column) and by_time and window is None:
        running = replace(over, along_time=True, time=first.index)
        if along_time and not all(each.looks_back for each in analytics):
            raise PlanError(
                "On a stream, a function with OVER cannot look at later rows. Use LAG or a frame "
                "that ends at CURRENT ROW; or read the table without stream(...)."
            )
        if along_time or (running.at_once and all(each.looks_back for each in analytics)):
            return running
    return replace(over, window=window, time=time.index) if isinstance(time, Column) else over


def _window_among(work: Work, partition: tuple[Expr, ...]) -> tuple[Tumbling | None, Expr | None]:
    """A partition that lies within one window can be worked out once, when that closes."""
    node, timing = work.node, work.timing
    for column in node.settled if node.grows else ():
        if node.columns[column] in partition:
            return INSTANT, node.columns[column]
    if timing and isinstance(timing.window, Tumbling) and set(timing.edges) & set(partition):
        return INSTANT if timing.closed else timing.window, event_time(node, timing)
    return None, None
