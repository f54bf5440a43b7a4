"""The rows of a filter, on their way to subscribers, files and databases."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks.harness import Bench
from benchmarks.interfaces import Contest, files, select
from benchmarks.interfaces.pushing import seconds_running
from benchmarks.servers import Postgres
from benchmarks.suites.traffic import save_agents
from benchmarks.trial import Case, Rows, Trial, timed

KEPT = "SELECT id, regionId AS region, speed FROM agent WHERE on_road_flag"
_TOTALS = "SELECT region, count(*), sum(id), sum(speed) FROM kept GROUP BY region"
_TABLE = "CREATE TABLE kept (id BIGINT, region BIGINT, speed DOUBLE PRECISION)"


def contests(bench: Bench) -> Iterator[tuple[str, Contest]]:
    path = save_agents(bench, bench.scale(20)).with_suffix(".parquet")

    def case(function: str, **arguments: object) -> Case:
        return Case(f"{__name__}:{function}", {"path": path, **arguments})

    for way in ("changes", "rows", "a function"):
        yield f"Subscriber: {way}", Contest(case("subscribe", way=way), case("fetch"), "duckdb")
    for name, (library, _, _) in files.FORMATS.items():
        ours, theirs = (case(each, name=name) for each in ("sink_file", "write_file"))
        yield f"Sink: {name}", Contest(ours, theirs, library)
    yield "Sink: SQLite", Contest(case("to_sqlite"), case("to_sqlite", bare=True), "sqlite3")
    if Postgres.find():
        ours, theirs = case("to_postgres"), case("to_postgres", bare=True)
        yield "Sink: PostgreSQL", Contest(ours, theirs, "psycopg's COPY")


def _flow(path: Path) -> tuple[fg.Flow, fg.View]:
    flow = fg.Flow()
    flow.source("agent", pq.read_table(path), lateness="0s")
    return flow, flow.sql(KEPT)


def _kept(path: Path) -> duckdb.DuckDBPyRelation:
    return select(KEPT, agent=pq.read_table(path))


def _totals(kept: pa.Table) -> Rows:
    return select(_TOTALS, kept=kept).fetchall()


def _sunk(path: Path, target: object) -> float:
    """Opening the sink is not timed, but closing it is."""
    flow, view = _flow(path)
    flow.sink(view, target)
    return asyncio.run(seconds_running(flow, flow.wait))


def subscribe(path: Path, way: str) -> Trial:
    (flow, view), got = _flow(path), list[Any]()

    async def take(row: object) -> None:
        got.append(row)

    async def changes() -> None:
        async for change in view.subscribe():
            got.extend(change.added)

    async def rows() -> None:
        async for row in view:
            got.append(row)

    readers: dict[str, Callable[[], Awaitable[None]]] = {"changes": changes, "rows": rows}
    if way in readers:
        seconds = asyncio.run(seconds_running(flow, readers[way]))
    else:
        seconds = _sunk(path, take)
    return Trial(seconds, [(len(got), sum(row.id for row in got))])


def fetch(path: Path) -> Trial:
    trial = timed(_kept(path).fetchall)
    return Trial(trial.cost, [(len(trial.answer), sum(row[0] for row in trial.answer))])


def sink_file(path: Path, name: str) -> Trial:
    seconds = _sunk(path, out := path.with_name(f"kept.{name}"))
    return Trial(seconds, _totals(pa.table(files.FORMATS[name].read(out))))


def write_file(path: Path, name: str) -> Trial:
    kept, out, format_ = _kept(path), path.with_name(f"kept.{name}"), files.FORMATS[name]
    trial = timed(lambda: format_.write(kept, out) or ())
    return Trial(trial.cost, _totals(pa.table(format_.read(out))))


def to_sqlite(path: Path, bare: bool = False) -> Trial:
    (file := path.with_name("kept.db")).unlink(missing_ok=True)
    kept = _kept(path)

    def insert() -> Rows:
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(_TABLE)
            database.executemany("INSERT INTO kept VALUES (?, ?, ?)", kept.fetchall())
        return ()

    seconds = timed(insert).cost if bare else _sunk(path, f"sqlite://{file}?table=kept")
    with closing(sqlite3.connect(file)) as database:
        return Trial(seconds, database.execute(_TOTALS).fetchall())


def to_postgres(path: Path, bare: bool = False) -> Trial:
    kept = _kept(path)
    with Postgres() as server, psycopg.connect(url := f"{server.url}/postgres") as database:

        def copy() -> Rows:
            database.execute(_TABLE)
            with database.cursor().copy("COPY kept FROM STDIN") as copying:
                for row in kept.fetchall():
                    copying.write_row(row)
            database.commit()
            return ()

        seconds = timed(copy).cost if bare else _sunk(path, f"{url}?table=kept")
        return Trial(seconds, database.execute(_TOTALS).fetchall())
