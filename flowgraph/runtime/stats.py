"""A flow's figures, as they stand."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Literal

from flowgraph.core.link import LinkStatus
from flowgraph.core.time import BEGINNING, END, SECOND
from flowgraph.plan.explain import numbered
from flowgraph.plan.graph import Query
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Scan
from flowgraph.runtime.checkpoints import CheckpointStats
from flowgraph.runtime.engine import Engine
from flowgraph.runtime.feed import SourceStats
from flowgraph.runtime.remote import ClusterStats


@dataclass(frozen=True)
class OperatorStats:
    """A source, an operator or a view, under its id in `explain`. The counts are this run's."""

    id: int
    kind: str
    detail: str
    inputs: tuple[int, ...]
    rows_in: int = 0
    rows_out: int = 0
    seconds: float = 0
    queue_fill: float = 0
    """Of its fullest input channel, from 0 to 1."""
    state_rows: int = 0
    state_bytes: int = 0
    watermark: int | None = None
    """In microseconds since the epoch."""
    lag: float | None = None
    """The seconds by which its watermark trails the newest of its sources'."""


@dataclass(frozen=True)
class Stats:
    sources: Mapping[str, SourceStats]
    """For each source and input."""
    state_rows: int
    """The keys and rows that the operators hold."""
    state_bytes: int
    sinks: Mapping[str, LinkStatus]
    """For each sink that has a connection, by its URL."""
    status: Literal["new", "running", "ended", "failed"] = "new"
    error: str | None = None
    checkpoint: CheckpointStats | None = None
    operators: Sequence[OperatorStats] = ()
    cluster: ClusterStats | None = None
    """With the Ray engine."""


def measure(engine: Engine | None, names: Sequence[str], sinks: Mapping[str, LinkStatus]) -> Stats:
    sources = {name: SourceStats() for name in names}
    if engine is None:
        return Stats(sources, 0, 0, sinks)
    for origin, feed in list(engine.sources.feeds.items()):
        if origin.name in sources and not origin.constant:
            link = origin.source and origin.source.link
            sources[origin.name] = replace(feed.stats, link=link.status if link else None)
    running = engine.conductor.workforce.stateful.values()
    state = [part for each in running for part in each.operator.state]
    error, checkpoints = engine.error, engine.conductor.checkpoints
    return Stats(
        sources,
        sum(map(len, state)),
        sum(part.nbytes for part in state),
        sinks,
        "failed" if error else "ended" if engine.done else "running",
        None if error is None else f"{type(error).__name__}: {error}",
        checkpoints.stats if checkpoints else None,
        _operators(engine),
        copy(engine.conductor.cluster.stats),
    )


def _operators(engine: Engine) -> list[OperatorStats]:
    if (network := engine.conductor.network) is None:
        return []
    graph, feeds = network.job.graph, engine.sources.feeds
    ids, found = numbered(graph), dict[Node | Query, OperatorStats]()
    for part, number in ids.items():
        if isinstance(part, Query):
            end, content = found[graph.ends[part]], network.job.views[part].content
            shown = OperatorStats(number, "view", part.name, (end.id,), end.rows_out, end.rows_out)
            found[part] = replace(shown, state_rows=content.count, state_bytes=content.nbytes)
            continue
        each = OperatorStats(
            number, part.kind, part.detail, tuple(map(ids.__getitem__, part.inputs))
        )
        watermark = BEGINNING
        if driver := network.drivers.get(part):
            meter, state, watermark = (
                driver.running.meter,
                driver.operator.state,
                driver.running.watermark,
            )
            each = replace(
                each, rows_in=meter.rows_in, rows_out=meter.rows_out, seconds=meter.seconds
            )
            size = {"state_rows": sum(map(len, state)), "state_bytes": sum(e.nbytes for e in state)}
            each = replace(each, queue_fill=driver.queue_fill, **size)  # type: ignore[arg-type]
        elif isinstance(part, Scan) and (feed := feeds.get(part.origin)):
            watermark, each = (
                feed.watermark,
                replace(each, rows_in=feed.stats.read, rows_out=feed.rows),
            )
        if BEGINNING // 2 < watermark < END // 2:
            marks = (feeds[origin].watermark for origin in part.origins if origin in feeds)
            newest = max([watermark, *(mark for mark in marks if mark < END)])
            each = replace(each, watermark=watermark, lag=(newest - watermark) / SECOND)
        found[part] = each
    return list(found.values())
