"""The one file that a checkpoint writes: new blobs, then a manifest of all that it needs."""

import itertools
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypeAlias

import msgspec
import numpy as np
import xxhash

from flowgraph.checkpoint import names
from flowgraph.checkpoint.folder import Folder
from flowgraph.checkpoint.pieces import Raw, merge_from
from flowgraph.checkpoint.tree import Content

MAX_SMALL_FILES = 32
SMALL_FILE = 8 << 20
SPARE_BYTES = 1 << 20
"""Dead bytes that are not worth the trouble of freeing."""

_FOOTER = struct.Struct("<QQ")


class Damage(Exception):
    """A file is not as it was written."""

    def __init__(self, stamp: str, how: str) -> None:
        super().__init__(f"{names.data_file(stamp)} {how}")


class Place(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    file: str
    offset: int
    size: int
    checksum: int
    is_parked: bool = False
    """Whether it is a batch that lay on disk, and goes back there."""


Parts: TypeAlias = dict[str, dict[int, Place]]
"""Where each blob of each part is."""


class _Manifest(msgspec.Struct):
    id: str
    stamp: str
    parts: Parts


def places(parts: Parts) -> Iterator[Place]:
    return (place for blobs in parts.values() for place in blobs.values())


def live_bytes(parts: Parts) -> Counter[str]:
    """How much of each file is in use."""
    live = Counter[str]()
    for place in places(parts):
        live[place.file] += place.size
    return live


def worth_emptying(live: Counter[str], sizes: dict[str, int]) -> set[str]:
    """The files whose blobs should move to the next one: mostly dead ones, and small ones."""
    chosen = set()
    if sum(sizes[file] for file in live) > 2 * live.total() + SPARE_BYTES:
        chosen = {file for file, used in live.items() if 2 * used < sizes[file]}
    small = [file for file, used in live.most_common() if used < SMALL_FILE and file not in chosen]
    if len(small) >= MAX_SMALL_FILES:
        chosen.update(small[merge_from([live[file] for file in small]) :])
    return chosen


class Writer:
    def __init__(self, folder: Folder, file: BinaryIO, stamp: str) -> None:
        self._folder, self._file, self._stamp = folder, file, stamp
        self.size = 0

    def add(self, content: Content, is_parked: bool = False) -> Place:
        start, checksum = self.size, xxhash.xxh3_64()
        for buffer in content:
            view = memoryview(buffer).cast("B")
            checksum.update(view)
            self._folder.write(self._file, view)
            self.size += len(view)
        return Place(self._stamp, start, self.size - start, checksum.intdigest(), is_parked)

    def finish(self, id: str, parts: Parts) -> None:
        manifest = self.add([msgspec.msgpack.encode(_Manifest(id, self._stamp, parts))])
        self.add([_FOOTER.pack(manifest.size, manifest.checksum)])
        self._folder.sync_file(self._file)


def read_manifest(folder: Folder, sizes: dict[str, int], id: str, stamp: str) -> Parts:
    if stamp not in sizes:
        raise Damage(stamp, "is missing")
    if (end := sizes[stamp] - _FOOTER.size) < 0:
        raise Damage(stamp, "is cut short")
    with folder.open(names.data_file(stamp)) as file:
        file.seek(end)
        size, checksum = _FOOTER.unpack(file.read())
    if size > end:
        raise Damage(stamp, "is cut short or altered")
    [(_, blob)] = read_blobs(folder, [Place(stamp, end - size, size, checksum)])
    manifest = msgspec.msgpack.decode(blob.data, type=_Manifest)
    if (manifest.id, manifest.stamp) != (id, stamp):
        raise Damage(stamp, "belongs to another checkpoint")
    require(places(manifest.parts), sizes)
    return manifest.parts


def require(wanted: Iterable[Place], sizes: dict[str, int]) -> None:
    for place in wanted:
        if place.offset + place.size > sizes.get(place.file, -1):
            raise Damage(place.file, "is cut short" if place.file in sizes else "is missing")


def read_blobs(folder: Folder, wanted: Iterable[Place]) -> Iterator[tuple[Place, Raw]]:
    """Each blob in memory of its own, checked. A file is opened once, and read forwards."""
    ordered = sorted(wanted, key=lambda place: (place.file, place.offset))
    for stamp, group in itertools.groupby(ordered, lambda place: place.file):
        with folder.open(names.data_file(stamp)) as file:
            for place in group:
                blob = np.empty(place.size, np.uint8)
                file.seek(place.offset)
                file.readinto(blob.data)
                if xxhash.xxh3_64_intdigest(blob.data) != place.checksum:
                    raise Damage(stamp, "fails its checksum")
                yield place, blob
