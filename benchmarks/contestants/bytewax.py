"""Bytewax on one worker, with msgspec rows and its own event-time windows."""

import functools
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.operators.windowing import EventClock, TumblingWindower, collect_window
from bytewax.testing import run_main

from benchmarks.contestants.echo import Echo
from benchmarks.contestants.rows import QUERIES, batches
from benchmarks.trial import Trial, timed


class Batches(DynamicSource, StatelessSourcePartition):
    def __init__(self, source: Iterable[list[Any]]) -> None:
        self._source = iter(source)

    def build(self, *_: object) -> "Batches":
        return self

    def next_batch(self) -> list[Any]:
        return next(self._source)


def on_road(agents: Any) -> Any:
    return op.flat_map_batch(
        "on_road", agents, lambda rows: [("all", row) for row in rows if row.on_road_flag]
    )


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    flow, answer = Dataflow("traffic"), list[Sequence[Any]]()
    agents = on_road(op.input("agents", flow, Batches(batches(path, in_memory))))
    epoch = datetime.fromtimestamp(0, UTC)
    time_of = functools.lru_cache(lambda ts: datetime.fromtimestamp(ts / 1000, UTC))
    # Unless the wall clock is frozen it moves the event clock too, and rows are dropped as late.
    clock = EventClock(lambda row: time_of(row.ts), timedelta(), now_getter=lambda: epoch)
    windower = TumblingWindower(timedelta(seconds=1), epoch)
    seconds = collect_window("seconds", agents, clock, windower, ordered=False).down
    op.inspect("collect", seconds, lambda _, keyed: answer.extend(QUERIES[query](keyed[1][1])))
    return timed(lambda: run_main(flow) or answer)


def latency(pauses: Sequence[float]) -> Trial:
    flow, echo, waiting = Dataflow("latency"), Echo(), deque[list[int] | None]()
    # A source may not block: Bytewax polls it, and rests for 1 ms when it has nothing.
    polls = iter(lambda: waiting.popleft() if waiting else [], None)
    events = op.filter("filter", op.input("events", flow, Batches(polls)), lambda n: n >= 0)
    op.inspect("subscriber", events, lambda _, number: echo.receive(number))
    engine = threading.Thread(target=run_main, args=[flow], daemon=True)
    engine.start()
    trial = echo.measure(lambda number: waiting.append([number]), pauses)
    waiting.append(None)
    engine.join()
    return trial
