"""A file that may grow, be renamed or be truncated while it is read."""

import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from flowgraph.connectors.formats import Block, Part
from flowgraph.connectors.formats.lines import LONGEST_ROW

CAUGHT_UP = 1.0
"""The progress of the empty block which says that there is no more for now."""
_MARK = 1024

Identity = tuple[int, int]


def identity_of(stat: os.stat_result) -> Identity:
    return stat.st_dev, stat.st_ino


class Tail(Part):
    """One file's content, under whichever name and inode it comes to be. It knows its content by
    the first and the last bytes that it has read.
    """

    grows = True

    def __init__(self, path: Path, stat: os.stat_result) -> None:
        self.name, self.path, self.identity = str(path), path, identity_of(stat)
        self.ending = False
        """Whether its blocks end once it has caught up."""
        self._file: BinaryIO | None = None
        self._offset, self._first, self._last = 0, b"", b""
        self._cursor = 0
        """Where reading goes on. Only after a restart is that before `_offset`."""
        self._lock = threading.RLock()  # A decoder reads ahead in a thread of its own.

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def ends_mid_line(self) -> bool:
        return self._last.rstrip(b"\0")[-1:] not in b"\r\n"

    @property
    def stamp(self) -> list[int]:
        """How much has been read, and the checksum of each end of that."""
        with self._lock:
            return [self._offset, zlib.crc32(self._first), zlib.crc32(self._last)]

    def take_up(self, stamp: Sequence[int]) -> bool:
        """If the file starts with the content that has this stamp, that counts as read."""
        offset, *checksums = stamp
        size = min(offset, _MARK)
        with suppress(OSError):
            if zlib.crc32(first := self._head[:size]) == checksums[0]:
                with self.path.open("rb") as file:
                    last = _read(file, offset - size, size)
                if len(last) == size and zlib.crc32(last) == checksums[1]:
                    self._offset, self._first, self._last = offset, first, last
                    return True
        return False

    @cached_property
    def _head(self) -> bytes:
        """Kept, since it may be compared with the stamps of many files."""
        with self.path.open("rb") as file:
            return file.read(_MARK)

    def blocks(self, size: int, start: int = 0, *, sample: bool = False) -> Iterator[Block]:
        if sample:
            yield from ((data, None) for data in self._whole_lines(size))
            return
        self._cursor = min(start, self._offset)  # An ended file is given a last newline.
        while True:
            ending, data = self.ending, self._next(size)
            if ending and not data:
                return
            yield data, None if data else CAUGHT_UP

    def stat(self) -> os.stat_result | None:
        with self._lock:
            return os.fstat(self._file.fileno()) if self._file else None

    def hold(self) -> BinaryIO | None:
        """Keep the file open, so that it can be read after it is renamed or deleted."""
        with self._lock, suppress(FileNotFoundError):
            if self._file is None:
                self._file = self.path.open("rb", buffering=0)
                if identity_of(os.fstat(self._file.fileno())) != self.identity:
                    self.release()
        return self._file

    def release(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file = None

    def is_in(self, path: Path) -> bool:
        """Whether that file starts with all that has been read of this one."""
        with self._lock, suppress(OSError), path.open("rb") as file:
            return self._offset > 0 and self._matches(file)
        return False

    def is_intact(self) -> bool:
        with self._lock:
            return self._file is None or self._matches(self._file)

    def move_to(self, path: Path, identity: Identity) -> None:
        with self._lock:
            self.release()
            self.path, self.identity = path, identity
            self.hold()

    def _matches(self, file: BinaryIO) -> bool:
        marks = (0, self._first), (self._offset - len(self._last), self._last)
        return all(_read(file, start, len(mark)) == mark for start, mark in marks)

    def _next(self, size: int) -> bytes:
        with self._lock:
            if self._file is None:
                return b""
            data = _read(self._file, self._cursor, size)
            if not self._matches(self._file):  # After reading, as it may just have been cut.
                return b""
            new = data[max(0, self._offset - self._cursor) :]
            self._cursor, self._offset = self._cursor + len(data), self._offset + len(new)
            self._first += new[: _MARK - len(self._first)]
            self._last = (self._last + new[-_MARK:])[-_MARK:]
            return data

    def _whole_lines(self, size: int) -> Iterator[bytes]:
        was_open, file, held = self.is_open, self.hold(), b""
        try:
            for offset in range(0, os.fstat(file.fileno()).st_size if file else 0, size):
                with self._lock:
                    data = _read(file, offset, size) if file else b""
                if stop := data.rfind(b"\n") + 1:
                    stop += data[stop : stop + 1] == b"\0"  # The rest of a newline in UTF-16.
                    yield held + data[:stop]
                    held = b""
                held = (held + data[stop:])[:LONGEST_ROW]
            if held and self.ending:
                yield held
        finally:
            if not was_open:
                self.release()


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
