"""Nexmark's queries q0 to q22 from Arrow memory, beside Flink, and DuckDB in batch."""

import asyncio
import functools
import time
from statistics import geometric_mean

import duckdb
import numpy as np
import pyarrow as pa

import flowgraph as fg
from benchmarks.contestants.flowgraph import seconds_to_finish
from benchmarks.harness import OURS, Bench, Goal, print_table
from benchmarks.nexmark.events import generate
from benchmarks.nexmark.queries import QUERIES
from benchmarks.trial import Case, Trial
from flowgraph.core.types import TIMESTAMP

FLINK_TIME = pa.timestamp("ms")
NOT_IN_FLINK = {"q6": "its SQL has no bounded OVER on rows that change"}
tables_of = functools.cache(generate)


def run(bench: Bench) -> None:
    events, names = bench.scale(1_000_000), bench.chosen(QUERIES)
    if not names or OURS not in bench.only:
        print("\nNexmark: nothing matches --cases and --only.")
        return
    cases = {
        name: Case(f"{__name__}:race", {"name": name, "events": events}, {"events": 20_000})
        for name in names
    }
    ours = bench.measure(OURS, cases, runs=2)
    theirs = race_flink(bench, names, events) if "flink" in bench.only else {}
    rows, leads = [], {}
    for name in names:
        trial, flink, cells = ours[name], theirs.get(name, "not run"), ["-"] * 6
        if isinstance(trial, Trial):
            seconds = trial.cost, trial.figures["cpu"], trial.figures["duckdb"]
            cells[:4] = f"{trial.figures['rows']:,}", *(f"{events / s / 1e6:.2f}" for s in seconds)
            if isinstance(flink, Trial):
                leads[name] = flink.cost / trial.cost
                cells[4:] = f"{events / flink.cost / 1e6:.2f}", f"{leads[name]:.1f}x"
        faults = (
            f"{who}: {each.splitlines()[0][:200]}"
            for who, each in ((OURS, trial), ("flink", flink))
            if isinstance(each, str)
        )
        rows.append([name, QUERIES[name].title, *cells, "; ".join(faults) or "equal"])
    print(f"\n## Nexmark over {events:,} events, in million events/s (duckdb is the batch limit)")
    contestants = [OURS, f"{OURS}, a core", "duckdb", "flink"]
    print_table(["", "Query", "Rows", *contestants, "Lead", "Answers"], rows)
    whole = bool(leads) and set(leads) == set(names) - set(NOT_IN_FLINK)
    mean, least = (geometric_mean(leads.values()), min(leads.values())) if whole else (None, None)
    goals = Goal("Geometric mean against flink", mean, 5), Goal("Least lead over flink", least, 1)
    print_table(["Goal", "Target", "Measured", ""], [goal.cells() for goal in goals])


def race_flink(bench: Bench, names: list[str], events: int) -> dict[str, Trial | str]:
    """The events go to Flink, and its answers come back, as files."""
    (folder := bench.folder / "nexmark").mkdir()
    for name, table in tables_of(events).items():
        fields = [f.with_type(FLINK_TIME) if f.type == TIMESTAMP else f for f in table.schema]
        with pa.ipc.new_stream(folder / f"{name}.table", schema := pa.schema(fields)) as file:
            file.write_table(table.cast(schema).combine_chunks())
    cases = {
        name: Case("benchmarks.nexmark.flink:race", {"name": name, "folder": folder})
        for name in names
        if name not in NOT_IN_FLINK
    }
    trials = bench.measure("flink", cases, runs=1)
    for name, trial in trials.items():
        if isinstance(trial, Trial):
            answer = pa.ipc.open_stream(folder / f"{name}.answer").read_all()
            try:
                require_same(answer, in_batch(name, events)[0])
            except ValueError as error:
                trials[name], bench.faulty = str(error), True
    return trials | NOT_IN_FLINK


def define(name: str, tables: dict[str, pa.Table], **options: object) -> fg.Flow:
    flow = fg.Flow(keep="4GB")  # The whole answer is compared.
    for stream in ("person", "auction", "bid"):
        flow.source(stream, tables[stream], lateness="0s", **options)
    flow.source("side_input", tables["side_input"], **options)
    flow.sql(f"CREATE VIEW {name} AS {QUERIES[name].sql}")
    return flow


def race(name: str, events: int) -> Trial:
    flow = define(name, tables_of(events))
    cpu = time.process_time()
    seconds = asyncio.run(seconds_to_finish(flow, "side_input"))
    cpu = time.process_time() - cpu
    expected, batch_seconds = in_batch(name, events)
    require_same(flow[name].to_arrow(), expected)
    return Trial(seconds, figures={"cpu": cpu, "duckdb": batch_seconds, "rows": len(expected)})


def in_batch(name: str, events: int) -> tuple[pa.Table, float]:
    """DuckDB's answer, and the seconds that it took."""
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        for table, rows in tables_of(events).items():
            database.register(table, rows)
        start = time.perf_counter()
        return database.sql(QUERIES[name].twin).to_arrow_table(), time.perf_counter() - start


def require_same(found: pa.Table, expected: pa.Table) -> None:
    """Compare by columns: as Python rows, these answers would take minutes."""
    if not len(expected) or found.shape != expected.shape:
        raise ValueError(f"WRONG ANSWER: {found.shape} rows and columns, not {expected.shape}")
    expected = expected.rename_columns(found.column_names).cast(found.schema)
    if found == expected:  # Sorting takes longer than most queries.
        return
    floats = [each.name for each in found.schema if pa.types.is_floating(each.type)]
    exact = [name for name in found.column_names if name not in floats]
    order = [(name, "ascending") for name in (*exact, *floats)]
    found, expected = found.sort_by(order), expected.sort_by(order)
    wrong = [name for name in exact if found[name] != expected[name]]
    wrong += [name for name in floats if not np.allclose(found[name], expected[name], rtol=1e-9)]
    if wrong:
        raise ValueError(f"WRONG ANSWER: in {', '.join(wrong)}")
