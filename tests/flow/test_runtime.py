"""Starting, ending, failing and holding back."""

import asyncio
import itertools
import logging
import signal

import numpy as np
import pyarrow as pa
import pytest
import uvloop

import flowgraph as fg
from flowgraph.connectors import Connector, register
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Sink, Source
from tests.flow.support import Event, event, eventually, settle
from tests.support import assert_same, run

EPOCH_MS = 1_700_000_000_000


class Endless(Source):
    schema, finite = pa.schema({"ts": pa.int64(), "key": pa.int64()}), False

    def __init__(self, scheme="endless", rows=10_000):
        self.produced, self._rows = 0, rows
        register(scheme, Connector(source=lambda *_: self))

    async def read(self, time):
        while True:
            await asyncio.sleep(0)
            numbers = np.arange(self.produced, self.produced + self._rows)
            self.produced += self._rows
            yield Chunk(Batch.of([pa.array(EPOCH_MS + numbers), pa.array(numbers)]), str)


class Gate(Sink):
    def __init__(self):
        self.opened, self.written, self.complete = asyncio.Event(), 0, None
        register("gate", Connector(sink=lambda *_: self))

    async def write(self, batch):
        await self.opened.wait()
        self.written += batch.size

    async def close(self, *, complete):
        self.complete = complete


async def until_still(read):
    """What `read` gives once it has stopped changing."""
    while True:
        before = read()
        await asyncio.sleep(0.2)
        if read() == before:
            return before


def counting_flow():
    flow = fg.Flow()
    return flow, flow.input("events", Event), flow.sql("SELECT count(*) FROM events")


@pytest.mark.parametrize("runner", [asyncio.run, uvloop.run])
def test_two_flows_defined_with_no_loop_run_side_by_side(runner):
    (one, first, counted), (other, second, also_counted) = counting_flow(), counting_flow()

    async def main():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        async with one, other:
            assert [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)] == handlers
            await asyncio.gather(first.send_many([event(1)] * 3), second.send(event(1)))
        assert len(asyncio.all_tasks()) == 1

    runner(main())
    assert_same(counted, [(3,)])
    assert_same(also_counted, [(1,)])


def test_run_sync_needs_no_loop_and_ends_with_its_sources():
    flow = fg.Flow()
    flow.input("unused", Event)
    flow.source("numbers", ({"n": each} for each in range(5)))
    view = flow.sql("SELECT sum(n) FROM numbers")
    flow.run_sync()
    assert_same(view, [(10,)])


async def test_run_goes_on_until_the_inputs_are_closed():
    flow, events, view = counting_flow()
    running = asyncio.create_task(flow.run())
    await events.send(event(1))
    await settle()
    assert not running.done()
    await events.close()
    await running
    assert_same(view, [(1,)])


async def test_calls_that_do_not_suit_the_flow_say_so():
    flow, events, _ = counting_flow()
    with pytest.raises(fg.FlowStateError, match="has not started"):
        await events.send(event(1))
    async with flow:
        with pytest.raises(fg.FlowStateError, match=r"await flow\.run"):
            flow.run_sync()
    with pytest.raises(fg.FlowStateError, match="has ended"):
        await events.send(event(1))
    with pytest.raises(fg.FlowStateError, match="runs once"):
        await flow.start()


class Boom(Exception):
    pass


def failing_flow():
    async def explode(row):
        raise Boom

    flow = fg.Flow()
    events, view = flow.input("events", Event), flow.sql("CREATE VIEW alerts AS FROM events")
    flow.sink(view, explode)
    return flow, events, view


async def test_a_failure_ends_the_body_and_is_raised_as_itself():
    flow, events, view = failing_flow()

    async def listen():
        async for _ in view.subscribe():
            pass

    with pytest.raises(Boom) as raised:
        async with flow:
            listening = asyncio.create_task(listen())
            await events.send(event(1))
            await asyncio.sleep(60)
    assert "alerts" in raised.value.__notes__[0]
    assert not asyncio.current_task().cancelling()
    with pytest.raises(Boom):
        await listening


