"""Nexmark's queries q0 to q22 from Arrow memory, beside DuckDB in batch."""

import asyncio
import functools
import time

import duckdb
import numpy as np
import pyarrow as pa

import flowgraph as fg
from benchmarks.contestants.flowgraph import seconds_to_finish
from benchmarks.harness import OURS, Bench, print_table
from benchmarks.nexmark.events import generate
from benchmarks.nexmark.queries import QUERIES
from benchmarks.trial import Case, Trial

tables_of = functools.cache(generate)


def run(bench: Bench) -> None:
    events = bench.scale(1_000_000)
    cases = {
        name: Case(f"{__name__}:race", {"name": name, "events": events}, {"events": 20_000})
        for name in bench.chosen(QUERIES)
    }
    if not cases or OURS not in bench.only:
        print("\nNexmark: nothing matches --cases and --only.")
        return
    rows = []
    for name, trial in bench.measure(OURS, cases, runs=2).items():
        if isinstance(trial, str):
            cells = ["", "-", "-", "-", trial.splitlines()[0][:200]]
        else:
            seconds = trial.cost, trial.figures["cpu"], trial.figures["duckdb"]
            rates = (f"{events / each / 1e6:.2f}" for each in seconds)
            cells = [f"{trial.figures['rows']:,}", *rates, "equal"]
        rows.append([name, QUERIES[name].title, *cells])
    print(f"\n## Nexmark over {events:,} events, in million events/s (duckdb is the batch limit)")
    print_table(["", "Query", "Rows", OURS, f"{OURS}, a core", "duckdb", "Answers"], rows)


def define(name: str, tables: dict[str, pa.Table], **options: object) -> fg.Flow:
    flow = fg.Flow(keep="4GB")  # The whole answer is compared.
    for stream in ("person", "auction", "bid"):
        flow.source(stream, tables[stream], lateness="0s", **options)
    flow.source("side_input", tables["side_input"], **options)
    flow.sql(f"CREATE VIEW {name} AS {QUERIES[name].sql}")
    return flow


def race(name: str, events: int) -> Trial:
    tables = tables_of(events)
    flow = define(name, tables)
    cpu = time.process_time()
    seconds = asyncio.run(seconds_to_finish(flow, "side_input"))
    cpu = time.process_time() - cpu
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        for table, rows in tables.items():
            database.register(table, rows)
        start = time.perf_counter()
        expected = database.sql(QUERIES[name].twin).to_arrow_table()
        batch_seconds = time.perf_counter() - start
    require_same(flow[name].to_arrow(), expected)
    return Trial(seconds, figures={"cpu": cpu, "duckdb": batch_seconds, "rows": len(expected)})


def require_same(found: pa.Table, expected: pa.Table) -> None:
    """Compare by columns: as Python rows, these answers would take minutes."""
    if not len(expected) or found.shape != expected.shape:
        raise ValueError(f"WRONG ANSWER: {found.shape} rows and columns, not {expected.shape}")
    expected = expected.rename_columns(found.column_names).cast(found.schema)
    floats = [each.name for each in found.schema if pa.types.is_floating(each.type)]
    exact = [name for name in found.column_names if name not in floats]
    order = [(name, "ascending") for name in (*exact, *floats)]
    found, expected = found.sort_by(order), expected.sort_by(order)
    wrong = [name for name in exact if found[name] != expected[name]]
    wrong += [name for name in floats if not np.allclose(found[name], expected[name], rtol=1e-9)]
    if wrong:
        raise ValueError(f"WRONG ANSWER: in {', '.join(wrong)}")
