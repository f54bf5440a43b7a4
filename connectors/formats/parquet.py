"""Parquet. Its statistics prove how early the rows still to come can be, and tell which columns
of a row group no query will ask for.
"""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowgraph.connectors.formats import Encoder, Format, Part
from flowgraph.connectors.formats.parquet_columns import Columns
from flowgraph.connectors.formats.typed import TypedDecoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import all_ahead
from flowgraph.connectors.tables import arrow_chunk, column_names, floors_after, from_row
from flowgraph.core.batch import BATCH_ROWS, Batch, Deferred
from flowgraph.core.conform import without
from flowgraph.core.connector import Chunk, Terms
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.workers import in_worker, share_out

GROUP_ROWS = 131_072
GROUP_BYTES = 32 << 20
_CHUNK_BYTES = 16 << 20
_FEW_ROWS = 8192


@contextmanager
def _opened(part: Part, known: Any = None) -> Iterator[pq.ParquetFile]:
    with part.open() as raw:
        yield pq.ParquetFile(
            raw,
            metadata=known,
            buffer_size=256 << 10,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )


def _batch_rows(file: pq.ParquetFile, group: int) -> int:
    about = file.metadata.row_group(group)
    fitting = _CHUNK_BYTES * about.num_rows // max(about.total_byte_size, 1)
    return int(max(1, min(BATCH_ROWS, fitting)))


def _batches(
    file: pq.ParquetFile, group: int, start: int, names: list[str] | None, apart: bool = False
) -> Iterator[pa.RecordBatch]:
    """A row group from its row `start` on, cut at the same rows whichever columns are read.

    If they are read `apart`, the workers share them out.
    """
    read = partial(file.iter_batches, _batch_rows(file, group), [group], use_threads=False)
    batches = _by_column([read([name]) for name in names]) if names and apart else read(names)
    return (
        each.rename_columns(column_names(each.schema.names)) for each in from_row(batches, start)
    )


