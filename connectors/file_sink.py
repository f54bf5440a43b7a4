"""Writes a file, or standard output."""

import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio
import pyarrow as pa

from flowgraph.connectors.formats import FORMATS, Encoder, load
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import PATIENCE
from flowgraph.connectors.paths import (
    compression_of,
    explained,
    extension_of,
    format_of,
    path_of,
    unknown_format,
)
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Sink
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread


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
            with self._writing, explained(ConnectorError, self._name, "written"):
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
