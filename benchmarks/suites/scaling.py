"""What a second worker gains, and that the default costs small batches nothing."""

import asyncio
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks import workloads
from benchmarks.contestants.duckdb import traffic
from benchmarks.contestants.flowgraph import (
    CROSSINGS,
    TRAFFIC,
    crossed,
    seconds_to_finish,
    traffic_trial,
)
from benchmarks.contestants.shapely import crossings
from benchmarks.harness import OURS, Bench, Goal, figure, print_table
from benchmarks.suites.crossings import save_trucks
from benchmarks.suites.traffic import save_agents
from benchmarks.trial import Case, Rows, Trial

GOALS = {
    "W1 Parquet": 1.6,
    "W1 CSV": 1.6,
    "W1 JSON Lines": 1.3,
    "Crossings": 1.6,
    "W1 memory": 0.95,
    "W1 by 1,000": 0.95,
}
"""The last two only must not be slower, within the noise."""


def w1(workers: int, path: Path, batch_size: int | None = None) -> Trial:
    flow, options = fg.Flow(workers=workers), {"batch_size": batch_size} if batch_size else {}
    flow.source("agent", pq.read_table(path) if options else str(path), lateness="0s", **options)
    flow.sql(TRAFFIC["W1"])
    return traffic_trial(flow, "W1")


def cross(workers: int, folder: Path) -> Trial:
    flow = fg.Flow(workers=workers)
    flow.source("pings", pq.read_table(folder / "pings.parquet"), in_order_per="truck")
    flow.source("towns", str(folder / "towns.parquet"))
    flow.sql(CROSSINGS)
    return crossed(flow, asyncio.run(seconds_to_finish(flow, "pings")))


def run(bench: Bench) -> None:
    seconds = bench.scale(200)
    lines, folder = save_agents(bench, seconds), save_trucks(bench)
    parquet, csv = lines.with_suffix(".parquet"), lines.with_suffix(".csv")
    duckdb.read_parquet(str(parquet)).write_csv(str(csv))
    pq.write_table(workloads.agents(3 * seconds), long := bench.folder / "long.parquet")
    rows, pings = seconds * workloads.AGENTS, pq.read_metadata(folder / "pings.parquet").num_rows
    short = traffic("W1", lines, True).answer
    loads: dict[str, tuple[str, dict[str, object], int, Rows]] = {
        "W1 Parquet": ("w1", {"path": long}, 3 * rows, traffic("W1", long, True).answer),
        "W1 CSV": ("w1", {"path": csv}, rows, short),
        "W1 JSON Lines": ("w1", {"path": lines}, rows, short),
        "Crossings": ("cross", {"folder": folder}, pings, crossings(folder, None).answer),
        "W1 memory": ("w1", {"path": parquet, "batch_size": 131_072}, rows, short),
        "W1 by 1,000": ("w1", {"path": parquet, "batch_size": 1000}, rows, short),
    }
    cases, expected = {}, {}
    for name, (function, arguments, _, answer) in loads.items():
        for workers in (1, 2):
            label = f"{name}, {workers}"
            cases[label] = Case(f"{__name__}:{function}", arguments | {"workers": workers})
            expected[label] = answer
    results = bench.race([OURS], cases, runs=3)
    bench.check(results, expected)
    rates, goals = [], []
    for name, (_, _, count, _) in loads.items():
        one, two = costs = [figure(results, OURS, f"{name}, {workers}") for workers in (1, 2)]
        rates.append([name, *(f"{count / each / 1e6:.2f}" if each else "-" for each in costs)])
        goals.append(Goal(name, one / two if one and two else None, GOALS[name]))
    print("\n## One worker and two, in million rows/s")
    print_table(["", "1", "2"], rates)
    print_table(["Two against one", "Target", "Measured", ""], [each.cells() for each in goals])
