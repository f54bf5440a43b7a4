"""csp, passing Arrow batches between nodes of hand-written pyarrow."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, product
from pathlib import Path

import csp
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from csp import ts

from benchmarks.contestants.echo import Echo
from benchmarks.trial import Trial, timed

COLUMNS = {
    "W1": ["ts", "on_road_flag", "regionId", "speed"],
    "W2": ["ts", "on_road_flag", "id", "traveledTime", "traveledDistance"],
}


def mean_speeds(rows: pa.Table) -> list[pa.Table]:
    rows = rows.set_column(0, "ts", pa.array(rows["ts"].to_numpy() // 1000 * 1000))
    return [rows.group_by(["ts", "regionId"], use_threads=False).aggregate([("speed", "mean")])]


def leaders(rows: pa.Table) -> Iterator[pa.Table]:
    times, start = rows["ts"].to_numpy(), 0
    while start < len(times):
        stop = times.searchsorted(times[start], "right")
        instant = rows[start:stop]
        ids = instant["id"].to_numpy()
        longest, farthest = (
            ids[instant[by].to_numpy().argpartition(-3)[-3:]]
            for by in ("traveledTime", "traveledDistance")
        )
        yield pa.table(list(zip(*product([times[start]], longest, farthest), strict=True)), "tab")
        start = stop


@csp.node
def read(batches: object) -> ts[object]:
    """Each batch, and then None."""
    with csp.alarms():
        more = csp.alarm(bool)
    with csp.start():
        csp.schedule_alarm(more, timedelta(), True)
    if csp.ticked(more):
        batch = next(batches, None)  # type: ignore[call-overload]
        if batch is not None:
            csp.schedule_alarm(more, timedelta(microseconds=1), True)
        csp.output([batch])


@csp.node
def whole_seconds(batch: ts[object]) -> ts[object]:
    """The rows that are on the road, cut where a second ends."""
    with csp.state():
        s_held = list[pa.Table]()
    if batch[0] is None:
        csp.output(pa.concat_tables(s_held))
        return
    rows = pa.table(batch[0].drop_columns("on_road_flag").filter(batch[0]["on_road_flag"]))
    times = rows["ts"].to_numpy()
    cut = times.searchsorted(times[-1] // 1000 * 1000)
    if not cut:
        s_held.append(rows)
    else:
        whole, s_held = pa.concat_tables([*s_held, rows[:cut]]), [rows[cut:]]
        csp.output(whole)


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    table = pq.read_table(path.with_suffix(".parquet"), columns=COLUMNS[query])
    answer = {"W1": mean_speeds, "W2": leaders}[query]

    def batches() -> Iterator[pa.RecordBatch]:
        if in_memory:
            yield from table.to_batches(65_536)
        else:
            used = pa.json.ParseOptions(table.schema, unexpected_field_behavior="ignore")
            yield from pa.json.open_json(path, parse_options=used)

    def graph() -> None:
        answers = csp.apply(whole_seconds(read(batches())), lambda t: list(answer(t)), object)
        csp.add_graph_output("answer", answers)

    trial = timed(
        lambda: csp.run(graph, starttime=datetime(2020, 1, 1), endtime=timedelta(1))["answer"]
    )
    results = pa.concat_tables(chain.from_iterable(tables for _, tables in trial.answer))
    return Trial(trial.cost, [tuple(row.values()) for row in results.to_pylist()])


def latency(pauses: Sequence[float]) -> Trial:
    events, echo = csp.GenericPushAdapter(int), Echo()

    @csp.node
    def subscriber(number: ts[int]):  # type: ignore[no-untyped-def]
        echo.receive(number)

    def graph() -> None:
        numbers = events.out()
        subscriber(csp.filter(csp.apply(numbers, lambda number: number >= 0, bool), numbers))

    engine = csp.run_on_thread(graph, endtime=timedelta(minutes=5), realtime=True, daemon=True)
    events.wait_for_start()
    trial = echo.measure(events.push_tick, pauses)
    engine.stop_engine()
    engine.join()
    return trial
