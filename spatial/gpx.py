"""GPX files, as members of a set or as pings.

gpxpy reads them, since GDAL takes a coordinate that is no number for 0, and drops a point that
lacks one.
"""

import zlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import anyio.lowlevel
import anyio.to_thread
import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Position, Source, Terms, chunk_of
from flowgraph.core.errors import CheckpointError, PlanError, suggest
from flowgraph.core.names import distinct_names
from flowgraph.core.types import FLOAT, INTEGER, TEXT, TIMESTAMP
from flowgraph.spatial.coordinates import import_extra, is_on_earth, why_off_earth
from flowgraph.spatial.shapes import Shapes

_LAYERS = ("tracks", "routes", "waypoints")


def _parse(path: Path) -> Any:
    gpxpy = import_extra("gpxpy", f"Reading {path.name}")
    try:
        # As text, in whichever encoding the file declares.
        gpx = gpxpy.parse(ElementTree.canonicalize(from_file=path, strip_text=True))
    except (OSError, ElementTree.ParseError, ValueError, gpxpy.gpx.GPXException) as error:
        raise PlanError(f"{path}: {error}. Mend the file, or export it again.") from error
    if not (gpx.version or gpx.tracks or gpx.routes or gpx.waypoints):
        raise PlanError(f"{path}: this is XML, but not GPX. Export it as GPX.")
    return gpx


def has_times(path: Path) -> bool:
    """Whether it has a recorded track. A planned one has no times."""
    return any(point.time for point in _parse(path).walk(only_points=True))


def read_shapes(path: Path, layer: str | None) -> tuple[pa.Table, Shapes]:
    """Its tracks, routes and waypoints, or only one of these."""
    if layer not in (None, *_LAYERS):
        raise PlanError(f"{path}: it has no layer {layer}. {suggest(str(layer), _LAYERS)}")
    gpx = _parse(path)
    items = [
        (kind, item) for kind in _LAYERS if layer in (None, kind) for item in getattr(gpx, kind)
    ]
    columns = {
        "name": pa.array([item.name for _, item in items], TEXT),
        "kind": pa.array([kind.removesuffix("s") for kind, _ in items], TEXT),
        "description": pa.array([item.description for _, item in items], TEXT),
    }
    return pa.table(columns), np.fromiter((_shape(*each) for each in items), object)


def _shape(kind: str, item: Any) -> shapely.Geometry:
    pieces = item.segments if kind == "tracks" else [item]
    runs = [[item]] if kind == "waypoints" else [piece.points for piece in pieces]
    places = [[(point.longitude, point.latitude) for point in run] for run in runs if run]
    parts = [shapely.LineString(xy) if len(set(xy)) > 1 else shapely.Point(xy[0]) for xy in places]
    if len(parts) == 1:
        return parts[0]
    are_lines = all(isinstance(part, shapely.LineString) for part in parts)
    return shapely.MultiLineString(parts) if are_lines else shapely.GeometryCollection(parts)


class GpxSource(Source):
    """A row for each point of each track. A track with no name has its file's."""

    schema = pa.schema(
        {
            "track": TEXT,
            "time": TIMESTAMP,
            "lon": FLOAT,
            "lat": FLOAT,
            "ele": FLOAT,
            "segment": INTEGER,
        }
    )

    seekable = True

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._start = paths, 0
        self._checksums: list[int] | None = None

    def seek(self, positions: Mapping[str, Position]) -> None:
        self._start, self._checksums = positions.get("", (0, None))
        if self._checksums not in (None, self._survey()):
            raise CheckpointError(
                f"{self._paths[0]}: the source's GPX files have changed, so the flow cannot carry "
                "on from its checkpoint. Put them back, or start again with a new checkpoint."
            )

    async def open(self, terms: Terms) -> None:
        if terms.checkpointed and self._checksums is None:
            self._checksums = await anyio.to_thread.run_sync(self._survey)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        names, count = list[str](), 0
        for path in self._paths:
            for chunk in await anyio.to_thread.run_sync(self._chunks, path, names):
                count += chunk.batch.size + len(chunk.rejected)
                if count > self._start:  # The same files are always cut at the same points.
                    positions = [[count, self._checksums]] if self._checksums else []
                    yield replace(chunk, positions=positions)
                await anyio.lowlevel.checkpoint()

    def _survey(self) -> list[int]:
        return [zlib.crc32(path.read_bytes()) for path in self._paths]

    def _chunks(self, path: Path, names: list[str]) -> list[Chunk]:
        """`names` are those of the earlier files' tracks, and gets this one's."""
        gpx = _parse(path)
        if not gpx.tracks and (gpx.routes or gpx.waypoints):
            raise PlanError(f"{path}: it has no tracks. Read layer=routes or layer=waypoints.")
        first = len(names)
        names[:] = distinct_names([*names, *(track.name or path.stem for track in gpx.tracks)])
        rows = [
            (name, _utc(point.time), point.longitude, point.latitude, point.elevation, number)
            for name, track in zip(names[first:], gpx.tracks, strict=True)
            for number, segment in enumerate(track.segments)
            for point in segment.points
        ]
        starts = range(0, len(rows), BATCH_ROWS)
        return [self._chunk(path, start, rows[start : start + BATCH_ROWS]) for start in starts]

    def _chunk(self, path: Path, start: int, rows: Sequence[tuple[Any, ...]]) -> Chunk:
        def locate(row: int) -> tuple[str, Any]:
            content = dict(zip(self.schema.names, rows[row], strict=True))
            return f"{path}, track point {start + row + 1}", content

        columns = list(map(pa.array, zip(*rows, strict=True), self.schema.types))
        lon, lat = columns[2].to_numpy(), columns[3].to_numpy()
        good = is_on_earth(lon, lat)
        bad = {row: why_off_earth(lon[row], lat[row]) for row in (~good).nonzero()[0].tolist()}
        return chunk_of(Batch.of(columns).filter(good), bad, locate)


def _utc(time: Any) -> Any:
    return time.astimezone(UTC).replace(tzinfo=None) if time and time.tzinfo else time
