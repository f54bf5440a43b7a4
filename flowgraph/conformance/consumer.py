"""The reader that the tests put in the place of a flow."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import msgspec

from flowgraph.conformance.broker import (
    QUIET,
    SCHEMA,
    STOPPING,
    Broker,
    wait_until,
)
from flowgraph.connectors import open_source, parse_url
from flowgraph.core.connector import Chunk, Rejection, Source, Terms


class Consumer:
    """Reads a source as a flow does, but stalls and acknowledges as a test says."""

    def __init__(
        self, broker: Broker, *, acknowledges: bool = True, checkpointed: bool = False
    ) -> None:
        location, options = parse_url(broker.source)
        self.source: Source = open_source(location, SCHEMA, options)
        self.chunks: list[Chunk] = []
        self.numbers: list[int] = []
        self.rejected: list[Rejection] = []
        self.stalled = False
        self._broker, self._acknowledges = broker, acknowledges
        self._terms = Terms(checkpointed=checkpointed)

    @asynccontextmanager
    async def reading(self) -> AsyncIterator["Consumer"]:
        await self.source.open(self._terms)
        done: asyncio.Queue[Chunk] = asyncio.Queue()
        self._tasks = [asyncio.create_task(each(done)) for each in (self._read, self._acknowledge)]
        try:
            yield self
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=STOPPING)
            await self.source.close()

    async def until(self, condition: Callable[[], object], problem: str) -> None:
        def met() -> object:
            return any(task.done() and task.result() for task in self._tasks) or condition()

        await wait_until(self._broker, met, problem)

    async def receives(self, numbers: Iterable[int]) -> None:
        wanted = set(numbers)
        await self.until(lambda: wanted.issubset(self.numbers), "messages were lost")

    async def settle(self) -> None:
        count = -1
        while count < (count := len(self.numbers)):
            await asyncio.sleep(QUIET)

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
