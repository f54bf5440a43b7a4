"""What a second worker gains on Ray, with two nodes on loopback, and how many bytes move."""

import asyncio
import sys
from functools import cache, partial
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks import workloads
from benchmarks.contestants.duckdb import traffic
from benchmarks.contestants.flowgraph import CROSSINGS, TRAFFIC, seconds_to_finish, traffic_trial
from benchmarks.harness import OURS, Bench, Goal, figure, print_table
from benchmarks.isolation import is_isolated, why_not_isolated
from benchmarks.trial import Case, Trial, timed
from flowgraph.cluster.local import LocalCluster
from flowgraph.core.batch import BATCH_ROWS
from flowgraph.spatial import GeoSet

_towns = cache(GeoSet.open)


@cache
def two_nodes() -> LocalCluster:
    if not is_isolated():
        raise RuntimeError("Ray is run only in a network namespace that has nothing but loopback")
    return LocalCluster(nodes=2)


def _flow(workers: int, engine: Literal["local", "ray"]) -> fg.Flow:
    address = two_nodes().address if engine == "ray" else None
    return fg.Flow(engine=engine, address=address, workers=workers, keep="2GB")


def _with_bytes(trial: Trial, flow: fg.Flow) -> Trial:
    if moved := flow.stats().cluster:
        trial.figures.update(exchanged=moved.exchanged_bytes, driver=moved.driver_bytes)
    return trial


def w1(workers: int, path: Path) -> Trial:
    flow = _flow(workers, "ray")
    flow.source("agent", str(path), lateness="0s")
    flow.sql(TRAFFIC["W1"])
    return _with_bytes(traffic_trial(flow, "W1"), flow)


def cross(workers: int, path: Path, engine: Literal["local", "ray"] = "ray") -> Trial:
    flow = _flow(workers, engine)
    flow.source("pings", str(path), in_order_per="truck")
    flow.source("towns", _towns(path.with_suffix(".geoset")))
    flow.sql(CROSSINGS)
    seconds = asyncio.run(seconds_to_finish(flow, "pings"))
    sums = "SELECT truck, event, count(*), sum(town), max(ts) FROM visits GROUP BY ALL"
    return _with_bytes(
        Trial(seconds, [tuple(e.values()) for e in flow.query(sums).to_dicts()]), flow
    )


def meet(workers: int, path: Path, engine: Literal["local", "ray"] = "ray") -> Trial:
    address, towns = two_nodes().address if engine == "ray" else None, GeoSet.open(path)
    trial = timed(partial(towns.report, engine=engine, workers=workers, address=address))
    return Trial(trial.cost, list(zip(*pa.table(trial.answer).to_pydict().values(), strict=True)))


def run(bench: Bench) -> None:
    if reason := why_not_isolated():
        print(f"Ray is not measured, as {reason}", file=sys.stderr)
        return
    pings, agents = bench.folder / "long_trips.parquet", bench.folder / "many_agents.parquet"
    towns = workloads.towns()
    GeoSet(towns[["town", "geometry"]]).save(saved := pings.with_suffix(".geoset"))
    pq.write_table(workloads.trucks(towns, bench.scale(4000)), pings, 4 * BATCH_ROWS)
    pq.write_table(workloads.agents(bench.scale(600)), agents, 4 * BATCH_ROWS)
    loads = {
        "Crossings": ("cross", pings, cross(1, pings, "local").answer),
        "W1": ("w1", agents, traffic("W1", agents, True).answer),
    }
    cases, expected = {}, {}
    report = {"Report": ("meet", saved, meet(1, saved, "local").answer)}
    for name, (function, path, answer) in (loads | report).items():
        for workers in (1, 2):
            label, arguments = f"{name}, {workers}", {"path": path, "workers": workers}
            cases[label], expected[label] = Case(f"{__name__}:{function}", arguments, {}), answer
    results = bench.race([OURS], cases, runs=3)
    bench.check(results, expected)
    table = []
    for name, (_, path, _) in loads.items():
        rows = pq.read_metadata(path).num_rows
        costs = [figure(results, OURS, f"{name}, {workers}") for workers in (1, 2)]
        moved = [figure(results, OURS, f"{name}, 2", key) for key in ("exchanged", "driver")]
        rates = [f"{rows / each / 1e6:.2f}" if each else "-" for each in costs]
        table.append([name, *rates, *("-" if e is None else f"{e / rows:.2f}" for e in moved)])
    print("\n## From Parquet on Ray: million rows/s, and the bytes that two workers move for a row")
    print_table(["", "1 worker", "2 workers", "Between workers", "To the driver"], table)
    goals = []
    for name in ("Crossings", "Report"):
        one, two = (figure(results, OURS, f"{name}, {workers}") for workers in (1, 2))
        goals.append(Goal(f"{name}, two workers against one", one and two and one / two, 1.5))
    print_table(["Goal", "Target", "Measured", ""], [each.cells() for each in goals])
