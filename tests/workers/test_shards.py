"""Keyed operators as shards, on rows of which one key holds half."""

import json
import threading
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from shapely import box

import flowgraph as fg
from flowgraph.core.batch import Batch
from flowgraph.core.sharding import shards_of
from flowgraph.core.workers import cores
from flowgraph.runtime import spreading
from tests.support import T0, TIMESTAMP, assert_same, duck, run, tuples

ROWS = 1200
TOWNS = {f"{x},{y}": box(x, y, x + 1, y + 1) for x in range(3) for y in range(3)}
CROSSINGS = "crossings(t, towns, key => k, max_gap => INTERVAL '90' SECOND, dwell => '5s')"
DIVIDING = {
    "groups": "SELECT k, count(*), avg(lon), median(v), max(s) FROM t GROUP BY k",
    "windows": "SELECT ts, k, sum(v), count(DISTINCT s) FROM stream(t, 100000) GROUP BY k",
    "leaders": "SELECT * FROM t QUALIFY rank() OVER (PARTITION BY k ORDER BY v) <= 2",
    "window_leaders": "SELECT * FROM stream(t, 100000) "
    "QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2",
    "shares": "SELECT k, v / sum(v) OVER (PARTITION BY k) FROM stream(t, 100000)",
    "pairs": "SELECT a.ts, b.ts FROM t a FULL JOIN t b "
    "ON a.v = b.k AND a.s = b.s AND a.lon < b.lon",
    "near": "SELECT a.ts, b.ts FROM stream(t) a LEFT JOIN stream(t) b "
    "ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL 1 SECOND AND a.ts + INTERVAL 20 SECOND",
    "revised": "SELECT n, min(k), list(k) "
    "FROM (SELECT k, count(*) AS n FROM t GROUP BY k) GROUP BY n",
    "events": f"SELECT * FROM {CROSSINGS}",
}
OTHERS = {
    "hops": "SELECT ts, k, sum(v) FROM stream(t, INTERVAL 2 MINUTE, slide => INTERVAL 1 MINUTE) "
    "GROUP BY k",
    "sessions": "SELECT k, window_end, count(*) "
    "FROM stream(t, gap => INTERVAL 40 SECOND) GROUP BY k",
    "lags": "SELECT ts, lag(v) OVER (PARTITION BY k ORDER BY ts) FROM stream(t)",
    "nearest": "SELECT a.ts, b.v FROM stream(t) a ASOF JOIN stream(t) b "
    "ON a.k = b.k AND a.ts > b.ts",
}


@pytest.fixture(scope="module")
def table():
    draw = np.random.default_rng(0)
    return pa.table(
        {
            "ts": pa.array(10**6 * (int(T0.timestamp()) + np.arange(ROWS)), TIMESTAMP),
            "k": draw.integers(1, 40, ROWS) * (draw.random(ROWS) < 0.5),
            "v": draw.integers(1, 100, ROWS),
            "s": pa.array(draw.choice(list("abcdefgh"), ROWS), mask=draw.random(ROWS) < 0.1),
            "lon": draw.uniform(0, 3, ROWS),
            "lat": draw.uniform(0, 3, ROWS),
        }
    )


def define(table, queries, **settings):
    flow = fg.Flow(**settings)
    flow.input("t", table.schema, lateness="30s")
    flow.source("towns", fg.GeoSet(TOWNS))
    for name, query in queries.items():
        flow.sql(f"CREATE VIEW {name} AS {query}")
    return flow


async def send(flow, table, size=100):
    for batch in table.to_batches(size):
        await flow.input("t").send_many(batch)
        await flow.sync()


async def by_one_worker(table, queries):
    async with (flow := define(table, queries, workers=1)):
        await send(flow, table)
    assert all(view.count for view in flow.views.values())
    return flow


def shard_counts(flow):
    running = flow._run.engine.conductor.workforce.stateful.values()
    return {len(each.operator.shards) for each in running if each.sharding}


