"""A GeoSet as a source: a finite table of its members. Importing this loads no geometry."""

import contextlib
import copy
import glob
import os
import re
import zipfile
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.lowlevel
import anyio.to_thread
import pyarrow as pa

from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.connector import Chunk, Position, Source, Terms
from flowgraph.core.errors import CheckpointError, PlanError, SchemaError, suggest
from flowgraph.core.names import distinct_names
from flowgraph.core.types import BYTES, TEXT, sql_name

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet
    from flowgraph.spatial.snapshot import Snapshot

MANIFEST = "flowgraph-geoset.json"
_ZIP_HEAD = 30
_SUFFIXES = {".geojson", ".geoparquet", ".shp", ".gpkg", ".fgb", ".topojson"}
_HEAD = 4096
# Where the keys are sorted, the collection's type comes last.
_GEOJSON = re.compile(rb'"FeatureCollection"|"features"\s*:\s*\[\s*\{\s*"(geometry|bbox)"')
_TOPOJSON = re.compile(rb'"type"\s*:\s*"Topology"|^\W*"arcs"\s*:\s*\[\s*\[\s*\[')


class GeoSource(Source):
    """Its columns are `id` (unless that is an attribute), the attributes, and `geometry` as WKB.

    A position is a count of members, and digests of the set as it was read and as it was loaded.
    """

    seekable = True
    is_only_followed = False
    """Whether all its queries follow the set itself, and so need none of the rows that it gave."""
    _reading: "Snapshot | None" = None
    _done = 0
    _digests: tuple[str, ...] = ()

    name = ""
    """That of the table, by which a checkpoint tells one set from another."""

    def __init__(self, geoset: "GeoSet") -> None:
        self.geoset = geoset
        now = geoset.snapshot()
        # An empty set cannot yet say what its ids will be, and text holds any.
        own_id = {} if now.id_column else {"id": now.ids.type if len(now.ids) else TEXT}
        self._attributes = list(now.attributes)
        # A file's own columns keep their names.
        *names, geometry = distinct_names([*now.attributes, *own_id, "geometry"])
        names = names[-1:] + names[:-1] if own_id else names
        types = [*own_id.values(), *(column.type for column in now.attributes.values())]
        self.schema = pa.schema([*zip(names, types, strict=True), (geometry, BYTES)])

    def seek(self, positions: Mapping[str, Position]) -> None:
        if "" not in positions:
            return
        (done, total, read, loaded), history = positions[""], self.geoset.history()
        self._reading, self._digests = history.start, (read, loaded)
        self._done = done if done < total else len(history.start.ids)
        # Calls of add, replace and remove never reach the queries that have read the set.
        if self.is_only_followed or (done == total and loaded == history.loaded_digest):
            return
        if read != history.digest(history.start):
            raise CheckpointError(
                "the regions are not those that were read before the checkpoint, and a query holds "
                "the old ones as a plain table. Put the old regions back, rename the source so "
                "that its queries start anew, or start with an empty folder."
            )

    def again(self) -> "GeoSource":
        other = copy.copy(self)
        other._done = 0
        return other

    async def open(self, terms: Terms) -> None:
        if terms.checkpointed and not self._digests:
            history, now = self.geoset.history(), self.geoset.snapshot()
            self._reading, self._digests = (
                now,
                await anyio.to_thread.run_sync(
                    lambda: (history.digest(now), history.loaded_digest)
                ),
            )

    def __deepcopy__(self, memo: object) -> "GeoSource":
        return self  # A copy of an operator follows the same set.

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        from flowgraph.spatial.shapes import slices

        now = self._reading = self.geoset.snapshot() if self._reading is None else self._reading
        done = self._done
        for part in slices(now.geometries[done:]) if now.present[done:].any() else ():
            yield self._chunk(now, slice(done + part.start, done + part.stop))
            await anyio.lowlevel.checkpoint()

    def rows(self, snapshot: "Snapshot", part: slice = slice(None)) -> Batch:
        """A row for each member number, with the columns that the set had at first."""
        import shapely

        given = [] if snapshot.id_column else [snapshot.ids]
        given += [snapshot.attributes[name] for name in self._attributes]
        columns = [_as_planned(each[part], self.schema.field(at)) for at, each in enumerate(given)]
        shapes = snapshot.geometries[part]
        geometry = Deferred(lambda: pa.array(shapely.to_wkb(shapes), BYTES))
        return Batch([*columns, geometry], len(shapes))

    def _chunk(self, snapshot: "Snapshot", part: slice) -> Chunk:
        present = snapshot.present[part]

        def locate(row: int) -> tuple[str, Any]:
            member = part.start + int(present.nonzero()[0][row])
            return f"member {snapshot.id_list[member]}", snapshot.attributes_of(member)

        batch = self.rows(snapshot, part).filter(present)
        stop, total = int(part.stop), len(snapshot.ids)
        positions = [[stop, total, *self._digests]] if self._digests else []
        return Chunk(batch, locate, progress=stop / total, positions=positions)


