"""ASOF JOIN along event time, against a search of all rows."""

import operator
import random

import pytest

import flowgraph as fg
from tests.operators.streams import Feed, Row, disordered, large, moment, table_of
from tests.support import assert_same, duck, run, tuples

SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


def query(sign, kind="", keyed=True):
    on = "a.k = b.k AND " * keyed + f"a.ts {sign} b.ts"
    return f"SELECT a.*, b.* FROM stream(a) ASOF {kind} JOIN stream(b) ON {on}"


def nearest(row, rights, sign, keyed):
    def rank(other):
        return abs(other.second - row.second), other.k or "z", 9 if other.v is None else other.v

    allowed = [each for each in rights if SIGNS[sign](row.second, each.second)]
    same_key = [each for each in allowed if not keyed or (row.k and each.k == row.k)]
    return min(same_key, key=rank, default=None)


def expected(lefts, rights, sign, kind, keyed, before=10**9):
    """The results that are certain when both inputs are complete up to `before`."""
    found = []
    for row in lefts:
        other = nearest(row, rights, sign, keyed)
        known = row.second if sign[0] == ">" else other.second if other else 10**9 - 1
        if (other or kind) and (known < before or (keyed and row.k is None)):
            theirs = (moment(other.second), *other[1:]) if other else (None,) * 3
            found.append((moment(row.second), *row[1:], *theirs))
    return found


@pytest.mark.parametrize("batch", [2, 15, 1000])
@pytest.mark.parametrize(("kind", "keyed"), [("", True), ("LEFT", True), ("LEFT", False)])
@pytest.mark.parametrize("sign", SIGNS)
async def test_each_row_gets_its_nearest_once_that_is_certain(sign, kind, keyed, batch):
    flow, rng = fg.Flow(), random.Random(batch)
    a, b = Feed(flow, "a"), Feed(flow, "b")
    view = flow.sql(query(sign, kind, keyed))
    unsent = {a: disordered(batch, 50), b: disordered(batch + 1, 50)}
    async with flow:
        while feeds := [feed for feed in unsent if unsent[feed]]:
            feed = rng.choice(feeds)
            await feed.send(unsent[feed][:batch])
            del unsent[feed][:batch]
            await flow.sync()
            given = a.accepted, b.accepted, sign, kind, keyed
            assert_same(view, expected(*given, min(a.watermark, b.watermark)))
        assert_same(tuples(view.to_arrow()) + tuples(view.partial().to_arrow()), expected(*given))
    assert_same(view, expected(*given))
    assert flow.stats().state_rows == 0


@pytest.mark.parametrize("sign", SIGNS)
async def test_weights_and_the_watermark_hold_for_later_windows(sign):
    flow = fg.Flow()
    a, b = Feed(flow, "raw_a"), Feed(flow, "raw_b")
    flow.source("two", [{"one": 1}] * 2)
    view = flow.sql(f"""
        CREATE VIEW a AS SELECT ts, k, v FROM stream(raw_a) JOIN two ON true;
        CREATE VIEW b AS SELECT ts, k, v FROM stream(raw_b) JOIN two ON true;
        CREATE VIEW j AS {query(sign)};
        SELECT ts, COUNT(*) FROM stream(j)""")
    async with flow:
        for left, right in zip(disordered(1), disordered(2), strict=False):
            await a.send([left])
            await b.send([right])
            await flow.sync()
        assert view.count > 10
    times = [row[0] for row in expected(a.accepted, b.accepted, sign, "", True)]
    assert_same(view, [(time, 2 * times.count(time)) for time in set(times)])


@pytest.mark.parametrize("sign", [">=", "<="])
async def test_state_does_not_grow_with_the_rows(sign):
    flow = fg.Flow()
    a, b = Feed(flow, "a"), Feed(flow, "b")
    view = flow.sql(query(sign))
    async with flow:
        for feed in (a, b):
            await feed.send([Row(second, "abc"[second % 3], 1) for second in range(2000)])
        await flow.sync()
        assert view.count > 1980
        assert flow.stats().state_rows < 30


@pytest.mark.parametrize("keys", [3, 100_000])
@pytest.mark.parametrize("sign", [">=", "<"])
async def test_many_batches_in_no_order_agree_with_duckdb(sign, keys):
    tables = {"a": large(300_000, keys, 90_000), "b": large(400_000, keys, 90_000, seed=1)}
    sql = (
        f"SELECT a.*, b.ts AS t, b.v AS w FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts {sign} b.ts"
    )
    tables["ours"] = (await run(sql, tables))["q1"].to_arrow()
    tables["b"] = duck("SELECT ts, k, MIN(v) AS v FROM b GROUP BY ALL", tables)
    assert tables["ours"].num_rows == 300_000
    assert duck(f"FROM ours EXCEPT ALL ({sql})", tables).num_rows == 0


async def test_the_same_row_wins_a_tie_whichever_columns_are_selected():
    tables = {"a": table_of([Row(5, "a", 0)]), "b": table_of([Row(1, "y", 1), Row(1, "x", 2)])}
    flow = await run("SELECT b.v FROM a ASOF JOIN b ON a.ts >= b.ts", tables)
    assert_same(flow["q1"], [(2,)])
