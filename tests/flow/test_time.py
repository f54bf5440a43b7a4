"""Event time, lateness and the two places where the wall enters."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgraph as fg
from tests.flow.support import Event, HandWall, Partitions, counts, event, seconds, settle
from tests.support import T0, TIMESTAMP, assert_same, at, run

TENS = "SELECT ts, count(*) AS n FROM stream(events, INTERVAL '10' SECOND)"
DAY = 86_400


def flow_of(query=TENS, clock=None, **options):
    flow = fg.Flow(clock=clock)
    return flow, flow.input("events", Event, **options), flow.sql(query)


def times(*values):
    return {"events": pa.table({"ts": pa.array(map(at, values), TIMESTAMP)})}


async def test_a_window_closes_when_no_row_that_is_on_time_could_fall_in_it():
    flow, events, view = flow_of(lateness="2s")
    async with flow:
        for time, closed in ((1, []), (11.999, []), (9.999, []), (12, [(0, 2)])):
            await events.send(event(time))
            await flow.sync()
            assert counts(view) == closed
    assert counts(view) == [(0, 2), (10, 2)]


async def test_a_late_row_is_rejected_and_counted():
    flow, events, view = flow_of(lateness="2s")
    async with flow:
        await events.send(event(15))
        with pytest.raises(fg.LateRowError, match=r"3 s behind.*2024-01-01T00:00:15Z"):
            await events.send(event(12))
        receipt = await events.send_many([event(13), event(1), event(16)])
    assert (receipt.accepted, receipt.rejected) == (2, 1)
    assert [row.position for row in flow.rejected.rows()] == ["row 2", "row 4"]
    assert "2024-01-01T00:00:12Z" in flow.rejected.rows()[0].content
    stats = flow.stats().sources["events"]
    assert (stats.read, stats.accepted, stats.rejected) == (5, 3, 2)
    assert counts(view) == [(10, 3)]


@settings(max_examples=30)
@given(st.lists(st.integers(0, 12) | st.integers(0, 4).map(lambda n: n * 9000), max_size=150))
def test_which_rows_are_late_never_depends_on_batches(values):
    def rejected(batch_size):
        flow = asyncio.run(run(TENS, times(*values), lateness="3s", batch_size=batch_size))
        assert sum(n for _, n in counts(flow["q1"])) + flow.rejected.count == len(values)
        return [row.position for row in flow.rejected.rows()]

    assert rejected(1) == rejected(7) == rejected(1000)


@pytest.mark.parametrize("wild_at", [0, 1, 5])
async def test_one_wild_time_makes_no_other_row_late(wild_at):
    values = list(range(10))
    values.insert(wild_at, DAY)
    flow = await run(TENS, times(*values), lateness="1s")
    assert counts(flow["q1"]) == [(0, 10), (DAY, 1)]


@settings(max_examples=20)
@given(st.lists(st.integers(0, 12) | st.sampled_from([9000, DAY, "soon", None]), max_size=60))
def test_short_lists_are_judged_as_one_batch_is(values):
    rows = [{"ts": at(each) if type(each) is int else each} for each in values]

    async def outcome(pieces):
        flow, events, view = flow_of("SELECT * FROM events", lateness="2s", in_order_per="key")
        async with flow:
            receipts = [tuple(await events.send_many(each)) for each in pieces]
        totals = [sum(each[at] for each in receipts) for at in range(2)]
        return totals, view.rows(), sorted(flow.rejected.rows())

    in_fives = [rows[start : start + 5] for start in range(0, len(rows), 5)]
    assert asyncio.run(outcome(in_fives)) == asyncio.run(outcome([tuple(rows)]))


async def test_a_short_list_can_hold_the_rows_that_show_the_unit_of_time():
    flow = fg.Flow()
    events, view = flow.input("events", {"ts": int}), flow.sql(TENS)
    async with flow:
        rows = [{"ts": "soon"}, *({"ts": int(at(each).timestamp())} for each in (1, 12, 3))]
        assert tuple(await events.send_many(rows)) == (2, 2)
    assert sorted(row.position for row in flow.rejected.rows()) == ["row 1", "row 4"]
    assert counts(view) == [(0, 1), (10, 1)]


async def test_time_moves_on_after_a_real_pause():
    flow, events, view = flow_of()
    async with flow:
        await events.send_many(event(each) for each in (1, 2))
        for each in range(30):
            await events.send(event(7 * DAY + each))
        await flow.sync()
        assert counts(view) == [(0, 2), (7 * DAY, 10), (7 * DAY + 10, 10)]


async def test_idle_lets_the_wall_carry_the_clock_past_a_windows_end():
    flow, events, view = flow_of(clock=(wall := HandWall()), idle="5s")
    daily = flow.sql("SELECT count(*) FROM stream(events, INTERVAL '1' DAY)")
    async with flow:
        await events.send(event(1))
        for waited, closed in ((6, []), (2.9, []), (0.2, [(0, 1)]), (600, [(0, 1)])):
            await wall.advance(waited)
            await flow.sync()
            assert counts(view) == closed
        assert daily.rows() == []


async def test_without_idle_silence_closes_nothing():
    flow, events, view = flow_of(clock=(wall := HandWall()))
    async with flow:
        await events.send(event(1))
        await wall.advance(3600)
        await flow.sync()
        assert view.rows() == []


async def test_a_quiet_partition_holds_the_others_back_for_ten_seconds():
    flow, partitions = fg.Flow(clock=(wall := HandWall())), Partitions()
    flow.source("events", "partitions://", lateness="0s")
    view = flow.sql(TENS)
    async with flow:
        await partitions.put("quiet")
        await partitions.put("busy", 1, 2, 25)
        await wall.advance(9)
        await partitions.put("busy", 26)
        await flow.sync()
        assert counts(view) == []
        await wall.advance(2)
        await flow.sync()
        assert counts(view) == [(0, 2)]
        await partitions.put("quiet", 3, 27)
    assert counts(view) == [(0, 2), (20, 3)]
    [late] = flow.rejected.rows()
    assert "quiet" in late.reason


async def test_a_backlog_is_never_quiet():
    flow, partitions = fg.Flow(clock=(wall := HandWall())), Partitions()
    flow.source("events", "partitions://", lateness="0s", idle="1s")
    view = flow.sql(TENS)
    async with flow:
        await partitions.put("behind", 1, backlog=True)
        await partitions.put("ahead", 50, 51)
        await wall.advance(600)
        await partitions.put("behind", 2, 3)
    assert (counts(view), flow.rejected.count) == ([(0, 3), (50, 2)], 0)


async def test_a_blocked_sink_makes_no_row_late():
    flow, partitions = fg.Flow(clock=(wall := HandWall())), Partitions()
    flow.source("events", "partitions://", lateness="0s", idle="1s")
    view, unblocked = flow.sql(TENS), asyncio.Event()
    flow.sink(flow.sql("SELECT * FROM events"), lambda row: unblocked.wait())
    async with flow:
        for each in range(400):
            await partitions.put("only", each / 100)
        await wall.advance(600)
        unblocked.set()
        await wall.advance(0.1)
        while flow.stats().sources["events"].read < 400:
            await settle()
    assert (counts(view), flow.rejected.count) == ([(0, 400)], 0)


async def test_windows_close_after_a_look_up_in_a_table_that_rarely_changes():
    flow = fg.Flow()
    events = flow.input("events", Event)
    names = flow.input("names", {"key": int, "name": str}, primary_key="key")
    view = flow.sql("""
        SELECT name, count(*) FROM stream(events, 10000) JOIN names USING (key) GROUP BY name
    """)
    async with flow:
        await events.send(event(0))
        await names.upsert({"key": 0, "name": "old"})
        await events.send(event(1))
        await names.upsert({"key": 0, "name": "new"})
        await events.send_many([event(2), event(3), event(10)])
        await flow.sync()
        assert_same(view, [("old", 1), ("new", 2)])


async def test_days_in_a_zone_are_23_and_25_hours_long_when_the_clocks_change():
    hours = [T0 + timedelta(hours=each) for each in range(24 * 366)]
    hours += [datetime(2050, 3, 26, tzinfo=UTC) + timedelta(hours=each) for each in range(72)]
    query = """SELECT ts, window_end, count(*) AS n
               FROM stream(events, INTERVAL '1' DAY, timezone => 'Europe/Berlin')"""
    flow = await run(query, {"events": pa.table({"ts": hours})}, batch_size=500)
    days = {(row.ts + timedelta(hours=12)).date().isoformat(): row for row in flow["q1"].rows()}
    assert [days[each].n for each in ("2024-03-31", "2024-10-27", "2024-07-01")] == [23, 25, 24]
    assert days["2024-03-31"].window_end == datetime(2024, 3, 31, 22, tzinfo=UTC)
    assert days["2050-03-27"].n == 23


async def test_a_row_joins_two_sessions():
    flow, events, view = flow_of(
        "SELECT ts, count(*) AS n FROM stream(events, gap => INTERVAL '10' SECOND)", lateness="8s"
    )
    async with flow:
        for each in (0, 15, 8):
            await events.send(event(each))
            await flow.sync()
    assert counts(view) == [(0, 3)]


@pytest.mark.parametrize("order", [(4, 5, 15, 16), (16, 15, 5, 4), (15, 4, 16, 5)])
@pytest.mark.parametrize("left_at", [0, 2, 4])
async def test_an_interval_join_includes_its_bounds(order, left_at):
    flow = fg.Flow()
    a, b = (flow.input(name, Event, lateness="1m") for name in "ab")
    view = flow.sql("""
        SELECT b.ts FROM stream(a) JOIN stream(b)
        ON b.ts BETWEEN a.ts - INTERVAL 5 SECOND AND a.ts + INTERVAL 5 SECOND
    """)
    sends = [(b, each) for each in order]
    sends.insert(left_at, (a, 10))
    async with flow:
        for side, time in sends:
            await side.send(event(time))
            await flow.sync()
    assert sorted(seconds(row.ts) for row in view.rows()) == [5, 15]


async def test_advance_closes_windows_and_partial_shows_open_ones():
    flow, events, view = flow_of()
    best = flow.sql("SELECT max(n) FROM q1")
    async with flow:
        await events.send_many([event(1), event(11), event(12)])
        await flow.sync()
        assert_same(view.partial(), [(at(10), 2)])
        assert_same(best.partial(), [(2,)])
        assert_same(best, [(1,)])
        await events.send(event(13))
        await events.advance(at(20))
        await flow.sync()
        assert (counts(view), view.partial()) == ([(0, 1), (10, 3)], [])


async def test_with_no_lateness_and_no_window_only_advance_makes_a_row_late():
    flow, events, view = flow_of("SELECT * FROM events")
    async with flow:
        await events.send_many([event(50), event(1)])
        await events.advance(at(10))
        receipt = await events.send_many([event(60), event(10), event(9)])
    assert (view.count, receipt.rejected) == (4, 1)


@pytest.mark.parametrize("one_by_one", [True, False])
async def test_in_order_per_key_allows_other_keys_to_lag(one_by_one):
    flow, events, view = flow_of("SELECT * FROM events", in_order_per="key")
    rows = [event(3600, 1), event(5, 2), event(5, 2), event(4, 2), event(3599, 1), event(6, 2)]
    async with flow:
        for each in [[row] for row in rows] if one_by_one else [rows]:
            await events.send_many(each)
        with pytest.raises(fg.LateRowError, match="key 2 has already sent"):
            await events.send(event(5, 2))
    assert [seconds(row.ts) for row in view.rows()] == [3600, 5, 5, 6]


@pytest.mark.parametrize(
    "value", [1_704_067_201, 1_704_067_201_000, 1.704067201e9, 1_704_067_201 * 10**9]
)
async def test_a_number_is_an_epoch_time_in_the_unit_that_fits(value):
    flow = await run("SELECT ts FROM events", {"events": pa.table({"ts": [value, 0, value]})})
    assert [seconds(row.ts) for row in flow["q1"].rows()[::2]] == [1, 1]


async def test_a_number_that_fits_no_unit_asks_for_one():
    tables = {"events": pa.table({"ts": [5, 6]})}
    with pytest.raises(fg.PlanError, match="time_unit="):
        await run("SELECT ts FROM events", tables)
    flow = await run("SELECT epoch(ts) FROM events", tables, time_unit="s")
    assert_same(flow["q1"], [(5,), (6,)])


async def test_a_row_with_no_time_is_rejected():
    tables = {"events": pa.table({"ts": ["2024-01-01 01:00", None, "soon"]})}
    flow = await run("SELECT * FROM events", tables, timezone="Europe/Berlin")
    assert_same(flow["q1"], [(T0,)])
    assert ["missing" in row.reason for row in flow.rejected.rows()] == [True, False]


def test_a_live_source_must_say_how_late_a_row_may_be():
    flow, _ = fg.Flow(), Partitions()
    flow.source("events", "partitions://")
    flow.sql("SELECT * FROM stream(events)")
    with pytest.raises(fg.PlanError, match="lateness="):
        flow.sql(TENS)


@pytest.mark.parametrize("one_by_one", [True, False])
async def test_a_wild_time_makes_no_row_of_its_own_key_late(one_by_one):
    flow, events, view = flow_of("SELECT * FROM events", in_order_per="key")
    rows = [event(1), event(64 * 365 * DAY), event(2), event(7 * DAY)]
    async with flow:
        for row in rows if one_by_one else ():
            with contextlib.suppress(fg.SchemaError):
                await events.send(row)
        await events.send_many([] if one_by_one else rows)
    assert [seconds(row.ts) for row in view.rows()] == [1, 2, 7 * DAY]
    assert "years ahead" in flow.rejected.rows()[0].reason
