"""What an open dashboard costs a flow at full load."""

import asyncio
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks import workloads
from benchmarks.harness import OURS, ROOT, Bench, Goal, figure, report
from benchmarks.suites.crossings import save_trucks
from benchmarks.trial import Case, Trial

ROUNDS = 5
TRUCK_VIEWS = """
    CREATE VIEW visits AS SELECT * FROM crossings(pings, towns, key => truck);
    CREATE VIEW entries AS SELECT town, COUNT(*) AS n FROM visits WHERE event = 'enter'
                           GROUP BY town;
    CREATE VIEW busiest AS SELECT * FROM entries ORDER BY n DESC LIMIT 10
"""


def run(bench: Bench) -> None:
    seconds = bench.scale(1200) / 1000
    cases = {
        "Traffic queries": Case(f"{__name__}:traffic", {"seconds": seconds}),
        "Trucks, with the map": Case(
            f"{__name__}:trucks", {"seconds": seconds, "folder": save_trucks(bench)}
        ),
    }
    results = bench.race([OURS], cases, runs=1)
    report(
        "Million rows/s with no page / with an open page, and its frames a second",
        results,
        lambda trial: "{alone:.2f} / {watched:.2f}, {frames:.1f}".format(**trial.figures),
        [
            Goal(f"Throughput lost, {label}", figure(results, OURS, label), at_most=10, unit="%")
            for label in cases
        ],
    )


def traffic(seconds: float) -> Trial:
    flow, rows = fg.Flow(), workloads.agents(50)
    agent = flow.input("agent", rows.schema)
    flow.sql((ROOT / "examples/traffic.sql").read_text())
    return asyncio.run(compare(flow, agent, endless(rows, rows), seconds))


def trucks(seconds: float, folder: Path) -> Trial:
    flow, there = fg.Flow(), pq.read_table(folder / "pings.parquet")
    back = there[::-1].set_column(0, "ts", there["ts"])
    pings = flow.input("pings", there.schema, in_order_per="truck")
    flow.source("towns", str(folder / "towns.parquet"))
    flow.sql(TRUCK_VIEWS)
    return asyncio.run(compare(flow, pings, endless(there, back), seconds, shade="entries"))


def endless(there: pa.Table, back: pa.Table) -> Iterator[pa.RecordBatch]:
    """Both tables in turn, each time later."""
    span = there["ts"][-1].as_py() - there["ts"][0].as_py() + 1000
    for lap, table in enumerate(itertools.cycle([there, back])):
        for batch in table.to_batches(50_000):
            yield batch.set_column(0, "ts", pc.add(batch["ts"], lap * span))


async def compare(
    flow: fg.Flow,
    into: fg.Input[Any],
    batches: Iterator[pa.RecordBatch],
    seconds: float,
    **options: Any,
) -> Trial:
    """Spells with and without a page take turns in one run, and their medians are compared."""

    async def rate() -> float:
        start, rows = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            rows += (await into.send_many(next(batches))).accepted
        await flow.sync()
        return rows / (time.perf_counter() - start) / 1e6

    alone, watched, frames = [], [], []
    async with flow, flow.dashboard(**options).serve(0) as url:
        await rate()
        for _ in range(ROUNDS):
            alone.append(await rate())
            command = sys.executable, "-m", "benchmarks.open_page", url
            page = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            if not page.stdout or not await page.stdout.readline():
                raise RuntimeError("the page did not open")
            opened = time.perf_counter()
            watched.append(await rate())
            page.terminate()
            open_for = time.perf_counter() - opened
            frames.append(len((await page.communicate())[0].splitlines()) / open_for)
    figures = {"alone": statistics.median(alone), "watched": statistics.median(watched)}
    lost = 100 * (1 - figures["watched"] / figures["alone"])
    return Trial(lost, figures=figures | {"frames": statistics.median(frames)})