async def test_a_checkpoint_is_restored_to_other_numbers_of_workers(eager, table, tmp_path):
    stages = [(1, 1), (2, 2), (4, 4), (2, 4), (1, 4)]
    for (workers, shards), part in zip(stages, table.to_batches(ROWS // 5), strict=True):
        async with (flow := define(table, DIVIDING, workers=workers, checkpoint=tmp_path)):
            await send(flow, pa.table(part), 80)
            assert shard_counts(flow) == {shards}
    async with (flow := define(table, DIVIDING, workers=1, checkpoint=tmp_path)):
        await flow.input("t").close()
    for name, expected in (await by_one_worker(table, DIVIDING)).views.items():
        assert_same(flow[name], expected)


async def test_an_operator_that_cannot_divide_keeps_its_shards(eager, table, tmp_path):
    for workers, part in zip((2, 4, 1), table.to_batches(ROWS // 3), strict=True):
        async with (flow := define(table, OTHERS, workers=workers, checkpoint=tmp_path)):
            await send(flow, pa.table(part))
            assert min(shard_counts(flow)) == 2
            if workers == 1:
                await flow.input("t").close()
    for name, expected in (await by_one_worker(table, OTHERS)).views.items():
        assert_same(flow[name], expected)


async def test_shards_keep_the_order_of_time_and_of_each_key(eager, table):
    chosen = ("windows", "window_leaders", "events", "hops", "sessions", "lags")
    queries = {name: (DIVIDING | OTHERS)[name] for name in chosen}
    async with (flow := define(table, queries)):
        await send(flow, table, 400)
    assert shard_counts(flow) == {4}
    expected = await by_one_worker(table, queries)
    for name, place in (("windows", 0), ("hops", 0), ("sessions", 1), ("lags", 0)):
        assert all(a[place] <= b[place] for a, b in pairwise(tuples(flow[name].to_arrow())))
    for name in ("window_leaders", "events"):
        ours, theirs = (tuples(each[name].to_arrow().sort_by("k")) for each in (flow, expected))
        assert ours == theirs


async def test_shards_give_open_windows_and_the_past_of_a_later_query(eager, table):
    queries = {name: DIVIDING[name] for name in ("groups", "windows", "pairs")}
    later = "SELECT count(*), sum(k) FROM groups"
    async with (flow := define(table, queries)):
        await send(flow, table)
        assert shard_counts(flow) == {4}
        shown = tuples(flow["windows"].to_arrow()) + tuples(flow["windows"].partial().to_arrow())
        view = flow.sql(later)
        await flow.sync()
        assert_same(view, duck("SELECT count(DISTINCT k), sum(DISTINCT k) FROM t", {"t": table}))
    assert_same(shown, flow["windows"])


async def test_rows_are_aggregated_before_they_are_exchanged(eager, table, monkeypatch):
    query = "SELECT k % 5, count(*), avg(lon), stddev(v), min(s) FROM t GROUP BY k % 5"
    monkeypatch.setattr(spreading.Load, "factor", lambda load, *_: 4 if load.is_new else 1)
    exchanged = []
    monkeypatch.setattr(
        "flowgraph.operators.sharded.shards_of",
        lambda keys, count: exchanged.append(keys.size) or shards_of(keys, count),
    )
    flow = await run(query, {"t": table}, batch_size=400)
    assert_same(flow["q1"], duck(query, {"t": table}))
    assert exchanged == [5] * 8  # Four slices of each batch but the first, which is timed whole.


async def test_a_row_whose_key_fails_is_reported_once(eager, table):
    query = (
        "SELECT median(v) FROM t GROUP BY CAST(CASE WHEN v > 5 THEN k::TEXT ELSE 'x' END AS INT)"
    )
    flow = await run(query, {"t": table}, batch_size=100)
    assert shard_counts(flow) == {4}
    assert flow.errors.count == (table["v"].to_numpy() <= 5).sum()


async def test_small_batches_are_not_sharded_by_default(table):
    async with (flow := define(table, DIVIDING | OTHERS, workers=4)):
        await send(flow, table, 400)
    assert shard_counts(flow) == {1}


async def test_a_function_is_not_called_concurrently(eager, table):
    flow, inside, overlaps = fg.Flow(), threading.Lock(), []

    @flow.function
    def slow(v: int) -> int:
        overlaps.append(inside.locked())
        with inside:
            time.sleep(0.0001)
        return v

    flow.source("t", table[:300], batch_size=100)
    flow.sql("SELECT k, median(slow(v)) FROM t GROUP BY k")
    await flow.run()
    assert overlaps
    assert not any(overlaps)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT k, sum(v) FROM t GROUP BY k", ["by k, after a partial aggregate"]),
        ("SELECT sum(v) FROM t WHERE k > 1", []),
        ("SELECT * FROM t a JOIN t b ON a.k = b.v", ["by k", "by v"]),
        ("SELECT * FROM visits(t, towns, key => k)", ["by k"]),
        ("SELECT k, median(lon) FROM crossings(t, towns, key => k) GROUP BY k", ["by k"]),
    ],
)
def test_explain_shows_an_exchange_where_rows_must_move(table, query, expected):
    one, two = (
        json.loads(define(table, {"v": query}, workers=each).explain("json"))["nodes"]
        for each in (1, 2)
    )
    assert sorted(each["detail"] for each in two if each["kind"] == "exchange") == expected
    assert [each["id"] for each in two if each["kind"] != "exchange"] == [e["id"] for e in one]


def test_the_hash_is_a_stored_format():
    keys = Batch.of([pa.array([0, 1, None, -5]), pa.array(["", "a", "è", None])])
    assert shards_of(keys, 1024).tolist() == [432, 802, 574, 413]
    assert (shards_of(keys, 1024) // 256 == shards_of(keys, 4)).all()


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2", True, 10**6])
def test_a_wrong_number_of_workers_is_refused(workers):
    with pytest.raises(fg.PlanError, match="must be a whole number"):
        fg.Flow(workers=workers)


def test_the_default_heeds_a_containers_quota(tmp_path):
    every = cores(tmp_path)
    for quota, expected in (("max 100000", every), ("50000 100000", 1)):
        (tmp_path / "cpu.max").write_text(quota)
        assert cores(tmp_path) == expected
