"""A file that grows by committed pieces, from run to run. All of it blocks."""

import hashlib
import io
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa

from flowgraph.connectors.file_outputs import hidden_beside, sync
from flowgraph.connectors.formats import Encoder
from flowgraph.connectors.write_ahead import cannot_carry_on
from flowgraph.core.saved import Saved

_SAMPLE = 512
_SPAN = struct.Struct("<qq")


@dataclass(frozen=True)
class Piece:
    """Bytes, where they go, and the first and last bytes before them, which identify the file."""

    start: int = 0
    head: bytes = b""
    tail: bytes = b""
    data: bytes = b""

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def then(self, data: bytes = b"") -> Self:
        head, tail = self.head + self.data[:_SAMPLE], self.tail + self.data[-_SAMPLE:]
        return type(self)(self.end, head[:_SAMPLE], tail[-_SAMPLE:], data)


class FileLog:
    """Each piece is whole rows and, if compressed, a frame of its own. A piece that a crash cut
    short is finished and never written anew, so whoever follows the file sees no byte twice.

    State: the encoded rows since the last checkpoint.
    """

    def __init__(
        self, path: Path, encoder: Encoder, compression: str | None, name: str, ticket: Saved
    ) -> None:
        self._path, self._encoder, self._compression = path, encoder, compression
        self._where, self._name, self._ticket = str(path), name.encode(), ticket
        self._note = hidden_beside(path, "writing")
        """Where the latest write of an `EarlyFileLog` starts and ends."""
        self._encoded, self._last, self._shown = io.BytesIO(), Piece(), 0
        self.is_idle = False
        """Whether `prepare` has nothing to do that blocks."""

    def open(self, schema: pa.Schema) -> None:
        self._encoder.open(self._encoded, schema)
        layout = type(self._encoder).__name__.encode() + self._encoded.getvalue()
        self._layout, ticket = hashlib.sha256(layout).hexdigest(), self._ticket
        if ticket is not None and ticket["layout"] != self._layout:
            problem = "was begun with other columns or options"
            raise cannot_carry_on(self._where, problem, "Change them back")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._resume(ticket and Piece(**ticket["piece"]))
        self._ticket, self._shown = None, self._last.end
        if self._has_header:
            self._take()
            self.is_idle = True

    def write(self, data: pa.RecordBatch) -> None:
        self.is_idle = False
        self._encoder.write(data)

    def flush(self) -> None:
        pass

    def prepare(self) -> Saved:
        piece = self._last.then(b"" if self.is_idle else self._frame())
        self._last, self.is_idle = piece.then(), True
        return {"piece": vars(piece), "layout": self._layout}

    def lacks(self, ticket: Saved) -> bool:
        piece = Piece(**ticket["piece"])
        return bool(piece.data) and piece.end > self._shown

    def commit(self, ticket: Saved) -> None:
        self._note.unlink(missing_ok=True)
        self._put(piece := Piece(**ticket["piece"]))
        sync(self._path)
        self._shown = piece.end

    def close(self, complete: bool) -> None:
        if complete:
            self._note.unlink(missing_ok=True)

    @property
    def _has_header(self) -> bool:
        return self._last.end > 0

    def _resume(self, piece: Piece | None) -> None:
        span = self._noted()
        if piece is None and span is None:
            self._path.write_bytes(b"")
            sync(self._path)
            return sync(self._path.resolve().parent)
        self._put(piece := piece or Piece())
        self._last = piece.then()
        if (size := self._path.stat().st_size) > piece.end:
            if span is None:
                problem = "has grown since the checkpoint"
                raise cannot_carry_on(self._where, problem, f"Cut it to {piece.end} bytes")
            self._keep_whole_writes(size, *span)
        return sync(self._path)

    def _noted(self) -> tuple[int, int] | None:
        noted = self._note.read_bytes() if self._note.exists() else b""
        return _SPAN.unpack_from(noted) if noted[_SPAN.size :] == self._name else None

    def _keep_whole_writes(self, size: int, start: int, end: int) -> None:
        if size < end:  # Only a loss of power leaves it short of `start`.
            size = max(self._last.end, start if start <= size else 0)
            os.truncate(self._path, size)
        with self._path.open("rb") as file:
            head = file.read(_SAMPLE)
            file.seek(size - len(head))
            self._last = Piece(size, head, file.read())

    def _put(self, piece: Piece) -> None:
        """Write as much of the piece as is missing."""
        if not self._path.exists():
            raise cannot_carry_on(self._where, "has been deleted since the checkpoint")
        with self._path.open("r+b") as file:
            if os.fstat(file.fileno()).st_size < piece.start:
                raise cannot_carry_on(self._where, "has been shortened since the checkpoint")
            head = file.read(len(piece.head))
            file.seek(piece.start - len(piece.tail))
            tail, found = file.read(len(piece.tail)), file.read(len(piece.data))
            if found != piece.data:
                found = found.rstrip(b"\0")  # A loss of power can leave zeros.
            if (head, tail) != (piece.head, piece.tail) or not piece.data.startswith(found):
                raise cannot_carry_on(self._where, "has been replaced since the checkpoint")
            file.seek(piece.start + len(found))
            file.write(memoryview(piece.data)[len(found) :])

    def _take(self) -> bytes:
        data = self._encoded.getvalue()
        self._encoded.seek(0)
        self._encoded.truncate()
        return data

    def _frame(self) -> bytes:
        if not self._compression:
            return self._take()
        with pa.CompressedOutputStream(frame := pa.BufferOutputStream(), self._compression) as into:
            into.write(self._take())
        return bytes(frame.getvalue())


class EarlyFileLog(FileLog):
    """Appends at every step. A note beside the file tells the next run of a write that is torn."""

    def open(self, schema: pa.Schema) -> None:
        super().open(schema)
        self._note_is_durable = False
        self.flush()

    def flush(self) -> None:
        if self._encoded.tell() or not (self._has_header or self.is_idle):
            piece = self._last.then(self._frame())
            # Not truncated first, for a crash must find the old note or the new.
            with os.fdopen(os.open(self._note, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as note:
                note.write(_SPAN.pack(piece.start, piece.end) + self._name)
                note.truncate()
            if not self._note_is_durable:
                sync(self._note)
                sync(self._note.parent)
                self._note_is_durable = True
            self._put(piece)
            self._last = piece.then()

    def prepare(self) -> Saved:
        if not self.is_idle:
            self.flush()
            sync(self._path)
            self.is_idle = True
        return super().prepare()