async def test_after_start_a_failure_is_logged_and_raised_by_the_next_call(caplog):
    flow, events, _ = failing_flow()
    await flow.start()
    await events.send(event(1))
    await eventually(lambda: caplog.records)
    assert caplog.records[0].levelno == logging.ERROR
    for call in (lambda: events.send(event(2)), flow.sync, flow.stop):
        with pytest.raises(Boom):
            await call()


async def test_a_failing_source_is_named():
    def rows():
        yield event(1)
        raise Boom

    flow = fg.Flow()
    flow.source("broken", rows(), Event)
    flow.sql("FROM broken")
    with pytest.raises(Boom) as raised:
        await flow.run()
    assert raised.value.__notes__ == ["in source broken"]


@pytest.mark.parametrize("ending", [Boom, asyncio.CancelledError])
async def test_after_an_error_or_a_cancellation_no_window_closes(ending):
    flow, gate = fg.Flow(), Gate()
    events = flow.input("events", Event)
    flow.sink(view := flow.sql("SELECT count(*) FROM stream(events, 10000)"), "gate://")
    with pytest.raises(ending):
        async with flow:
            await events.send(event(1))
            await flow.sync()
            raise ending
    assert (view.rows(), gate.complete) == ([], False)


async def test_a_flow_with_a_stuck_sink_can_be_cancelled():
    flow, _, gate = fg.Flow(), Endless(), Gate()
    flow.source("events", "endless://")
    flow.sink(flow.sql("FROM events"), "gate://")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(flow.run(), 1)
    assert gate.complete is False


@pytest.mark.parametrize(
    "query",
    [
        "FROM events",
        "FROM events WHERE key % 2 = 0 UNION ALL FROM events WHERE key % 2 = 1",
        "SELECT a.key FROM stream(events) a JOIN stream(events) b ON a.key = b.key",
    ],
)
async def test_a_blocked_sink_stops_the_reading_at_a_bound_and_it_resumes(query):
    flow, source, gate = fg.Flow(), Endless(), Gate()
    flow.source("events", "endless://", lateness="0s")
    flow.sink(flow.sql(query), "gate://")
    async with flow:
        assert await until_still(lambda: source.produced) < 4 * BATCH_ROWS
        gate.opened.set()
        await eventually(lambda: source.produced > 8 * BATCH_ROWS)
    assert gate.written == flow.stats().sources["events"].read == source.produced


async def test_a_blocked_sink_holds_send_back():
    flow, gate, sent = fg.Flow(), Gate(), itertools.count()
    events = flow.input("events", Event)
    flow.sink(flow.sql("FROM events"), "gate://")

    async def send():
        for _ in range(400):
            await events.send_many([event(1)] * 2000)
            next(sent)

    async with flow:
        sending = asyncio.create_task(send())
        assert await until_still(lambda: flow.stats().sources["events"].read) < 6 * BATCH_ROWS
        gate.opened.set()
        await sending
    assert gate.written == 2000 * next(sent) == 800_000


async def test_a_source_far_ahead_of_its_join_partner_is_paused():
    flow, source = fg.Flow(), Endless()
    flow.source("fast", "endless://", lateness="0s")
    slow = flow.input("slow", {"ts": int, "key": int})
    flow.sql("FROM stream(fast) JOIN stream(slow) USING (key)")
    async with flow:
        held_at = await until_still(lambda: source.produced)
        assert held_at < 4 * BATCH_ROWS
        await slow.advance(EPOCH_MS + held_at)
        await eventually(lambda: source.produced > held_at)


async def test_a_tight_loop_of_sends_lets_other_tasks_run():
    flow, events, view = counting_flow()
    async with flow:
        sent, other = 0, asyncio.create_task(asyncio.sleep(0.01))
        while not other.done():
            await events.send(event(1))
            sent += 1
    assert_same(view, [(sent,)])


