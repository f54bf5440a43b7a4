"""`batch_size`, and going on from a checkpoint that was taken within a source's own chunk."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from flowgraph.core.batch import BATCH_ROWS
from flowgraph.core.connector import Chunk, Position, Source, Terms
from flowgraph.core.time import BEGINNING

_GIVEN = "given after"


def in_chunks_of(rows: int, whole: Source) -> Source:
    acknowledges = type(whole).acknowledge is not Source.acknowledge
    return (_Acknowledged if acknowledges else _SmallChunks)(whole, rows)


def uncut(source: Source | None) -> Source | None:
    """The source behind this one, unless that has its chunks cut, or goes on from within one."""
    if not isinstance(source, _SmallChunks):
        return source
    cuts = source._rows < BATCH_ROWS or any(map(any, source._given.values()))
    return None if cuts else source._whole


def _within(position: Position, rows: int, rejections: int) -> Position:
    return {_GIVEN: [position, rows, rejections]}


def _unpacked(position: Position) -> Sequence[Any]:
    """The source's own position, and how many rows and rejections were given after it."""
    is_within = isinstance(position, dict) and _GIVEN in position
    given: Sequence[Any] = position[_GIVEN] if is_within else (position, 0, 0)
    return given


class _SmallChunks(Source):
    def __init__(self, whole: Source, rows: int) -> None:
        self.schema, self.finite, self.notes = whole.schema, whole.finite, whole.notes
        self.link, self.seekable = whole.link, whole.seekable
        self.resumes, self.loads_first = whole.resumes, whole.loads_first
        self.can_gain_columns = whole.can_gain_columns
        self._whole, self._rows, self._counts = whole, rows, False
        self._before: dict[str, Position] = {}
        """The source's own position before each partition's next chunk."""
        self._given: dict[str, Sequence[int]] = {}
        """How many rows and rejections after that an earlier run gave."""

    def seek(self, positions: Mapping[str, Position]) -> None:
        for partition, position in positions.items():
            own, *self._given[partition] = _unpacked(position)
            if own is not None:
                self._before[partition] = own
        self._whole.seek(dict(self._before))

    def widen(self, gained: Sequence[pa.Field]) -> None:
        self._whole.widen(gained)

    def again(self) -> Source | None:
        whole = self._whole.again()
        return whole and in_chunks_of(self._rows, whole)

    async def open(self, terms: Terms) -> None:
        self._counts = self.seekable and terms.checkpointed
        await self._whole.open(terms)

    async def close(self) -> None:
        await self._whole.close()

    def stop(self) -> None:
        self._whole.stop()

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        async with aclosing(self._whole.read(time)) as chunks:
            floor = BEGINNING
            async for chunk in chunks:
                for piece in (
                    self._counted(chunk, floor) if self._counts else self._cut(chunk, floor)
                ):
                    yield piece
                floor = chunk.floor

    def _cut(self, chunk: Chunk, floor: int, first: int = 0) -> Iterator[Chunk]:
        """The rows from `first` on. The chunk's own floor holds only once all of it is out."""
        if not first and chunk.batch.size <= self._rows:
            yield chunk
            return
        batch = chunk.batch.compact()
        for start in range(first, max(batch.size, first + 1), self._rows):
            stop = min(start + self._rows, batch.size)
            yield replace(
                chunk if self._counts else _with_positions(chunk, start, stop),
                batch=batch.slice(start, stop),
                locate=partial(_locate_from, chunk, start),
                rejected=chunk.rejected if start == first else (),
                floor=chunk.floor if stop == batch.size else floor,
            )

    def _counted(self, chunk: Chunk, floor: int) -> Iterator[Chunk]:
        """Each piece has an exact position, though the source has one only for the whole chunk."""
        partition, size, bad = chunk.partition, chunk.batch.size, len(chunk.rejected)
        before, (rows, rejections) = self._before.get(partition), self._given.pop(partition, (0, 0))
        if chunk.positions:
            self._before[partition] = chunk.positions[-1]
        if rows or rejections:
            chunk = replace(chunk, rejected=chunk.rejected[rejections:])
        if rows > size or rejections > bad:
            left = self._given[partition] = max(0, rows - size), max(0, rejections - bad)
            place = _within(self._before.get(partition), *left)
            chunk = replace(chunk, positions=[place], receipts=(), places=None)
        stop = min(rows, size)
        for piece in self._cut(chunk, floor, stop):
            stop += piece.batch.size
            if stop < size:
                place = _within(before, stop, max(rejections, bad))
                backlog = not self.finite or chunk.backlog
                piece = replace(piece, positions=[place], receipts=(), backlog=backlog)
            yield piece if piece is chunk else replace(piece, places=None)


class _Acknowledged(_SmallChunks):
    async def acknowledge(
        self, partition: str, position: Position, receipts: Sequence[Any]
    ) -> None:
        if (own := _unpacked(position)[0]) is not None:
            await self._whole.acknowledge(partition, own, receipts)


def _with_positions(chunk: Chunk, start: int, stop: int) -> Chunk:
    """With only the positions that are done once the rows from `start` to `stop` are."""
    places, is_last = chunk.places, stop >= chunk.batch.size
    if places is None:
        is_same = is_last or not chunk.positions
        return chunk if is_same else replace(chunk, positions=(), receipts=())
    first = int(places[start]) if start else 0
    own = slice(first, None if is_last else int(places[stop]))
    return replace(
        chunk,
        positions=chunk.positions[own],
        receipts=chunk.receipts[own],
        places=places[start:stop] - first,
        backlog=chunk.backlog or not is_last,
    )


def _locate_from(chunk: Chunk, start: int, row: int) -> tuple[str, Any]:
    return chunk.locate(start + row)
