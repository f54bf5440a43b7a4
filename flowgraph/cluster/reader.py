"""A worker's reading of spans of a source's files."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from flowgraph.cluster.messages import Reading, Span
from flowgraph.cluster.shipping import dumps, loads, pack
from flowgraph.connectors.files import FileSource, Place
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Terms
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.reports import spelled_out

_LONG_ROWS = 2 * BATCH_ROWS
"""How much of a long span is read at a time."""


class Reader:
    """Nothing that it remembers bears on a result, so any worker can read any span."""

    def __init__(self, source: FileSource, runner: asyncio.Runner) -> None:
        self._source, self._run = source, runner.run
        self._ahead: tuple[Span, list[Chunk]] | None = None
        self._admitted: tuple[Span, tuple[list[Batch], Reading]] | None = None
        self._cursor: tuple[Place, AsyncGenerator[Chunk, None]] | None = None

    def serve(self, intake: Intake, terms: Terms) -> None:
        self._intake = intake
        self._run(self._source.open(terms))

    def decode_ahead(self, span: Span) -> None:
        self._ahead = span, self._run(self._decode(span, None))

    def admit_ahead(self, span: Span, saved: bytes) -> bytes:
        """The intake as the span leaves it, so that the next worker need not wait for `read`."""
        self._admitted = span, self.read(span, saved, None)
        return self._admitted[1][1].intake

    def read(self, span: Span, saved: bytes, rows: int | None) -> tuple[list[Batch], Reading]:
        """`saved` is the intake as the rows before have left it. With `rows`, it is the second
        time, and chunks may be cut otherwise than they were.
        """
        admitted, self._admitted = self._admitted, None
        if admitted and admitted[0] == span:
            return admitted[1]
        ahead, self._ahead = self._ahead, None
        chunks = ahead[1] if ahead and ahead[0] == span else self._run(self._decode(span, rows))
        (intake := self._intake.afresh()).restore(loads(saved))
        batches, reading = [], Reading(chunks[-1].positions[-1])
        for chunk in chunks:
            sieve = intake.admit(chunk.batch)
            batches.append(sieve.batch)
            reading.rows += chunk.batch.size
            reading.floor = max(reading.floor, chunk.floor)
            reading.progress = chunk.progress or reading.progress
            if sieve.refused or chunk.rejected:
                reading.rejected.append(pack(spelled_out(intake.origin.name, chunk, sieve)))
        reading.intake = dumps(intake.save())
        return batches, reading

    def close(self) -> None:
        self._run(self._close())

    async def _decode(self, span: Span, rows: int | None) -> list[Chunk]:
        if not (self._cursor and self._cursor[0] == span.start):
            await self._close()
            self._cursor = span.start, self._source.read_from(span.start, self._time)
        (_, coming), self._cursor = self._cursor, None
        chunks, left = list[Chunk](), _LONG_ROWS if rows is None else rows
        async for chunk in coming:
            is_cut = span.is_long and rows is not None and chunk.batch.size > left
            chunks.append(replace(chunk, batch=chunk.batch.slice(0, left)) if is_cut else chunk)
            left -= chunk.batch.size + len(chunk.rejected) * (rows is None)
            if chunk.positions[-1][:2] >= span.stop[:2]:
                break
            if span.is_long and left <= 0:
                if rows is not None:
                    break
                self._cursor = chunk.positions[-1], coming
                return chunks
        await coming.aclose()  # Before the loop has a turn, in which it would read on.
        return chunks

    @property
    def _time(self) -> str | None:
        return self._intake.origin.time_name

    async def _close(self) -> None:
        if self._cursor:
            (_, coming), self._cursor = self._cursor, None
            await coming.aclose()
