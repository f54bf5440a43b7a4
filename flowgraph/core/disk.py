"""Batches that lie in a temporary file. It has no name, so it goes however the process ends."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from copy import copy
from pathlib import Path
from time import process_time
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch, Column
from flowgraph.core.errors import SpillError

_TRIM_SECONDS = 0.02


def serialized(batch: Batch) -> pa.Buffer:
    """An Arrow IPC stream. Any weights are its last column."""
    batch = batch.compact()
    columns = batch.columns()
    if batch.weights is not None:
        columns.append(arrays.column(batch.weights))
    rows = pa.RecordBatch.from_arrays(columns, [str(index) for index in range(len(columns))])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)
    return sink.getvalue()


def deserialized(data: NDArray[np.uint8], size: int, weighted: bool) -> Batch:
    columns = pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch().columns
    weights = arrays.values(columns.pop()).copy() if weighted else None
    return Batch(columns, size, weights)


class _File:
    """It is cut into slots whose sizes are powers of two. One that is let go is used again."""

    def __init__(self, folder: Path) -> None:
        self.io = tempfile.TemporaryFile(buffering=0, prefix="flowgraph-", dir=folder)  # noqa: SIM115
        self.lock, self.end = threading.Lock(), 0
        self.free: dict[int, list[int]] = defaultdict(list)
        weakref.finalize(self, self.io.close)


class Blob:
    """Bytes in the file, for as long as this is referenced."""

    __slots__ = ("_file", "_free", "_offset", "disk", "size")

    def __init__(self, disk: "Disk", file: _File, data: memoryview) -> None:
        self.disk, self._file, self.size = disk, file, len(data)
        with file.lock:
            self._free = file.free[slot := 1 << max(12, self.size.bit_length())]
            self._offset = self._free.pop() if self._free else file.end
            file.end = max(file.end, self._offset + slot)
            file.io.seek(self._offset)
            while data:
                data = data[file.io.write(data) :]

    def __del__(self) -> None:
        self._free.append(self._offset)

    def read(self) -> NDArray[np.uint8]:
        """A copy: a mapping of the file would count towards the process's size."""
        data = np.empty(self.size, np.uint8)
        with self._file.lock:
            self._file.io.seek(self._offset)
            self._file.io.readinto(data.data)
        return data


class Parked(Batch):
    """Its rows are read again whenever they are used. `compact` gives them in memory."""

    __slots__ = ("blob", "is_weighted", "net_size")

    def __init__(self, blob: Blob, like: Batch) -> None:
        self.blob, self.size = blob, like.size
        self.is_weighted, self.net_size = is_weighted(like), net_size(like)

    def compact(self) -> Batch:
        return deserialized(self.blob.read(), self.size, self.is_weighted)

    def slice(self, start: int, stop: int) -> Batch:
        return self.compact().slice(start, stop)

    @property
    def nbytes(self) -> int:
        return self.blob.size

    @property
    def _columns(self) -> list[Column]:  # type: ignore[override]
        return self.compact().columns()

    @property
    def weights(self) -> Indices | None:  # type: ignore[override]
        return self.compact().weights if self.is_weighted else None


def is_weighted(batch: Batch) -> bool:
    """Without reading it."""
    return batch.is_weighted if isinstance(batch, Parked) else batch.weights is not None


def net_size(batch: Batch) -> int:
    """The sum of its weights."""
    if isinstance(batch, Parked):
        return batch.net_size
    return batch.size if batch.weights is None else int(batch.weights.sum())


class _Shared:
    def __init__(self, folder: Path | None) -> None:
        self.folder, self.piece, self.trimmed_at = folder, 8 * 2**20, 0.0
        self.file: weakref.ref[_File] | None = None


class Disk:
    """Where one flow's state goes. The file is there only while something lies in it."""

    def __init__(self, folder: Path | None = None) -> None:
        self._shared, self.owner = _Shared(folder), "the checkpoint"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def of(self, owner: str) -> Self:
        """The same disk, for one whom a message can name."""
        own = copy(self)
        own.owner = owner
        return own

    @property
    def piece(self) -> int:
        """How many bytes each owner may work on at a time."""
        return self._shared.piece

    @piece.setter
    def piece(self, nbytes: int) -> None:
        self._shared.piece = nbytes

    def park(self, batch: Batch) -> Batch:
        if isinstance(batch, Parked):
            return batch
        return Parked(self.write(serialized(batch)), batch)

    def write(self, data: Any) -> Blob:
        shared = self._shared
        folder = shared.folder or _default_folder()
        try:
            if not (file := shared.file and shared.file()):
                folder.mkdir(parents=True, exist_ok=True)
                shared.file = weakref.ref(file := _File(folder))
            blob = Blob(self, file, memoryview(data).cast("B"))
        except OSError as error:
            raise SpillError(
                f"The state of {self.owner} is over the memory budget, and cannot be moved to "
                f"{folder}: {error.strerror}. Make room there; choose another folder, with "
                "spill= or --spill; or raise the budget, with memory= or --memory."
            ) from error
        self.trim()
        return blob

    def trim(self) -> None:
        """Have Arrow's allocator and malloc give back what they keep for later."""
        if process_time() > self._shared.trimmed_at + _TRIM_SECONDS:
            pa.default_memory_pool().release_unused()
            pa.system_memory_pool().release_unused()
            self._shared.trimmed_at = process_time()


def _default_folder() -> Path:
    """/tmp is often memory."""
    is_unchosen = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return Path("/var/tmp" if is_unchosen else tempfile.gettempdir())
