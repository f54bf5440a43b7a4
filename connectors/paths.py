"""From a path, a glob, a folder or `-` to the parts that a format reads."""

import glob
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from flowgraph.connectors.formats import EXTENSIONS, FORMATS, Part
from flowgraph.core.errors import FlowgraphError, PlanError, suggest

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_SAME: dict[str | None, str] = {"json": "jsonl", "debezium": "jsonl"}
"""Formats that have the extensions of another."""
_PIPE_SAMPLE = 4 << 20
_QUIET = 0.2


class File(Part):
    def __init__(self, path: Path) -> None:
        self.name, self.size, self._path = str(path), path.stat().st_size, path
        self.is_empty = not self.size

    def open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self._path))

    def blocks(self, size: int, *, sample: bool = False) -> Iterator[tuple[bytes, float | None]]:
        compression = compression_of(self._path)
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
