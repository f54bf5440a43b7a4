"""Hopping windows, sessions and windows of rows, against batch SQL after every step."""

import pytest

import flowgraph as fg
from tests.operators.streams import (
    KEEPING,
    LATENESS,
    PLAIN,
    Feed,
    Row,
    batch_answer,
    disordered,
    large,
    moment,
    steps,
    table_of,
)
from tests.support import assert_same, duck, run, tuples

HOPS = [(10, 2), (7, 3), (5, 4), (2, 5), (33, 1)]
SIZES = [1, 7, 1000]


def hop(size, slide):
    """The stream, and the same in batch SQL."""
    last = f"floor(epoch(ts) / {slide})"
    return (
        f"stream(t, {size * 1000}, slide => {slide * 1000})",
        f"""(SELECT *, to_timestamp(({last} - n) * {slide}) AS window_start,
                       to_timestamp(({last} - n) * {slide} + {size}) AS window_end
             FROM t, range({size // slide + 1}) AS r(n) WHERE ts < window_end)""",
    )


def sessions(gap, key="k"):
    return (
        f"stream(t, gap => {gap * 1000})",
        f"""(SELECT *, MIN(ts) OVER w AS window_start,
                       MAX(ts) OVER w + INTERVAL {gap} SECOND AS window_end
             FROM (SELECT *, SUM((fresh IS TRUE)::INT) OVER (PARTITION BY {key} ORDER BY ts) AS n
                   FROM (SELECT *, ts - LAG(ts) OVER (PARTITION BY {key} ORDER BY ts)
                                   >= INTERVAL {gap} SECOND AS fresh FROM t))
             WINDOW w AS (PARTITION BY {key}, n))""",
    )


def counted(rows):
    return (
        f"stream(t, rows => {rows})",
        f"""(SELECT *, MIN(ts) OVER w AS window_start, MAX(ts) OVER w AS window_end
             FROM (SELECT *, (ROW_NUMBER() OVER (ORDER BY ts, k, v) - 1) // {rows} AS n FROM t)
             WINDOW w AS (PARTITION BY n))""",
    )


def grouped(window, calls, keys="k"):
    stream, batch = window
    select = f"SELECT window_start, window_end, {keys + ', ' if keys else ''}{calls}"
    return f"{select} FROM {stream}" + f" GROUP BY {keys}" * bool(keys), (
        f"{select} FROM {batch} GROUP BY ALL"
    )


async def check_every_step(queries, rows, size):
    """The closed windows are out and no others; `partial` has the rest; nothing is left."""
    ours, theirs = queries
    seen, final = [], None
    async for flow, view, feed in steps(ours, rows, size):
        seen.append((tuples(view.to_arrow()), moment(feed.watermark)))
        if len(seen) == 5:
            so_far = seen[-1][0] + tuples(view.partial().to_arrow())
            assert_same(so_far, batch_answer(theirs, feed.accepted))
        final = flow, feed
    flow, feed = final
    expected = tuples(batch_answer(theirs, feed.accepted))
    assert expected
    for found, watermark in seen:
        assert len(found) == sum(row[1] <= watermark for row in expected)
    assert_same(seen[-1][0], expected)
    assert flow.stats().state_rows == 0
    return seen[-1][0]


@pytest.mark.parametrize("batch", SIZES)
@pytest.mark.parametrize("calls", [PLAIN, KEEPING], ids=["plain", "keeping"])
@pytest.mark.parametrize(("size", "slide"), HOPS)
async def test_hopping_aggregates_come_out_in_order_as_windows_close(size, slide, calls, batch):
    queries = grouped(hop(size, slide), calls)
    found = await check_every_step(queries, disordered(size + batch), batch)
    assert [row[0] for row in found] == sorted(row[0] for row in found)


@pytest.mark.parametrize("batch", SIZES)
@pytest.mark.parametrize("calls", [PLAIN, KEEPING], ids=["plain", "keeping"])
@pytest.mark.parametrize("gap", [1, 3, 5, 12])
async def test_sessions_come_out_when_no_row_could_join(gap, calls, batch):
    await check_every_step(grouped(sessions(gap), calls), disordered(gap + batch), batch)


