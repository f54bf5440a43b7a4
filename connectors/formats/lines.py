"""Bytes cut into blocks of whole, numbered lines of UTF-8."""

import codecs
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from flowgraph.connectors.formats import START, Block, Mark, Part, after
from flowgraph.connectors.options import Options
from flowgraph.core import arrays
from flowgraph.core.connector import Rejection

LONGEST_ROW = 16 << 20
NOT_UTF8 = (
    "it is not valid UTF-8. If the file has another encoding, name it, as in ?encoding=cp1252."
)

Blocks = Iterable[Block]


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
    offset: int = 0
    """Where `data` starts in the part's text."""
    breaks: arrays.Indices | None = None
    """Where the part itself has its newlines, if they were moved."""

    def mark(self, line: int) -> Mark:
        """The place just before this line."""
        start = int(self.starts[line])
        passed = line if self.breaks is None else int(self.breaks.searchsorted(start))
        return Mark(self.first - 1 + passed, self.offset + start)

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


def as_utf8(blocks: Blocks, encoding: str | None) -> Iterator[Block]:
    """The text in UTF-8, with no byte order mark, and with newlines if it has only returns."""
    decoder, returns_only, started = None, False, False
    for data, progress in blocks:
        if data and not started and (name := encoding_of(data, encoding)) != "utf-8":
            decoder = codecs.getincrementaldecoder(name)("surrogateescape")
        if decoder:
            data = decoder.decode(data).encode(errors="surrogateescape")
        if data and not started:
            data, started = data.removeprefix(codecs.BOM_UTF8), True
            returns_only = b"\n" not in data and b"\r" in data[:-1]
        yield data.replace(b"\r", b"\n") if returns_only else data, progress


def encoding_of(head: bytes, given: str | None) -> str:
    marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return given or ("utf-16" if marked else "utf-8")


def text_of(part: Part, size: int, encoding: str | None, mark: Mark, *, sample: bool) -> Blocks:
    """As `as_utf8`, from the mark on."""
    if not mark.offset:
        return as_utf8(part.blocks(size, sample=sample), encoding)
    head = next(part.blocks(size, sample=True), (b"", None))
    if encoding_of(head[0], encoding) != "utf-8":
        return after(as_utf8(part.blocks(size), encoding), mark.offset)
    start = mark.offset + len(codecs.BOM_UTF8) * head[0].startswith(codecs.BOM_UTF8)
    # The head only shows how the lines end.
    return islice(as_utf8(chain([head], part.blocks(size, start)), encoding), 1, None)


def lines_of(
    part: Part, size: int, encoding: str | None, mark: Mark = START, *, sample: bool = False
) -> Generator[Lines, None, None]:
    yield from split_lines(part.name, text_of(part, size, encoding, mark, sample=sample), mark)


def split_lines(name: str, blocks: Blocks, mark: Mark = START) -> Generator[Lines, None, None]:
    """Blocks must be smaller than LONGEST_ROW. A longer line is rejected, and is never held."""
    rest, length, line, offset = b"", 0, mark.passed + 1, mark.offset
    for data, progress in _ended(blocks):
        end, stop = data.find(b"\n") + 1, data.rfind(b"\n") + 1
        length += end or len(data)
        if not end:
            rest = rest + data if length <= LONGEST_ROW else rest[:1024]
            lines = Lines(name, b"", line, progress, offset=offset)  # So the last block is let go.
            yield lines
            continue
        rejected, start = [], 0
        if length > LONGEST_ROW:
            reason = f"the line is over {LONGEST_ROW >> 20} MB long. Only its start is shown."
            rejected.append(Rejection(f"{name}:{line}", reason, rest[:1024]))
            rest, start, line, offset = b"", end, line + 1, offset + length
        whole = b"".join((rest, memoryview(data)[start:stop]))
        lines = Lines(name, whole, line, progress, rejected, offset=offset)
        offset += len(whole)
        rest, length, line = data[stop:], len(data) - stop, line + lines.count
        yield lines


def _ended(blocks: Blocks) -> Iterator[Block]:
    last, progress = b"\n", None
    for data, progress in blocks:
        last = data[-1:] or last
        yield data, progress
    if last != b"\n":
        yield b"\n", progress
