import asyncio
from datetime import datetime

import msgspec
import pyarrow as pa

from flowgraph.connectors import Connector, register
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Source
from flowgraph.runtime.clock import Wall
from tests.support import T0, TIMESTAMP, at


class Event(msgspec.Struct):
    ts: datetime
    key: int = 0
    value: int = 0


def event(seconds, key=0, value=0):
    return Event(at(seconds), key, value)


def seconds(time):
    return (time - T0).total_seconds()


def counts(view):
    return [(seconds(row.ts), row.n) for row in view.rows()]


async def settle():
    """Let every task run until it waits for something else than a turn of the loop."""
    for _ in range(200):
        await asyncio.sleep(0)


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


class HandWall(Wall):
    def __init__(self):
        self._now, self._moved = 0, asyncio.Event()

    def now(self):
        return self._now

    async def sleep(self, micros):
        until = self._now + micros
        while self._now < until:
            await self._moved.wait()

    async def advance(self, seconds):
        await settle()
        self._now += round(seconds * 1e6)
        self._moved.set()
        self._moved = asyncio.Event()
        await settle()


class Partitions(Source):
    """A live source whose partitions the test writes to."""

    schema, finite = pa.schema({"ts": TIMESTAMP}), False

    def __init__(self):
        self._chunks = asyncio.Queue()
        register("partitions", Connector(source=lambda *_: self))

    async def put(self, partition, *times, backlog=False):
        batch = Batch.of([pa.array(map(at, times), TIMESTAMP)])
        locate = lambda row: (f"{partition}@{row}", times[row])  # noqa: E731
        self._chunks.put_nowait(Chunk(batch, locate, partition=partition, backlog=backlog))
        await settle()

    async def read(self, time):
        while True:
            yield await self._chunks.get()
