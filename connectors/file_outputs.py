"""Where a file sink's rows go when it has no transactions. All of it blocks."""

import filecmp
import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowgraph.connectors.formats import Encoder
from flowgraph.connectors.paths import compression_of

_LONGEST_STEM = 200


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open descriptor, which can only be written onward."""
    with suppress(OSError):
        found = path.stat()
        return (
            not stat.S_ISREG(found.st_mode)
            or path.parent.resolve().match("/proc/*/fd")
            or any(os.path.samestat(found, os.fstat(descriptor)) for descriptor in (1, 2))
        )
    return False


def hidden_beside(path: Path, suffix: str) -> Path:
    """The same name in every run, so that what a crash leaves is found again."""
    path, name = path.resolve(), os.fsencode(path.resolve().name)
    stem = path.name if len(name) <= _LONGEST_STEM else hashlib.sha256(name).hexdigest()
    return path.with_name(f".{stem}.{suffix}")


def sync(path: Path) -> None:
    """Make a file, or a folder's list of names, survive a loss of power."""
    if sys.platform != "win32" or path.is_file():
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Output:
    """Writes a file from its start or, with no path, standard output."""

    def __init__(self, path: Path | None, encoder: Encoder) -> None:
        self._path, self._encoder = path, encoder
        self._stream: Any = None

    def open(self, schema: pa.Schema) -> None:
        if self._path is None:
            sys.stdout.flush()
            self._stream = sys.stdout.buffer
        else:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = self._create(self._path)
            if compression := compression_of(self._path):
                self._stream = pa.CompressedOutputStream(self._stream, compression)
        try:
            self._encoder.open(self._stream, schema)
        except BaseException:
            self._release()
            raise

    def write(self, data: pa.RecordBatch) -> None:
        self._encoder.write(data)

    def flush(self) -> None:
        self._stream.flush()

    def close(self, complete: bool) -> None:
        if self._stream is not None:
            try:
                self._encoder.close()
            finally:
                self._release()

    def _create(self, path: Path) -> Any:
        return path.open("ab" if is_stream(path) else "wb")

    def _release(self) -> None:
        stream, self._stream = self._stream, None
        stream.close() if self._path else stream.flush()


class Replacement(Output):
    """A file that keeps its old content until the new is complete, and is untouched by the same."""

    def __init__(self, path: Path, encoder: Encoder) -> None:
        super().__init__(path, encoder)
        self._target, self._draft = path.resolve(), hidden_beside(path, "draft")

    def close(self, complete: bool) -> None:
        draft, target = self._draft, self._target
        try:
            super().close(complete)
            filecmp.clear_cache()
            if complete and not (target.exists() and filecmp.cmp(draft, target, shallow=False)):
                sync(draft)
                draft.replace(target)
                sync(target.parent)
        finally:
            with suppress(OSError):
                draft.unlink()

    def _create(self, path: Path) -> Any:
        self._draft.unlink(missing_ok=True)
        return create_like(self._draft, path)


def create_like(path: Path, model: Path) -> Any:
    """A new file with the owner and permissions of `model`, if there is one."""
    if not model.exists():
        return path.open("xb")
    model.open("r+b").close()  # A rename would get around its being read-only.
    found = model.stat()
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(path, found.st_uid, found.st_gid)
    path.chmod(stat.S_IMODE(found.st_mode))
    return file
