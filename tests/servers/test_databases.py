"""PostgreSQL and SQLite tables, as sinks and as sources."""

import asyncio
import math
import random
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest

import flowgraph as fg
from benchmarks.servers import PASSWORD
from flowgraph.connectors import open_sink
from flowgraph.connectors.databases.database import Database, quoted
from flowgraph.core import types
from flowgraph.core.batch import Batch
from flowgraph.core.errors import ConnectorError, PlanError
from tests.connectors.support import read
from tests.servers.support import assert_ctrl_c_ends_it, outage, until
from tests.support import assert_same, at, tuples

COUNTS = "SELECT k, count(*) AS n FROM t GROUP BY k"
EVERY_TYPE = {
    "whole": (types.INTEGER, [-(2**63), 2**63 - 1]),
    "real": (types.FLOAT, [math.nan, -math.inf, 0.1 + 0.2]),
    "truth": (types.BOOLEAN, [True, False]),
    "text": (types.TEXT, ["", "007", "\\N\t\n'é😀\"%s$1", random.Random(0).randbytes(9000).hex()]),
    "blob": (types.BYTES, [b"", b"\0\xff"]),
    "day": (types.DATE, [date.min, date.max]),
    "clock": (types.TIME, [time(0), time(23, 59, 59, 999_999)]),
    "when": (types.TIMESTAMP, [at(0), at(1.000001)]),
    "span": (types.INTERVAL, [timedelta(-400, 5, 1), timedelta(0)]),
    "money": (pa.decimal128(38, 18), [Decimal("12345678901234567890.000000000000000001")]),
    "words": (pa.list_(types.TEXT), [[], [None], ["NULL", 'a,"b}', ""]]),
    "numbers": (pa.list_(types.INTEGER), [[1, None, 2**40]]),
    "times": (pa.list_(types.TIMESTAMP), [[at(0)]]),
    "ragged": (pa.list_(pa.list_(types.INTEGER)), [[[1], [], [2, 3]]]),
    "place": (pa.struct({"x": types.FLOAT, "n": types.TEXT}), [{"x": 1.5, "n": None}]),
}


@dataclass
class Table:
    url: str
    name: str

    def connect(self):
        if self.url.startswith("sqlite"):
            return sqlite3.connect(self.url.removeprefix("sqlite://"), isolation_level=None)
        return psycopg.connect(self.url, autocommit=True)

    def run(self, script):
        with closing(self.connect()) as connection:
            for statement in script.format(t=quoted(self.name)).split("; "):
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @property
    def rows(self):
        return sorted(self.run("SELECT * FROM {t}"), key=repr)

    def flow(self, query=COUNTS, **options):
        flow = fg.Flow()
        rows = flow.input("t", {"k": str | None})
        flow.sink(flow.sql(query), self.url, table=self.name, **options)
        return flow, rows

    async def send(self, keys, query=COUNTS, **options):
        flow, rows = self.flow(query, **options)
        async with flow:
            await rows.send_many([{"k": key} for key in keys])

    async def fill(self, data, schema=None, **options):
        flow = fg.Flow()
        flow.source("t", data, schema, time="none")
        flow.sink(flow.sql("SELECT * FROM t"), self.url, table=self.name, **options)
        await flow.run()


@pytest.fixture
def postgres(postgres_server, name):
    return Table(f"{postgres_server.url}/postgres", name)


@pytest.fixture
def sqlite(tmp_path, name):
    return Table(f"sqlite://{tmp_path}/data.db", name)


