"""What every broker plugin must do, as pytest tests. They need no pytest plugin.

class TestMyQueue(Conformance):
    @pytest.fixture
    def broker(self, server):
        return Broker(server.url, server.url, server.publish, server.stop, server.start)
"""

import asyncio
import inspect
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import msgspec
import pyarrow as pa
import pytest

from flowgraph.api import Flow
from flowgraph.connectors import open_sink, open_source, parse_url
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Rejection, Source, Terms
from flowgraph.core.threads import own_threads

__all__ = ["Broker", "Conformance"]

_SCHEMA = pa.schema([pa.field("n", pa.int64(), nullable=False)])
_QUIET = 0.3
_STOPPING = 3


@dataclass
class Broker:
    """A new, empty topic for one test. Each function may be plain or async."""

    source: str
    """A URL that reads the topic from its start, or from what its last reader acknowledged."""
    sink: str | None = None
    publish: Callable[[list[bytes]], object] | None = None
    """Stores these messages as they are. Without it, only the sink can supply messages."""
    stop: Callable[[], object] | None = None
    """Begins an outage. The broker keeps what it has stored."""
    start: Callable[[], object] | None = None
    read_ahead: int = 10_000
    """The most messages that a reader may hold beyond those that the flow has taken."""
    takes_large: bool = False
    """Whether it carries a message of 17 MB."""
    patience: float = 30
    """The seconds to wait for anything."""


async def _call(function: Callable[..., object] | None, *arguments: object) -> None:
    if function is None:
        pytest.skip("the Broker has no function for this")
    if inspect.isawaitable(result := await asyncio.to_thread(function, *arguments)):
        await result


def _payloads(numbers: Iterable[int]) -> list[bytes]:
    return [b'{"n":%d}' % n for n in numbers]


async def _publish(broker: Broker, numbers: range) -> None:
    await (_call(broker.publish, _payloads(numbers)) if broker.publish else _write(broker, numbers))


async def _write(broker: Broker, numbers: range) -> None:
    if broker.sink is None:
        pytest.skip("the Broker has no sink")
    sink = open_sink(*parse_url(broker.sink))
    await sink.open(_SCHEMA)
    try:
        await sink.write(Batch.of([pa.array(numbers, pa.int64())]))
        await sink.flush()
    finally:
        await sink.close(complete=False)  # What was flushed must not need a graceful end.


async def _until(broker: Broker, condition: Callable[[], object], problem: str) -> None:
    deadline = time.monotonic() + broker.patience
    while not condition():
        assert time.monotonic() < deadline, problem
        await asyncio.sleep(0.01)


class _Consumer:
    """Reads a source as a flow does, but stalls and acknowledges as a test says."""

    def __init__(
        self, broker: Broker, *, acknowledges: bool = True, checkpointed: bool = False
    ) -> None:
        location, options = parse_url(broker.source)
        self.source: Source = open_source(location, _SCHEMA, options)
        self.chunks: list[Chunk] = []
        self.numbers: list[int] = []
        self.rejected: list[Rejection] = []
        self.stalled = False
        self._broker, self._acknowledges = broker, acknowledges
        self._terms = Terms(checkpointed=checkpointed)

    @asynccontextmanager
    async def reading(self) -> AsyncIterator["_Consumer"]:
        await self.source.open(self._terms)
        done: asyncio.Queue[Chunk] = asyncio.Queue()
        self._tasks = [asyncio.create_task(each(done)) for each in (self._read, self._acknowledge)]
        try:
            yield self
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=_STOPPING)
            await self.source.close()

    async def until(self, condition: Callable[[], object], problem: str) -> None:
        def met() -> object:
            return any(task.done() and task.result() for task in self._tasks) or condition()

        await _until(self._broker, met, problem)

    async def receives(self, numbers: Iterable[int]) -> None:
        wanted = set(numbers)
        await self.until(lambda: wanted.issubset(self.numbers), "messages were lost")

    async def settle(self) -> None:
        count = -1
        while count < (count := len(self.numbers)):
            await asyncio.sleep(_QUIET)

    def assert_in_order(self) -> None:
        assert len(set(self.numbers)) == len(self.numbers), "messages were repeated"
        partitions = defaultdict[str, list[int]](list)
        for chunk in self.chunks:
            partitions[chunk.partition] += chunk.batch.column(0).to_pylist()
        assert all(own == sorted(own) for own in partitions.values()), "messages are out of order"

    def checkpoint(self) -> Any:
        """The last position of each partition, as it comes back from a file."""
        last = {chunk.partition: chunk.positions[-1] for chunk in self.chunks if chunk.positions}
        return msgspec.msgpack.decode(msgspec.msgpack.encode(last))

    def halfway(self) -> tuple[dict[str, tuple[Any, list[Any]]], set[int]]:
        """The middle position of each partition with its receipts, and the numbers up to there."""
        marks, numbers = {}, set[int]()
        for partition in {chunk.partition for chunk in self.chunks}:
            own = [chunk for chunk in self.chunks if chunk.partition == partition]
            positions = [each for chunk in own for each in chunk.positions]
            if half := len(positions) // 2:
                receipts = [each for chunk in own for each in chunk.receipts]
                marks[partition] = positions[half - 1], receipts[:half]
                numbers.update([n for c in own for n in c.batch.column(0).to_pylist()][:half])
        return marks, numbers

    async def _read(self, done: asyncio.Queue[Chunk]) -> None:
        async with aclosing(self.source.read(None)) as chunks:
            async for chunk in chunks:
                self.chunks.append(chunk)
                self.numbers += chunk.batch.column(0).to_pylist()
                self.rejected += chunk.rejected
                if self._acknowledges and chunk.positions:
                    done.put_nowait(chunk)
                while self.stalled and self.numbers:
                    await asyncio.sleep(0.01)

    async def _acknowledge(self, done: asyncio.Queue[Chunk]) -> None:
        while chunk := await done.get():
            await self.source.acknowledge(chunk.partition, chunk.positions[-1], chunk.receipts)