def _as_planned(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return column.cast(field.type)
    except pa.ArrowException:
        raise SchemaError(
            f"GeoSet: its {field.name} was {sql_name(field.type)} when the flow was defined, and "
            f"is now {sql_name(column.type)}. Give it that type from the start."
        ) from None


def open_geo(origin: object, options: Mapping[str, str]) -> Source | None:
    """The source for a geographic file, a GeoDataFrame or a GeoSet, and None for anything else."""
    if isinstance(origin, str | os.PathLike):
        path = Path(origin).expanduser()
        is_gpx = path.suffix.lower() == ".gpx" and "://" not in os.fspath(origin)
        if is_gpx and not options:
            return _open_pings(path)
        if not (is_gpx or _is_geographic(path)):
            return None
        known = ["id", "crs", "layer"]
    elif _is_a(origin, "GeoDataFrame"):
        known = ["id", "crs"]
    elif _is_a(origin, "GeoSet"):
        known = []
    else:
        return None
    from flowgraph.spatial.geoset import GeoSet

    for name in (name for name in options if name not in known):
        place = origin if isinstance(origin, str | os.PathLike) else f"a {type(origin).__name__}"
        raise PlanError(f"{place} has no option {name}. {suggest(name, known)}")
    if isinstance(origin, str | os.PathLike):
        return GeoSource(GeoSet.read(origin, **options))
    return GeoSource(origin if isinstance(origin, GeoSet) else GeoSet(origin, **options))


def _open_pings(pattern: Path) -> Source:
    from flowgraph.spatial.gpx import GpxSource

    paths = [pattern] if pattern.exists() else glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    if not paths:
        raise PlanError(f"{pattern}: there is no such file. Check the path.")
    return GpxSource(sorted(map(Path, paths)))


def _is_a(value: object, class_name: str) -> bool:
    return any(each.__name__ == class_name for each in type(value).__mro__)


def is_saved(path: Path) -> bool:
    """Whether `GeoSet.save` wrote this file, whatever it is called."""
    return path.suffix.lower() == ".geoset" or _head(path).startswith(MANIFEST.encode(), _ZIP_HEAD)


def is_topojson(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".topojson" or (suffix == ".json" and bool(_TOPOJSON.search(_head(path))))


def _head(path: Path) -> bytes:
    """Nothing for a pipe, which can be read only once, or for what is no file."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD)
    return b""


def _is_geographic(path: Path) -> bool:
    if is_saved(path):
        return True
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            return b"geo" in (pq.read_metadata(path).metadata or {})
        if suffix == ".json":
            return bool(_GEOJSON.search(_head(path))) or is_topojson(path)
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return any(name.lower().endswith(".shp") for name in archive.namelist())
    except (OSError, pa.ArrowException, zipfile.BadZipFile):
        return False  # A glob, or a fault for the ordinary reader to report.
    return suffix in _SUFFIXES
