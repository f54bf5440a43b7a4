"""reactivex, with hand-written windows over msgspec rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import reactivex
from reactivex import operators as ops

from benchmarks.contestants.echo import Echo
from benchmarks.contestants.rows import Seconds, batches
from benchmarks.trial import Rows, Trial, timed


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    source, seconds = batches(path, in_memory), Seconds(query)

    def work() -> Rows:
        answer: list[Sequence[Any]] = []
        reactivex.from_iterable(source).pipe(
            ops.map(lambda rows: [row for row in rows if row.on_road_flag]),
            ops.map(seconds.add),
        ).subscribe(answer.extend, on_completed=lambda: answer.extend(seconds.close()))
        return answer

    return timed(work)


def latency(pauses: Sequence[float]) -> Trial:
    events, echo = reactivex.Subject(), Echo()
    events.pipe(ops.filter(lambda number: number >= 0)).subscribe(echo.receive)
    return echo.measure(events.on_next, pauses)
