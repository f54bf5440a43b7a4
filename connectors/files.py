"""The `file` transport: paths, globs, folders, compression, and standard input and output."""

import glob
import os
import select
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import anyio
import pyarrow as pa

from flowgraph.connectors.formats import EXTENSIONS, FORMATS, Encoder, Part, load
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import PATIENCE
from flowgraph.connectors.registry import Connector
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Sink, Source, Terms
from flowgraph.core.errors import ConnectorError, FlowgraphError, PlanError, suggest
from flowgraph.core.threads import in_thread

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_PIPE_SAMPLE = 4 << 20
_QUIET = 0.2


class File(Part):
    def __init__(self, path: Path) -> None:
        self.name, self.size, self._path = str(path), path.stat().st_size, path
        self.is_empty = not self.size

    def open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self._path))

    def blocks(self, size: int, *, sample: bool = False) -> Iterator[tuple[bytes, float | None]]:
        compression = _COMPRESSIONS.get(self._path.suffix.lower())
        with self.open() as raw:
            stream = pa.CompressedInputStream(raw, compression) if compression else raw
            while data := stream.read(size):
                yield data, min(1, raw.tell() / max(self.size, 1))


class Pipe(Part):
    """Can be read only once, so what a look at its start has taken is kept for `read`."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self._descriptor, self._head, self._ended = name, descriptor, bytearray(), False

    def blocks(self, size: int, *, sample: bool = False) -> Iterator[tuple[bytes, float | None]]:
        if sample:
            if not self._head:
                self._take_sample()
            whole = len(self._head) if self._ended else self._head.rfind(b"\n") + 1
            yield bytes(self._head[: whole or None]), None
            return
        yield bytes(self._head), None
        while not self._ended:
            yield self._waiting(size), None

    def _take_sample(self) -> None:
        for _ in range(5):  # A steady trickle must not keep the flow from starting.
            data = self._waiting(_PIPE_SAMPLE, _QUIET)
            self._head += data
            if self._ended or len(self._head) >= _PIPE_SAMPLE:
                return
        while not self._ended and len(self._head) < _PIPE_SAMPLE and self._lacks_a_row():
            self._head += self._waiting(_PIPE_SAMPLE)

    def _lacks_a_row(self) -> bool:
        return self._head.count(b"\n") < (1 if self._head.lstrip().startswith(b"{") else 2)

    def _waiting(self, size: int, pause: float = 0) -> bytes:
        """What has come, until a pause. It returns in any case, so that its thread can stop."""
        data, wait = bytearray(), _QUIET
        for _ in range(256):
            if sys.platform != "win32" and not select.select([self._descriptor], [], [], wait)[0]:
                break
            data += (more := os.read(self._descriptor, size - len(data)))
            self._ended, wait = not more, pause / 256
            if self._ended or len(data) >= size or sys.platform == "win32":
                break
        return bytes(data)


class FileSource(Source):
    """Files of one format, read one after another in the order of their names."""

    def __init__(self, location: str, spec: Any, options: Options) -> None:
        format_ = options.choice("format", FORMATS)
        with _explained(PlanError, location, "read"):
            self._parts = _find(location, format_)
            name = format_ or _common_format(self._parts)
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


class FileSink(Sink):
    """Rows gather until the step ends, and a thread then encodes and writes them."""

    def __init__(self, location: str, options: Options) -> None:
        self._path = None if location == "-" else _path(location)
        self._name = str(self._path or "standard output")
        name = options.choice("format", FORMATS) or (
            _format_of(self._name) if self._path else "jsonl"
        )
        if name is None:
            raise _unknown_format(self._name)
        if self._path and self._path.is_dir():
            raise options.error("this is a folder. Name a file within it.")
        self._encoder: Encoder = load(name).encoder(options, _extension(self._name))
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
            if compression := _COMPRESSIONS.get(self._path.suffix.lower()):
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


def _path(location: str) -> Path:
    if location[:7].lower() == "file://":
        location = unquote(location[7:])
        location = location[1:] if location[2:3] == ":" else location  # file:///C:/data
    return Path(location).expanduser()


def _find(location: str, format_: str | None) -> list[Part]:
    if location == "-":
        return [Pipe("stdin", sys.stdin.fileno())]
    path = _path(location)
    if path.is_file():
        return [File(path)]
    if path.is_fifo() or path.is_char_device():
        return [Pipe(str(path), os.open(path, os.O_RDONLY))]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    paths = {
        file for each in matches for file in (_within(each, format_) if each.is_dir() else [each])
    }
    if paths:
        return [File(each) for each in sorted(paths)]
    if path.is_dir():
        raise PlanError(f"{location}: the folder holds no {format_ or 'data'} files.")
    if not path.parent.is_dir():
        raise PlanError(f"{location}: no such file, nor such a folder, seen from {Path.cwd()}.")
    nearby = sorted(each.name for each in path.parent.iterdir() if _format_of(each.name))
    raise PlanError(
        f"{location}: no such file. {suggest(path.name, nearby) if nearby else ''}".strip()
    )


def _within(folder: Path, format_: str | None) -> Iterator[Path]:
    """A folder's data files. Hidden ones, and the likes of _SUCCESS, are not data."""
    for path in folder.rglob("*"):
        hidden = any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
        found = _format_of(path.name)
        if found and format_ in (None, found) and not hidden and path.is_file():
            yield path


def _extension(name: str) -> str:
    path = Path(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSIONS else path).suffix


def _format_of(name: str) -> str | None:
    return EXTENSIONS.get(_extension(name))


def _common_format(parts: list[Part]) -> str:
    examples = {}
    for part in parts:
        found = _format_of(part.name)
        if not found and isinstance(part, Pipe):
            [(head, _)] = part.blocks(_PIPE_SAMPLE, sample=True)
            found = "jsonl" if head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{[" else "csv"
        if not found:
            raise _unknown_format(part.name)
        examples[found] = part.name
    if len(examples) > 1:
        raise PlanError(
            f"{' and '.join(examples.values())} are in different formats. "
            "Narrow the source with a glob, such as *.csv."
        )
    return next(iter(examples))


def _unknown_format(name: str) -> PlanError:
    hint = suggest(_extension(name), EXTENSIONS)
    return PlanError(
        f"{name}: the name does not tell the format. {hint if hint.startswith('Did') else ''} "
        f"Add ?format= with one of {', '.join(FORMATS)}.".replace("  ", " ")
    )


connector = Connector(source=FileSource, sink=FileSink)