@pytest.mark.parametrize("window", [hop(7, 3), sessions(4, "1")], ids=["hop", "sessions"])
async def test_windows_need_no_key(window):
    await check_every_step(grouped(window, PLAIN, ""), disordered(1), 4)


@pytest.mark.parametrize(("size", "slide"), HOPS)
async def test_a_row_is_copied_to_each_of_its_windows(size, slide):
    rows = disordered(size)
    for stream, batch in [
        (f"SELECT ts, k, window_start, window_end FROM {each}" for each in hop(size, slide))
    ]:
        flow = await run(stream, {"t": table_of(rows)})
        assert_same(flow["q1"], batch_answer(batch, rows))
    await check_every_step(grouped(hop(size, slide), "MAX(ts - window_start)"), rows, 5)


@pytest.mark.parametrize("batch", SIZES)
@pytest.mark.parametrize("count", [1, 4, 25, 500])
async def test_windows_of_rows_come_out_when_the_watermark_passes_their_last(count, batch):
    stream, _ = counted(count)
    query = f"SELECT window_start, window_end, ts, k, v FROM {stream}"
    async for flow, view, feed in steps(query, disordered(count + batch), batch):
        passed = [row for row in feed.accepted if row.second < feed.watermark]
        passed.sort(key=lambda row: (row.second, row.k or "z", 9 if row.v is None else row.v))
        windows = [passed[at : at + count] for at in range(0, len(passed), count)]
        expected = [
            (moment(rows[0].second), moment(rows[-1].second), moment(row.second), row.k, row.v)
            for rows in windows
            if len(rows) == count or feed.watermark == 10**9
            for row in rows
        ]
        assert tuples(view.to_arrow()) == expected
        held = flow.stats().state_rows
        assert held == len(feed.accepted) - len(expected)


@pytest.mark.parametrize("calls", ["COUNT(*), SUM(v), MIN(k)", "SUM(v)"])
async def test_ties_in_a_window_of_rows_go_by_all_columns_whichever_are_read(calls):
    stream, batch = counted(4)
    *_, (_, view, feed) = [
        each async for each in steps(f"SELECT ts, {calls} FROM {stream}", disordered(3), 3)
    ]
    theirs = f"SELECT window_start, {calls} FROM {batch} GROUP BY n, window_start"
    assert_same(view, batch_answer(theirs, feed.accepted))


@pytest.mark.parametrize(
    "window", [hop(7, 3), sessions(4), counted(5)], ids=["hop", "sessions", "rows"]
)
async def test_weights_count_and_later_windows_can_trust_the_watermark(window):
    """A join with a table of repeated rows gives rows of weight 3."""
    stream, batch = window
    rows, flow = disordered(5), fg.Flow()
    feed = Feed(flow, "raw")
    flow.source("three", [{"one": 1}] * 3)
    view = flow.sql(f"""
        CREATE VIEW t AS SELECT ts, k, v FROM stream(raw) JOIN three ON true;
        CREATE VIEW a AS SELECT window_start AS ts, k, SUM(v) AS v FROM {stream} GROUP BY k;
        SELECT ts, COUNT(*), SUM(v) FROM stream(a, 4000)""")
    async with flow:
        for row in rows:
            await feed.send([row])
            await flow.sync()
        assert view.count > 10
    number = ", n" * ("rows" in stream)
    theirs = f"""SELECT to_timestamp(floor(epoch(window_start) / 4) * 4), COUNT(*), SUM(v) FROM
        (SELECT window_start, SUM(v) AS v FROM {batch} GROUP BY window_start, k {number})
        GROUP BY 1"""
    assert_same(view, batch_answer(theirs, feed.accepted * 3))


