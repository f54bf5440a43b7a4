"""A GeoSet as a source: a finite table of its members. Importing this loads no geometry."""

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

_SUFFIXES = {".geojson", ".geoparquet", ".shp", ".gpkg", ".fgb"}
_JSON_HEAD = 4096
# Where the keys are sorted, the collection's type comes last.
_GEOJSON = re.compile(rb'"FeatureCollection"|"features"\s*:\s*\[\s*\{\s*"(geometry|bbox)"')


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


def open_geo(origin: object, options: Mapping[str, str]) -> GeoSource | None:
    """The source for a geographic file, a GeoDataFrame or a GeoSet, and None for anything else."""
    if isinstance(origin, str | os.PathLike):
        if not _is_geographic(Path(origin).expanduser()):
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


def _is_a(value: object, class_name: str) -> bool:
    return any(each.__name__ == class_name for each in type(value).__mro__)


def _is_geographic(path: Path) -> bool:
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            return b"geo" in (pq.read_metadata(path).metadata or {})
        if suffix == ".json":
            with path.open("rb") as file:
                return bool(_GEOJSON.search(file.read(_JSON_HEAD)))
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return any(name.lower().endswith(".shp") for name in archive.namelist())
    except (OSError, pa.ArrowException, zipfile.BadZipFile):
        return False  # A glob, or a fault for the ordinary reader to report.
    return suffix in _SUFFIXES
