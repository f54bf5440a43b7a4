"""Columns of points, which need only NumPy: as WKB, and on the sphere."""

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Mask
from flowgraph.core.expr import RowError
from flowgraph.core.types import BYTES
from flowgraph.spatial.coordinates import Degrees, is_on_earth, why_off_earth

EARTH_RADIUS = 6_371_008.8
_WKB = np.dtype([("order", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])


def refusal(reason: str, rows: Mask) -> RowError:
    """Marking a few rows at a time would cost a pass each. Unmarked, they are found by halving."""
    return RowError(reason, rows if 8 * np.count_nonzero(rows) > len(rows) else None)


def require_on_earth(lon: Degrees, lat: Degrees) -> None:
    for row in (~is_on_earth(lon, lat)).nonzero()[0]:
        raise refusal(why_off_earth(lon[row], lat[row]), (lon == lon[row]) & (lat == lat[row]))


def write_points(lon: Degrees, lat: Degrees) -> pa.Array:
    require_on_earth(lon, lat)
    points = np.empty(len(lon), _WKB)
    points["order"], points["kind"], points["x"], points["y"] = 1, 1, lon, lat
    bounds = np.arange(len(lon) + 1, dtype=np.int32) * _WKB.itemsize
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(points.view(np.uint8))]
    return pa.Array.from_buffers(BYTES, len(lon), buffers)


def read_points(column: pa.Array) -> tuple[Degrees, Degrees] | None:
    """The lon and lat, if every row is a point on Earth as `write_points` writes it."""
    if column.type != BYTES or column.null_count or not len(column):
        return None
    bounds = arrays.buffer(column, np.int32, extra=1)
    if (np.diff(bounds) != _WKB.itemsize).any():
        return None
    points = np.frombuffer(column.buffers()[2], _WKB, len(column), bounds[0])
    lon, lat = points["x"].copy(), points["y"].copy()
    plain = (points["order"] == 1) & (points["kind"] == 1) & is_on_earth(lon, lat)
    return (lon, lat) if plain.all() else None


def metres_between(ax: Degrees, ay: Degrees, bx: Degrees, by: Degrees) -> Degrees:
    north, east = np.sin(np.radians(by - ay) / 2), np.sin(np.radians(bx - ax) / 2)
    chord = north * north + np.cos(np.radians(ay)) * np.cos(np.radians(by)) * east * east
    metres: Degrees = 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(chord, 1.0)))
    return metres
