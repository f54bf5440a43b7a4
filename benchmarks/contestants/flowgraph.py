"""flowgraph, through its public API alone."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

import flowgraph as fg
from benchmarks.contestants.echo import latencies
from benchmarks.contestants.routes import time_routes
from benchmarks.trial import Rows, Trial, timed
from benchmarks.workloads import START_MS
from flowgraph.spatial import GeoSet

CROSSINGS = "CREATE VIEW visits AS SELECT * FROM crossings(pings, towns, key => truck)"
TRAFFIC = {
    "W1": """
        CREATE VIEW W1 AS SELECT ts, regionId, AVG(speed) FROM stream(agent, 1000)
        WHERE on_road_flag = true GROUP BY regionId
    """,
    "W2": """
        CREATE VIEW longest AS SELECT ts, id, traveledTime FROM stream(agent)
        WHERE on_road_flag = true ORDER BY traveledTime DESC LIMIT 3;
        CREATE VIEW farthest AS SELECT ts, id, traveledDistance FROM stream(agent)
        WHERE on_road_flag = true ORDER BY traveledDistance DESC LIMIT 3;
        CREATE VIEW W2 AS SELECT longest.ts, longest.id, farthest.id
        FROM stream(longest) JOIN stream(farthest) ON longest.ts = farthest.ts
    """,
}


class Event(msgspec.Struct):
    number: int


def traffic_flow(script: str, path: Path, in_memory: bool) -> fg.Flow:
    flow = fg.Flow()
    origin = pq.read_table(path.with_suffix(".parquet")) if in_memory else str(path)
    flow.source("agent", origin, lateness="0s")  # The peers, too, rely on the rows' order.
    flow.sql(script)
    return flow


def crossings_flow(folder: Path, batch_size: int | None) -> fg.Flow:
    flow = fg.Flow()
    pings = pq.read_table(folder / "pings.parquet")
    options = {"batch_size": batch_size} if batch_size else {}
    flow.source("pings", pings, in_order_per="truck", **options)
    flow.source("towns", str(folder / "towns.parquet"))
    flow.sql(CROSSINGS)
    return flow


async def seconds_to_finish(flow: fg.Flow, source: str) -> float:
    await flow.start()
    start = time.perf_counter()
    if flow.stats().sources[source].read:
        raise RuntimeError("rows were read before the clock started")
    await flow.wait()
    await flow.stop()
    return time.perf_counter() - start


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    return traffic_trial(traffic_flow(TRAFFIC[query], path, in_memory), query)


def traffic_trial(flow: fg.Flow, query: str) -> Trial:
    return Trial(asyncio.run(seconds_to_finish(flow, "agent")), answer_of(flow[query]))


def answer_of(view: fg.View) -> Rows:
    times, *others = view.to_arrow().columns
    columns = [
        (times.cast(pa.int64()).to_numpy() // 1000).tolist(),
        *(c.to_pylist() for c in others),
    ]
    return list(zip(*columns, strict=True))


def crossings(folder: Path, batch_size: int | None) -> Trial:
    flow = crossings_flow(folder, batch_size)
    return crossed(flow, asyncio.run(seconds_to_finish(flow, "pings")))


def pushed_crossings(folder: Path, batch_size: int) -> Trial:
    """Sends that are waiting for the graph become one step."""
    flow, table = fg.Flow(), pq.read_table(folder / "pings.parquet")
    pings = flow.input("pings", table.schema, in_order_per="truck")
    flow.source("towns", str(folder / "towns.parquet"))
    flow.sql(CROSSINGS)
    batches = table.combine_chunks().to_batches(batch_size)

    async def push() -> float:
        await flow.start()
        start = time.perf_counter()
        for batch in batches:
            await pings.send_many(batch)
        await flow.stop()
        return time.perf_counter() - start

    return crossed(flow, asyncio.run(push()))


def crossed(flow: fg.Flow, seconds: float) -> Trial:
    events = [
        (row["truck"], row["town"], row["event"], row["ts"].timestamp() - START_MS / 1000)
        for row in flow["visits"].to_dicts()
        if row["event"] != "start"
    ]
    return Trial(seconds, events)


def latency(pauses: Sequence[float]) -> Trial:
    async def measure() -> Trial:
        flow = fg.Flow()
        events = flow.input("events", Event)
        view = flow.sql("SELECT * FROM events WHERE number >= 0")
        trips = []
        async with flow, view.subscribe() as changes:
            for number, pause in enumerate(pauses):
                await asyncio.sleep(pause)
                sent = time.perf_counter()
                await events.send(Event(number))
                [row] = (await anext(changes)).added
                trips.append((row.number, time.perf_counter() - sent))
        return latencies(trips)

    return asyncio.run(measure())


def routes(folder: Path, batch_size: int) -> Trial:
    towns = GeoSet.read(folder / "towns.parquet")
    lines = shapely.linestrings(np.load(folder / "routes.npz")["routes"])
    return time_routes(lines, batch_size, lambda batch: towns.passes(batch)[:2])


def report(folder: Path) -> Trial:
    GeoSet().report()  # Loads the kernels.
    trial = timed(GeoSet.read(folder / "towns.parquet").report)
    columns = pa.table(trial.answer).to_pydict().values()
    return Trial(trial.cost, list(zip(*columns, strict=True)))
