import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from flowgraph.connectors import open_sink, open_source
from flowgraph.core import types
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.conform import conform_table
from flowgraph.core.connector import Terms


@dataclass
class Read:
    source: object
    chunks: list

    @property
    def table(self):
        schema = self.source.schema
        return pa.Table.from_batches([each.batch.to_arrow(schema) for each in self.chunks], schema)

    @property
    def rows(self):
        return [tuple(row.values()) for row in self.table.to_pylist()]

    @property
    def types(self):
        return {each.name: types.sql_name(each.type) for each in self.source.schema}

    @property
    def rejected(self):
        return [each for chunk in self.chunks for each in chunk.rejected]

    @property
    def rejected_lines(self):
        return [int(each.position.rpartition(":")[2]) for each in self.rejected]

    @property
    def located(self):
        return [chunk.locate(row) for chunk in self.chunks for row in range(chunk.batch.size)]


async def read(origin, schema=None, time=None, **options):
    source = open_source(origin, schema, options)
    chunks = [chunk async for chunk in source.read(time)]
    assert all(chunk.batch.size <= BATCH_ROWS for chunk in chunks)
    return Read(source, chunks)


async def resume(source, positions=None, until=lambda _: False, time=None, **terms):
    """One run under a checkpoint, stopped once `until` holds: what it read, and its positions."""
    found, last = Read(source, []), dict(positions or {})
    if positions is not None:
        source.seek(positions)
    try:
        await source.open(Terms(checkpointed=True, **terms))
        async with asyncio.timeout(30), aclosing(source.read(time)) as chunks:
            async for chunk in chunks:
                found.chunks.append(chunk)
                if chunk.positions:
                    last[chunk.partition] = chunk.positions[-1]
                if until(found):
                    break
    finally:
        await source.close()
    return found, last


def stored(positions):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(positions))


def has(count):
    return lambda found: sum(chunk.batch.size for chunk in found.chunks) >= count


def after_chunks(count):
    return lambda found: len(found.chunks) >= count


async def write(path, table, **options):
    sink = open_sink(path, options)
    await sink.open(table.schema)
    for data in table.to_batches(BATCH_ROWS):
        await sink.write(Batch.from_arrow(data))
        await sink.flush()
    await sink.close(complete=True)
    return path


def by_duckdb(path):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        return conform_table(connection.sql(f"FROM '{path}'").to_arrow_table())


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


SCALARS = {
    "whole": (types.INTEGER, st.integers(-(2**63), 2**63 - 1)),
    "real": (types.FLOAT, st.floats(allow_nan=False, allow_infinity=False)),
    "truth": (types.BOOLEAN, st.booleans()),
    "text": (types.TEXT, st.text(" ab1é😀,;\"'\n\r\t=+-@\\", min_size=1)),
    "day": (types.DATE, st.dates()),
    "clock": (types.TIME, st.times()),
    "when": (types.TIMESTAMP, st.datetimes(timezones=st.just(UTC))),
}


@st.composite
def tables(draw, columns=SCALARS):
    """A row number, and then columns that may hold NULL."""
    size = draw(st.integers(0, 12))
    drawn = {
        name: pa.array(draw(st.lists(st.none() | values, min_size=size, max_size=size)), type_)
        for name, (type_, values) in columns.items()
    }
    return pa.table({"id": pa.array(range(size), types.INTEGER), **drawn})


class Job:
    """Drives a sink as a flow with a checkpoint does, one run after another."""

    def __init__(self, url, schema=None, grows=True, **options):
        self.url, self.options, self.grows, self.ticket = url, options, grows, None
        self.schema, self.name = schema or pa.schema({"n": types.INTEGER}), uuid4().hex

    @asynccontextmanager
    async def run(self, crashes=False, **options):
        self.sink = sink = open_sink(self.url, self.options | options)
        sink.expect(grows=self.grows, resumes=self.ticket is not None)
        await sink.transactions.begin(self.name, self.ticket)
        await sink.open(self.schema)
        complete = False
        try:
            if self.ticket:
                await sink.transactions.commit(self.ticket)
            yield self
            if not crashes:
                await self.checkpoint()
                complete = True
        finally:
            await sink.close(complete=complete)

    async def step(self, *columns, weights=None):
        await self.sink.write(Batch.of([*map(pa.array, columns)], weights and np.array(weights)))
        await self.sink.flush()

    async def checkpoint(self, commits=True):
        self.ticket = await self.sink.transactions.prepare()
        if commits:
            await self.sink.transactions.commit(self.ticket)

    async def send(self, *columns, **options):
        async with self.run(**options):
            if columns:
                await self.step(*columns)
