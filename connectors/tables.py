"""Arrow tables and streams as sources."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate, chain, groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.connectors.pacing import Turns, ahead
from flowgraph.connectors.resuming import Census, Counted
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.conform import canonical_schema, conform, fold
from flowgraph.core.connector import Chunk, Source, chunk_of
from flowgraph.core.declared import Declared
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.names import distinct_names
from flowgraph.core.rows import RowReader, RowWriter
from flowgraph.core.threads import in_thread, until_stopped
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.workers import in_worker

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


def _contents(data: pa.RecordBatch, first: int, count: int) -> list[dict[str, Any]]:
    batch, bad = conform(data.slice(first, count), plain := canonical_schema(data.schema))
    with suppress(ValueError, OverflowError):
        if not bad:
            return RowWriter(plain).dicts(batch)
    if count > 1:
        numbers = range(first, min(first + count, data.num_rows))
        return [content for row in numbers for content in _contents(data, row, 1)]
    # It holds a value that no column type can.
    return [{name: str(data.column(name)[first : first + 1]) for name in data.schema.names}]


def arrow_chunk(
    rows: pa.RecordBatch | Callable[[], pa.RecordBatch],
    fitted: tuple[Batch, dict[int, str]],
    prefix: str,
    start: int,
    floor: int = BEGINNING,
    progress: float | None = None,
) -> Chunk:
    @lru_cache(1)
    def contents(first: int, count: int) -> list[dict[str, Any]]:
        return _contents(rows() if callable(rows) else rows, first, count)

    def locate(row: int) -> tuple[str, Any]:
        place = row % _ROWS_LOCATED
        return f"{prefix}row {start + row + 1}", contents(row - place, _ROWS_LOCATED)[place]

    chunk = chunk_of(*fitted, locate, floor=floor, progress=progress)
    return replace(chunk, locates_slowly=True) if callable(rows) else chunk


class ArrowSource(Counted):
    """A table is cut into chunks without a copy. A stream may block, so a thread reads it."""

    def __init__(self, data: Any, spec: Any, timezone: str | None, where: str) -> None:
        """`data` is a table, or whatever else has `__arrow_c_stream__`."""
        super().__init__(where)
        self._origin = data
        self._data = data = _readable(data)
        self._names = column_names(data.schema.names)
        self._renamed = self._names != data.schema.names
        fields = (f.with_name(name) for f, name in zip(data.schema, self._names, strict=True))
        self._reader = RowReader(spec or pa.schema(fields), timezone)
        require_columns(self._reader, self._names, where)
        self.schema = self._reader.schema

    def again(self) -> Source | None:
        """Of the streams, only a DataFrame's is known to give the same rows a second time."""
        if not (isinstance(self._origin, pa.Table) or type(self._origin).__name__ == "DataFrame"):
            return None
        second = copy(self)
        Counted.__init__(second, self._where)
        second._data = _readable(self._origin)
        return second

    def _survey(self) -> Census | None:
        if not isinstance(self._data, pa.Table):
            return None
        census = Census()
        for data in self._data.to_batches():
            census.add(data.num_rows, partial(_rows_at, data))
        return census

    async def _pass_over(self, count: int, census: Census) -> None:
        def work() -> None:
            rest = iter(self._data)
            for data in until_stopped(rest) if count else ():
                size = min(data.num_rows, count - census.count)
                census.add(size, partial(_rows_at, data))
                if census.count == count:
                    self._data = chain([data.slice(size)], rest)
                    return

        await in_thread(work)

    async def _read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        if not isinstance(self._data, pa.Table):
            async with aclosing(ahead(self._chunks(self._data, census=self._census))) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        turns, earliest = Turns(), []
        pieces = list(_pieces(self._data.slice(self._start)))
        for piece in pieces:
            earliest.append(self._earliest(piece, time))
            await turns.share()
        made = self._chunks(pieces, floors_after(earliest), self._data.num_rows)
        if self._data.schema.types == self.schema.types:
            for chunk in made:
                yield chunk
                await turns.share()
        else:  # Converting takes time.
            async with aclosing(ahead(made, in_worker)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _chunks(
        self,
        pieces: Iterable[pa.RecordBatch | pa.Table],
        floors: Sequence[int] = (),
        total: int = 0,
        census: Census | None = None,
    ) -> Generator[Chunk, None, None]:
        start = self._start
        for number, piece in enumerate(pieces, 1):
            for data in batches_of(piece):
                data = data.rename_columns(self._names) if self._renamed else data
                stop = start + data.num_rows
                floor = floors[number] if floors else BEGINNING
                fitted = self._reader.conform(data)
                chunk = arrow_chunk(data, fitted, "", start, floor, stop / total if total else None)
                if census:
                    census.add(data.num_rows, partial(_rows_at, data))
                yield replace(chunk, positions=[census.stamp]) if census else chunk
                start = stop

    def _earliest(self, piece: pa.Table, time: str | None) -> int:
        if time not in self._names or piece.schema.field(self._names.index(time)).type != TIMESTAMP:
            return BEGINNING
        least = pc.min(piece.column(self._names.index(time))).value
        return END - 1 if least is None else min(max(least, BEGINNING), END - 1)


def _readable(data: Any) -> Any:
    is_ready = isinstance(data, pa.Table | pa.RecordBatchReader)
    return data if is_ready else pa.RecordBatchReader.from_stream(data)


def _rows_at(data: pa.RecordBatch, places: Sequence[int]) -> Iterable[tuple[Any, ...]]:
    """As plain values, whatever the layout. Not every layout of Arrow's has a `take`."""
    runs = [list(run) for _, run in groupby(enumerate(places), lambda each: each[1] - each[0])]
    sample = pa.concat_batches([data.slice(run[0][1], len(run)) for run in runs])
    return zip(*map(_plain_values, sample.columns), strict=True)


def _plain_values(column: pa.Array) -> list[Any]:
    if pa.types.is_temporal(column.type) and column.type.bit_width <= 64:  # Python lacks some.
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    with suppress(ValueError, OverflowError):
        return list(column.to_pylist())
    return [None] * len(column)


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