def _by_column(readers: list[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Arrow may give a column of long text in shorter pieces than the others."""
    left: list[pa.RecordBatch | None] = [None] * len(readers)

    def more(at: int) -> pa.RecordBatch | None:
        return left[at] or next(readers[at], None)

    while all(parts := share_out(more, range(len(readers)))):
        size = min(map(len, filter(None, parts)))
        left = [each.slice(size) for each in filter(None, parts)]
        columns = [each.column(0)[:size] for each in filter(None, parts)]
        yield pa.record_batch(columns, [each.schema.names[0] for each in filter(None, parts)])


class _Place(NamedTuple):
    """A row group, whose `first` row is numbered within the file."""

    part: Part
    known: Any
    group: int
    first: int
    unread: set[int]


class ParquetDecoder(TypedDecoder):
    _terms = Terms()
    _missed: frozenset[int] = frozenset()
    """The columns that had to be read after all."""
    _floors: dict[Part, list[int]]
    _floors_for: str | bool | None = False

    def open(self, terms: Terms) -> None:
        if terms.demands is not None:  # A second reader of the same files may not know.
            self._terms = terms

    def group_ends(self, part: Part) -> list[int]:
        if part.is_empty:
            return []
        with _opened(part) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return [*accumulate(each.num_rows for each in groups)]

    def _schema_of(self, part: Part) -> pa.Schema:
        try:
            with _opened(part) as file:
                return file.schema_arrow
        except pa.ArrowInvalid as error:
            raise PlanError(f"{part.name} is not a whole Parquet file: {error}") from None

    def _read(self, part: Part, time: str | None, start: int) -> AsyncGenerator[Chunk, None]:
        if not part.is_shared_out:
            return super()._read(part, time, start)
        return all_ahead(self._tasks(part, time, start), in_worker, in_worker)

    def _chunks(self, part: Part, time: str | None, start: int) -> Iterator[Chunk]:
        return (task() for task in self._tasks(part, time, start))

    def _tasks(self, part: Part, time: str | None, start: int) -> Iterator[Callable[[], Chunk]]:
        """What is left to do for each chunk. A row group that makes just one is left to be read."""
        if time != self._floors_for:
            self._find_floors(time)
            self._floors_for = time
        if part.is_empty:
            return
        with _opened(part) as file:
            columns, known, end = Columns(file, self._reader, self._timezone), file.metadata, 0
            for group in range(file.num_row_groups):
                first, end = end, end + known.row_group(group).num_rows
                if end <= start:
                    continue
                unread = columns.unneeded(group, self._terms.demands) - self._missed
                names = columns.names(without=unread)
                place = _Place(part, known, group, first, unread)
                is_small = known.row_group(group).total_byte_size <= _CHUNK_BYTES
                if part.is_shared_out and is_small and _FEW_ROWS < end - first <= BATCH_ROWS:
                    yield partial(self._read_whole, place, start, names)
                    start = end
                    continue
                apart = part.is_shared_out and end - first > _FEW_ROWS and columns.can_choose
                names = (names or file.schema_arrow.names) if apart else names
                for data in _batches(file, group, start - first, names, apart):
                    yield partial(self._chunk, place, start, data)
                    start += data.num_rows

    def _read_whole(self, place: _Place, start: int, names: list[str] | None) -> Chunk:
        with _opened(place.part, place.known) as file:
            pieces = list(_batches(file, place.group, start - place.first, names))
        return self._chunk(place, start, pa.concat_batches(pieces) if pieces[1:] else pieces[0])

    def _chunk(self, place: _Place, start: int, data: pa.RecordBatch) -> Chunk:
        part, known, group, first, unread = place
        stop, floors = start + data.num_rows, self._floors.get(part)
        ends_group = stop == first + known.row_group(group).num_rows
        floor = floors[group + ends_group] if floors else BEGINNING
        again = partial(self._read_again, part, known, group, start - first, data.num_rows, unread)
        whole = cache(again) if unread else data
        fitted = self._fitted(data, unread, whole)
        return arrow_chunk(whole, fitted, f"{part.name}:", start, floor, stop / known.num_rows)

    def _fitted(
        self, data: pa.RecordBatch, unread: set[int], whole: Callable[[], pa.RecordBatch]
    ) -> tuple[Batch, dict[int, str]]:
        if not unread:
            return self._reader.conform(data)
        read = [at for at in range(len(self._reader.schema)) if at not in unread]
        batch, bad = self._reader.only(read).conform(data)

        def column(at: int) -> pa.Array:
            return without(self._reader.only([at]).conform(whole())[0], bad).column(0)

        batch = batch.beside([Deferred(partial(column, at)) for at in unread])
        return batch.select(np.argsort([*read, *unread]).tolist()), bad

    def _read_again(
        self, part: Part, known: Any, group: int, start: int, size: int, unread: set[int]
    ) -> pa.RecordBatch:
        """With every column. That is slow, and what has happened once is apt to happen again."""
        self._missed = self._missed | unread
        with _opened(part) as file:
            if not file.metadata.equals(known):
                raise ConnectorError(f"{part.name} changed while it was being read. Run again.")
            return next(_batches(file, group, start, None)).slice(0, size)

    def _find_floors(self, time: str | None) -> None:
        schema = self._reader.schema
        self._floors = {}
        if time is None or time not in schema.names or schema.field(time).type != TIMESTAMP:
            return
        earliest = {part: self._earliest(part, time) for part in self._parts if not part.is_empty}
        floors, start = floors_after([each for own in earliest.values() for each in own]), 0
        for part, own in earliest.items():
            self._floors[part] = floors[start : start + len(own) + 1]
            start += len(own)

    def _earliest(self, part: Part, time: str) -> list[int]:
        """For each row group, a time that none of its rows comes before."""
        with _opened(part) as file:
            columns, at = (
                Columns(file, self._reader, self._timezone),
                self._reader.schema.names.index(time),
            )
            spans = [columns.span(group, at) for group in range(file.num_row_groups)]
        return [min(max(each[0], BEGINNING), END - 1) if each else BEGINNING for each in spans]


class ParquetEncoder(Encoder):
    """Holds rows back until they make a row group of a useful size."""

    readable_early = False

    def __init__(self, options: Options, extension: str) -> None:
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._writer = pq.ParquetWriter(stream, schema, compression="zstd")

    def write(self, data: pa.RecordBatch) -> None:
        self._held.append(data)
        self._rows, self._bytes = self._rows + data.num_rows, self._bytes + data.nbytes
        if self._rows >= GROUP_ROWS or self._bytes >= GROUP_BYTES:
            self._write_group()

    def close(self) -> None:
        self._write_group()
        self._writer.close()

    def read_back(self, file: BinaryIO) -> pa.RecordBatchReader:
        reader = pq.ParquetFile(file)
        groups = map(
            partial(reader.read_row_group, use_threads=False), range(reader.num_row_groups)
        )
        batches = (data for group in groups for data in group.to_batches())
        return pa.RecordBatchReader.from_batches(reader.schema_arrow, batches)

    def _write_group(self) -> None:
        held, self._held, self._rows, self._bytes = self._held, [], 0, 0
        if held:
            self._writer.write_table(pa.Table.from_batches(held))


FORMAT = Format(ParquetDecoder, ParquetEncoder)