async def test_a_row_bridges_two_sessions_and_a_whole_gap_parts_them():
    rows = [Row(second, "a", 1) for second in (0, 15, 9, 25)]
    query = f"SELECT window_start, window_end, COUNT(*) FROM {sessions(10)[0]} GROUP BY k"
    *_, (_, view, _) = [each async for each in steps(query, rows, 1)]
    assert_same(view, [(moment(0), moment(25), 3), (moment(25), moment(35), 1)])


@pytest.mark.parametrize("window", [hop(7, 3), sessions(4)], ids=["hop", "sessions"])
async def test_closed_windows_leave_no_state_while_the_flow_runs(window):
    flow = fg.Flow()
    feed = Feed(flow)
    flow.sql(grouped(window, PLAIN)[0] + ";" + grouped(window, KEEPING)[0])
    async with flow:
        await feed.send(disordered(2))
        await flow.sync()
        assert flow.stats().state_rows > 0
        await feed.input.advance(moment(feed.watermark + 2 * LATENESS + 7))
        await flow.sync()
        assert flow.stats().state_rows == 0


async def test_a_session_that_never_ends_holds_little():
    flow = fg.Flow()
    feed = Feed(flow)
    view = flow.sql(grouped(sessions(2), "COUNT(*)")[0])
    async with flow:
        await feed.send([Row(s, k, 1) for s in range(3000) for k in ("busy", str(s))])
        await flow.sync()
        assert view.count > 2980
        assert flow.stats().state_rows < 50


async def test_centuries_between_rows_cost_nothing():
    rows = [Row(0, "a", 1), Row(10**10, "a", 2)]
    flow = await run("SELECT SUM(v) FROM stream(t, 3, slide => 1)", {"t": table_of(rows)})
    assert_same(flow["q1"], [(1,)] * 3 + [(2,)] * 3, ordered=True)


@pytest.mark.parametrize(("keys", "seconds"), [(3, 400_000), (150_000, 4)])
@pytest.mark.parametrize(
    ("window", "calls"),
    [(hop(5, 2), "SUM(v)"), (hop(2, 1), "COUNT(DISTINCT v)"), (sessions(2), "SUM(v)")],
    ids=["hop", "hop keeping", "sessions"],
)
async def test_many_batches_in_no_order_give_the_batch_answer(window, calls, keys, seconds):
    tables = {"t": large(300_000, keys, seconds)}
    ours, theirs = grouped(window, calls + " AS x")
    flow = await run(ours, tables)
    tables["ours"] = flow["q1"].to_arrow()
    extra = f"FROM ours EXCEPT ALL ({theirs})"
    assert duck(extra, tables).num_rows == 0
    assert tables["ours"].num_rows == duck(theirs, tables).num_rows
    assert flow.stats().state_rows == 0


@pytest.mark.parametrize(
    ("window", "number"), [(hop(7, 3), ""), (counted(5), ", n")], ids=["hop", "rows"]
)
async def test_limit_applies_within_each_window(window, number):
    stream, batch = window
    ours = f"SELECT window_start, v FROM {stream} ORDER BY v DESC LIMIT 2"
    *_, (_, view, feed) = [each async for each in steps(ours, disordered(8), 3)]
    rank = f"ROW_NUMBER() OVER (PARTITION BY window_start {number} ORDER BY v DESC)"
    theirs = f"SELECT window_start, v FROM {batch} QUALIFY {rank} <= 2"
    assert_same(view, batch_answer(theirs, feed.accepted))


@pytest.mark.parametrize("window", [hop(4, 2), sessions(2)], ids=["hop", "sessions"])
async def test_a_sum_that_overflows_leaves_out_only_its_own_group(window):
    rows = [Row(0, "a", 2**62), Row(1, "a", 2**62), Row(1, "b", 1), Row(9, "a", 2)]
    flow = await run(f"SELECT k, SUM(v) FROM {window[0]} GROUP BY k", {"t": table_of(rows)})
    copies = 2 if "slide" in window[0] else 1
    assert_same(flow["q1"], [("a", 2), ("b", 1)] * copies)
    assert ["overflows" in each.reason for each in flow.errors.rows()] == [True] * copies
    assert flow.stats().state_rows == 0
