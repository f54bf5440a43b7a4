import asyncio

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Call, Column
from flowgraph.core.types import BOOLEAN, INTEGER
from flowgraph.functions import call, literal
from flowgraph.operators.filter import Filter
from flowgraph.runtime.outputs import ViewStation
from tests.flow.support import Event, event
from tests.optimizer.support import TABLES, kinds, run_on_and_off
from tests.support import assert_same, at

ODD_FLOATS = pa.table({"x": [float("nan"), -0.0, 0.0, float("inf"), -float("inf"), None, 1, 2.5]})


@pytest.mark.parametrize(
    "template",
    [
        "SELECT ts, x FROM t WHERE k = {i}",
        "SELECT * FROM t WHERE {i} = k AND x > {i} / 2 AND s <= '{s}' AND n IS NOT NULL",
        "SELECT ts FROM t WHERE lower(s) = '{s}' AND n > 0",
        "SELECT ts FROM t WHERE ts < TIMESTAMP '2024-01-01 00:00:{i:02}'",
        *(f"SELECT ts FROM t WHERE n {sign} {{i}}" for sign in ("<", "<=", ">", ">=")),
        *(f"SELECT x FROM f WHERE x {sign} {{i}}.0 / 2" for sign in ("=", "<", "<=", ">", ">=")),
        "SELECT count(*), sum(x) FROM t WHERE k = {i}",
        "SELECT ts, max(x) FROM stream(t, 30000) WHERE k = {i}",
        "SELECT ts, city FROM t JOIN d USING (k) WHERE n = {i}",
        "SELECT k FROM t WHERE k = {i} UNION ALL SELECT n FROM t WHERE k = {i} + 1",
        "SELECT * FROM (SELECT k, count(*) AS c FROM t GROUP BY k) WHERE c = {i} + 10",
        "SELECT k FROM t WHERE k = {i} AND s::INTEGER > 0",
    ],
)
async def test_queries_that_differ_in_a_constant_share_one_index(template):
    queries = [template.format(i=i, s=s) for i, s in zip(range(10), "jihgfedcba", strict=True)]
    flow = await run_on_and_off(queries, TABLES | {"f": ODD_FLOATS})
    assert kinds(flow)["index"] == 1
    assert flow.errors.count or any(view.count for view in flow.views.values())


async def test_an_index_can_lie_behind_another_and_rows_keep_their_order():
    views = [f"SELECT * FROM t WHERE n > {i}" for i in range(8)]
    views += [f"SELECT ts FROM v2 WHERE k = {i}" for i in range(8)]
    flow = await run_on_and_off(views)
    assert kinds(flow)["index"] == 2
    for view in flow.views.values():
        assert (times := [row.ts for row in view.rows()]) == sorted(times)


def alerts(flow, count, query="SELECT value FROM events WHERE key = {}"):
    return [flow.sql(f"CREATE VIEW a{key} AS {query.format(key)}") for key in range(count)]


async def test_a_row_wakes_only_the_views_that_get_it(monkeypatch):
    flow, woken, written = fg.Flow(), [], []
    events, on_step = flow.input("events", Event), ViewStation.on_step
    views = alerts(flow, 50)

    async def note(station, step):
        woken.append(station.name)
        await on_step(station, step)

    async def write(row):
        written.append(row.value)

    flow.sink(views[7], write)
    async with flow:
        monkeypatch.setattr(ViewStation, "on_step", note)
        await events.send(event(1, key=7, value=70))
        await flow.sync()
        assert (woken, written, views[7].count) == (["view a7"], [70], 1)


async def test_a_window_behind_a_branch_closes_by_the_rows_of_others():
    flow = fg.Flow()
    events = flow.input("events", Event)
    views = alerts(flow, 10, "SELECT ts, sum(value) AS n FROM stream(events, 5000) WHERE key = {}")
    async with flow:
        await events.send(event(1, key=3, value=5))
        await flow.sync()
        assert_same(views[3].partial(), [(at(0), 5)])
        await events.send(event(6, key=99))
        await flow.sync()
        assert_same(views[3], [(at(0), 5)])


async def test_branches_show_each_step_together_with_all_other_views():
    flow = fg.Flow()
    events = flow.input("events", Event)
    views, every = alerts(flow, 12), flow.sql("SELECT value FROM events")

    async def send():
        for start in range(0, 3000, 30):
            await events.send_many([event(0, each % 12) for each in range(start, start + 30)])
            await asyncio.sleep(0)

    async with flow:
        sending = asyncio.create_task(send())
        while every.count < 3000:
            assert sum(view.count for view in views) == every.count
            await asyncio.sleep(0)
        await sending


async def test_state_carries_on_as_an_index_comes_and_goes(tmp_path):
    query = "CREATE VIEW s{0} AS SELECT sum(value) AS n FROM events WHERE key = {0}"
    for run, first in enumerate((3, 12, 2)):
        flow = fg.Flow(checkpoint=tmp_path)
        events = flow.input("events", Event)
        kept = flow.sql("CREATE VIEW kept AS SELECT * FROM events WHERE key = 1")
        for key in range(first):
            flow.sql(query.format(key))
        async with flow:
            await events.send_many([event(0, key, 1) for key in range(12)])
            await flow.sync()
            for key in range(first, 12):
                flow.sql(query.format(key))
            late = flow.sql("CREATE VIEW late AS SELECT value FROM events WHERE key = 1")
            await events.send_many([event(0, key, 1) for key in range(12)])
            await flow.sync()
            assert flow["s1"].rows()[0].n == kept.count == late.count == 2 * run + 2


async def test_a_files_chunks_make_one_step_for_many_branches(tmp_path):
    for number in range(6):
        lines = [f'{{"key": {key}, "value": {number}}}' for key in range(10)]
        (tmp_path / f"{number}.jsonl").write_text("\n".join([*lines, "oops"]))
    flow = fg.Flow()
    flow.source("events", tmp_path / "*.jsonl")
    views = alerts(flow, 10)
    changes = views[4].subscribe()
    await flow.run()
    assert [[row.value for row in each.added] async for each in changes] == [[0, 1, 2, 3, 4, 5]]
    assert flow.rejected.count == 6


def test_conditions_are_reordered_by_what_they_cost_for_each_row_that_they_drop():
    def slowly(array):
        np.sort(np.random.default_rng(0).random(50 * len(array)))
        return quick.function(array, literal(50).scalar)

    a, b = Column(0, INTEGER, "a"), Column(1, INTEGER, "b")
    quick, other = call("<", a, literal(50)), call("<", b, literal(50))
    slow = Call("slow", (a,), BOOLEAN, slowly)
    operator, mixed = Filter(slow, other, quick), np.arange(5000) % 100
    passing = np.zeros(5000, np.int64)
    for columns, first in (((mixed, passing), quick), ((passing, mixed), other)):
        for _ in range(4):
            [rows] = operator.on_batch(0, Batch.of([pa.array(each) for each in columns]))
            assert rows.size == 2500
        assert operator.conditions[0] == first
