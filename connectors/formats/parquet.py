"""Parquet. Its statistics prove how early the rows still to come can be."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from flowgraph.connectors.formats import Encoder, Format, Part
from flowgraph.connectors.formats.typed import TypedDecoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.tables import arrow_chunk, column_names, floors_after, from_row
from flowgraph.core.batch import BATCH_ROWS
from flowgraph.core.conform import fold
from flowgraph.core.connector import Chunk
from flowgraph.core.errors import PlanError
from flowgraph.core.time import BEGINNING, DAY, END
from flowgraph.core.types import TIMESTAMP

GROUP_ROWS = 131_072
GROUP_BYTES = 32 << 20
_CHUNK_BYTES = 16 << 20
_NANOSECONDS = {"milliseconds": 1_000_000, "microseconds": 1_000, "nanoseconds": 1}


@contextmanager
def _opened(part: Part) -> Iterator[pq.ParquetFile]:
    with part.open() as raw:
        yield pq.ParquetFile(
            raw, buffer_size=256 << 10, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )


class ParquetDecoder(TypedDecoder):
    _floors: dict[Part, list[int]]
    _floors_for: str | bool | None = False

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
            names, end, total = column_names(file.schema_arrow.names), 0, file.metadata.num_rows
            for group in range(file.num_row_groups):
                about = file.metadata.row_group(group)
                first, end = end, end + about.num_rows
                if end <= start:
                    continue
                fitting = _CHUNK_BYTES * about.num_rows // max(about.total_byte_size, 1)
                size = max(1, min(BATCH_ROWS, fitting))
                batches = file.iter_batches(size, [group], use_threads=False)
                for read in from_row(batches, start - first):
                    data, stop = read.rename_columns(names), start + read.num_rows
                    floors = self._floors.get(part)
                    floor = floors[group + (stop == end)] if floors else BEGINNING
                    fitted = self._reader.conform(data)
                    yield arrow_chunk(data, fitted, f"{part.name}:", start, floor, stop / total)
                    start = stop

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
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            paths = [fold(column.path) for column in file.schema]
            if paths.count(fold(time)) != 1:
                return [BEGINNING] * len(groups)
            place = paths.index(fold(time))
            logical = msgspec.json.decode(file.schema.column(place).logical_type.to_json())
        # No zone is a day or more from UTC.
        slack = DAY if self._timezone and not logical.get("isAdjustedToUTC") else 0

        def earliest(statistics: Any) -> int:
            if logical["Type"] != "Timestamp" or not (statistics and statistics.has_min_max):
                return BEGINNING
            micros: int = statistics.min_raw * _NANOSECONDS[logical["timeUnit"]] // 1000
            return min(max(micros - slack, BEGINNING), END - 1)

        return [earliest(group.column(place).statistics) for group in groups]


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
