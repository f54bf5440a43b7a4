"""Between one part's tree and its numbered blobs: one for the tree, others for large leaves."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from flowgraph.checkpoint.pieces import PIECE, Layers, Raw
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Blob, Parked, deserialized, is_weighted, serialized
from flowgraph.core.saved import Saved

SMALL = 2048
"""An array of up to this many bytes is written whole, inside the tree."""

_SMALL_ARRAY, _ARRAY, _BATCH = 1, 2, 3
_BYTES = "bytes"
_PLAIN = {type(None), bool, int, float, str}
_Path: TypeAlias = tuple[str | int, ...]

Content: TypeAlias = Iterable[Any]
"""The buffers that make up a blob. They may be made only as they are asked for."""


class Memory:
    """What a part's stored blobs hold, so that the next checkpoint writes only what differs."""

    def __init__(self) -> None:
        self.arrays: dict[_Path, Layers] = {}
        self.batches: dict[Batch, int] = {}


class Capture:
    """A tree as it is now. It uses up `before`, which no longer describes what is stored."""

    def __init__(self, saved: Saved, before: Memory, first_blob: int) -> None:
        self.memory = Memory()
        self.fresh: dict[int, Content] = {}
        self.reused: set[int] = set()
        self.parked: set[int] = set()
        self._before, self._next = before, first_blob
        tree = msgpack.encode(self._node(saved, ()))
        self.fresh[self._next] = [tree]
        del self._before

    def _node(self, node: Saved, path: _Path) -> Any:
        if isinstance(node, dict) and _PLAIN.issuperset(map(type, node)):
            return {
                key: each if type(each) in _PLAIN else self._node(each, (*path, key))
                for key, each in node.items()
            }
        if isinstance(node, list | tuple):
            return [
                each if type(each) in _PLAIN else self._node(each, (*path, index))
                for index, each in enumerate(node)
            ]
        if isinstance(node, np.ndarray) and node.dtype.kind in "biufcmM":
            if node.nbytes <= SMALL:
                return _extension(_SMALL_ARRAY, node.dtype.str, node.shape, node.tobytes())
            return self._array(node, node.dtype.str, path)
        if isinstance(node, Batch):
            return self._batch(node)
        if isinstance(node, bytes):
            large = len(node) > SMALL
            return self._array(np.frombuffer(node, np.uint8), _BYTES, path) if large else node
        if isinstance(node, np.generic) and node.dtype.kind in "biuf":
            return node.item()
        if type(node) in _PLAIN:
            return node
        raise TypeError(f"the {type(node).__name__} at {list(path)} is not plain data")

    def _array(self, array: NDArray[Any], dtype: str, path: _Path) -> msgpack.Ext:
        data = _raw(np.ascontiguousarray(array))
        layers = self.memory.arrays[path] = self._before.arrays.get(path) or Layers()
        if layer := layers.capture(data, self._next):
            self._add(layer)
        self.reused.update(blob for blob in layers.blobs if blob not in self.fresh)
        tail = data[len(data) // PIECE * PIECE :].tobytes()
        return _extension(_ARRAY, dtype, array.shape, tail, layers.blobs, path)

    def _batch(self, batch: Batch) -> msgpack.Ext:
        known = self.memory.batches
        if batch in self._before.batches:
            known[batch] = self._before.batches[batch]
            self.reused.add(known[batch])
        elif batch not in known:
            known[batch] = self._add(_serialized(batch))
            self.parked.update([known[batch]] * isinstance(batch, Parked))
        return _extension(_BATCH, known[batch], int(batch.size), is_weighted(batch))

    def _add(self, content: Content) -> int:
        self.fresh[self._next] = content
        self._next += 1
        return self._next - 1


def rebuild(blobs: dict[int, Any]) -> tuple[Saved, Memory]:
    memory, batches = Memory(), dict[int, Batch]()

    def leaf(code: int, payload: memoryview) -> Any:
        fields = msgpack.decode(payload)
        if code == _BATCH:
            blob, size, weighted = fields
            if blob not in batches:
                batches[blob] = _deserialized(blobs[blob], size, weighted)
                memory.batches[batches[blob]] = blob
            return batches[blob]
        dtype, shape, tail, *stored = fields
        array = np.empty(shape, np.uint8 if dtype == _BYTES else dtype)
        data = _raw(array)
        data[len(data) - len(tail) :] = np.frombuffer(tail, np.uint8)
        if code == _ARRAY:
            numbers, path = stored
            layers = memory.arrays[tuple(path)] = Layers()
            layers.restore(data, {blob: blobs.pop(blob) for blob in numbers})
        return array.tobytes() if dtype == _BYTES else array

    return msgpack.decode(blobs[max(blobs)].data, ext_hook=leaf), memory


def _extension(code: int, *fields: object) -> msgpack.Ext:
    return msgpack.Ext(code, msgpack.encode(fields))


def _raw(array: NDArray[Any]) -> Raw:
    return array.reshape(-1).view(np.uint8)


def _serialized(batch: Batch) -> Iterator[Any]:
    yield batch.blob.read() if isinstance(batch, Parked) else serialized(batch)


def _deserialized(blob: Raw | Blob, size: int, weighted: bool) -> Batch:
    if isinstance(blob, Blob):
        return Parked(blob, deserialized(blob.read(), size, weighted))
    return deserialized(blob, size, weighted)
