"""What a comparison on small random rows does not show: failures, state, previews and filters."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from tests.operators.test_over import SCHEMA, in_batches, rows, table
from tests.support import TIMESTAMP, assert_same, at, duck, run

each_operator = pytest.mark.parametrize("source", ["t", "stream(t)", "stream(t, 3600000)"])


async def send(script, given, size=1, **options):
    flow = fg.Flow()
    t = flow.input("t", given.schema, **options)
    flow.sql(script)
    async with flow:
        for batch in given.to_batches(size):
            await t.send_many(batch)
            await flow.sync()
    return flow


def series(values):
    times = pa.array(map(at, range(len(values))), TIMESTAMP)
    return pa.table({"id": range(len(values)), "ts": times, "v": values})


def many(count, keys):
    times = pa.array(np.arange(count) * 1000 + int(at(0).timestamp() * 1e6), TIMESTAMP)
    rng = np.random.default_rng(1)
    names = pa.array(rng.integers(0, keys, count)).cast(pa.string())
    return pa.table({"ts": times, "k": names, "n": rng.integers(0, 1000, count)})


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, k FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC, id) = 1",
        "SELECT id, r FROM (SELECT id, row_number() OVER (PARTITION BY k, n ORDER BY ts, id) AS r "
        "FROM t) WHERE r > 1",
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY n) AS r FROM t QUALIFY r <= 3",
        "SELECT id, lag(n) OVER (ORDER BY id) AS p FROM t QUALIFY n > p",
        "SELECT id, x / sum(abs(x) + 1) OVER (), count(*) OVER (PARTITION BY n % 2, k) FROM t",
        "SELECT k, sum(count(*)) OVER (ORDER BY k), dense_rank() OVER (ORDER BY max(n)) "
        "FROM t GROUP BY k",
        "SELECT id, lag([n, id]) OVER w, lead({'s': s}) OVER w, lag(n > 0, 1, true) OVER w, "
        "max(ts::DATE) OVER w, lag(NULL) OVER w FROM t WINDOW w AS (ORDER BY id)",
        "SELECT id, first(s) OVER w, last(s) OVER w, min(ts) OVER w, mode(id // 1000) OVER w "
        "FROM t WINDOW w AS (ORDER BY id DESC ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING)",
        "SELECT id, count(*) OVER w, max(s) OVER w, list(n) OVER w, first_value(s) OVER w "
        "FROM t WINDOW w AS (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 3 PRECEDING)",
        "SELECT k, row_number() OVER w, lag(k) OVER w FROM t WINDOW w AS (ORDER BY k)",
        "SELECT id, (SELECT rank() OVER (ORDER BY u.n) FROM t u WHERE u.k = t.k "
        "ORDER BY u.id LIMIT 1) FROM t",
        "SELECT id, sum(n) OVER w, count(*) OVER w FROM t WINDOW w AS "
        "(ORDER BY DATE '2024-01-01' + n::INTEGER RANGE INTERVAL 2 DAY PRECEDING)",
        # Equal rows reach the operator as one row with a weight.
        "SELECT a.k, row_number() OVER (ORDER BY a.k), count(*) OVER (ORDER BY a.k) "
        "FROM (SELECT k FROM t WHERE id < 20) a JOIN (SELECT k FROM t WHERE id < 9) b ON a.k = b.k",
    ],
)
async def test_query_is_right_after_every_step(query):
    rng, flow = random.Random(query), fg.Flow()
    t, view = flow.input("t", SCHEMA, lateness="3s"), flow.sql(query)
    async with flow:
        for batch, sent in in_batches(rng, rows(rng, 90, disorder=3)):
            await t.send_many(table(batch))
            await flow.sync()
            assert_same(view, duck(query, {"t": table(sent)}))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            "SELECT k, count(*) - lag(count(*)) OVER (PARTITION BY k ORDER BY ts) "
            "FROM stream(t, 5000) GROUP BY k",
            "SELECT k, count(*) - lag(count(*)) OVER (PARTITION BY k ORDER BY w) "
            "FROM (SELECT *, epoch_ms(ts) // 5000 AS w FROM t) GROUP BY k, w",
        ),
        (
            "SELECT k, count(*) / sum(count(*)) OVER () FROM stream(t, 5000) GROUP BY k",
            "SELECT k, count(*) / sum(count(*)) OVER (PARTITION BY w) "
            "FROM (SELECT *, epoch_ms(ts) // 5000 AS w FROM t) GROUP BY k, w",
        ),
        (
            "SELECT id, rank() OVER (ORDER BY n) FROM stream(t)",
            "SELECT id, rank() OVER (PARTITION BY ts ORDER BY n) FROM t",
        ),
        (
            "SELECT id, sum(n) OVER (ORDER BY ts) "
            "FROM stream(t, INTERVAL 4 SECOND, slide => INTERVAL 2 SECOND)",
            "SELECT id, sum(n) OVER (PARTITION BY epoch_ms(ts) // 2000 - back ORDER BY ts) "
            "FROM t, (VALUES (0), (1)) hops(back)",
        ),
        (
            "SELECT id, lead(n) OVER (ORDER BY id) FROM stream(t, rows => 10)",
            "SELECT id, lead(n) OVER (PARTITION BY w ORDER BY id) "
            "FROM (SELECT *, (row_number() OVER (ORDER BY ts, id) - 1) // 10 AS w FROM t)",
        ),
    ],
)
async def test_on_windows_of_every_kind(ours, theirs):
    given = table(rows(random.Random(ours), 200, disorder=3))
    flow = await send(ours, given, 16, lateness="3s")
    assert_same(flow["q1"], duck(theirs, {"t": given}))


async def test_a_stream_is_deduplicated_by_row_number():
    query = "SELECT id, k FROM {} QUALIFY row_number() OVER (PARTITION BY k, n ORDER BY ts, id) = 1"
    given = table(rows(random.Random(1), 200, disorder=3))
    flow = await send(query.format("stream(t)"), given, 16, lateness="3s")
    assert_same(flow["q1"], duck(query.format("t"), {"t": given}))


@each_operator
async def test_a_moving_sum_forgets_a_huge_value(source):
    given = series([0.1, 1e300, 0.1, 0.2, math.inf, 0.3, 0.4, math.nan, 0.5, 0.25])
    query = f"SELECT id, sum(v) OVER (ORDER BY ts ROWS 1 PRECEDING) AS s FROM {source}"
    sums = {row.id: row.s for row in (await send(query, given))["q1"].rows()}
    assert [sums[each] for each in (3, 4, 6, 9)] == [0.1 + 0.2, math.inf, 0.3 + 0.4, 0.75]
    assert math.isnan(sums[8])


@each_operator
@pytest.mark.parametrize("call", ["sum(v)", "sum(DISTINCT v)"])
async def test_only_the_row_whose_sum_overflows_is_left_out(source, call):
    given = series([1, 2**63 - 2, 5, 6])
    query = f"SELECT id, {call} OVER (ORDER BY ts ROWS 1 PRECEDING) FROM {source}"
    flow = await send(query, given)
    assert_same(flow["q1"], [(0, 1), (1, 2**63 - 1), (3, 11)])
    [error] = flow.errors.rows()
    assert "overflows BIGINT" in error.reason


async def test_a_row_comes_back_when_its_sum_no_longer_overflows():
    flow, given = fg.Flow(), series([2**63 - 2, 5, -9])
    t = flow.input("t", given.schema, primary_key="id")
    view = flow.sql("SELECT id, sum(v) OVER (ORDER BY ts) FROM t")
    async with flow:
        await t.send_many(given)
        await flow.sync()
        assert_same(view, [(0, 2**63 - 2), (2, 2**63 - 6)])
        await t.delete(0)
    assert_same(view, [(1, 5), (2, -4)])
    assert len(flow.errors.rows()) == 1


@each_operator
async def test_a_row_whose_argument_fails_is_in_no_frame(source):
    query = f"SELECT id, sum(v::BIGINT) OVER (ORDER BY ts) FROM {source}"
    flow = await send(query, series(["1", "two", "3"]))
    assert_same(flow["q1"], [(0, 1), (2, 4)])
    [error] = flow.errors.rows()
    assert "not a valid BIGINT" in error.reason
    assert "two" in error.content


@pytest.mark.parametrize("source", ["stream(t)", "stream(t, 3600000)"])
async def test_a_preview_leaves_the_operator_as_it_was(source):
    query = (
        "SELECT id, lag(s) OVER w, sum(n) OVER w, count(DISTINCT s) OVER w, max(s) OVER w "
        "FROM {} WINDOW w AS (PARTITION BY k ORDER BY ts, id)"
    )
    rng, flow = random.Random(2), fg.Flow()
    t, view = flow.input("t", SCHEMA, lateness="3s"), flow.sql(query.format(source))
    async with flow:
        for batch, sent in in_batches(rng, rows(rng, 90)):
            await t.send_many(table(batch))
            await flow.sync()
            both = pa.concat_tables([view.to_arrow(), view.partial().to_arrow()])
            assert_same(both, duck(query.format("t"), {"t": table(sent)}))


@pytest.mark.parametrize(
    ("call", "frame", "most_left"),
    [
        ("lag(n)", "", 3 * 50),
        ("sum(n)", "", 2 * 50),
        ("first_value(k)", "", 2 * 50),
        ("max(k)", "ROWS 4 PRECEDING", 6 * 50),
        ("avg(n)", "RANGE INTERVAL 1 SECOND PRECEDING", 0),
        ("count(*)", "RANGE CURRENT ROW", 0),
    ],
)
async def test_a_stream_keeps_only_what_a_later_frame_can_need(call, frame, most_left):
    flow, given = fg.Flow(), many(20_000, 50)
    t = flow.input("t", given.schema)
    flow.sql(f"SELECT {call} OVER (PARTITION BY k ORDER BY ts {frame}) FROM stream(t)")
    async with flow:
        await t.send_many(given)
        await flow.sync()
        assert flow.stats().state_rows < 1500
        await t.advance(at(22))
        await flow.sync()
        assert flow.stats().state_rows <= most_left


async def test_memory_is_given_back_when_a_range_has_passed():
    flow, given = fg.Flow(keep="200MB"), many(700_000, 3)
    t = flow.input("t", given.schema)
    view = flow.sql(
        "SELECT first_value(k) OVER w, count(*) OVER w, sum(n) OVER (ORDER BY ts) FROM stream(t) "
        "WINDOW w AS (ORDER BY ts RANGE INTERVAL 1 HOUR PRECEDING)"
    )
    async with flow:
        await t.send_many(given)
        await t.send_many({"ts": at(4200 + each), "k": f"k{each}", "n": 1} for each in range(200))
        await flow.sync()
        assert flow.stats().state_bytes < 100_000
    assert_same(view.to_arrow()[-1:], [("k0", 200, given["n"].to_numpy().sum() + 200)])


@pytest.mark.parametrize("source", ["t", "stream(t)"])
@pytest.mark.parametrize("keys", [2, 30_000])
async def test_long_frames_on_many_rows(source, keys):
    query = """
        SELECT count(*), sum(a), sum(b), sum(c::BIGINT), sum(d) FROM (
            SELECT sum(n) OVER (w ROWS 9000 PRECEDING) AS a, lag(k, 2) OVER w AS c,
                   min(n) OVER (w RANGE INTERVAL 20 SECOND PRECEDING) AS b,
                   median(n) OVER (w ROWS 300 PRECEDING) AS d
            FROM {} WINDOW w AS (PARTITION BY k ORDER BY ts))
    """
    flow = await send(query.format(source), given := many(150_000, keys), 20_000)
    assert_same(flow["q1"], duck(query.format("t"), {"t": given}))


async def test_a_new_row_revises_only_the_rows_that_it_changes():
    flow = fg.Flow()
    t = flow.input("t", series([0]).schema)
    view = flow.sql("SELECT id, lead(v) OVER (ORDER BY ts) AS following FROM t")
    async with flow:
        await t.send_many(series(range(100)))
        await flow.sync()
        async with view.subscribe(overflow="merge") as changes:
            await anext(changes)
            await t.send({"id": 100, "ts": at(100), "v": 7})
            change = await anext(changes)
    assert [(row.id, row.following) for row in change.removed] == [(99, None)]
    assert {row.id: row.following for row in change.added} == {99: 7, 100: None}


async def test_a_stream_cannot_look_ahead():
    with pytest.raises(fg.PlanError, match="cannot look at later rows"):
        await run("SELECT lead(v) OVER (ORDER BY ts) FROM stream(t)", {"t": series([1])})
