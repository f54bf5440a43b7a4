"""Many queries on one source: a thousand that differ in a constant, and a hundred that differ."""

import math
import time
from itertools import product
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks.harness import OURS, Bench, Goal, print_table
from benchmarks.trial import Case, Trial
from benchmarks.workloads import agents

ALIKE = {
    "equality": "SELECT ts, speed FROM agents WHERE id = {n}",
    "two constants": "SELECT ts, speed FROM agents WHERE id = {n} AND speed > {n} / 10",
    "threshold": "SELECT ts, id FROM agents WHERE traveledTime > 25000 + 10 * {n}",
    "aggregate": "SELECT count(*), avg(speed) FROM agents WHERE id = {n}",
    "window": "SELECT ts, max(speed) FROM stream(agents, 60000) WHERE id = {n}",
}
_SHAPES = (
    "SELECT regionId, {call}({column}) FROM agents WHERE {test} GROUP BY regionId",
    "SELECT ts, {call}({column}) FROM stream(agents, 10000) WHERE {test}",
)
_TESTS = ("on_road_flag", "speed > 100", "regionId < 20", "traveledTime < 600", "id % 7 = 0")
_CALLS = ("sum", "avg", "min", "max", "stddev")
DIFFERENT = [
    shape.format(call=call, column=column, test=test)
    for test, call, shape, column in product(_TESTS, _CALLS, _SHAPES, ("speed", "traveledTime"))
]
MANY, SAMPLED = 1000, 21
"""Alone, only every 21st of the different queries is run."""


def run(bench: Bench) -> None:
    if OURS not in bench.only:
        return
    rows = agents(bench.scale(200))
    paths = {"JSON Lines": bench.folder / "agents.jsonl", "Parquet": bench.folder / "a.parquet"}
    pq.write_table(rows, paths["Parquet"])
    duckdb.from_arrow(rows).query("rows", f"COPY rows TO '{paths['JSON Lines']}' (FORMAT json)")
    scripts: dict[tuple[str, str], list[str]] = {
        (name, source): [ALIKE[name].format(n=n) for n in range(MANY)]
        for name, source in [*product(ALIKE, ["JSON Lines"]), ("equality", "Parquet")]
    }
    cases = {}
    for (name, source), queries in scripts.items():
        cases[f"{name}, {source}, one"] = _case(paths[source], queries[:1])
        cases[f"{name}, {source}, all"] = _case(paths[source], queries)
    sample = DIFFERENT[::SAMPLED]
    cases |= {f"alone {at}": _case(paths["JSON Lines"], [e]) for at, e in enumerate(sample)}
    cases["together"] = _case(paths["JSON Lines"], DIFFERENT)
    found = bench.measure(OURS, cases, runs=1)

    def figure(label: str, key: str = "run") -> float:
        trial = found[label]
        return trial.figures[key] if isinstance(trial, Trial) else math.nan

    table, goals = [], []
    for label in map(", ".join, scripts):
        one, every = figure(f"{label}, one"), figure(f"{label}, all")
        plan = figure(f"{label}, all", "plan")
        table.append([label, f"{one:.2f}", f"{every:.2f}", f"{plan:.2f}"])
        goals.append(Goal(f"{label}: planning", plan, at_most=2, unit=" s"))
        goals.append(Goal(f"{label}: against one", every / one, at_most=5))
    alone = sum(figure(f"alone {at}") for at in range(len(sample))) * len(DIFFERENT) / len(sample)
    goals.append(Goal("100 different: together against one by one", alone / figure("together"), 3))
    print(f"\n## {MANY:,} queries that differ in a constant, on {len(rows):,} rows, in seconds")
    print_table(["", "One", "All", "Planning all"], table)
    print(f"\n100 different queries: {figure('together'):.2f} s, and {alone:.1f} s one by one")
    print(f"(from {len(sample)} of them).")
    print_table(["Goal", "Target", "Measured", ""], [goal.cells() for goal in goals])


def _case(path: Path, queries: list[str]) -> Case:
    warm_up = {"path": path.with_name("a.parquet"), "queries": queries[:20]}
    return Case(f"{__name__}:answer", {"path": path, "queries": queries}, warm_up)


def answer(path: Path, queries: list[str]) -> Trial:
    """Planning is a call of `sql` for each query, and `explain`."""
    flow = fg.Flow(keep="1GB")
    flow.source("agents", path, lateness="0s")
    flow.sql("SELECT * FROM agents")  # Looking through the file for its columns is not timed.
    flow.drop("q1")
    started = time.perf_counter()
    views = [flow.sql(each) for each in queries]
    flow.explain()
    planned = time.perf_counter()
    flow.run_sync()
    seconds = time.perf_counter() - planned
    if "stream" not in queries[0]:
        rows = duckdb.read_parquet(str(path.with_name("a.parquet")))
        if views[0].count != len(rows.query("agents", queries[0]) or ()):
            raise ValueError("the first query has not as many rows as DuckDB gives")
    if not views[0].count or flow.errors.count or flow.rejected.count:
        raise ValueError("the answer is empty, or rows were left out")
    return Trial(seconds, figures={"run": seconds, "plan": planned - started})
