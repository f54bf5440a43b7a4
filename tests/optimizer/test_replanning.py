"""Join orders that are replaced while the flow runs."""

import json
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowgraph as fg
from flowgraph.plan.cost import statistics
from flowgraph.plan.cost.measured import SIZES
from flowgraph.runtime import replanning
from tests.flow_settings import flow_settings
from tests.random_queries.replans import replan
from tests.support import assert_same, duck

# a and b meet on a key of few values, and c leaves hardly any of those pairs.
CHAIN = "SELECT a.id AS a, b.id AS b FROM a JOIN b USING (kind) JOIN c ON b.id = c.id"
ROW = {"id": int, "kind": int}


@pytest.fixture(autouse=True)
def judged_early(monkeypatch):
    monkeypatch.setattr(replanning, "FIRST_LOOK", 2000)


def rows(start, stop):
    return pa.table({"id": np.arange(start, stop), "kind": np.arange(start, stop) % 4})


def order(flow):
    nodes = json.loads(flow.explain("json", analyze=True))["nodes"]
    [found] = [each["detail"] for each in nodes if each["kind"] == "join_order"]
    return found


def chain(query=CHAIN, **settings):
    flow = fg.Flow(**settings)
    for name in "abc":
        flow.input(name, ROW)
    flow.sql(f"CREATE VIEW pairs AS {query}; CREATE VIEW total AS SELECT count(*) FROM pairs")
    return flow, query


async def feed(flow, start, stop):
    for first in range(start, stop, 50):
        await flow.input("a").send_many(rows(first, first + 50))
        await flow.input("b").send_many(rows(first, first + 50))
        await flow.input("c").send_many(rows(first, first + 5))
        await flow.sync()
        await judged(flow)


async def judged(flow):
    engine = flow._run.engine
    await engine.until(lambda: not engine.conductor.replanner.is_due)


def fed(stop):
    c = pa.concat_tables(rows(first, first + 5) for first in range(0, stop, 50))
    return {"a": rows(0, stop), "b": rows(0, stop), "c": c}


async def test_an_order_that_proves_far_off_is_replaced_and_no_row_comes_twice():
    (flow, query), written = chain(), []
    flow.sink("pairs", written.append)
    async with flow:
        assert "(a + b)" in order(flow)
        await feed(flow, 0, 500)
        assert "(b + c)" in order(flow) or "(c + b)" in order(flow)
        assert flow._run.engine.conductor.replanner.made == 1
    expected = duck(query, fed(500))
    assert_same([(each.a, each.b) for each in written], expected)
    assert_same(flow["total"], [(len(expected),)])


async def test_the_new_order_and_its_state_outlast_a_restart(tmp_path):
    flow, query = chain(checkpoint=tmp_path)
    async with flow:
        await feed(flow, 0, 300)
        learnt = order(flow)
    assert "(a + b)" not in learnt
    flow, _ = chain(query.replace("a JOIN b", "b JOIN a"), checkpoint=tmp_path)
    async with flow:
        assert order(flow) == learnt
        await feed(flow, 300, 400)
    assert_same(flow["pairs"], duck(query, fed(400)))
    assert_same(flow["total"], [(len(duck(query, fed(400))),)])


async def test_rows_that_failed_are_reported_once():
    query = """SELECT a.id FROM (SELECT id, if(id % 7 = 0, 'x', kind::TEXT)::INT AS kind FROM a)
        a JOIN b USING (kind) JOIN c ON b.id = c.id"""
    flow, plain = chain(query)[0], chain(query, optimize=False)[0]
    async with flow, plain:
        for start in (0, 100):
            await feed(flow, start, start + 100)
            await feed(plain, start, start + 100)
            assert await replan(flow, Random(start)) == 1
    assert flow.errors.count == plain.errors.count > 0
    assert_same(flow["pairs"], plain["pairs"])


