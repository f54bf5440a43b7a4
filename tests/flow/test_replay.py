import asyncio

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.core.disk import Disk
from flowgraph.core.errors import PlanError
from flowgraph.testing import VirtualClock

START = 1_700_000_000
PER_MINUTE = "SELECT ts, COUNT(*) AS n, SUM(v) AS v FROM stream(t, INTERVAL '1' MINUTE)"


def flow_of(seconds, clock=None, **options):
    flow = fg.Flow(clock=clock)
    table = pa.table({"ts": START - 20 + np.array(seconds), "v": range(len(seconds))})
    flow.source("t", table, **options)
    return flow, flow.sql("SELECT v FROM t"), flow.sql(PER_MINUTE)


async def test_rows_come_in_time_order_at_the_pace_and_windows_close_as_they_go():
    clock = VirtualClock()
    flow, rows, minutes = flow_of([150, 0, 86_400, 30, 90], clock, replay="60x")

    async def after(wait, count):
        await clock.advance(wait)
        async with asyncio.timeout(20):
            while rows.count < count:
                await asyncio.sleep(0.005)
        await asyncio.sleep(0.05)
        await flow.sync()  # It must not wait for the end.
        return [row.v for row in rows.rows()], [row.n for row in minutes.rows()]

    async with flow:
        assert await after("0", 1) == ([1], [])
        assert await after("600ms", 2) == ([1, 3], [])
        assert await after("500ms", 2) == ([1, 3], [2])
        assert await after("1500ms", 4) == ([1, 3, 4, 0], [2, 1])
        assert await after("1s", 5) == ([1, 3, 4, 0, 2], [2, 1, 1, 1])  # A day's silence.


@pytest.mark.parametrize("options", [{}, {"lateness": "20m"}, {"batch_size": 37}])
async def test_the_answer_is_that_of_full_speed(options, monkeypatch):
    monkeypatch.setattr(Disk, "piece", 4096)
    seconds = np.random.default_rng(5).integers(0, 3000, 2000)
    answers = []
    for speed in (None, "20000x"):
        flow, rows, minutes = flow_of(seconds, replay=speed, **options)
        await flow.run()
        order = [row.v for row in rows.rows()]
        answers.append((sorted(order), sorted(minutes.rows()), flow.rejected.rows()))
    assert answers[0] == answers[1]
    assert order == sorted(order, key=lambda v: (seconds[v], v))
    assert bool(flow.rejected.count) == ("lateness" in options)


async def test_stopping_plays_the_rest_at_full_speed():
    flow, rows, _ = flow_of(range(0, 4000, 4), replay="1x")
    async with asyncio.timeout(60), flow:
        await flow.sync()
    assert rows.count == 1000


@pytest.mark.parametrize(("text", "order"), [("1,\n2,2024-01-01 10:00\n3,\n", [1, 3, 2]), ("", [])])
async def test_rows_with_no_time_come_first(tmp_path, text, order):
    (path := tmp_path / "t.csv").write_text(f"v,at\n{text}")
    flow = fg.Flow()
    flow.source("t", f"{path}?replay=1x", {"v": int, "at": pa.timestamp("us")})
    rows = flow.sql("SELECT v FROM t")
    await flow.run()
    assert [row.v for row in rows.rows()] == order


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"replay": "fast"}, "not a speed"),
        ({"replay": "0x"}, "not a speed"),
        ({"replay": "2x", "time": "none"}, "no event time"),
        ({"replay": "2x", "primary_key": "v"}, "remove replay="),
    ],
)
def test_what_cannot_be_replayed_is_refused(options, problem):
    with pytest.raises(PlanError, match=problem):
        flow_of([1], **options)
