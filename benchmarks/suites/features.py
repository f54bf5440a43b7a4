"""Each SQL feature's rate from Arrow memory, and the cost of one row as the state grows."""

import asyncio
import functools
import math
import re
import statistics
import time
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import flowgraph as fg
from benchmarks.feature_queries import ORDERED, PLAIN, STATEFUL
from benchmarks.harness import OURS, Bench, print_table
from benchmarks.trial import Case, Trial
from benchmarks.workloads import START_MS

RATE_GOALS = dict.fromkeys(PLAIN, 2.0) | dict.fromkeys(ORDERED, 0.2)
"""In million rows for a second of CPU time."""
GROWTH_GOAL = 3.0
NEW_ROWS, UNTIMED_ROWS = 1000, 20
IN_ORDER = {"lateness": "0s"}
OPTIONS: dict[str, dict[str, str]] = {"t": IN_ORDER, "s": IN_ORDER, "u": {"primary_key": "id"}}


def run(bench: Bench) -> None:
    rates, states = bench.chosen(RATE_GOALS), bench.chosen(STATEFUL)
    if not rates + states or OURS not in bench.only:
        print("\nFeatures: nothing matches --cases and --only.")
        return
    if rates:
        report_rates(bench, rates)
    if states:
        report_growth(bench, states)


def report_rates(bench: Bench, names: list[str]) -> None:
    rows, many = bench.scale(2_000_000), bench.scale(1_000_000)
    shapes = {
        "100 keys": {"keys": 100, "text": False},
        f"{many:,} keys": {"keys": many, "text": False},
        f"{many:,} text keys": {"keys": many, "text": True},
    }
    cases = {
        f"{name}, {label}": Case(
            f"{__name__}:rate", {"name": name, "rows": rows, **shape}, {"rows": 2000, "keys": 100}
        )
        for name in names
        for label, shape in shapes.items()
    }
    costs, table = measure(bench, cases), []
    for name in names:
        rates, goal = [1e-6 / costs[f"{name}, {label}"] for label in shapes], RATE_GOALS[name]
        verdict = "met" if all(each >= goal for each in rates) else "**missed**"
        table.append([name, *(f"{each:.2f}" for each in rates), f">= {goal:g}", verdict])
    print(f"\n## Features over {rows:,} rows, in million rows/s a core")
    print_table(["", *shapes, "Target", ""], table)


def report_growth(bench: Bench, names: list[str]) -> None:
    sizes = (10_000, bench.scale(10_000_000))
    cases = {
        f"{name}, {size}": Case(f"{__name__}:one_row", {"name": name, "rows": size})
        for name in names
        for size in sizes
    }
    costs, table = measure(bench, cases), []
    for name in names:
        small, large = (costs[f"{name}, {size}"] * 1e3 for size in sizes)
        verdict = "met" if large / small <= GROWTH_GOAL else "**missed**"
        figures = f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}x"
        table.append([name, *figures, f"<= {GROWTH_GOAL:g}x", verdict])
    print("\n## One new row and sync(), by rows of state: the mean in ms")
    print_table(["", *(f"{size:,}" for size in sizes), "Ratio", "Target", ""], table)


def measure(bench: Bench, cases: Mapping[str, Case]) -> dict[str, float]:
    """Each case's cost. One that failed has NaN, which meets no goal."""
    costs = dict.fromkeys(cases, math.nan)
    for label, trial in bench.measure(OURS, cases, runs=1).items():
        if isinstance(trial, Trial):
            costs[label] = trial.cost
        else:
            print(f"\n- {label}: {trial.splitlines()[0][:200]}")
    return costs


def stream(ids: pa.Array, keys: pa.Array, first: int = 0, later: int = 0) -> pa.Table:
    micros = START_MS * 1000 + 100 * (first + np.arange(len(ids))) + later
    times = pa.array(micros, pa.timestamp("us", "UTC"))
    values = np.random.default_rng(first).random(len(ids))
    return pa.table({"id": ids, "ts": times, "k": keys, "v": values})


@functools.cache
def tables_of(rows: int, keys: int, text: bool) -> dict[str, pa.Table]:
    def named(numbers: object) -> pa.Array:
        column = pa.array(numbers)
        return pc.binary_join_element_wise("key-", column.cast("string"), "") if text else column

    random, ids = np.random.default_rng(1), np.arange(rows)
    column = named(random.permutation(rows) % keys)
    return {
        "t": stream(ids, column),
        "s": stream(ids, column, later=50),
        "u": stream(ids % (rows // 2), column),
        "d": pa.table({"k": named(np.arange(keys) + keys // 2), "w": random.random(keys)}),
    }


def tables_read_by(query: str) -> set[str]:
    return set(re.findall(r"(?:FROM |JOIN |stream\()([tsud])\b", query))


def rate(name: str, rows: int, keys: int, text: bool) -> Trial:
    """The CPU time of all threads, for each row read."""
    flow, query, tables = fg.Flow(), (PLAIN | ORDERED)[name], tables_of(rows, keys, text)
    for table in (read := sorted(tables_read_by(query))):
        flow.source(table, tables[table], **OPTIONS.get(table, {}))
    view = flow.sql(query)
    start = time.process_time()
    flow.run_sync()
    seconds = time.process_time() - start
    if not view.count or flow.errors.count or flow.rejected.count:
        raise ValueError("the answer is empty, or rows were left out")
    return Trial(seconds / sum(len(tables[table]) for table in read))


def one_row(name: str, rows: int) -> Trial:
    """Fill the state with a row for each key, and then time further rows for some of those keys."""
    [table] = tables_read_by(STATEFUL[name])
    ids = np.arange(rows)
    again = np.random.default_rng(1).choice(rows, UNTIMED_ROWS + NEW_ROWS, replace=False)
    old, new = stream(ids, ids), stream(again, again, first=rows)
    flow = fg.Flow()
    inlet = flow.input(table, old.schema, **OPTIONS[table])
    flow.sql(STATEFUL[name])

    async def fill_and_time() -> Trial:
        await flow.start()
        await inlet.send_many(old)
        await flow.sync()
        seconds = []
        for row in new.to_pylist():
            start = time.perf_counter()
            await inlet.send(row)
            await flow.sync()
            seconds.append(time.perf_counter() - start)
        held = flow.stats().state_rows
        await flow.stop()
        if held < rows:
            raise ValueError(f"the state has {held:,} rows, not {rows:,}")
        return Trial(statistics.mean(seconds[UNTIMED_ROWS:]))  # A median would hide rare rebuilds.

    return asyncio.run(fill_and_time())
