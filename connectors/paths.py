"""From a path, a glob, a folder or `-` to the parts that a format reads."""

import glob
import os
import select
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from flowgraph.connectors.formats import EXTENSIONS, FORMATS, Block, Part, after
from flowgraph.core.errors import FlowgraphError, PlanError, suggest
from flowgraph.core.threads import until_stopped

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_SAME: dict[str | None, str] = {"json": "jsonl", "debezium": "jsonl"}
"""Formats that have the extensions of another."""
_PIPE_SAMPLE = 4 << 20
_QUIET = 0.2
_SAMPLES, _SAMPLE_BYTES = 32, 32 << 10


class Stamp(NamedTuple):
    """Tells content apart, wherever it is kept."""

    size: int
    checksum: int


class File(Part):
    is_at_hand = True

    def __init__(self, path: Path) -> None:
        self.name, self._path, stat = str(path), path, path.stat()
        self.size, self._modified = stat.st_size, stat.st_mtime_ns
        self.is_empty = not self.size

    @property
    def has_changed(self) -> bool:
        stat = self._path.stat()
        return (stat.st_size, stat.st_mtime_ns) != (self.size, self._modified)

    def open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self._path))

    def blocks(self, size: int, start: int = 0, *, sample: bool = False) -> Iterator[Block]:
        compression = compression_of(self._path)
        with self.open() as raw:
            if compression:
                stream = pa.CompressedInputStream(raw, compression)
            else:
                stream, start = raw, start - raw.seek(start)
            read = iter(lambda: stream.read(size), b"")
            yield from after(
                ((data, min(1, raw.tell() / max(self.size, 1))) for data in read), start
            )

    def stamp(self, size: int) -> Stamp:
        """Of its first `size` bytes: all of a small file, else its ends and samples between."""
        step, checksum = max(_SAMPLE_BYTES, size // _SAMPLES), 0
        with self.open() as raw:
            for start in (*range(0, size, step), max(0, size - _SAMPLE_BYTES)):
                data = raw.read_at(min(_SAMPLE_BYTES, size - start), start)
                checksum = zlib.crc32(data, checksum)
        return Stamp(size, checksum)


class Pipe(Part):
    """Can be read only once, so what a look at its start has taken is kept for `read`."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self._descriptor, self._head, self._ended = name, descriptor, bytearray(), False
        self.seen: Stamp | None = None
        """Once it is set, it is kept current: all that has been read."""
        self._rest, self._offset = self._all(), 0

    def blocks(self, size: int, start: int = 0, *, sample: bool = False) -> Iterator[Block]:
        if sample:
            if not self._head:
                self._take_sample()
            whole = len(self._head) if self._ended else self._head.rfind(b"\n") + 1
            yield bytes(self._head[: whole or None]), None
            return
        self._size = size
        yield from after(((data, None) for data in self._rest), start - self._offset)

    def catch_up(self, to: Stamp, keep_from: int) -> Stamp:
        """Read as far as an earlier run did, and return the stamp of what came. The bytes from
        `keep_from` on are left for `blocks`.
        """
        self.seen, self._size, kept = Stamp(0, 0), _PIPE_SAMPLE, deque[bytes]()
        found, coming = self.seen, until_stopped(self._rest)
        while found.size < to.size and (data := next(coming, None)) is not None:
            part = data[: to.size - found.size]
            found = Stamp(found.size + len(part), zlib.crc32(part, found.checksum))
            kept += [data] if data else []
            while kept and self._offset + len(kept[0]) <= keep_from:
                self._offset += len(kept.popleft())
        self._rest = chain(kept, self._rest)
        return found

    def _all(self) -> Iterator[bytes]:
        data = bytes(self._head)
        while True:
            if seen := self.seen:
                self.seen = Stamp(seen.size + len(data), zlib.crc32(data, seen.checksum))
            yield data
            if self._ended:
                return
            data = self._waiting(self._size)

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


def path_of(location: str) -> Path:
    if location[:7].lower() == "file://":
        location = unquote(location[7:])
        location = location[1:] if location[2:3] == ":" else location  # file:///C:/data
    return Path(location).expanduser()


def find_parts(location: str, format_: str | None) -> list[Part]:
    if location == "-":
        return [Pipe("stdin", sys.stdin.fileno())]
    path = path_of(location)
    if path.is_file():
        return [File(path)]
    if path.is_fifo() or path.is_char_device():
        return [Pipe(str(path), os.open(path, os.O_RDONLY))]
    if paths := matching(path, format_):
        return [File(each) for each in paths]
    if path.is_dir():
        raise PlanError(f"{location}: the folder holds no {format_ or 'data'} files.")
    if not path.parent.is_dir():
        raise PlanError(f"{location}: no such file, nor such a folder, seen from {Path.cwd()}.")
    nearby = sorted(each.name for each in path.parent.iterdir() if format_of(each.name))
    raise PlanError(
        f"{location}: no such file. {suggest(path.name, nearby) if nearby else ''}".strip()
    )


def matching(path: Path, format_: str | None) -> list[Path]:
    """The files that a path, a folder or a glob names now, in order."""
    named = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return sorted(
        {file for each in named for file in (_within(each, format_) if each.is_dir() else [each])}
    )


def root_of(path: Path) -> Path:
    """The folder within which a source's files have names that stay when it is moved."""
    return next(each for each in (path, *path.parents) if each.is_dir())


def name_within(root: Path, path: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix().encode(errors="replace").decode()


def compression_of(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


def _within(folder: Path, format_: str | None) -> Iterator[Path]:
    """A folder's data files. Hidden ones, and the likes of _SUCCESS, are not data."""
    for path in folder.rglob("*"):
        hidden = any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
        found = format_of(path.name)
        if found and _SAME.get(format_, format_) in (None, found) and not hidden and path.is_file():
            yield path


def extension_of(name: str) -> str:
    path = Path(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSIONS else path).suffix


def format_of(name: str) -> str | None:
    return EXTENSIONS.get(extension_of(name))


def common_format(parts: list[Part]) -> str:
    examples = {}
    for part in parts:
        found = format_of(part.name)
        if not found and isinstance(part, Pipe):
            [(head, _)] = part.blocks(_PIPE_SAMPLE, sample=True)
            found = "jsonl" if head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{[" else "csv"
        if not found:
            raise unknown_format(part.name)
        examples[found] = part.name
    if len(examples) > 1:
        raise PlanError(
            f"{' and '.join(examples.values())} are in different formats. "
            "Narrow the source with a glob, such as *.csv."
        )
    return next(iter(examples))


def unknown_format(name: str) -> PlanError:
    hint = suggest(extension_of(name), EXTENSIONS)
    return PlanError(
        f"{name}: the name does not tell the format. {hint if hint.startswith('Did') else ''} "
        f"Add ?format= with one of {', '.join(FORMATS)}.".replace("  ", " ")
    )


@contextmanager
def explained(kind: type[FlowgraphError], name: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, OverflowError, pa.ArrowException) as error:
        raise kind(f"{name} cannot be {verb}: {error}") from error
