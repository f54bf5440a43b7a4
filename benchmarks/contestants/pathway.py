"""Pathway on one thread. It groups by the second, which is faster than its `windowby`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pathway as pw
from pathway.internals.parse_graph import G

from benchmarks.contestants.echo import Echo
from benchmarks.trial import Trial, timed

run = functools.partial(pw.run, monitoring_level=pw.MonitoringLevel.NONE, default_logging=False)
COLUMNS = {
    "W1": {"ts": int, "on_road_flag": bool, "regionId": int, "speed": float},
    "W2": {"ts": int, "on_road_flag": bool, "agent": int}
    | {"traveledTime": float, "traveledDistance": float},
}


def pairs(ids: Any, times: Any, distances: Any) -> list[tuple[int, int]]:
    longest, farthest = (ids[np.argpartition(by, -3)[-3:]].tolist() for by in (times, distances))
    return [(one, other) for one in longest for other in farthest]


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    G.clear()
    schema = pw.schema_from_types(**COLUMNS[query])  # Pathway keeps the name `id` for itself.
    if in_memory:
        frame = pd.read_parquet(path.with_suffix(".parquet")).rename(columns={"id": "agent"})
        agents = pw.debug.table_from_pandas(frame[list(COLUMNS[query])], schema=schema)
    else:
        fields = {"agent": "/id"} if query == "W2" else None
        agents = pw.io.jsonlines.read(path, schema=schema, mode="static", json_field_paths=fields)
    this = pw.this
    on_road = agents.filter(this.on_road_flag)
    if query == "W1":
        groups = on_road.with_columns(ts=this.ts // 1000 * 1000).groupby(this.ts, this.regionId)
        results = groups.reduce(this.ts, this.regionId, speed=pw.reducers.avg(this.speed))
    else:
        gathered = map(pw.reducers.ndarray, (this.agent, this.traveledTime, this.traveledDistance))
        instants = on_road.groupby(this.ts).reduce(this.ts, pair=pw.apply(pairs, *gathered))
        results = instants.flatten(this.pair).select(this.ts, a=this.pair[0], b=this.pair[1])

    answer: set[tuple[Any, ...]] = set()

    def on_change(key: object, row: dict[str, Any], time: int, is_addition: bool) -> None:
        answer.symmetric_difference_update([tuple(row.values())])

    pw.io.subscribe(results, on_change)
    return timed(lambda: run() or list(answer))


def latency(pauses: Sequence[float]) -> Trial:
    G.clear()
    echo, trials = Echo(), []

    class App(pw.io.python.ConnectorSubject):
        def run(self) -> None:
            trials.append(echo.measure(self.send, pauses))

        def send(self, number: int) -> None:
            self.next(number=number)
            self.commit()

    schema = pw.schema_from_types(number=int)
    events = pw.io.python.read(App(), schema=schema, autocommit_duration_ms=1)
    pw.io.subscribe(
        events.filter(pw.this.number >= 0),
        lambda key, row, time, is_addition: echo.receive(row["number"]),
    )
    run()
    return trials[0]