async def test_look_ups_of_a_live_stream_change_places_though_its_rows_are_gone():
    # All is believed to pass `wide` and little `narrow`, but this stream's keys say otherwise.
    tables = {"wide": rows(0, 1000), "narrow": pa.concat_tables([rows(0, 100)] * 8)}
    query = """SELECT count(*), sum(n.kind), sum(w.kind) FROM s JOIN narrow n ON s.kind = n.id
        JOIN wide w ON s.id = w.id"""
    flow = fg.Flow()
    stream = flow.input("s", ROW)
    for name, table in tables.items():
        flow.source(name, table)
    view = flow.sql(query)
    async with flow:
        await flow.sync()
        before = order(flow)
        for start in range(0, 20_000, 2000):
            await stream.send_many(rows(start, start + 2000))
            await flow.sync()
            await judged(flow)
        assert (before, order(flow)) == ("(s + [narrow]) + [wide]", "(s + [wide]) + [narrow]")
        late = flow.sql("SELECT * FROM q1")
    assert_same(view, duck(query, tables | {"s": rows(0, 20_000)}))
    assert_same(late, view)


async def test_an_order_that_needs_rows_which_are_gone_is_not_taken():
    query = "SELECT a.id AS a, b.id AS b FROM a JOIN t ON a.id = t.id JOIN b ON a.kind = b.id"
    flow, tables = fg.Flow(), {"t": rows(0, 60), "a": rows(0, 160), "b": rows(0, 160)}
    a, b = flow.input("a", ROW), flow.input("b", ROW)
    flow.source("t", tables["t"])
    view, made = flow.sql(query), []
    async with flow:
        for start in range(0, 160, 10):
            await a.send_many(rows(start, start + 10))
            await b.send_many(rows(150 - start, 160 - start))
            await flow.sync()
            made.append(await replan(flow, Random(start)))
            assert "a + [t]" in order(flow)
    assert set(made) == {0, 1}
    assert_same(view, duck(query, tables))


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_file_is_read_again_only_if_it_is_unchanged(tmp_path, is_replaced):
    pq.write_table(rows(0, 50), file := tmp_path / "t.parquet")
    flow = fg.Flow()
    stream = flow.input("s", ROW)
    flow.source("t", file)
    flow.source("u", rows(0, 4))
    query = "SELECT s.id, u.kind FROM s JOIN t ON s.id = t.id JOIN u ON t.kind = u.id"
    view, made = flow.sql(query), 0
    async with flow:
        for start in range(0, 160, 10):
            await stream.send_many(rows(start, start + 10))
            await flow.sync()
            if is_replaced:
                pq.write_table(rows(0, start), file)
            made += await replan(flow, Random(start))
    assert bool(made) != is_replaced
    assert_same(view, duck(query, {"s": rows(0, 160), "t": rows(0, 50), "u": rows(0, 4)}))


async def test_a_users_function_is_not_called_again_for_a_new_order():
    calls, flow = [], fg.Flow()

    def noted(number: int) -> int:
        calls.append(number)
        return number

    flow.function(noted)
    flow.input("s", ROW)
    flow.source("t", rows(0, 50))
    flow.source("u", rows(0, 4))
    flow.sql("""SELECT s.id, n FROM s JOIN (SELECT id, kind, noted(id) AS n FROM t) t USING (id)
        JOIN u ON t.kind = u.id""")
    async with flow:
        await flow.sync()
        for seed in range(8):
            await replan(flow, Random(seed))
    assert len(calls) == 50


async def test_measured_counts_beat_a_misleading_sample(monkeypatch):
    def first_rows(origin):
        whole = glimpse(origin)
        return statistics.Glimpse([whole.batches[0].slice(0, 1000)], whole.rows)

    glimpse = statistics.glimpse
    monkeypatch.setattr(statistics, "glimpse", first_rows)
    ids = np.arange(200_000)
    early = ids < 1000
    tables = {
        "f": pa.table({"x": np.where(early, ids * 4, ids % 4), "y": np.where(early, 1, ids)}),
        "many": rows(0, 200),
        "few": rows(0, 1000),
    }
    query = "SELECT count(*), sum(m.id) FROM f JOIN many m ON x = m.kind JOIN few ON y = few.id"
    flow = fg.Flow()
    for name, table in tables.items():
        flow.source(name, table, batch_size=1000)
    view = flow.sql(query)
    assert "(f + [many])" in flow.explain()
    await flow.run()
    assert order(flow) == "(f + [few]) + [many]"
    assert_same(view, duck(query, tables))


async def test_joins_on_disk_are_not_taken_to_have_had_no_rows():
    flow, query = chain(memory=1)
    with flow_settings("memory=1"):
        async with flow:
            await feed(flow, 0, 150)
    assert_same(flow["pairs"], duck(query, fed(150)))
    assert all(size for size, _ in flow._notes.get(SIZES, {}).values())
