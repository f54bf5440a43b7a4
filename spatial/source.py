"""A GeoSet as a source: a finite table of its members. Importing this loads no geometry."""

import contextlib
import glob
import os
import re
import zipfile
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.lowlevel
import pyarrow as pa

from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.connector import Chunk, Source
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.types import BYTES
from flowgraph.spatial.names import distinct_names

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet

MANIFEST = "flowgraph-geoset.json"
_ZIP_HEAD = 30
_SUFFIXES = {".geojson", ".geoparquet", ".shp", ".gpkg", ".fgb", ".topojson"}
_HEAD = 4096
# Where the keys are sorted, the collection's type comes last.
_GEOJSON = re.compile(rb'"FeatureCollection"|"features"\s*:\s*\[\s*\{\s*"(geometry|bbox)"')
_TOPOJSON = re.compile(rb'"type"\s*:\s*"Topology"|^\W*"arcs"\s*:\s*\[\s*\[\s*\[')


class GeoSource(Source):
    """Its columns are `id` (unless that is an attribute), the attributes, and `geometry` as WKB."""

    def __init__(self, geoset: "GeoSet") -> None:
        self.geoset = geoset
        own_id = [] if geoset.id_column else [("id", geoset.ids)]
        named = [*own_id, *geoset.attributes.items()]
        # A file's own columns keep their names.
        *names, geometry = distinct_names([*geoset.attributes, *dict(own_id), "geometry"])
        names = names[-1:] + names[:-1] if own_id else names
        self._columns = [column for _, column in named]
        types = [column.type for column in self._columns]
        self.schema = pa.schema([*zip(names, types, strict=True), (geometry, BYTES)])

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        from flowgraph.spatial.shapes import slices

        for part in slices(self.geoset.geometries) if len(self.geoset) else ():
            yield self._chunk(part)
            await anyio.lowlevel.checkpoint()

    def _chunk(self, part: slice) -> Chunk:
        import shapely

        def locate(row: int) -> tuple[str, Any]:
            member = part.start + row
            content = {name: each[member].as_py() for name, each in self.geoset.attributes.items()}
            return f"member {self.geoset.ids[member].as_py()}", content

        shapes = self.geoset.geometries[part]
        geometry = Deferred(lambda: pa.array(shapely.to_wkb(shapes), BYTES))
        batch = Batch([*(column[part] for column in self._columns), geometry], len(shapes))
        return Chunk(batch, locate, progress=part.stop / len(self.geoset))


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
