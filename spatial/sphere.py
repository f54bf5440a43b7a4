"""Lengths of shapes, and distances between them, on the sphere."""

import math
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices
from flowgraph.core.kernel import FloatGrid, Ints, inline, kernel
from flowgraph.spatial.curves import simple_parts
from flowgraph.spatial.points import EARTH_RADIUS
from flowgraph.spatial.shapes import Shapes

_LONGEST = 0.02
"""A piece of so many degrees that is straight on the map is within 10 cm of a great circle."""


class Strokes(NamedTuple):
    """The points, lines and rings of shapes, in short pieces."""

    pieces: FloatGrid
    """Where each begins, as a unit vector, and the step to its end. The last of a line has none."""
    starts: Indices
    """The first piece of each shape."""

    @classmethod
    def of(cls, shapes: Shapes) -> Self:
        parts, owners = simple_parts(shapes)
        is_polygon = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
        rings, wholes = shapely.get_rings(parts, return_index=True)
        owners = np.concatenate([owners[~is_polygon], owners[wholes]])
        order = owners.argsort(kind="stable")
        lines = np.concatenate([parts[~is_polygon], rings])[order]
        long = shapely.length(lines) > _LONGEST
        lines[long] = shapely.segmentize(lines[long], _LONGEST)
        corners, line_of = shapely.get_coordinates(lines, return_index=True)
        lon, lat = np.radians(corners).T
        units = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        steps = np.zeros_like(units)
        steps[:-1] = np.diff(units, axis=0) * (line_of[1:] == line_of[:-1])[:, None]
        starts = owners[order][line_of].searchsorted(np.arange(len(shapes) + 1))
        return cls(np.hstack([units, steps]), starts)

    def lengths(self) -> NDArray[np.float64]:
        owners = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        metres = _arcs(np.linalg.norm(self.pieces[:, 3:], axis=1))
        return np.bincount(owners, metres, len(self.starts) - 1).astype(np.float64)

    def distances(self, ours: Indices, other: Self, theirs: Indices) -> NDArray[np.float64]:
        """Between pairs of shapes that do not meet."""
        a, b = (self.pieces, self.starts, ours), (other.pieces, other.starts, theirs)
        chords = np.fmin(_nearest(*a, *b), _nearest(*b, *a))
        return np.where(chords < math.inf, _arcs(chords), math.nan)


def _arcs(chords: NDArray[np.float64]) -> NDArray[np.float64]:
    arcs: NDArray[np.float64] = 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / 2, 1))
    return arcs


@inline
def _squared_chord(x: float, y: float, z: float, pieces: FloatGrid, piece: int) -> float:
    ax, ay, az = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
    dx, dy, dz = pieces[piece, 3], pieces[piece, 4], pieces[piece, 5]
    along = (x - ax) * dx + (y - ay) * dy + (z - az) * dz
    if along > 0:
        share = min(along / (dx * dx + dy * dy + dz * dz), 1.0)
        ax, ay, az = ax + share * dx, ay + share * dy, az + share * dz
        scale = 1 / math.sqrt(ax * ax + ay * ay + az * az)
        ax, ay, az = ax * scale, ay * scale, az * scale
    return float((x - ax) ** 2 + (y - ay) ** 2 + (z - az) ** 2)


@kernel
def _nearest(
    corners: FloatGrid, firsts: Ints, ours: Ints, pieces: FloatGrid, starts: Ints, theirs: Ints
) -> NDArray[np.float64]:
    """For each pair, the shortest chord from a corner of our shape to a piece of theirs."""
    chords = np.empty(len(ours))
    for pair in range(len(ours)):
        least = math.inf
        for corner in range(firsts[ours[pair]], firsts[ours[pair] + 1]):
            x, y, z = corners[corner, 0], corners[corner, 1], corners[corner, 2]
            for piece in range(starts[theirs[pair]], starts[theirs[pair] + 1]):
                least = min(least, _squared_chord(x, y, z, pieces, piece))
        chords[pair] = math.sqrt(least)
    return chords
