"""Bytes cut into blocks of whole, numbered lines of UTF-8."""

import codecs
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from flowgraph.connectors.formats import Part
from flowgraph.connectors.options import Options
from flowgraph.core import arrays
from flowgraph.core.connector import Rejection

LONGEST_ROW = 16 << 20
NOT_UTF8 = (
    "it is not valid UTF-8. If the file has another encoding, name it, as in ?encoding=cp1252."
)

Blocks = Iterable[tuple[bytes, float | None]]


@dataclass(frozen=True)
class Lines:
    """`data` is empty or ends with a newline. `first` is its first line's number in the part."""

    name: str
    data: bytes
    first: int
    progress: float | None = None
    rejected: Sequence[Rejection] = ()
    numbers: Sequence[int] | None = None
    """Each line's number, where they do not simply count up."""

    @cached_property
    def starts(self) -> arrays.Indices:
        """Where each line starts, and where the last one ends."""
        return np.append(0, np.flatnonzero(np.frombuffer(self.data, np.uint8) == 10) + 1)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def view(self, span: range) -> memoryview:
        return memoryview(self.data)[self.starts[span.start] : self.starts[span.stop]]

    def array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.starts), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), self.count, buffers)

    def raw(self, line: int, count: int = 1) -> bytes:
        return self.data[self.starts[line] : self.starts[line + count]]

    def locate(self, line: int, count: int = 1) -> tuple[str, str | bytes]:
        """The position and the content: text, or bytes if it is not text."""
        raw = self.raw(line, count).rstrip(b"\r\n")
        number = self.first + line if self.numbers is None else self.numbers[line]
        return f"{self.name}:{number}", raw.decode() if is_utf8(raw) else raw

    def reject(self, line: int, reason: str, count: int = 1) -> Rejection:
        position, content = self.locate(line, count)
        return Rejection(position, reason, content)


def encoding_option(options: Options) -> str | None:
    encoding = options.text("encoding")
    if encoding is None:
        return None
    try:
        "".encode(encoding)  # Also refuses codecs that are not for text, such as base64.
    except LookupError:
        problem = f"encoding={encoding} is unknown. Use a name such as utf-8, cp1252 or utf-16."
        raise options.error(problem) from None
    return codecs.lookup(encoding).name


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def as_utf8(blocks: Blocks, encoding: str | None) -> Iterator[tuple[bytes, float | None]]:
    """The text in UTF-8, with no byte order mark, and with newlines if it has only returns."""
    decoder, returns_only, started = None, False, False
    for data, progress in blocks:
        if data and not started:
            marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if (name := encoding or ("utf-16" if marked else "utf-8")) != "utf-8":
                decoder = codecs.getincrementaldecoder(name)("surrogateescape")
        if decoder:
            data = decoder.decode(data).encode(errors="surrogateescape")
        if data and not started:
            data, started = data.removeprefix(codecs.BOM_UTF8), True
            returns_only = b"\n" not in data and b"\r" in data[:-1]
        yield data.replace(b"\r", b"\n") if returns_only else data, progress


def lines_of(
    part: Part, size: int, encoding: str | None, *, sample: bool = False
) -> Generator[Lines, None, None]:
    return split_lines(part.name, as_utf8(part.blocks(size, sample=sample), encoding))


def split_lines(name: str, blocks: Blocks) -> Generator[Lines, None, None]:
    """Blocks must be smaller than LONGEST_ROW. A longer line is rejected, and is never held."""
    rest, length, line = b"", 0, 1
    for data, progress in _ended(blocks):
        end, stop = data.find(b"\n") + 1, data.rfind(b"\n") + 1
        length += end or len(data)
        if not end:
            rest = rest + data if length <= LONGEST_ROW else rest[:1024]
            yield (lines := Lines(name, b"", line, progress))  # So the last block is let go.
            continue
        rejected, start = [], 0
        if length > LONGEST_ROW:
            reason = f"the line is over {LONGEST_ROW >> 20} MB long. Only its start is shown."
            rejected.append(Rejection(f"{name}:{line}", reason, rest[:1024]))
            rest, start, line = b"", end, line + 1
        lines = Lines(
            name, b"".join((rest, memoryview(data)[start:stop])), line, progress, rejected
        )
        rest, length, line = data[stop:], len(data) - stop, line + lines.count
        yield lines


def _ended(blocks: Blocks) -> Iterator[tuple[bytes, float | None]]:
    last, progress = b"\n", None
    for data, progress in blocks:
        last = data[-1:] or last
        yield data, progress
    if last != b"\n":
        yield b"\n", progress
