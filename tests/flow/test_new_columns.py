"""A source gains a nullable column, while the flow runs or between two runs."""

import json
import re
from collections.abc import Iterator
from datetime import datetime

import msgspec
import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.connectors import memory
from tests.flow.support import Event, event, eventually
from tests.support import assert_same, at

ALTER = "ALTER TABLE events ADD COLUMN note VARCHAR"
SQUARE = "POLYGON((0 0, 2 0, 2 2, 0 2, 0 0))"
QUERIES = {
    "totals": "SELECT key, sum(value) FROM events GROUP BY key",
    "windows": "SELECT ts, count(*) FROM stream(events, 10000)",
    "top": "SELECT key, value FROM events ORDER BY value DESC LIMIT 2",
    "ranked": "SELECT key, value FROM (SELECT * FROM events ORDER BY value DESC LIMIT 2)",
    "lagged": "SELECT key, lag(value) OVER (PARTITION BY key ORDER BY ts) FROM events",
    "paired": "SELECT a.value, b.value FROM events a JOIN events b ON a.key = b.key",
    "on_view": "SELECT count(*), max(value) FROM top",
}
FIRST, LATER = [event(1, 1, 10), event(2, 2, 20), event(3, 1, 1)], [event(4, 1, 15), event(14, 2)]


class Noted(msgspec.Struct, kw_only=True):
    ts: datetime
    note: str | None
    key: int = 0
    value: int = 0


class Count(msgspec.Struct):
    n: int


class Counter(fg.Process):
    n: int = 0

    def on_row(self, row) -> Iterator[Count]:
        self.n += 1
        yield Count(self.n)


def flow_of(schema, checkpoint=None, queries=QUERIES, **options):
    flow = fg.Flow(checkpoint=checkpoint)
    events = flow.input("events", schema, **options)
    for name, query in queries.items():
        flow.sql(f"CREATE VIEW {name} AS {query}")
    if queries is QUERIES:
        events.process(Counter, key="key").view("counted")
    return flow, events


def rows(view):
    return sorted(tuple(row.values()) for row in view.to_dicts())


async def assert_as_if_unchanged(flow):
    plain, events = flow_of(Event)
    async with plain:
        await events.send_many([*FIRST, *LATER])
    for name, view in plain.views.items():
        assert flow[name].since is None
        assert_same(flow[name].to_arrow(), view.to_arrow())


async def test_running_views_carry_on_and_new_ones_read_the_column():
    flow, events = flow_of(Event)
    everything = flow.sql("CREATE VIEW everything AS SELECT * FROM events")
    async with flow:
        for each in FIRST:
            await events.send(each)
        notes = flow.sql(f"{ALTER}; SELECT value, note FROM events")
        await events.send(Noted(ts=at(4), note="new", key=1, value=15))
        await events.send_many(LATER[1:])
        await flow.sync()
        flow.drop(flow.sql("SELECT note FROM events").name)  # All are planned anew.
    await assert_as_if_unchanged(flow)
    assert rows(notes) == [(0, None), (1, None), (10, None), (15, "new"), (20, None)]
    assert flow["everything"] is everything and everything.count == 5
    assert everything.schema.names == ["ts", "key", "value"]


async def test_every_kind_of_row_may_have_or_lack_the_column():
    flow = fg.Flow()
    flow.sql("CREATE TABLE t (id INT); ALTER TABLE t ADD a TEXT, ADD COLUMN IF NOT EXISTS id INT")
    flow.add_column("t", "b", float)
    view, table = flow.sql("SELECT * FROM t"), flow.input("t")
    async with flow:
        await table.send_many([(1,), (2, "x", 0.5), {"id": 3, "B": 1.5}])
        await table.send_many(pa.table({"id": [4], "a": ["y"]}))
        with pytest.raises(fg.SchemaError, match="column b"):
            await table.send({"id": 5, "b": "much"})
    assert rows(view) == [(1, None, None), (2, "x", 0.5), (3, None, 1.5), (4, "y", None)]


