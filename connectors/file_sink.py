"""Writes a file, or standard output."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import pyarrow as pa

from flowgraph.connectors.file_log import EarlyFileLog, FileLog
from flowgraph.connectors.file_outputs import Output, Replacement, is_stream
from flowgraph.connectors.formats import FORMATS, load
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
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread
from flowgraph.core.workers import in_worker

_Result = TypeVar("_Result")


class FileSink(Sink):
    """Rows gather until they are due, and a thread then hands them to the output."""

    def __init__(self, location: str, options: Options) -> None:
        path = None if location == "-" else path_of(location)
        self._name = str(path or "standard output")
        name = options.choice("format", FORMATS) or (format_of(self._name) if path else "jsonl")
        if name is None:
            raise unknown_format(self._name)
        if path and path.is_dir():
            raise options.error("this is a folder. Name a file within it.")
        self._encoder = load(name).encoder(options, extension_of(self._name))
        self.delivers_on_flush = self._flushes = self._encoder.readable_early
        self._file = None if path is None or is_stream(path) else path
        self.transactions = self if self._file else None
        self._output: Output | FileLog = Output(path, self._encoder)
        self._pending: deque[pa.RecordBatch] = deque()
        self._rows, self._is_open = 0, False
        self._writing = threading.Lock()  # The thread of a cancelled call may still be at work.

    def expect(self, *, grows: bool, resumes: bool) -> None:
        if self._file and not grows:
            self._output = Replacement(self._file, self._encoder)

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
        if self._flushes:
            await self._in_turn(self._write)

    async def close(self, *, complete: bool) -> None:
        with anyio.move_on_after(None if complete else PATIENCE, shield=not complete):
            await self._in_turn(self._close, complete)

    async def begin(self, name: str, ticket: Saved) -> None:
        assert self._file is not None
        if self._encoder.readable_early:
            self._flushes = self.delivery == "at_least_once"
            kind = EarlyFileLog if self._flushes else FileLog
            self._log = kind(self._file, self._encoder, compression_of(self._file), name, ticket)
        else:
            from flowgraph.connectors.file_assembly import FileAssembly

            self._log = FileAssembly(self._file, self._encoder, name, ticket)
        self._output = self._log

    async def prepare(self) -> Saved:
        if self._pending:
            await self._in_turn(self._write)
        return self._log.prepare() if self._log.is_idle else await self._in_turn(self._log.prepare)

    async def commit(self, ticket: Saved) -> None:
        if self._log.lacks(ticket):
            await self._in_turn(self._log.commit, ticket)

    async def _in_turn(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        def locked() -> _Result:
            with self._writing, explained(ConnectorError, self._name, "written"):
                return work(*arguments)

        only_encodes = self._file and work == self._write
        return await (in_worker if only_encodes else in_thread)(locked)

    def _open(self) -> None:
        self._output.open(self._schema)
        self._is_open = True

    def _write(self) -> None:
        self._rows = 0
        if pending := [self._pending.popleft() for _ in range(len(self._pending))]:
            self._output.write(pending[0] if len(pending) == 1 else pa.concat_batches(pending))
        self._output.flush()

    def _close(self, complete: bool) -> None:
        is_whole, was_open, self._is_open = False, self._is_open, False
        try:
            if was_open:
                self._write()
                is_whole = complete
        finally:
            self._output.close(is_whole)
