"""Parquet. Its statistics prove how early the rows still to come can be, and tell which columns
of a row group no query will ask for.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowgraph.connectors.formats import Encoder, Format, Part
from flowgraph.connectors.formats.parquet_columns import Columns
from flowgraph.connectors.formats.typed import TypedDecoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.tables import arrow_chunk, column_names, floors_after, from_row
from flowgraph.core.batch import BATCH_ROWS, Batch, Deferred
from flowgraph.core.conform import without
from flowgraph.core.connector import Chunk, Terms
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import TIMESTAMP

GROUP_ROWS = 131_072
GROUP_BYTES = 32 << 20
_CHUNK_BYTES = 16 << 20


@contextmanager
def _opened(part: Part) -> Iterator[pq.ParquetFile]:
    with part.open() as raw:
        yield pq.ParquetFile(
            raw, buffer_size=256 << 10, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )


def _batches(
    file: pq.ParquetFile, group: int, start: int, names: list[str] | None
) -> Iterator[pa.RecordBatch]:
    """A row group from its row `start` on, cut at the same rows whichever columns are read."""
    about = file.metadata.row_group(group)
    fitting = _CHUNK_BYTES * about.num_rows // max(about.total_byte_size, 1)
    batches = file.iter_batches(max(1, min(BATCH_ROWS, fitting)), [group], names, use_threads=False)
    return (
        each.rename_columns(column_names(each.schema.names)) for each in from_row(batches, start)
    )


class ParquetDecoder(TypedDecoder):
    _terms = Terms()
    _missed: frozenset[int] = frozenset()
    """The columns that had to be read after all."""
    _floors: dict[Part, list[int]]
    _floors_for: str | bool | None = False

    def open(self, terms: Terms) -> None:
        if terms.demands is not None:  # A second reader of the same files may not know.
            self._terms = terms

    def _schema_of(self, part: Part) -> pa.Schema:
        try:
            with _opened(part) as file:
                return file.schema_arrow
        except pa.ArrowInvalid as error:
            raise PlanError(f"{part.name} is not a whole Parquet file: {error}") from None

    def _chunks(self, part: Part, time: str | None, start: int) -> Generator[Chunk, None, None]:
        if time != self._floors_for:
            self._find_floors(time)
            self._floors_for = time
        if part.is_empty:
            return
        with _opened(part) as file:
            columns = Columns(file, self._reader, self._timezone)
            end, total = 0, file.metadata.num_rows
            for group in range(file.num_row_groups):
                first, end = end, end + file.metadata.row_group(group).num_rows
                if end <= start:
                    continue
                unread = columns.unneeded(group, self._terms.demands) - self._missed
                for data in _batches(file, group, start - first, columns.names(without=unread)):
                    stop, floors = start + data.num_rows, self._floors.get(part)
                    floor = floors[group + (stop == end)] if floors else BEGINNING
                    place = part, file.metadata, group, start - first, data.num_rows
                    whole = cache(partial(self._read_again, *place, unread)) if unread else data
                    fitted = self._fitted(data, unread, whole)
                    yield arrow_chunk(whole, fitted, f"{part.name}:", start, floor, stop / total)
                    start = stop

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
        groups = map(reader.read_row_group, range(reader.num_row_groups))
        batches = (data for group in groups for data in group.to_batches())
        return pa.RecordBatchReader.from_batches(reader.schema_arrow, batches)

    def _write_group(self) -> None:
        held, self._held, self._rows, self._bytes = self._held, [], 0, 0
        if held:
            self._writer.write_table(pa.Table.from_batches(held))


FORMAT = Format(ParquetDecoder, ParquetEncoder)
