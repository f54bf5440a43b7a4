"""Functions with OVER against DuckDB, on seeded rows with disorder, NULLs and ties."""

import random
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import flowgraph as fg
from tests.support import TIMESTAMP, assert_same, at, duck, run

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "ts": TIMESTAMP,
        "k": pa.string(),
        "n": pa.int64(),
        "x": pa.float64(),
        "s": pa.string(),
        "d": pa.decimal128(20, 2),
    }
)
AGGREGATES = [
    *("count(*)", "count(s)", "sum(n)", "avg(n)", "sum(x)", "avg(x)", "sum(d)", "avg(d)"),
    *("min(n)", "max(x)", "min(s)", "max(d)", "bool_or(n > 3)", "var_samp(x)", "stddev_pop(n)"),
    *("sum(n * 2) FILTER (WHERE x > 0)", "count(*) FILTER (WHERE n > 0)", "arg_max(s, id)"),
    *("count(DISTINCT s)", "sum(DISTINCT n)", "median(x)", "quantile_disc(s, 0.3)"),
    *("median(DISTINCT n)", "max(s) FILTER (WHERE n < 2)", "list(n ORDER BY id DESC)"),
]
# These see in what order ties lie, so DuckDB can judge them only where there are none.
POSITIONAL = [
    *("first_value(s)", "last_value(n)", "nth_value(x, 3)", "last_value(s IGNORE NULLS)"),
    *("first_value(n IGNORE NULLS)", "nth_value(d, 2 IGNORE NULLS)", "any_value(s)"),
    *("any_value(n) FILTER (WHERE x > 0)", "list(s)", "string_agg(s, '|')"),
]
BACKWARD = ["row_number()", "lag(s)", "lag(n, 3, id)", "lag(x, 0)"]
FORWARD = ["lead(s)", "lead(d, 2, 0)", "ntile(4)"]
RANKS = ["rank()", "dense_rank()"]
SHARES = ["percent_rank()", "cume_dist()"]


def clause(order, frame, calls):
    """Ours, and DuckDB's with the ties broken as we break them: by `id`, the first column."""
    exact = frame.startswith("ROWS")
    calls = [*calls, *POSITIONAL * exact]
    listed = ", ".join(f"{call} OVER w AS c{index}" for index, call in enumerate(calls))
    text = f"SELECT id, {listed} FROM {{}} WINDOW w AS (PARTITION BY k{{}} ORDER BY {order}"
    return f"{text} {frame})", f"{text}{', id' * exact} {frame})"


def between(unit, start, stop):
    return f"{unit} BETWEEN {start} AND {stop}"


LOOKING_BACK = [
    clause("ts", "", AGGREGATES + RANKS),
    clause("ts", "ROWS UNBOUNDED PRECEDING", AGGREGATES + BACKWARD),
    clause("ts", "ROWS 5 PRECEDING", AGGREGATES),
    clause("ts", between("ROWS", "21 PRECEDING", "2 PRECEDING"), AGGREGATES),
    clause("ts", between("ROWS", "UNBOUNDED PRECEDING", "3 PRECEDING"), AGGREGATES),
    clause("ts", "RANGE INTERVAL 4 SECOND PRECEDING", AGGREGATES),
    clause("ts", "RANGE CURRENT ROW", AGGREGATES),
    clause(
        "ts",
        between("RANGE", "INTERVAL 20 SECOND PRECEDING", "INTERVAL 3 SECOND PRECEDING"),
        AGGREGATES,
    ),
    clause(
        "ts", between("RANGE", "UNBOUNDED PRECEDING", "INTERVAL 2 SECOND PRECEDING"), AGGREGATES
    ),
]
ANY = [
    *LOOKING_BACK[:4],
    LOOKING_BACK[5],
    clause("ts", between("ROWS", "2 PRECEDING", "3 FOLLOWING"), AGGREGATES + FORWARD[:2]),
    clause(
        "s DESC, n", between("ROWS", "1 FOLLOWING", "UNBOUNDED FOLLOWING"), AGGREGATES + FORWARD
    ),
    clause("n", between("ROWS", "UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING"), AGGREGATES),
    clause("s NULLS FIRST", "", AGGREGATES + RANKS),
    clause("d DESC", "", SHARES),
    clause("n", between("RANGE", "2 PRECEDING", "1 FOLLOWING"), AGGREGATES),
    clause("n DESC NULLS FIRST", between("RANGE", "1 FOLLOWING", "3 FOLLOWING"), AGGREGATES),
    clause("x DESC", between("RANGE", "0.5 PRECEDING", "1.25 FOLLOWING"), AGGREGATES),
    clause("x NULLS FIRST", between("RANGE", "CURRENT ROW", "2 FOLLOWING"), AGGREGATES[:9]),
    clause("x", between("RANGE", "UNBOUNDED PRECEDING", "1 FOLLOWING"), AGGREGATES),
]
each_clause = pytest.mark.parametrize(("ours", "theirs"), ANY, ids=range(len(ANY)))
each_looking_back = pytest.mark.parametrize(
    ("ours", "theirs"), LOOKING_BACK, ids=range(len(LOOKING_BACK))
)