@pytest.fixture(params=["postgres", "sqlite"])
def table(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT a, b FROM t", None),
        ("SELECT a, b, count(*) AS n FROM t GROUP BY a, b", None),
        ("SELECT a, b, count(*) AS n FROM t GROUP BY a, b", ["a", "B"]),
        ("SELECT id, a FROM t ORDER BY b, id LIMIT 5", "id"),
    ],
)
async def test_the_table_equals_the_view_after_every_step(table, query, key):
    flow, draw = fg.Flow(), random.Random(0)
    rows = flow.input("t", {"id": int, "a": str | None, "b": int | None}, primary_key="id")
    flow.sink(view := flow.sql(query), table.url, table=table.name, key=key)
    async with flow:
        with closing(table.connect()) as connection:
            for _ in range(20):
                for id_ in draw.sample(range(20), 4):
                    a, b = draw.choice(["x", "y", None]), draw.choice([1, 2, None])
                    await rows.upsert({"id": id_, "a": a, "b": b})
                await rows.delete(draw.randrange(20))
                await flow.sync()
                assert_same(connection.execute(f"SELECT * FROM {table.name}").fetchall(), view)


@pytest.mark.parametrize("key", [None, "id"])
async def test_every_type_is_stored_exactly_and_found_again_to_be_retracted(table, key):
    columns = {
        name: pa.array([*(values * 4)[:4], None], type_)
        for name, (type_, values) in EVERY_TYPE.items()
    }
    data = pa.table({"id": range(5), **columns})
    batch = Batch.from_arrow(data.to_batches()[0])
    sink = open_sink(table.url, {"table": table.name, "key": key})
    await sink.open(data.schema)
    retracted = batch.weighted(-batch.counts())
    for step in ([batch], [retracted, batch]):
        for piece in step:
            await sink.write(piece)
        await sink.flush()
        found = await read(table.url, data.schema, table=table.name)
        assert (repr(sorted(found.rows)), found.rejected) == (repr(tuples(data)), [])
    learned = (await read(table.url, table=table.name)).source.schema
    assert learned.types[:11] == data.schema.types[:11]
    await sink.write(retracted)
    await sink.flush()
    await sink.close(complete=True)
    assert table.rows == []


async def test_names_and_values_stay_data(table):
    odd = "x\"); DROP TABLE y;-- %s ? $1 '"
    table.name += odd
    flow = fg.Flow()
    rows = flow.input("t", {"id": int, odd: str}, primary_key="id")
    view = flow.sql("SELECT * FROM t")
    flow.sink(view, table.url, table=table.name)
    flow.sink(view, table.url, table=f"{table.name}2", key=[odd])
    async with flow:
        for id_, value in enumerate([odd, odd, "next"]):
            await rows.delete(id_ - 1)
            await rows.upsert({"id": id_, odd: value})
            await flow.sync()
            for name in (table.name, f"{table.name}2"):
                assert (await read(table.url, table=name)).table.to_pylist() == view.to_dicts()


async def test_rows_that_no_flow_wrote_are_deleted_only_on_request(table):
    table.run("CREATE TABLE {t} (K text, n integer); INSERT INTO {t} VALUES ('mine', 1)")
    with pytest.raises(PlanError, match=r"existing=keep.*1 rows.*existing=replace"):
        await table.send("a")
    await table.send("aa", existing="keep")
    with pytest.raises(PlanError, match="no flow wrote"):
        await table.send("b")
    assert table.rows == [("a", 2), ("mine", 1)]
    await table.send("b", existing="replace")
    assert table.rows == [("b", 1)]
    await table.send("c")
    assert table.rows == [("c", 1)]
    table.run("INSERT INTO {t} VALUES ('mine', 1)")
    with pytest.raises(PlanError, match="no flow wrote"):
        await table.send("d")


async def test_a_rerun_replaces_what_it_gives_again_and_adds_to_what_it_does_not(table):
    for _ in range(2):
        await table.fill({"k": ["a", "a"]})
    assert table.rows == [("a",)] * 2
    await table.send("b", "SELECT k FROM t")
    assert table.rows == [("a",), ("a",), ("b",)]


async def test_a_finite_run_replaces_the_old_rows_only_once_it_has_a_result(table):
    await table.fill({"k": ["a"]})
    with pytest.raises(ZeroDivisionError):
        await table.fill(({"k": 1 / 0} for _ in "a"), schema={"k": str})
    assert table.rows == [("a",)]
    await table.fill([], schema={"k": str})
    assert table.rows == []