async def test_one_keyed_table_serves_old_and_new_queries():
    flow, events = flow_of(Event, None, {"old": "SELECT sum(value) FROM events"}, primary_key="key")
    async with flow:
        await events.send_many([*FIRST, event(4, 3, 300)])
        flow.add_column("events", "note", str)
        await events.upsert(Noted(ts=at(5), note="new", key=2, value=5))
        flow.add_column("events", "size", int)
        new = flow.sql("SELECT key, note, size FROM events")
        await events.delete(3)
        await flow.sync()
        assert [each.kind for each in flow.stats().operators].count("upsert") == 1
    assert (rows(flow["old"]), new.since) == ([(6,)], None)
    assert rows(new) == [(1, None, None), (2, "new", None)]


async def test_a_sink_can_add_a_column_and_send_it_at_once():
    flow = fg.Flow()
    flow.sql("CREATE TABLE a (id INT); CREATE TABLE b (id INT PRIMARY KEY); SELECT id FROM b")

    async def extend(row):
        for name in ("x", "y"):
            flow.add_column("b", name, int)
            await flow.input("b").send({"id": ord(name), name: row.id})
        flow.sql("CREATE VIEW wide AS SELECT * FROM b")

    flow.sink(flow.sql("SELECT * FROM a"), extend)
    async with flow:
        await flow.input("a").send((7,))
        await eventually(lambda: "wide" in flow and flow["wide"].count == 2)
    assert rows(flow["wide"]) == [(120, 7, None), (121, None, 7)]


async def test_a_broker_gives_the_column_from_the_next_message():
    log, flow = memory.log("gaining"), fg.Flow()
    flow.source("t", "memory://gaining?key=k", {"id": int}, primary_key="id")
    old = flow.sql("SELECT * FROM t")
    async with flow:
        log.append({"id": 1}, key="1")
        log.append({"id": 2}, key="2")
        await eventually(lambda: old.count == 2)
        new = flow.sql("ALTER TABLE t ADD note TEXT; SELECT * FROM t")
        log.append(None, key="2")
        log.append({"id": 3, "note": "new"}, key="3")
        await eventually(lambda: (3, "3") in rows(old))
    memory.forget("gaining")
    assert (rows(old), rows(new)) == ([(1, "1"), (3, "3")], [(1, "1", None), (3, "3", "new")])


