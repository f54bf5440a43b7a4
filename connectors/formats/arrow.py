"""Arrow IPC, in its stream form or its file form (Feather). A message may hold many rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import BinaryIO

import pyarrow as pa

from flowgraph.connectors.formats import Encoder, Format, Part
from flowgraph.connectors.formats.messages import (
    Decoded,
    MessageDecoder,
    MessageEncoder,
    MessageFormat,
    Payload,
)
from flowgraph.connectors.formats.records import load_each
from flowgraph.connectors.formats.typed import TypedDecoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.tables import (
    arrow_chunk,
    batches_of,
    column_names,
    from_row,
    require_columns,
)
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk
from flowgraph.core.errors import PlanError
from flowgraph.core.workers import in_worker

_MOST_ROWS = 4_000_000
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def _contents(raw: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    is_file = raw.read(6) == b"ARROW1"
    raw.seek(0)
    if not is_file:
        stream = pa.ipc.open_stream(raw, options=_READING)
        return stream.schema, map(_valid, stream)
    file = pa.ipc.open_file(raw, options=_READING)
    return file.schema, map(_valid, map(file.get_batch, range(file.num_record_batches)))


def _valid(data: pa.RecordBatch) -> pa.RecordBatch:
    data.validate(full=True)  # Arrow trusts the offsets that it reads.
    return data.rename_columns(column_names(data.schema.names))


@contextmanager
def _opened(part: Part) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with part.open() as raw:
        yield _contents(raw)


class ArrowDecoder(TypedDecoder):
    def _schema_of(self, part: Part) -> pa.Schema:
        with _opened(part) as (schema, _):
            return schema

    def _chunks(self, part: Part, time: str | None, start: int) -> Iterator[Chunk]:
        if part.is_empty:
            return
        with _opened(part) as (_, batches):
            for data in (each for whole in from_row(batches, start) for each in batches_of(whole)):
                yield arrow_chunk(data, self._reader.conform(data), f"{part.name}:", start)
                start += data.num_rows


class ArrowEncoder(Encoder):
    def __init__(self, options: Options, extension: str) -> None:
        self.readable_early = extension in (".arrows", "")
        self._new = pa.ipc.new_stream if self.readable_early else pa.ipc.new_file

    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._writer = self._new(stream, schema)
        if self.readable_early:  # The writer holds the schema back until the first batch.
            self.write(pa.RecordBatch.from_pylist([], schema))

    def write(self, data: pa.RecordBatch) -> None:
        self._writer.write_batch(data)

    def close(self) -> None:
        self._writer.close()

    def read_back(self, file: BinaryIO) -> pa.RecordBatchReader:
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        return pa.RecordBatchReader.from_batches(reader.schema, batches)


class ArrowMessageDecoder(MessageDecoder):
    async def decode(self, payloads: Sequence[Payload]) -> Decoded:
        return await in_worker(self._decode, payloads)

    def _decode(self, payloads: Sequence[Payload]) -> Decoded:
        loaded, bad = load_each(self._load, payloads, range(len(payloads)))
        places = chain.from_iterable(repeat(place, each.size) for place, each in loaded.items())
        return Decoded(self._joined([*loaded.values()]), list(places), bad)

    def _load(self, payload: bytes) -> Batch:
        try:
            schema, batches = _contents(pa.BufferReader(payload))
            require_columns(self._reader, schema.names, "it")
            fitted, start = [], 0
            for data in batches:
                if start + data.num_rows > _MOST_ROWS:  # Rows of NULL take no bytes.
                    raise ValueError(f"it has over {_MOST_ROWS:,} rows.")
                batch, bad = self._reader.conform(data)
                if bad:
                    raise ValueError(f"in its row {start + min(bad) + 1}, {bad[min(bad)]}")
                fitted.append(batch)
                start += batch.size
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"it is not valid Arrow IPC ({error}).") from None
        except PlanError as error:
            raise ValueError(str(error)) from None
        return self._joined(fitted)

    def _joined(self, batches: list[Batch]) -> Batch:
        return Batch.concat(batches or [Batch.empty(self.schema.types)])


class ArrowMessageEncoder(MessageEncoder):
    async def encode(self, schema: pa.Schema, batch: Batch) -> list[bytes]:
        data = batch.to_arrow(schema)
        head = data.schema.serialize().to_pybytes()
        rows = (data.slice(row, 1) for row in range(batch.size))
        return await in_worker(list, (head + each.serialize().to_pybytes() for each in rows))


FORMAT = Format(ArrowDecoder, ArrowEncoder)
MESSAGES = MessageFormat(ArrowMessageDecoder, ArrowMessageEncoder)
