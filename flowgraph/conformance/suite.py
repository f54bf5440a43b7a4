"""The tests that every broker must pass."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any

import pyarrow as pa
import pytest

from flowgraph.api import Flow
from flowgraph.conformance.broker import (
    QUIET,
    SCHEMA,
    STOPPING,
    Broker,
    call,
    payloads,
    publish,
    wait_until,
    write,
)
from flowgraph.conformance.consumer import Consumer
from flowgraph.core.threads import own_threads


def _on_a_loop(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    async def bounded(self: object, broker: Broker) -> None:
        async with own_threads(), asyncio.timeout(4 * broker.patience):
            await test(self, broker)

    @wraps(test)
    def plain(self: object, broker: Broker) -> None:
        pa.array([])  # The first such call imports pandas, which is not the broker's time.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(bounded(self, broker))

    return plain


class Conformance:
    """Subclass it as `Test...`, with a fixture `broker` that gives a `Broker`."""

    @_on_a_loop
    async def test_each_partition_comes_once_and_in_order(self, broker: Broker) -> None:
        await publish(broker, range(500))
        async with Consumer(broker).reading() as consumer:
            await consumer.receives(range(500))
            await publish(broker, range(500, 501))
            await consumer.receives([500])  # A lone message waits for no batch to fill.
            await consumer.settle()
        consumer.assert_in_order()

    @_on_a_loop
    async def test_a_new_reader_resumes_after_what_was_acknowledged(self, broker: Broker) -> None:
        await publish(broker, range(16))
        async with Consumer(broker, acknowledges=False).reading() as first:
            await first.receives(range(16))
            marks, acknowledged = first.halfway()
            for partition, (position, receipts) in marks.items():
                await first.source.acknowledge(partition, position, receipts)
        async with Consumer(broker).reading() as second:
            await second.receives(set(range(16)) - acknowledged)
            await second.settle()
        assert acknowledged.isdisjoint(second.numbers), "acknowledged messages came again"

    @_on_a_loop
    async def test_seek_resumes_just_after_a_position(self, broker: Broker) -> None:
        if not (second := Consumer(broker)).source.seekable:
            pytest.skip("it does not seek")
        await publish(broker, range(16))
        async with Consumer(broker, acknowledges=False).reading() as first:
            await first.receives(range(16))
        marks, passed = first.halfway()
        second.source.seek({partition: position for partition, (position, _) in marks.items()})
        async with second.reading():
            await second.receives(set(range(16)) - passed)
            await second.settle()
        assert passed.isdisjoint(second.numbers), "messages before the position came again"

    @_on_a_loop
    async def test_a_checkpoint_resumes_every_partition(self, broker: Broker) -> None:
        if not (first := Consumer(broker, acknowledges=False, checkpointed=True)).source.seekable:
            pytest.skip("it does not seek")
        await publish(broker, range(1))  # Any other partition has given nothing by then.
        async with first.reading():
            await first.receives(range(1))
            positions = first.checkpoint()
        await publish(broker, range(1, 16))
        (second := Consumer(broker, checkpointed=True)).source.seek(positions)
        async with second.reading():
            await second.receives(range(1, 16))
        assert 0 not in second.numbers, "messages before the position came again"
        second.assert_in_order()

    @_on_a_loop
    async def test_a_stalled_flow_holds_the_reader_back(self, broker: Broker) -> None:
        await publish(broker, flood := range(5 * broker.read_ahead // 2))
        consumer = Consumer(broker)
        consumer.stalled = True
        async with consumer.reading():
            await consumer.until(lambda: consumer.numbers, "no message came")
            await asyncio.sleep(2 * QUIET)
            if broker.stop:  # Whatever comes with the broker down was being held.
                await call(broker.stop)
                consumer.stalled = False
                await consumer.settle()
                await call(broker.start)
            held, consumer.stalled = len(consumer.numbers), False
            assert held <= 2 * broker.read_ahead, "it reads ahead without bound"
            await consumer.receives(flood)

    @_on_a_loop
    async def test_a_bad_message_is_rejected_alone(self, broker: Broker) -> None:
        bad = [b'{"n":', b"\xff\x00\n", b'{"n":"x"}', b'{"n":1,"x":%b}' % (b"[" * 200 + b"]" * 200)]
        bad += [b'{"n":1%b}' % (b" " * (17 << 20))] * broker.takes_large
        good = payloads(range(len(bad)))
        await call(broker.publish, [each for pair in zip(bad, good, strict=True) for each in pair])
        async with Consumer(broker).reading() as consumer:
            await consumer.receives(range(len(good)))
            await consumer.until(lambda: len(consumer.rejected) >= len(bad), "bad ones were lost")
        consumer.assert_in_order()
        assert sorted(each.content for each in consumer.rejected) == sorted(bad), "bytes changed"
        assert len({each.position for each in consumer.rejected}) == len(bad), "positions repeat"

    @_on_a_loop
    async def test_an_outage_shows_and_costs_the_source_no_row(self, broker: Broker) -> None:
        await publish(broker, range(100))
        async with Consumer(broker).reading() as consumer:
            await consumer.receives(range(100))
            await call(broker.stop)
            link = consumer.source.link
            await consumer.until(lambda: link and link.status.error, "the outage does not show")
            await call(broker.start)
            await publish(broker, range(100, 200))
            await consumer.receives(range(200))
            await consumer.until(lambda: link and not link.status.error, "the outage still shows")
        if consumer.source.seekable:
            consumer.assert_in_order()

    @_on_a_loop
    async def test_the_sink_delivers_in_order(self, broker: Broker) -> None:
        await write(broker, range(500))
        async with Consumer(broker).reading() as consumer:
            await consumer.receives(range(500))
        consumer.assert_in_order()

    @_on_a_loop
    async def test_an_outage_costs_the_sink_no_row(self, broker: Broker) -> None:
        await write(broker, range(50))
        await call(broker.stop)
        writing = asyncio.create_task(write(broker, range(50, 100)))
        await asyncio.sleep(QUIET)
        was_waiting = not writing.done()
        await call(broker.start)
        await writing
        assert was_waiting, "the sink did not wait for the broker to have its messages"
        async with Consumer(broker).reading() as consumer:
            await consumer.receives(range(100))

    @_on_a_loop
    async def test_a_cancelled_flow_ends_at_once(self, broker: Broker) -> None:
        await _cancel_a_flow(broker, lambda: None)

    @_on_a_loop
    async def test_a_cancelled_flow_ends_at_once_in_an_outage(self, broker: Broker) -> None:
        await _cancel_a_flow(broker, broker.stop)
        await call(broker.start)


async def _cancel_a_flow(broker: Broker, meanwhile: Callable[[], object] | None) -> None:
    await publish(broker, range(1))
    flow, rows, before = Flow(), list[object](), asyncio.all_tasks()
    flow.source("topic", broker.source, SCHEMA)
    flow.sink(flow.sql("SELECT n FROM topic"), rows.append)
    running = asyncio.create_task(flow.run())
    try:
        await wait_until(
            broker, lambda: rows or (running.done() and running.result()), "no row came"
        )
        await call(meanwhile)
        await asyncio.sleep(QUIET)
        assert not running.done(), f"the flow ended by itself: {running.exception()!r}"
    finally:
        running.cancel()
    cancelled = time.monotonic()
    await asyncio.wait([running], timeout=STOPPING)
    assert time.monotonic() - cancelled < STOPPING, "it is slow to end"
    await wait_until(broker, lambda: asyncio.all_tasks() <= before, "it leaves a task behind")