async def test_a_row_is_updated_in_place_by_its_key(table):
    table.run("CREATE TABLE {t} (k text PRIMARY KEY, n integer, note text)")
    flow, rows = table.flow(key="k")
    async with flow:
        await rows.send({"k": "a"})
        await flow.sync()
        table.run("UPDATE {t} SET note = 'mine'")
        await rows.send({"k": "a"})
    with pytest.raises(PlanError, match="no flow wrote"):
        await table.send("a", key="k")
    assert table.rows == [("a", 2, "mine")]
    await table.send("aaa", key="k", existing="keep")
    assert table.rows == [("a", 3, "mine")]


async def test_the_newest_row_of_a_growing_view_stands_for_its_key(table):
    await table.fill({"k": ["a", None, "a", None], "n": [1, 2, 3, 4]}, key="k")
    assert table.rows == [("a", 3), (None, 4)]


@pytest.mark.parametrize("steps", [["ab"], ["a", "b"]])
@pytest.mark.parametrize("value", ["1", "NULL::BIGINT"])
async def test_a_key_that_is_not_unique_is_an_error(table, steps, value):
    flow, rows = table.flow(f"SELECT k, {value} AS same, count(*) FROM t GROUP BY k", key="same")
    with pytest.raises(ConnectorError, match=r"(?i)same key|unique"):
        async with flow:
            for keys in steps:
                await rows.send_many([{"k": key} for key in keys])
                await flow.sync()
    assert len(table.rows) == len(steps) - 1


@pytest.mark.parametrize(
    ("columns", "key", "complaint"),
    [
        ("k text", None, "has no column n"),
        ("k text, n integer", "k", "no unique index"),
        ("k text, n integer", "kk", "Did you mean k"),
    ],
)
async def test_a_table_that_does_not_fit_is_left_as_it_is(table, columns, key, complaint):
    table.run(f"CREATE TABLE {{t}} ({columns}); INSERT INTO {{t}} (k) VALUES ('mine')")
    with pytest.raises(PlanError, match=complaint):
        await table.send("a", key=key, existing="replace")
    assert len(table.rows) == 1


async def test_a_flow_whose_rows_were_replaced_stops(table):
    flow, rows = table.flow()
    with pytest.raises(ConnectorError, match="another sink"):
        async with flow:
            await table.send("b")
            await rows.send({"k": "a"})
    assert table.rows == [("b", 1)]


async def test_a_commit_whose_answer_is_lost_is_not_repeated(table, monkeypatch):
    attempt, losses = Database.attempt, iter([True, False] * 2)

    def unanswered(*arguments):
        answer = attempt(*arguments)
        if next(losses):
            raise ConnectionError("the answer was lost")
        return answer

    monkeypatch.setattr(Database, "attempt", unanswered)
    await table.send("ab", "SELECT k FROM t")
    assert (table.rows, list(losses)) == ([("a",), ("b",)], [])


@contextmanager
def locked(table):
    with closing(table.connect()) as other:
        is_sqlite = isinstance(other, sqlite3.Connection)
        other.execute("BEGIN IMMEDIATE" if is_sqlite else f"BEGIN; LOCK {table.name}")
        yield


async def test_a_locked_table_holds_up_neither_the_loop_nor_a_cancellation(table):
    flow, rows = table.flow("SELECT k FROM t")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, flow:
            with locked(table):
                await rows.send({"k": "a"})
                await asyncio.sleep(0.7)
            await flow.sync()
            (lock := locked(table)).__enter__()
            await rows.send({"k": "b"})
            limit.reschedule(asyncio.get_running_loop().time() + 0.1)
            await flow.sync()
    assert asyncio.get_running_loop().time() - limit.when() < 3
    lock.__exit__(None, None, None)
    assert table.rows == [("a",)]


