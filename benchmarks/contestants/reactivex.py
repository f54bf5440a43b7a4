"""reactivex, with hand-written windows over msgspec rows."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import reactivex
from reactivex import operators as ops

from benchmarks.contestants.echo import Echo
from benchmarks.contestants.rows import Seconds, as_dicts, batches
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


def dicts(path: Path) -> Trial:
    """W1 over lists of dicts."""
    source, speeds = as_dicts(path), defaultdict[int, list[float]](list)
    answer: list[Sequence[Any]] = []
    second = -1

    def close() -> None:
        answer.extend((second * 1000, key, sum(each) / len(each)) for key, each in speeds.items())
        speeds.clear()

    def add(rows: list[dict[str, Any]]) -> None:
        nonlocal second
        for row in rows:
            if row["ts"] // 1000 != second:
                close()
                second = row["ts"] // 1000
            speeds[row["regionId"]].append(row["speed"])

    def work() -> Rows:
        kept = ops.map(lambda rows: [row for row in rows if row["on_road_flag"]])
        reactivex.from_iterable(source).pipe(kept).subscribe(add, on_completed=close)
        return answer

    return timed(work)


def latency(pauses: Sequence[float]) -> Trial:
    events, echo = reactivex.Subject(), Echo()
    events.pipe(ops.filter(lambda number: number >= 0)).subscribe(echo.receive)
    return echo.measure(events.on_next, pauses)
