"""A GeoSet in a file, with its index. docs/geometry.md describes the format."""

import contextlib
import functools
import json
import os
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from flowgraph.core.errors import PlanError
from flowgraph.spatial.formats import from_wkb
from flowgraph.spatial.members import Members
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.source import MANIFEST

if TYPE_CHECKING:
    from flowgraph.spatial.index import CellIndex

FORMAT = 1
INDEX_FORMAT = 1
"""Raise it when the index's layout changes. Older files then still open, and are indexed anew."""

_NO_MORE, _ROOT_SHIFT = 2**32 - 1, 28
_NUMBERS = ("depth", "size", "patch_shift", "patched")
_ARRAYS = {"frame": "i8", "grid": "u4", "tiles": "u4", "patches": "i8", "covers": "u4"}
_ARRAYS |= {"starts": "u4", "edges": "u4", "points": "f8", "owners": "u4", "cells": "i8"}
_ARRAYS |= {"begins": "?"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, pa.ArrowException, shapely.errors.ShapelyError, OSError)
_NONSENSE = (LookupError, ValueError, TypeError, EOFError, RuntimeError)


def save(snapshot: Snapshot, path: Path) -> None:
    if not snapshot.present.all():  # Nothing of a removed member is written.
        snapshot = Snapshot(snapshot.compacted())
    index = snapshot.index
    about = {"format": INDEX_FORMAT} | {name: getattr(index, name) for name in _NUMBERS}
    manifest = {"format": FORMAT, "id_column": snapshot.id_column, "index": about}
    faults = pa.array(map(snapshot.repaired.get, snapshot.id_list), pa.string())
    shapes = pa.array(shapely.to_wkb(snapshot.geometries), pa.large_binary())
    columns = [snapshot.ids, shapes, faults, *snapshot.attributes.values()]
    table = pa.table(columns, ["id", "geometry", "repaired", *snapshot.attributes])
    arrays = index.layout._asdict() | {"cells": index.cells, "begins": index.begins}
    try:
        with _replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest))
            entry = functools.partial(archive.open, mode="w", force_zip64=True)
            with entry("members.arrow") as file, pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            for name in _ARRAYS:
                with entry(f"index/{name}.npy") as file:
                    np.save(file, arrays[name], allow_pickle=False)
    except OSError as error:
        raise PlanError(f"{path}: it cannot be written ({error.strerror}).") from error


def to_bytes(snapshot: Snapshot) -> bytes:
    """For another process."""
    with tempfile.TemporaryDirectory() as folder:
        save(snapshot, path := Path(folder, "set"))
        return path.read_bytes()


def from_bytes(content: bytes) -> Snapshot:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "set")).write_bytes(content)
        return load(path)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Snapshot:
    if not path.is_file():
        raise PlanError(f"{path}: there is no such file. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] > FORMAT:
                raise PlanError(
                    f"{path}: it is in format {manifest['format']}, and this flowgraph reads up to "
                    f"format {FORMAT}. Upgrade flowgraph."
                )
            members = _members(archive.read("members.arrow"), manifest["id_column"])
            if manifest["index"]["format"] != INDEX_FORMAT:
                return Snapshot(members)
            numbers = {name: int(manifest["index"][name]) for name in _NUMBERS}
            arrays = {name: _array(archive, name) for name in _ARRAYS}
            if not (numbers["size"] <= len(members.ids) and _is_sound(arrays, numbers)):
                raise ValueError("the parts of its index do not fit together")
    except PlanError:
        raise
    except (*_DAMAGE, *_NONSENSE) as error:
        raise PlanError(
            f"{path}: it is damaged, or is not a saved GeoSet ({error}). "
            "Save the set again or, for another format, use GeoSet.read."
        ) from error
    return Snapshot(members, functools.cache(lambda: _index(arrays, numbers)))


def _members(content: bytes, id_column: str | None) -> Members:
    table = pa.ipc.open_stream(content).read_all()
    table.validate(full=True)
    ids, _, faults, *columns = (column.combine_chunks() for column in table.columns)
    named = ids.filter(faults.is_valid()).to_pylist()
    repaired = dict(zip(named, faults.drop_null().to_pylist(), strict=True))
    attributes = dict(zip(table.column_names[3:], columns, strict=True))
    return Members(ids, id_column, attributes, from_wkb(table[1]), repaired)


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"index/{name}.npy") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # Only at its end is an entry's checksum compared.
            raise ValueError(f"{name} is too long")
    return array.astype(_ARRAYS[name], order="C", casting="equiv", copy=False)


def _is_sound(parts: dict[str, NDArray[Any]], numbers: dict[str, int]) -> bool:
    """Kernels check no bounds, so this does. A checksum is no guard against an edited file."""
    frame, grid, tiles, patches, covers, starts, edges, points, owners, cells, begins = (
        parts[name] for name in _ARRAYS
    )
    depth, size, patch_shift, _ = (numbers[name] for name in _NUMBERS)
    children, cell, cover, shift = np.ascontiguousarray(tiles.T)
    parents, ends = children.nonzero()[0], (covers == _NO_MORE).nonzero()[0]
    sizes, lists = np.diff(starts.astype(np.int64)), np.ascontiguousarray(patches[:, 3])
    return bool(
        [each.ndim for each in (grid, tiles, patches, points)] == [2] * 4
        and all(each.ndim == 1 for each in (covers, starts, edges, owners, cells, begins))
        and (frame.shape, patches.shape[1], points.shape[1]) == ((3,), 4, 2)
        and len(points) == len(owners) == len(begins)
        and 3 <= patch_shift <= frame[0] <= shift[0] == _ROOT_SHIFT == shift.max()
        and shift[grid.ravel()].min() >= frame[0]
        and grid.max() < len(patches) <= len(tiles)
        and all(
            (shift[children[parents] + np.int64(n)] + 1 == shift[parents]).all() for n in range(4)
        )
        and cell.max() < len(cells) == len(sizes)
        and (sizes.min(), starts[-1]) == (0, len(edges))
        and max(cover.max(), lists.view(np.uint32).max()) < len(covers)
        and (ends[0], ends[-1]) == (0, len(covers) - 1)
        and np.diff(ends).max(initial=0) + sizes.max() == depth
        and (np.delete(covers, ends) < size).all()
        and (owners < size).all()
        and (edges < len(points) - 1).all()
        and not begins[-1:].any()
        and (abs(points) < 1024).all()
    )


def _index(arrays: dict[str, NDArray[Any]], numbers: dict[str, int]) -> "CellIndex":
    from flowgraph.spatial.index import CellIndex
    from flowgraph.spatial.tiles import Layout

    layout = Layout(*(arrays[name] for name in Layout._fields))
    return CellIndex(layout, arrays["cells"], arrays["begins"], **numbers)