async def test_an_outage_costs_no_row_and_repeats_none(postgres, postgres_server, caplog):
    flow, rows = postgres.flow("SELECT k FROM t")
    async with flow:
        await rows.send({"k": "a"})
        async with outage(postgres_server):
            await rows.send({"k": "b"})
            await until(lambda: any(each.retries > 1 for each in flow.stats().sinks.values()))
        await flow.sync()
    assert postgres.rows == [("a",), ("b",)]
    assert "is back" in caplog.text
    assert PASSWORD not in caplog.text


async def test_ctrl_c_ends_a_run_whose_database_is_down(postgres, postgres_server, tmp_path):
    async with outage(postgres_server):
        assert_ctrl_c_ends_it(tmp_path, "SELECT 1 AS n", f"--sink=q1={postgres.url}?table=t")


@pytest.mark.parametrize("wrong", ["wrong-word", "wrong%zzword", "wrong@word", "wrong/word"])
async def test_a_wrong_password_is_an_error_that_does_not_show_it(postgres, wrong):
    postgres.url = postgres.url.replace(PASSWORD, wrong)
    with pytest.raises((ConnectorError, PlanError), match="password") as raised:
        await postgres.send("a")
    assert "wrong" not in str(raised.value)


async def test_a_row_is_retracted_from_columns_that_round_it(postgres):
    postgres.run("CREATE TABLE {t} (a real, b numeric(4,1), c varchar(9))")
    flow, rows = postgres.flow("SELECT count(*) / 3 AS a, count(*) / 7 AS b, max(k) AS c FROM t")
    async with flow:
        for key in "abc":
            await rows.send({"k": key})
            await flow.sync()
    assert postgres.rows == [(1, Decimal("0.4"), "c")]


async def test_a_table_is_looked_up_and_a_bad_row_is_rejected_alone(table):
    table.run(
        'CREATE TABLE {t} (id integer, "Zip" varchar(9), rate numeric, since timestamp, '
        "ok boolean); INSERT INTO {t} VALUES (1, '00184', 1.5, '2024-01-01 00:00:00', true), "
        "(2, NULL, 2, NULL, false), (3, 'x', 3, 'infinity', true)"
    )
    flow = fg.Flow()
    flow.source("known", f"{table.url}?table={table.name}&time=none")
    pings = flow.input("pings", {"ts": int, "id": int})
    view = flow.sql("SELECT zip, rate, since, ok FROM stream(pings) JOIN known USING (id)")
    async with flow:
        await pings.send_many([{"ts": 1_700_000_000, "id": id_} for id_ in (1, 2, 3)])
    assert_same(view, [("00184", 1.5, at(0), True), (None, 2.0, None, False)])
    [rejected] = flow.rejected.rows()
    assert "infinity" in rejected.reason


async def test_a_refreshed_table_follows_the_database(table):
    table.run("CREATE TABLE {t} (id integer, v text); INSERT INTO {t} VALUES (1, 'a'), (2, 'b')")
    flow = fg.Flow()
    flow.source("known", table.url, table=table.name, refresh="20ms", primary_key="id")
    flow.source("pings", [{"ts": at(0), "id": 1}])
    everything = flow.sql("SELECT * FROM known")
    found = flow.sql("SELECT v FROM stream(pings) JOIN known USING (id)")
    async with flow:
        await until(found.rows)
        table.run("UPDATE {t} SET v = 'c'; DELETE FROM {t} WHERE id = 2")
        await until(lambda: everything.to_dicts() == [{"id": 1, "v": "c"}])
    assert found.to_dicts() == [{"v": "a"}]


async def test_a_missing_table_is_named(table):
    table.run("SELECT 1")
    with pytest.raises(PlanError, match="there is no table nowhere"):
        await read(table.url, table="nowhere")


@pytest.mark.parametrize("url", ["sqlite:///app.db", "sqlite://no/such/folder.db", "sqlite://"])
def test_a_doubtful_sqlite_path_is_refused(url):
    with pytest.raises(PlanError, match="for a relative path"):
        open_sink(url, {"table": "t"})