def rows(rng, count, disorder=0):
    def maybe(value):
        return None if rng.random() < 0.2 else value

    words = ["", "a", "b", "é", "a long prefix, 1", "a long prefix, 2"]
    return [
        {
            "id": id_,
            "ts": at(id_ // 3 + 40 * (id_ // 70) - rng.randint(0, disorder)),
            "k": rng.choice(["a", "a", "a", "b", None, f"rare {id_ % 7}"]),
            "n": maybe(rng.randint(-5, 5)),
            "x": maybe(rng.randint(-12, 12) / 4),
            "s": maybe(rng.choice(words)),
            "d": maybe(Decimal(rng.randint(-(10**19), 10**19)) / 100),
        }
        for id_ in range(count)
    ]


def table(given):
    return pa.Table.from_pylist(list(given), SCHEMA)


def in_batches(rng, given):
    start = 0
    while start < len(given):
        size = rng.choice([1, 2, 7, 60])
        yield given[start : (start := start + size)], given[:start]


@each_clause
async def test_finite_source_in_any_order(ours, theirs):
    given = rows(rng := random.Random(ours), 300)
    rng.shuffle(given)
    pieces = pa.Table.from_batches(table(given).to_batches(37))
    flow = await run(ours.format("t", ""), {"t": pieces})
    assert_same(flow["q1"], duck(theirs.format("t", ""), {"t": table(given)}))
    assert "once the input has ended" in flow.explain()


@each_clause
async def test_right_after_every_upsert_and_delete(ours, theirs):
    rng, flow, current = random.Random(ours), fg.Flow(), {}
    t = flow.input("t", SCHEMA, primary_key="id")
    view = flow.sql(ours.format("t", ""))
    async with flow:
        for batch, _ in in_batches(rng, rows(rng, 120, disorder=3)):
            batch = [
                row | {"id": rng.randrange(90)} if rng.random() < 0.2 else row for row in batch
            ]
            await t.send_many(table(batch))
            current |= {row["id"]: row for row in batch}
            for id_ in rng.sample(sorted(current), min(len(current), rng.choice([0, 0, 1, 9]))):
                await t.delete(current.pop(id_)["id"])
            await flow.sync()
            assert_same(view, duck(theirs.format("t", ""), {"t": table(current.values())}))
        for id_ in current:
            await t.delete(id_)
        await flow.sync()
        assert (view.rows(), flow.stats().state_rows) == ([], 0)


@pytest.mark.parametrize(("ours", "theirs"), ANY[::3], ids=range(0, len(ANY), 3))
async def test_each_window_is_a_table_of_its_own(ours, theirs):
    rng, flow = random.Random(ours), fg.Flow()
    t = flow.input("t", SCHEMA, lateness="3s")
    view = flow.sql(ours.format("stream(t, 20000)", ""))
    theirs = theirs.format("t", ", epoch_ms(ts) // 20000")
    async with flow:
        for batch, sent in in_batches(rng, given := rows(rng, 200, disorder=3)):
            await t.send_many(table(batch))
            await flow.sync()
            watermark = max(row["ts"] for row in sent) - timedelta(seconds=3)
            open_from = watermark - timedelta(seconds=watermark.second % 20)
            closed = table(row for row in sent if row["ts"] < open_from)
            assert view.to_arrow().num_rows == closed.num_rows
    assert_same(view, duck(theirs, {"t": table(given)}))


@each_looking_back
async def test_a_stream_is_answered_as_the_watermark_passes(ours, theirs):
    rng, flow = random.Random(ours), fg.Flow()
    t = flow.input("t", SCHEMA, lateness="3s")
    view = flow.sql(ours.format("stream(t)", ""))
    async with flow:
        for batch, sent in in_batches(rng, given := rows(rng, 170, disorder=3)):
            await t.send_many(table(batch))
            await flow.sync()
            watermark = max(row["ts"] for row in sent) - timedelta(seconds=3)
            passed = table(row for row in sent if row["ts"] < watermark)
            assert_same(view, duck(theirs.format("t", ""), {"t": passed}))
    assert_same(view, duck(theirs.format("t", ""), {"t": table(given)}))


@pytest.mark.parametrize("source", ["t", "stream(t)"])
@pytest.mark.parametrize(("ours", "theirs"), LOOKING_BACK[1:5], ids=range(4))
async def test_keys_that_come_in_order_are_answered_at_once(ours, theirs, source):
    rng, flow = random.Random(ours), fg.Flow()
    t = flow.input("t", SCHEMA, in_order_per="k", lateness="1h")
    view = flow.sql(ours.format(source, ""))
    given = [row | {"k": row["k"] or "c"} for row in rows(rng, 100)]
    given = [row | {"ts": row["ts"] - timedelta(seconds=90 * (row["k"] == "b"))} for row in given]
    async with flow:
        for batch, sent in in_batches(rng, given):
            await t.send_many(table(batch))
            await flow.sync()
            assert_same(view, duck(theirs.format("t", ""), {"t": table(sent)}))