def _on_a_loop(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    async def bounded(self: object, broker: Broker) -> None:
        async with own_threads(), asyncio.timeout(4 * broker.patience):
            await test(self, broker)

    @wraps(test)
    def plain(self: object, broker: Broker) -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(bounded(self, broker))

    return plain


class Conformance:
    """Subclass it as `Test...`, with a fixture `broker` that gives a `Broker`."""

    @_on_a_loop
    async def test_each_partition_comes_once_and_in_order(self, broker: Broker) -> None:
        await _publish(broker, range(500))
        async with _Consumer(broker).reading() as consumer:
            await consumer.receives(range(500))
            await _publish(broker, range(500, 501))
            await consumer.receives([500])  # A lone message waits for no batch to fill.
            await consumer.settle()
        consumer.assert_in_order()

    @_on_a_loop
    async def test_a_new_reader_resumes_after_what_was_acknowledged(self, broker: Broker) -> None:
        await _publish(broker, range(16))
        async with _Consumer(broker, acknowledges=False).reading() as first:
            await first.receives(range(16))
            marks, acknowledged = first.halfway()
            for partition, (position, receipts) in marks.items():
                await first.source.acknowledge(partition, position, receipts)
        async with _Consumer(broker).reading() as second:
            await second.receives(set(range(16)) - acknowledged)
            await second.settle()
        assert acknowledged.isdisjoint(second.numbers), "acknowledged messages came again"

    @_on_a_loop
    async def test_seek_resumes_just_after_a_position(self, broker: Broker) -> None:
        if not (second := _Consumer(broker)).source.seekable:
            pytest.skip("it does not seek")
        await _publish(broker, range(16))
        async with _Consumer(broker, acknowledges=False).reading() as first:
            await first.receives(range(16))
        marks, passed = first.halfway()
        second.source.seek({partition: position for partition, (position, _) in marks.items()})
        async with second.reading():
            await second.receives(set(range(16)) - passed)
            await second.settle()
        assert passed.isdisjoint(second.numbers), "messages before the position came again"

    @_on_a_loop
    async def test_a_checkpoint_resumes_every_partition(self, broker: Broker) -> None:
        if not (first := _Consumer(broker, acknowledges=False, checkpointed=True)).source.seekable:
            pytest.skip("it does not seek")
        await _publish(broker, range(1))  # Any other partition has given nothing by then.
        async with first.reading():
            await first.receives(range(1))
            positions = first.checkpoint()
        await _publish(broker, range(1, 16))
        (second := _Consumer(broker, checkpointed=True)).source.seek(positions)
        async with second.reading():
            await second.receives(range(1, 16))
        assert 0 not in second.numbers, "messages before the position came again"
        second.assert_in_order()

    @_on_a_loop
    async def test_a_stalled_flow_holds_the_reader_back(self, broker: Broker) -> None:
        await _publish(broker, flood := range(5 * broker.read_ahead // 2))
        consumer = _Consumer(broker)
        consumer.stalled = True
        async with consumer.reading():
            await consumer.until(lambda: consumer.numbers, "no message came")
            await asyncio.sleep(2 * _QUIET)
            if broker.stop:  # Whatever comes with the broker down was being held.
                await _call(broker.stop)
                consumer.stalled = False
                await consumer.settle()
                await _call(broker.start)
            held, consumer.stalled = len(consumer.numbers), False
            assert held <= 2 * broker.read_ahead, "it reads ahead without bound"
            await consumer.receives(flood)

    @_on_a_loop
    async def test_a_bad_message_is_rejected_alone(self, broker: Broker) -> None:
        bad = [b'{"n":', b"\xff\x00\n", b'{"n":"x"}', b'{"n":1,"x":%b}' % (b"[" * 200 + b"]" * 200)]
        bad += [b'{"n":1%b}' % (b" " * (17 << 20))] * broker.takes_large
        good = _payloads(range(len(bad)))
        await _call(broker.publish, [each for pair in zip(bad, good, strict=True) for each in pair])
        async with _Consumer(broker).reading() as consumer:
            await consumer.receives(range(len(good)))
            await consumer.until(lambda: len(consumer.rejected) >= len(bad), "bad ones were lost")
        consumer.assert_in_order()
        assert sorted(each.content for each in consumer.rejected) == sorted(bad), "bytes changed"
        assert len({each.position for each in consumer.rejected}) == len(bad), "positions repeat"

    @_on_a_loop
    async def test_an_outage_shows_and_costs_the_source_no_row(self, broker: Broker) -> None:
        await _publish(broker, range(100))
        async with _Consumer(broker).reading() as consumer:
            await consumer.receives(range(100))
            await _call(broker.stop)
            link = consumer.source.link
            await consumer.until(lambda: link and link.status.error, "the outage does not show")
            await _call(broker.start)
            await _publish(broker, range(100, 200))
            await consumer.receives(range(200))
            await consumer.until(lambda: link and not link.status.error, "the outage still shows")
        if consumer.source.seekable:
            consumer.assert_in_order()

    @_on_a_loop
    async def test_the_sink_delivers_in_order(self, broker: Broker) -> None:
        await _write(broker, range(500))
        async with _Consumer(broker).reading() as consumer:
            await consumer.receives(range(500))
        consumer.assert_in_order()

    @_on_a_loop
    async def test_an_outage_costs_the_sink_no_row(self, broker: Broker) -> None:
        await _write(broker, range(50))
        await _call(broker.stop)
        writing = asyncio.create_task(_write(broker, range(50, 100)))
        await asyncio.sleep(_QUIET)
        was_waiting = not writing.done()
        await _call(broker.start)
        await writing
        assert was_waiting, "the sink did not wait for the broker to have its messages"
        async with _Consumer(broker).reading() as consumer:
            await consumer.receives(range(100))

    @_on_a_loop
    async def test_a_cancelled_flow_ends_at_once(self, broker: Broker) -> None:
        await _cancel_a_flow(broker, lambda: None)

    @_on_a_loop
    async def test_a_cancelled_flow_ends_at_once_in_an_outage(self, broker: Broker) -> None:
        await _cancel_a_flow(broker, broker.stop)
        await _call(broker.start)


async def _cancel_a_flow(broker: Broker, meanwhile: Callable[[], object] | None) -> None:
    await _publish(broker, range(1))
    flow, rows, before = Flow(), list[object](), asyncio.all_tasks()
    flow.source("topic", broker.source, _SCHEMA)
    flow.sink(flow.sql("SELECT n FROM topic"), rows.append)
    running = asyncio.create_task(flow.run())
    try:
        await _until(broker, lambda: rows or (running.done() and running.result()), "no row came")
        await _call(meanwhile)
        await asyncio.sleep(_QUIET)
        assert not running.done(), f"the flow ended by itself: {running.exception()!r}"
    finally:
        running.cancel()
    cancelled = time.monotonic()
    await asyncio.wait([running], timeout=_STOPPING)
    assert time.monotonic() - cancelled < _STOPPING, "it is slow to end"
    await _until(broker, lambda: asyncio.all_tasks() <= before, "it leaves a task behind")
