"""The `file` transport: paths, globs, folders, compression, and standard input and output."""

import logging
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
import pyarrow as pa

from flowgraph.connectors.follow import Follower, listing
from flowgraph.connectors.formats import FORMATS, Encoder, Part, load
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import PATIENCE
from flowgraph.connectors.paths import (
    File,
    common_format,
    compression_of,
    extension_of,
    find_parts,
    format_of,
    matching,
    path_of,
    unknown_format,
)
from flowgraph.connectors.registry import Connector
from flowgraph.connectors.tail import Tail
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Sink, Source, Terms
from flowgraph.core.errors import ConnectorError, FlowgraphError, PlanError
from flowgraph.core.threads import in_thread

_log = logging.getLogger("flowgraph")


class FileSource(Source):
    """Files of one format, read one after another in the order of their names."""

    def __init__(self, location: str, spec: Any, options: Options) -> None:
        format_ = options.choice("format", FORMATS)
        with _explained(PlanError, location, "read"):
            self._parts = find_parts(location, format_)
            name = format_ or common_format(self._parts)
            self._decoder = load(name).decoder(spec, options)
            options.check()
            self.schema = self._decoder.inspect(self._parts)
        self.notes = self._decoder.notes

    async def open(self, terms: Terms) -> None:
        self._decoder.open(terms)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        total, done = sum(part.size for part in self._parts), 0
        for part in self._parts:
            with _explained(ConnectorError, part.name, "read"):
                async with aclosing(self._decoder.read(part, time)) as chunks:
                    async for chunk in chunks:
                        share = (
                            (done + part.size * (chunk.progress or 0)) / total if total else None
                        )
                        yield replace(chunk, progress=share)
            done += part.size


class FollowedSource(Source):
    """Files of one format, read as they grow and as they appear."""

    finite = False

    def __init__(self, location: str, spec: Any, options: Options) -> None:
        self._path, self._format = path_of(location), options.choice("format", FORMATS)
        self._skipped: set[Path] = set()
        with _explained(PlanError, location, "read"):
            # A glob or a folder may be empty as yet.
            may_fill = self._path.is_dir() or (_is_glob(location) and self._path.parent.is_dir())
            is_empty = may_fill and not matching(self._path, self._format)
            parts = [] if is_empty else find_parts(location, self._format)
            self._format = self._format or (
                common_format(parts) if parts else format_of(self._path.name)
            )
            if self._format is None:
                raise options.error("it has no files yet to tell the format by. Add ?format=.")
            self._decoder = load(self._format).decoder(spec, options)
            options.check()
            if not self._decoder.can_follow or not all(map(_can_grow, parts)):
                raise options.error("follow=true is for uncompressed files of CSV or JSON lines.")
            tails = [Tail(*each) for each in listing(self._files()).values()]
            self.schema = self._decoder.inspect(tails)
        self.notes = self._decoder.notes

    async def open(self, terms: Terms) -> None:
        self._decoder.open(terms)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        with _explained(ConnectorError, str(self._path), "read"):
            follower = Follower(self._files, self._decoder, self.schema)
            async with aclosing(follower.read(time)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _files(self) -> list[Path]:
        paths = matching(self._path, self._format)
        for path in filter(compression_of, set(paths) - self._skipped):
            _log.warning("%s is compressed, and so is not followed.", path)
            self._skipped.add(path)
        return [path for path in paths if path not in self._skipped]


def _is_glob(location: str) -> bool:
    return any(mark in location for mark in "*?[")


def _can_grow(part: Part) -> bool:
    return isinstance(part, File) and not compression_of(Path(part.name))


def _source(location: str, spec: Any, options: Options) -> Source:
    return (FollowedSource if options.flag("follow") else FileSource)(location, spec, options)


class FileSink(Sink):
    """Rows gather until the step ends, and a thread then encodes and writes them."""

    def __init__(self, location: str, options: Options) -> None:
        self._path = None if location == "-" else path_of(location)
        self._name = str(self._path or "standard output")
        name = options.choice("format", FORMATS) or (
            format_of(self._name) if self._path else "jsonl"
        )
        if name is None:
            raise unknown_format(self._name)
        if self._path and self._path.is_dir():
            raise options.error("this is a folder. Name a file within it.")
        self._encoder: Encoder = load(name).encoder(options, extension_of(self._name))
        self.delivers_on_flush = self._encoder.readable_early
        self._pending: deque[pa.RecordBatch] = deque()
        self._rows = 0
        self._stream: Any = None
        self._writing = threading.Lock()  # The thread of a cancelled call may still be at work.

    async def open(self, schema: pa.Schema) -> None:
        self._schema = pa.schema([each.with_nullable(True) for each in schema])
        try:
            await self._in_turn(self._open)
        except BaseException:
            await self.close(complete=False)
            raise

    async def write(self, batch: Batch) -> None:
        self._pending.append(batch.to_arrow(self._schema))
        self._rows += batch.size
        if self._rows >= BATCH_ROWS // 2 or len(self._pending) >= 256:
            await self._in_turn(self._write)

    async def flush(self) -> None:
        if self._encoder.readable_early:
            await self._in_turn(self._write)

    async def close(self, *, complete: bool) -> None:
        with anyio.move_on_after(None if complete else PATIENCE, shield=not complete):
            await self._in_turn(self._close)

    async def _in_turn(self, work: Callable[[], None]) -> None:
        def locked() -> None:
            with self._writing, _explained(ConnectorError, self._name, "written"):
                work()

        await in_thread(locked)

    def _open(self) -> None:
        if self._path is None:
            sys.stdout.flush()
            stream = sys.stdout.buffer
        else:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            stream = self._path.open("wb")
            if compression := compression_of(self._path):
                stream = pa.CompressedOutputStream(stream, compression)
        self._encoder.open(stream, self._schema)
        self._stream = stream

    def _write(self) -> None:
        self._rows = 0
        if pending := [self._pending.popleft() for _ in range(len(self._pending))]:
            self._encoder.write(pending[0] if len(pending) == 1 else pa.concat_batches(pending))
        self._stream.flush()

    def _close(self) -> None:
        if self._stream is None:
            return
        try:
            self._write()
            self._encoder.close()
        finally:
            stream, self._stream = self._stream, None
            stream.close() if self._path else stream.flush()


@contextmanager
def _explained(kind: type[FlowgraphError], name: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, OverflowError, pa.ArrowException) as error:
        raise kind(f"{name} cannot be {verb}: {error}") from error


_FORMAT = f"{', '.join(FORMATS)}; where the name does not tell"
connector = Connector(
    _source,
    FileSink,
    summary="a path, a glob, a folder, or - for standard input and output",
    source_options={
        "format": _FORMAT,
        "follow": "true, to go on reading as files grow and appear",
        "timezone": "the zone of times that have none (UTC)",
        "encoding": "of CSV or JSON (UTF-8)",
        "date_order": "dmy or mdy, for dates such as 03/04/2024",
        "strays": "text or reject, for a few values of another type in a column",
        "decimal": "the decimal mark of CSV: . or ,",
        "delimiter": "of CSV: one character, or tab",
        "header": "false, if a CSV file has none",
        "skip": "the number of lines above a CSV header",
    },
    sink_options={
        "format": _FORMAT.replace(" debezium,", ""),
        "delimiter": "of CSV: one character, or tab",
        "formulas": "keep, to write CSV text that a spreadsheet would run as it is",
    },
)
