"""Mixed queries on keys that keep changing, from Redis, with checkpoints, for half an hour.

python -m benchmarks.soak --minutes 30
"""

import argparse
import asyncio
import itertools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import redis

import flowgraph as fg
from benchmarks.harness import Goal, print_table
from benchmarks.servers import Redis
from benchmarks.suites.host import resident
from benchmarks.trial import percentile

ROWS_A_TICK, TICK = 100, 0.05
TRUCKS, NEW_TRUCKS_A_TICK = 5000, 10
PERIODS = 6
TOWNS = Path(fg.__file__).parent / "cli" / "demo" / "towns.geojson"
SCRIPT = """
CREATE VIEW probes AS SELECT sent FROM pings WHERE is_probe;
CREATE VIEW speeds AS SELECT ts, truck, avg(speed) AS speed, count(*) AS pings
    FROM stream(pings, 10000) GROUP BY truck;
CREATE VIEW fleet AS SELECT window_start, count(DISTINCT truck) AS trucks, median(speed)
    FROM stream(pings, INTERVAL '30' SECOND, slide => INTERVAL '10' SECOND);
CREATE VIEW trips AS SELECT window_start, truck, count(*) AS pings
    FROM stream(pings, gap => INTERVAL '5' SECOND) GROUP BY truck;
CREATE VIEW fastest AS SELECT ts, truck, speed FROM stream(pings, 1000) ORDER BY speed DESC LIMIT 3;
CREATE VIEW braking AS SELECT a.ts, a.truck FROM stream(pings) a JOIN stream(pings) b
    ON a.truck = b.truck AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '3' SECOND
    WHERE a.speed > 100 AND b.speed < 20;
CREATE VIEW visits AS SELECT ts, truck, name, event
    FROM crossings(pings, towns, key => truck, max_gap => INTERVAL '10' SECOND);
CREATE VIEW busiest AS SELECT name, count(*) AS entries FROM visits WHERE event = 'enter'
    GROUP BY name ORDER BY entries DESC LIMIT 10;
"""


class Ping(msgspec.Struct):
    ts: float
    truck: str
    speed: float
    lon: float
    lat: float
    sent: float
    is_probe: bool


def produce(url: str) -> None:
    """Each truck reports for about half a minute, and is never seen again."""
    client, rng = redis.Redis.from_url(url), np.random.default_rng(0)
    for tick in itertools.count():
        trucks = tick * NEW_TRUCKS_A_TICK + rng.integers(TRUCKS, size=ROWS_A_TICK)
        lons = -3.9 + trucks % 400 / 1000 + rng.random(ROWS_A_TICK) / 100
        lats, speeds = 40.25 + trucks % 307 / 1000, 120 * rng.random(ROWS_A_TICK)
        rows = zip(*(each.tolist() for each in (trucks, speeds, lons, lats)), strict=True)
        with client.pipeline(transaction=False) as pipeline:
            for place, (truck, *values) in enumerate(rows, 1):
                speed, lon, lat = values
                now = time.time()
                ping = Ping(now, f"truck-{truck}", speed, lon, lat, now, place == ROWS_A_TICK)
                pipeline.xadd("pings", {"data": msgspec.json.encode(ping)}, maxlen=200_000)
            pipeline.execute()
        time.sleep(TICK)


async def soak(url: str, folder: Path, seconds: float) -> list[list[float]]:
    flow, delays, periods = fg.Flow(checkpoint=folder / "state", keep="2MB"), list[float](), []
    flow.source("pings", f"{url}/pings?group=soak&lateness=1s&time_unit=s", Ping)
    flow.source("towns", TOWNS)
    flow.sql(SCRIPT)
    flow.sink("speeds", folder / "speeds.jsonl")
    flow.sink("busiest", f"sqlite://{folder}/soak.db?table=busiest&key=name")

    async def listen() -> None:
        async for probe in flow["probes"]:
            delays.append(1e3 * (time.time() - probe.sent))

    async with flow:
        listening = asyncio.create_task(listen())
        for period in range(1, PERIODS + 1):
            delays.clear()
            busy = time.process_time()
            await asyncio.sleep(seconds / PERIODS)
            stats, stored = flow.stats(), sum(e.stat().st_size for e in folder.glob("state/*"))
            sizes = resident(), stats.state_rows, stored / 1e6
            waits = percentile(delays, 50), percentile(delays, 99), time.process_time() - busy
            periods.append([period * seconds / PERIODS / 60, stats.sources["pings"].read])
            periods[-1] += [*sizes, *waits]
            print(*(f"{each:.1f}" for each in periods[-1]), file=sys.stderr)
    await listening
    if flow.rejected.count or flow.errors.count or not all(e.count for e in flow.views.values()):
        raise RuntimeError(f"Rows were left out, or a view is empty: {flow.views}")
    return periods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = 60 * parser.parse_args().minutes
    with Redis() as server, tempfile.TemporaryDirectory() as folder:
        producer = multiprocessing.Process(target=produce, args=(server.url,))
        producer.start()
        try:
            periods = asyncio.run(soak(server.url, Path(folder), seconds))
        finally:
            producer.kill()
    header = ["Minute", "Rows read", "Resident MB", "State rows", "Checkpoint MB"]
    header += ["p50 ms", "p99 ms", "CPU s"]
    print_table(header, [[f"{each:,.1f}".removesuffix(".0") for each in row] for row in periods])
    first, last = (dict(zip(header, periods[at], strict=True)) for at in (1, -1))
    bounds = {"Resident MB": 1.05, "p50 ms": 1.25, "p99 ms": 1.5}
    goals = [Goal(name, last[name] / first[name], at_most=most) for name, most in bounds.items()]
    print_table(
        ["Last period against the second", "Target", "Measured", ""], [g.cells() for g in goals]
    )


if __name__ == "__main__":
    main()
