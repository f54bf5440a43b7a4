"""A Parquet or Arrow file, which cannot be appended to, from run to run. All of it blocks."""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from flowgraph.connectors.file_log import FileLog, Piece
from flowgraph.connectors.file_outputs import Replacement, create_like, hidden_beside, sync
from flowgraph.connectors.formats import Encoder
from flowgraph.connectors.formats.arrow import ArrowEncoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.paths import compression_of
from flowgraph.connectors.write_ahead import cannot_carry_on
from flowgraph.core.saved import Saved

_EDITION = b"flowgraph.edition"
_COMPRESSION = "zstd"


class FileAssembly(FileLog):
    """Commits go to a hidden log. A clean close puts a new edition of the file in place, with the
    rows of the last edition and then those of the log, and removes the log.

    That happens after the last checkpoint, so an edition says in its metadata what it is made of.
    """

    def __init__(self, path: Path, encoder: Encoder, name: str, ticket: Saved) -> None:
        log, as_stream = hidden_beside(path, "rows"), ArrowEncoder(Options("", {}), ".arrows")
        super().__init__(log, as_stream, _COMPRESSION, name, ticket)
        self._file, self._file_encoder = path, encoder
        self._where = f"{path}, or {log.name} beside it,"
        self._edition: bytes | None = ticket and ticket["edition"]

    def open(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._file_encoder.open(io.BytesIO(), schema)  # What it refuses must not wait for the end.
        self._file_encoder.close()
        super().open(schema)

    def prepare(self) -> Saved:
        if not (self.is_idle or self._has_header):
            self._path.unlink(missing_ok=True)
            create_like(self._path, self._file).close()
            sync(self._path.parent)
        return super().prepare() | {"edition": self._edition}

    def lacks(self, ticket: Saved) -> bool:
        return ticket["edition"] == self._edition and super().lacks(ticket)

    def close(self, complete: bool) -> None:
        if complete and self._shown:
            self._put(Piece(self._shown))
            edition, is_whole = Replacement(self._file, self._file_encoder), False
            try:
                edition.open(self._schema.with_metadata({_EDITION: self._next(self._shown)}))
                for data in self._rows():
                    edition.write(data)
                is_whole = True
            finally:
                edition.close(is_whole)
            self._path.unlink()

    def _resume(self, piece: Piece | None) -> None:
        if piece is None:
            return
        if (found := self._edition_in_place()) == self._next(piece.end):
            self._edition, piece = found, Piece()
        self._require(found)
        if piece.end:
            super()._resume(piece)
        else:
            self._path.unlink(missing_ok=True)
            self.is_idle = bool(self._edition)

    def _next(self, logged: int) -> bytes:
        return (
            hashlib.sha256(repr((self._name, self._edition, logged)).encode()).hexdigest().encode()
        )

    def _require(self, found: bytes | None) -> None:
        if self._edition not in (None, found):
            fate = "replaced" if self._file.exists() else "deleted"
            raise cannot_carry_on(str(self._file), f"has been {fate} since the checkpoint")

    def _edition_in_place(self) -> bytes | None:
        with suppress(OSError, pa.ArrowInvalid), self._read_back() as reader:
            found: bytes | None = (reader.schema.metadata or {}).get(_EDITION)
            return found
        return None

    def _rows(self) -> Iterator[pa.RecordBatch]:
        if self._edition:
            self._require(self._edition_in_place())
            with self._read_back() as reader:
                yield from (data.cast(self._schema) for data in reader)
        with self._path.open("rb") as log:
            logged = pa.ipc.open_stream(pa.CompressedInputStream(log, _COMPRESSION))
            yield from filter(len, logged)

    @contextmanager
    def _read_back(self) -> Iterator[pa.RecordBatchReader]:
        with self._file.open("rb") as file:
            if compression := compression_of(self._file):
                with tempfile.TemporaryFile(dir=self._path.parent) as plain:
                    shutil.copyfileobj(pa.CompressedInputStream(file, compression), plain)
                    yield self._file_encoder.read_back(plain)
            else:
                yield self._file_encoder.read_back(file)
