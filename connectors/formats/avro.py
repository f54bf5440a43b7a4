"""Avro: container files, and messages that name their schema in a Confluent registry."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain, islice
from typing import Any, BinaryIO

import fastavro
import pyarrow as pa
from fastavro.write import Writer

from flowgraph.connectors.formats import Encoder, Format, Part
from flowgraph.connectors.formats.avro_types import arrow_type, avro_schema, holds_itself
from flowgraph.connectors.formats.coerce import check_loosely
from flowgraph.connectors.formats.json_rows import TOO_DEEP, is_too_deep
from flowgraph.connectors.formats.messages import (
    Decoded,
    MessageDecoder,
    MessageEncoder,
    MessageFormat,
    Payload,
)
from flowgraph.connectors.formats.records import load_each, spans
from flowgraph.connectors.formats.schema_registry import Registry
from flowgraph.connectors.formats.typed import TypedDecoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Terms, chunk_of
from flowgraph.core.link import Link
from flowgraph.core.parse import Spelling
from flowgraph.core.rows import RowWriter

_SYNC = bytes.fromhex("9f1c6b27e04d83a5d7520ec9b8346af1")
"""Ends each block. It is always the same, so that a later run can append."""
_CHUNK_ROWS = 4096


def _library_for(parsed: Any) -> Any:
    """fastavro's compiled reader has no limit of depth, so a record could overflow its stack."""
    named = parsed["__named_schemas"] if "fields" in parsed else {}
    return import_module("fastavro._read_py") if holds_itself(parsed, named) else fastavro


@contextmanager
def _opened(part: Part) -> Iterator[Any]:
    with part.open() as raw:
        try:
            schema = fastavro.reader(file := io.BufferedReader(raw)).writer_schema
            file.seek(0)
            yield _library_for(fastavro.parse_schema(schema)).block_reader(file)
        except Exception as error:  # fastavro raises whatever the bytes lead it to.
            raise OSError(f"it is not a whole Avro container file ({error})") from error


class AvroDecoder(TypedDecoder):
    def _schema_of(self, part: Part) -> pa.Schema:
        with _opened(part) as file:
            return pa.schema(arrow_type(file.writer_schema, {}))

    def _chunks(self, part: Part, time: str | None, start: int) -> Iterator[Chunk]:
        if part.is_empty:
            return
        with _opened(part) as file:
            rest, spelling = chain.from_iterable(_blocks(file, start)), Spelling(self._timezone)
            while records := list(islice(rest, _CHUNK_ROWS)):
                rows, bad = check_loosely(dict(enumerate(records)), self._reader, spelling)
                locate = partial(_locate, part.name, start + 1, records)
                yield chunk_of(self._reader.to_batch(rows).compact(), bad, locate)
                start += len(records)


def _blocks(file: Any, start: int) -> Iterator[Iterator[Any]]:
    """The records of each block from row `start` on. The blocks before it are not decoded."""
    for block in file:
        if start < block.num_records:
            yield islice(block, start, None)
        start = max(0, start - block.num_records)


def _locate(name: str, start: int, records: list[Any], row: int) -> tuple[str, Any]:
    return f"{name}:row {start + row}", records[row]


class AvroEncoder(Encoder):
    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._rows = RowWriter(schema).dicts
        self._writer = Writer(stream, avro_schema(schema), codec="deflate", sync_marker=_SYNC)

    def write(self, data: pa.RecordBatch) -> None:
        for piece in Batch.from_arrow(data).pieces(_CHUNK_ROWS):
            for row in self._rows(piece):
                self._writer.write(row)
        self._writer.flush()

    def close(self) -> None:
        self._writer.flush()


class Framed:
    """Reads messages that start with a zero byte and four of the id of their schema."""

    def __init__(self, options: Options) -> None:
        self.registry = Registry(options)
        self._schemas: dict[bytes, Any] = {}
        """By the first five bytes: what reads such a message, or the reason for having none."""

    async def prepare(self, payloads: Sequence[Payload]) -> None:
        """Fetch the schemas that are new. Unknown ids are asked for again, as they may come."""
        self._schemas = {k: each for k, each in self._schemas.items() if not isinstance(each, str)}
        for head in {each[:5] for each in payloads if each} - self._schemas.keys():
            if len(head) == 5 and head[0] == 0:
                try:
                    schema = await self.registry.schema(int.from_bytes(head))
                    read = _library_for(schema).schemaless_reader
                    self._schemas[head] = partial(read, writer_schema=schema)
                except ValueError as error:
                    self._schemas[head] = str(error)

    def load(self, payload: bytes) -> dict[str, Any]:
        unframed = "it does not start with a zero byte and a schema id, as a registry's Avro does."
        if isinstance(read := self._schemas.get(payload[:5], unframed), str):
            raise ValueError(read)
        try:
            record = read(body := io.BytesIO(payload[5:]))
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        except Exception as error:  # fastavro raises whatever the bytes lead it to.
            raise ValueError(f"it does not fit its Avro schema ({error!r:.200}).") from None
        if body.read(1) or not isinstance(record, dict):
            raise ValueError("it is not exactly one Avro record.")
        if is_too_deep(record):
            raise ValueError(TOO_DEEP)
        return record


class AvroMessageDecoder(MessageDecoder):
    def __init__(self, spec: Any, options: Options) -> None:
        super().__init__(spec, options)
        self._framed = Framed(options)

    def open(self, terms: Terms, link: Link | None = None) -> None:
        self._framed.registry.link = link or self._framed.registry.link

    async def decode(self, payloads: Sequence[Payload]) -> Decoded:
        await self._framed.prepare(payloads)
        turns, rows, bad = Turns(), [], dict[int, str]()
        for span in spans(range(len(payloads))):
            objects, unread = load_each(self._framed.load, payloads, span)
            checked, unfit = check_loosely(objects, self._reader, self._spelling)
            rows += checked
            bad |= unread | unfit
            await turns.share()
        return Decoded.one_each(self._reader.to_batch(rows), bad)


class AvroMessageEncoder(MessageEncoder):
    def __init__(self, options: Options) -> None:
        self._registry = Registry(options)
        # By Confluent's custom, the subject is named after the topic.
        self._subject = options.text("subject") or f"{options.where.rpartition('/')[2]}-value"
        self._known: dict[pa.Schema, tuple[bytes, Any]] = {}

    def open(self, link: Link) -> None:
        self._registry.link = link

    async def encode(self, schema: pa.Schema, batch: Batch) -> list[bytes]:
        if schema not in self._known:
            id_ = await self._registry.register(self._subject, avro := avro_schema(schema))
            self._known[schema] = id_.to_bytes(5), fastavro.parse_schema(avro)
        (head, parsed), turns, payloads = self._known[schema], Turns(), []
        writer = RowWriter(schema)
        for piece in batch.compact().pieces(256):
            for row in writer.dicts(piece):
                fastavro.schemaless_writer(body := io.BytesIO(), parsed, row)
                payloads.append(head + body.getvalue())
            await turns.share()
        return payloads


FORMAT = Format(AvroDecoder, AvroEncoder)
MESSAGES = MessageFormat(AvroMessageDecoder, AvroMessageEncoder)