@pytest.mark.parametrize("schema", [None, {"id": int}])
async def test_a_followed_file_gives_the_column_from_the_next_line(tmp_path, schema):
    (path := tmp_path / "t.jsonl").write_text('{"id": 1}\n')
    flow = fg.Flow()
    flow.source("t", path, schema, follow=True)
    old = flow.sql("SELECT * FROM t")
    async with flow:
        await eventually(lambda: old.count == 1)
        new = flow.sql("ALTER TABLE t ADD note TEXT; SELECT * FROM t")
        with path.open("a") as file:
            file.writelines(json.dumps(e) + "\n" for e in ({"id": 2, "note": "new"}, {"id": 3}))
        await eventually(lambda: old.count == 3)
    assert rows(new) == [(1, None), (2, "new"), (3, None)]


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("ALTER TABLE events ADD Key INT", "has a column Key already"),
        ("ALTER TABLE totals ADD c INT", "totals is a view"),
        ("ALTER TABLE event ADD c INT", "Did you mean events"),
        ("ALTER TABLE fixed ADD c INT", "fixed cannot gain a column"),
        ("ALTER TABLE events ADD c INT NOT NULL", "NULL in earlier rows"),
        ("ALTER TABLE events DROP COLUMN key", "Write ALTER TABLE name ADD COLUMN"),
        (f"{ALTER}; SELECT nothing FROM events", "nothing"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(script, problem):
    flow, events = flow_of(Event)
    flow.source("fixed", pa.table({"id": [1]}))
    with pytest.raises(fg.PlanError, match=problem):
        flow.sql(script)
    assert events.schema.names == ["ts", "key", "value"]


async def test_queries_carry_on_over_restarts_with_a_wider_class(tmp_path):
    for schema, sent in ((Event, FIRST), (Noted, LATER[:1]), (Noted, LATER[1:])):
        flow, events = flow_of(schema, tmp_path)
        async with flow:
            await events.send_many(sent)
            if sent == LATER[1:]:
                await events.close()
    await assert_as_if_unchanged(flow)


async def test_a_function_that_is_not_given_the_column_is_told_of(tmp_path, caplog):
    for schema in (Event, Noted):

        def is_large(row: schema) -> bool:
            return row.value > 5

        flow, events = flow_of(schema, tmp_path, {})
        large = events.filter(is_large).select("count(*)").view("large")
        async with flow:
            await events.send_many(FIRST)
    assert rows(large) == [(4,)]
    assert "large carries on with its state, so its functions are not given" in caplog.text


async def test_a_restart_widens_a_keyed_table_and_the_rows_that_wait(tmp_path):
    queries = {"whole": "SELECT * FROM events", "total": "SELECT sum(value) FROM events"}
    flow, events = flow_of(Event, tmp_path, queries, primary_key="key")
    await flow.start()
    await events.send_many(FIRST)
    await flow.sync()
    flow._run.sequencer.holds.add("so that the row is still in the mailbox")
    await events.send(event(4, 3, 300))
    await flow.suspend()
    assert rows(flow["total"]) == [(21,)]
    flow, events = flow_of(Noted, tmp_path, queries, primary_key="key")
    async with flow:
        await events.upsert(Noted(ts=at(5), note="new", key=2, value=5))
    assert rows(flow["total"]) == [(306,)]
    assert [each[1:] for each in rows(flow["whole"])] == [
        (None, 1, 1),
        (None, 3, 300),
        ("new", 2, 5),
    ]


async def test_crossings_carry_on_and_still_refuse_bad_pings(tmp_path):
    def make(more):
        flow = fg.Flow(checkpoint=tmp_path)
        ping = {"ts": datetime, "truck": int, "lon": float, "lat": float}
        pings = flow.input("pings", more | ping, in_order_per="truck")
        zones = flow.input("zones", {"id": int, "geometry": str}, primary_key="id")
        return flow, pings, zones, flow.sql("SELECT truck, event FROM crossings(pings, zones)")

    def ping(second, lon):
        return {"ts": at(second), "truck": 7, "lon": lon, "lat": 1.0}

    flow, pings, zones, _ = make({})
    async with flow:
        await zones.upsert((1, SQUARE))
        await pings.send_many([ping(0, -1.0), ping(10, 1.0)])
    flow, pings, zones, crossed = make({"note": str | None})
    async with flow:
        flow.add_column("zones", "owner", str)
        with pytest.raises(fg.SchemaError):
            await pings.send(ping(15, 999.0))
        await pings.send(ping(20, 3.0))
    assert rows(crossed) == [(7, "enter"), (7, "exit")]


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"key": int}, "events no longer has the column value BIGINT."),
        ({"key": int, "value": float}, "value BIGINT, and now has the column value DOUBLE."),
        ({"key": int, "value": int, "note": str}, "events now has the column note VARCHAR."),
    ],
)
async def test_a_refusal_names_the_column(tmp_path, columns, reason):
    queries = {"top": "SELECT * FROM events ORDER BY key LIMIT 1"}
    flow, events = flow_of(Event, tmp_path, queries)
    async with flow:
        await events.send_many(FIRST)
    with pytest.raises(fg.CheckpointError, match=re.escape(reason)):
        await flow_of({"ts": datetime, **columns}, tmp_path, queries)[0].start()
