"""Arrow tables and streams as sources."""

from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.connectors.pacing import Turns, ahead
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.conform import canonical_schema, conform, fold
from flowgraph.core.connector import Chunk, Source, chunk_of
from flowgraph.core.declared import Declared
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.names import distinct_names
from flowgraph.core.rows import RowReader, RowWriter
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import TIMESTAMP

_ROWS_LOCATED = 64
"""Rows are turned into Python values this many at a time, as rejections come in runs."""


def absent_columns(reader: RowReader, found: Sequence[str]) -> list[Declared]:
    present = set(map(fold, found))
    return [c for c in reader.columns if not present & {fold(c.name), fold(c.attribute)}]


def require_columns(reader: RowReader, found: Sequence[str], where: str) -> None:
    """Refuse data that lacks a required column, or all of them, rather than reject every row."""
    absent = absent_columns(reader, found)
    for column in absent:
        if len(absent) == len(reader.columns) or not (column.kind.nullable or column.has_default):
            raise PlanError(
                f"{where} has no column {column.name}, which the schema declares. "
                f"{suggest(column.name, found)}"
            )


def column_names(names: Iterable[str]) -> list[str]:
    """Names without spaces round them. As in DuckDB, blanks are numbered, and repeats get _1."""
    return distinct_names(name.strip() or f"column{place}" for place, name in enumerate(names))


def floors_after(earliest: Sequence[int]) -> list[int]:
    """From the earliest time of each piece: at i, the earliest of piece i and all that follow."""
    return [*accumulate(reversed(earliest), min)][::-1] + [BEGINNING]  # noqa: RUF005


def arrow_chunk(
    data: pa.RecordBatch,
    fitted: tuple[Batch, dict[int, str]],
    prefix: str,
    start: int,
    floor: int = BEGINNING,
    progress: float | None = None,
) -> Chunk:
    @lru_cache(1)
    def contents(first: int, count: int) -> list[dict[str, Any]]:
        batch, bad = conform(data.slice(first, count), plain := canonical_schema(data.schema))
        with suppress(ValueError, OverflowError):
            if not bad:
                return RowWriter(plain).dicts(batch)
        if count > 1:
            rows = range(first, min(first + count, data.num_rows))
            return [content for row in rows for content in contents(row, 1)]
        # It holds a value that no column type can.
        return [{name: str(data.column(name)[first : first + 1]) for name in data.schema.names}]

    def locate(row: int) -> tuple[str, Any]:
        place = row % _ROWS_LOCATED
        return f"{prefix}row {start + row + 1}", contents(row - place, _ROWS_LOCATED)[place]

    return chunk_of(*fitted, locate, floor=floor, progress=progress)


class ArrowSource(Source):
    """A table is cut into chunks without a copy. A stream may block, so a thread reads it."""

    def __init__(self, data: Any, spec: Any, timezone: str | None, where: str) -> None:
        self._data = data
        self._names = column_names(data.schema.names)
        self._renamed = self._names != data.schema.names
        fields = (f.with_name(name) for f, name in zip(data.schema, self._names, strict=True))
        self._reader = RowReader(spec or pa.schema(fields), timezone)
        require_columns(self._reader, self._names, where)
        self.schema = self._reader.schema

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        if not isinstance(self._data, pa.Table):
            async with aclosing(ahead(self._chunks(self._data))) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        turns, earliest = Turns(), []
        pieces = list(_pieces(self._data))
        for piece in pieces:
            earliest.append(self._earliest(piece, time))
            await turns.share()
        made = self._chunks(pieces, floors_after(earliest), self._data.num_rows)
        if self._data.schema.types == self.schema.types:
            for chunk in made:
                yield chunk
                await turns.share()
        else:  # Converting takes time.
            async with aclosing(ahead(made)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _chunks(
        self,
        pieces: Iterable[pa.RecordBatch | pa.Table],
        floors: Sequence[int] = (),
        total: int = 0,
    ) -> Generator[Chunk, None, None]:
        start = 0
        for number, piece in enumerate(pieces, 1):
            for data in batches_of(piece):
                data = data.rename_columns(self._names) if self._renamed else data
                stop = start + data.num_rows
                floor = floors[number] if floors else BEGINNING
                fitted = self._reader.conform(data)
                yield arrow_chunk(data, fitted, "", start, floor, stop / total if total else None)
                start = stop

    def _earliest(self, piece: pa.Table, time: str | None) -> int:
        if time not in self._names or piece.schema.field(self._names.index(time)).type != TIMESTAMP:
            return BEGINNING
        least = pc.min(piece.column(self._names.index(time))).value
        return END - 1 if least is None else min(max(least, BEGINNING), END - 1)


def from_row(batches: Iterable[pa.RecordBatch], start: int) -> Iterator[pa.RecordBatch]:
    for data in batches:
        if start < data.num_rows:
            yield data.slice(start) if start else data
        start = max(0, start - data.num_rows)


def batches_of(data: pa.Table | pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Large batches are cut without a copy, and small ones are joined."""
    for piece in _pieces(pa.table(data)):
        batches = piece.to_batches()
        yield batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _pieces(table: pa.Table) -> Iterator[pa.Table]:
    small: list[pa.RecordBatch] = []
    rows = 0
    for batch in table.to_batches(BATCH_ROWS):
        if small and max(rows, batch.num_rows) >= BATCH_ROWS // 4:
            yield pa.Table.from_batches(small)
            small, rows = [], 0
        small.append(batch)
        rows += batch.num_rows
    if small:
        yield pa.Table.from_batches(small)
