"""A folder on a local disk or on any pyarrow filesystem. Every change to it is made here."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

import pyarrow as pa
import pyarrow.fs

from flowgraph.core.errors import CheckpointError

Location: TypeAlias = str | os.PathLike[str] | tuple[Any, str]
"""A path, a URI such as `s3://bucket/job`, or a pyarrow filesystem and a path on it."""

_BUFFER = 1 << 18
_URI = re.compile(r"(\w[\w+.-]+://)(?:[^?]*@)?([^?]*)")


def describe(location: Location) -> str:
    """The location for a message: without a URI's credentials and options."""
    text = os.fspath(location[1] if isinstance(location, tuple) else location)
    return uri[1] + uri[2] if (uri := _URI.match(text)) else text


@contextlib.contextmanager
def explaining(place: str, action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise CheckpointError(
            f"{place}: the checkpoint cannot be {action} ({error}). Check that this is a folder, "
            "with free space, that the process may use, and start again: the last "
            "complete checkpoint is unharmed."
        ) from error


class Folder:
    def __init__(self, location: Location) -> None:
        self.place = describe(location)
        self._system, self._path = _resolve(location)
        is_local = isinstance(self._system, pa.fs.LocalFileSystem)
        self.local = Path(self._path) if is_local else None

    def sizes(self) -> dict[str, int]:
        """The size of each file, by name."""
        found = self._system.get_file_info(pa.fs.FileSelector(self._path, allow_not_found=True))
        return {each.base_name: each.size for each in found if each.is_file}

    def open(self, name: str) -> io.BufferedReader:
        return io.BufferedReader(self._system.open_input_file(f"{self._path}/{name}"), _BUFFER)

    def make(self) -> None:
        if not self.local:
            self._system.create_dir(self._path)
            return
        missing = [path for path in (self.local, *self.local.parents) if not path.exists()]
        self.local.mkdir(parents=True, exist_ok=True)
        for path in missing:
            _sync_names(path.parent)

    def create(self, name: str) -> BinaryIO:
        if self.local:
            return (self.local / name).open("wb", _BUFFER)
        path = f"{self._path}/{name}"
        return cast(BinaryIO, self._system.open_output_stream(path, compression=None))

    def write(self, file: BinaryIO, data: Any) -> None:
        file.write(data)

    def sync_file(self, file: BinaryIO) -> None:
        """Other filesystems make a file durable when it is closed."""
        if self.local:
            file.flush()
            os.fsync(file.fileno())

    def sync_names(self) -> None:
        if self.local:
            _sync_names(self.local)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._system.delete_file(f"{self._path}/{name}")


def _resolve(location: Location) -> tuple[Any, str]:
    if isinstance(location, tuple):
        system, path = location
    elif _URI.match(path := os.fspath(location)):
        try:
            system, path = pa.fs.FileSystem.from_uri(path)
        except (ValueError, NotImplementedError):  # Their messages repeat the URI, secrets and all.
            raise CheckpointError(
                f"{describe(location)}: pyarrow has no filesystem for this URI. Check its scheme "
                "and options, and percent-encode any credentials."
            ) from None
    else:
        system = pa.fs.LocalFileSystem()
    while isinstance(system, pa.fs.SubTreeFileSystem):  # A local one needs its lock and fsyncs.
        system, path = system.base_fs, system.base_path + path
    if isinstance(system, pa.fs.LocalFileSystem):
        return system, Path(path).expanduser().absolute().as_posix()
    return system, path.rstrip("/")


def _sync_names(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
