import asyncio
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.connectors import Connector, register
from flowgraph.core.connector import Chunk, Source
from flowgraph.testing import Rig, VirtualClock, assert_rows
from tests.support import TIMESTAMP, at


@dataclass
class Ping:
    ts: datetime
    speed: float


def app():
    """Nothing serves this scheme, so opening either end would fail."""
    flow = fg.Flow()
    pings = flow.source("pings", "absent://pings?lateness=2s&idle=5s&group=app", Ping)
    flow.sink(pings.window("10s").aggregate(n=fg.count()).view("counts"), "absent://counts")
    flow.sql("CREATE VIEW fastest AS SELECT max(speed) AS speed FROM pings")
    return flow


async def test_rows_take_the_place_of_a_source_that_is_never_opened():
    with Rig() as rig:
        rig.source("pings", [Ping(at(1), 50), Ping(at(15), 70), Ping(at(3), 99)])
        counts, rejected = rig.sink("counts"), rig.sink("rejected")
        await app().run()
    assert_rows(counts, [(at(0), 1), (at(10), 1)], ordered=True)
    assert_rows(rejected, [{"position": "row 3"}])
    assert counts.complete


async def test_the_virtual_clock_closes_an_idle_window():
    with Rig() as rig:
        rig.source("pings")
        counts, fastest = rig.sink("counts"), rig.sink("fastest")
        flow = app()
    async with flow:
        await flow.input("pings").send(Ping(at(1), 50))
        await rig.advance("10s")
        assert_rows(counts, [])
        await flow.input("pings").send(Ping(at(11), 60))
        await rig.advance("4s")
        assert_rows(counts, [])
        await rig.advance("1s")
        assert_rows(counts, [(at(0), 1)])
        assert_rows(fastest, [(60,)])
        assert [row.speed for row in fastest.changes[-1].removed] == [50]


async def test_the_clock_drives_a_live_source():
    async def pings():
        yield Ping(at(1), 50)
        await asyncio.Event().wait()

    flow = fg.Flow(clock=(clock := VirtualClock()))
    source = flow.source("pings", pings(), Ping, lateness="0s", idle="5s")
    counts = source.window("1h").aggregate(n=fg.count()).view("counts")
    async with flow:
        for wait, expected in [("59m", []), ("1m", [(at(0), 1)])]:
            await clock.advance(wait)
            await flow.sync()
            assert_rows(counts, expected)


async def test_a_flow_that_is_defined_already(tmp_path):
    (tmp_path / "in.csv").write_text("id,speed\n1,2.5\n")
    flow = fg.Flow()
    source, more = flow.source("a", tmp_path / "in.csv"), flow.input("b", {"id": int})
    view = source.join(more, "id").map(lambda row: [2 * row.speed], {"twice": float}).view("v")
    flow.sink(view, tmp_path / "out.csv")
    rig = Rig(flow)
    rig.source("a", [{"id": 7, "speed": 4}])
    rig.source("b", [{"id": 7}])
    written = rig.sink(view)
    await flow.run()
    assert_rows(written, [(8,)])
    assert not (tmp_path / "out.csv").exists()


async def test_a_table_of_a_script_and_a_mistyped_name():
    with Rig() as rig:
        rig.source("t", [(1,), (2,)])
        view = fg.Flow().sql("CREATE TABLE t (n Integer) WITH (url = 'absent://t'); FROM t")
        await rig.flow.run()
    assert_rows(view, [(2,), (1,)])
    with Rig() as rig:
        rig.source("pongs", [])
        fg.Flow().input("pings", Ping)
    with pytest.raises(fg.PlanError, match="Did you mean pings"):
        await rig.flow.run()


def test_assertions_say_what_differs():
    rows = fg.Flow().query(
        "SELECT * FROM (VALUES (1, 0.3), (2, NULL), (2, NULL)) t(id, x) ORDER BY 1"
    )
    assert_rows(rows, [(2, None), (1, 0.1 + 0.2), (2, None)])
    assert_rows(rows, [(1, 0.301), (2, None), (2, None)], ordered=True, tolerance=0.01)
    assert_rows(rows, rows.rows())
    for expected, message in [
        ([(1, 0.3), (2, None), (3, 1.0)], r"\n- id=3, x=1.0\n\+ id=2, x=None$"),
        ([(1, 0.31), (2, None), (2, None)], "- id=1, x=0.31"),
        ([{"id": 2}, {"id": 1}, {"id": 2}], "another order from row 1"),
        ([{"idd": 1}], "Did you mean id"),
        ([(1,)], "no row of the columns id, x"),
        ([], "has 3 other"),
    ]:
        with pytest.raises(AssertionError, match=message):
            assert_rows(rows, expected, ordered=True)


async def test_the_clock_lets_a_quiet_partition_be_passed():
    class Two(Source):
        schema, finite = pa.schema([("ts", TIMESTAMP)]), False

        async def read(self, time):
            while True:
                partition, *seconds = await sent.get()
                times = fg.Batch.of([pa.array(map(at, seconds), TIMESTAMP)])
                yield Chunk(times, lambda row: ("", None), partition=partition)

    sent, rig = asyncio.Queue(), Rig(flow := fg.Flow())
    register("two-partitions", Connector(lambda *_: Two()))
    rows = flow.source("rows", "two-partitions://", lateness="0s")
    counts = rig.sink(rows.window("10s").aggregate(n=fg.count()))
    async with flow:
        sent.put_nowait(("quiet", 0, 1))
        await rig.advance("6s")
        sent.put_nowait(("busy", 2, 15))
        await rig.advance("3s")
        assert_rows(counts, [])
        await rig.advance("2s")
        assert_rows(counts, [(at(0), 3)])