async def test_a_sink_can_send_to_its_own_flow_but_not_wait_for_it():
    flow, refusals = fg.Flow(), []
    events = flow.input("events", Event)

    async def echo(row):
        if row.value < 3:
            await events.send(event(1, value=row.value + 1))
        try:
            await flow.sync()
        except fg.FlowStateError as error:
            refusals.append(error)

    flow.sink(flow.sql("FROM events"), echo)
    async with flow:
        await events.send(event(1))
        await eventually(lambda: len(refusals) == 4)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT key, count(DISTINCT ts), median(key) FROM stream(a, 1000) GROUP BY key",
        "SELECT key, count(*) FROM stream(a, 4000, slide => 1000) GROUP BY key",
        "SELECT key, count(*) FROM stream(a, gap => 1000) GROUP BY key",
        "SELECT key FROM stream(a, 1000) ORDER BY key LIMIT 3",
        """SELECT a.key FROM stream(a) FULL JOIN stream(b) ON a.key = b.key
           AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 5 SECOND""",
    ],
)
async def test_closed_windows_and_passed_bounds_leave_no_state(query):
    flow, numbers = fg.Flow(), np.arange(100_000)
    inputs = [flow.input(name, {"ts": int, "key": int}, lateness="1h") for name in "ab"]
    view = flow.sql(query)
    async with flow:
        for each in inputs:
            await each.send_many(pa.table({"ts": EPOCH_MS + numbers, "key": numbers}))
        await flow.sync()
        assert flow.stats().state_rows > 0
        for each in inputs:
            await each.advance(EPOCH_MS + 10**8)
        await flow.sync()
        assert view.count > 0
        assert flow.stats().state_rows == 0
        assert flow.stats().state_bytes < 2**20


async def test_state_that_cannot_move_to_disk_fails_with_a_message():
    flow = fg.Flow(memory="4MB")
    flow.source("numbers", pa.table({"n": np.arange(1_000_000)}))
    flow.sql("SELECT count(DISTINCT n) FROM numbers")
    with pytest.raises(fg.MemoryLimitError, match=r"budget of 4 MB.*aggregate"):
        await flow.run()


async def test_the_values_of_a_large_median_count_as_state_until_they_go():
    flow, rows = fg.Flow(), pa.table({"n": np.arange(5000), "k": np.zeros(5000, np.int64)})
    numbers = flow.input("numbers", rows.schema, primary_key="n")
    flow.sql("SELECT k, median(n) FROM numbers WHERE k = 0 GROUP BY k")
    async with flow:
        await numbers.send_many(rows)
        await flow.sync()
        held = flow.stats().state_rows
        await numbers.send_many(rows.set_column(1, "k", [np.ones(5000, np.int64)]))
        await flow.sync()
        assert held - flow.stats().state_rows == 5000 + 1  # The values, and their group.


async def test_a_failing_row_leaves_only_its_view_and_those_that_read_it():
    flow = await run(
        """CREATE VIEW parsed AS SELECT text::BIGINT AS n FROM t;
           CREATE VIEW total AS SELECT sum(n) FROM parsed;
           CREATE VIEW all_rows AS SELECT count(*) FROM t""",
        {"t": pa.table({"text": ["1", "two", "3"]})},
    )
    assert_same(flow["total"], [(4,)])
    assert_same(flow["all_rows"], [(3,)])
    [error] = flow.errors.rows()
    assert (error.view, error.content) == ("parsed", '{"text":"two"}')


async def test_a_sum_that_overflows_is_an_error_and_not_a_wrong_number():
    table = pa.table({"k": [1, 1, 2], "n": [2**62, 2**62, 5]})
    flow = await run("SELECT k, sum(n) FROM t GROUP BY k", {"t": table})
    assert_same(flow["q1"], [(2, 5)])
    assert "overflows" in flow.errors.rows()[0].reason


@pytest.mark.parametrize("batch_size", [None, 100])
async def test_no_row_that_was_taken_from_a_live_source_is_lost_at_the_end(batch_size):
    flow, taken = fg.Flow(), itertools.count()

    async def rows():
        while True:
            yield {"n": next(taken)}

    flow.source("numbers", rows(), {"n": int}, batch_size=batch_size)
    view = flow.sql("SELECT count(*) AS n FROM numbers")
    async with flow:
        await eventually(lambda: view.rows()[0].n > 20_000)
    assert view.rows()[0].n == next(taken)
