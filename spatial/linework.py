"""Geometries as bare edges: curves, the borders of regions, and points as edges of no length."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.curves import simple_parts
from flowgraph.spatial.shapes import Shapes, border_edges

_AREAS = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON
_RUN = 16


class Edges(NamedTuple):
    """Whatever reaches the antimeridian is here on both sides of the map."""

    ends: Degrees
    """A row of lon, lat, lon, lat for each."""
    owners: Indices
    """They ascend."""

    def take(self, which: NDArray[Any]) -> "Edges":
        return Edges(self.ends[which], self.owners[which])

    def then(self, more: "Edges") -> "Edges":
        return Edges(np.vstack([self.ends, more.ends]), np.hstack([self.owners, more.owners]))


def edges_of(shapes: Shapes) -> Edges:
    """Each shape's edges, in its own order, under its position."""
    points, owners, begins = border_edges(shapes)
    ends = np.hstack([points.take(begins, 0), points.take(begins + 1, 0)])
    borders = Edges(ends, owners[begins].astype(np.int64))
    others = (~np.isin(shapely.get_type_id(shapes), _AREAS)).nonzero()[0]
    parts, whole = simple_parts(shapes[others])
    is_thin = shapely.get_dimensions(parts) < 2
    if not is_thin.any():
        return borders
    edges = borders.then(_thin_edges(parts[is_thin], others[whole[is_thin]]))
    return edges.take(edges.owners.argsort(kind="stable")) if len(ends) else edges


def _thin_edges(parts: Shapes, owners: Indices) -> Edges:
    xy, part = shapely.get_coordinates(parts, return_index=True)
    goes_on = np.diff(part, append=-1) == 0
    begins = (goes_on | (np.diff(part, prepend=-1) != 0)).nonzero()[0]
    ends = np.hstack([xy[begins], xy[begins + goes_on[begins]]])
    edges = _across_antimeridian(Edges(ends, owners[part[begins]]))
    # A shuttle, or a parked truck, repeats its edges.
    alike = first_alike(edges.owners, *edges.ends.T)
    return edges.take(alike == np.arange(len(alike)))


def _across_antimeridian(edges: Edges) -> Edges:
    start, stop = edges.ends[:, 0], edges.ends[:, 2]
    laps = np.sign(start - stop) * (abs(stop - start) > 180)
    far = stop + 360 * laps
    turns = (np.minimum(start, far) <= -180) * 1.0 - (np.maximum(start, far) >= 180)
    if not turns.any():
        return edges
    source = np.arange(len(turns)).repeat(1 + (turns != 0))
    copies, turns = edges.take(source), turns[source] * (np.diff(source, prepend=-1) == 0)
    copies.ends[:, 0] += 360 * turns
    copies.ends[:, 2] += 360 * (turns + laps[source])
    return copies


def first_alike(*columns: NDArray[Any]) -> Indices:
    """For each row of some 64-bit columns, the first row that has the same bits."""
    rows = np.column_stack([column.view(np.int64) for column in columns])
    keys = pa.Array.from_buffers(pa.binary(8 * len(columns)), len(rows), [None, pa.py_buffer(rows)])
    numbers: Indices = keys.dictionary_encode().indices.to_numpy()
    return np.diff(np.maximum.accumulate(numbers), prepend=-1).nonzero()[0].take(numbers)


class Linework:
    """Edges, and a tree of the boxes of short runs of them."""

    def __init__(self, shapes: Shapes) -> None:
        self.edges = edges_of(shapes)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(run_boxes(self.edges.ends, _RUN))

    def near(self, other: Edges) -> Edges:
        """Those that may meet any of the other edges."""
        wanted = np.zeros(len(self._tree), np.bool_)
        boxes = run_boxes(other.ends, _RUN)
        for start in range(0, len(boxes), 64):  # Large boxes may each meet most of the tree.
            wanted[self._tree.query(boxes[start : start + 64])[1]] = True
        which = (_RUN * wanted.nonzero()[0][:, None] + np.arange(_RUN)).ravel()
        return self.edges.take(which[which < len(self.edges.owners)])


def run_boxes(ends: Degrees, run: int) -> Shapes:
    """For each run of so many edges, a line with the same box."""
    points, starts = ends.reshape(-1, 2), np.arange(0, 2 * len(ends), 2 * run)
    corners = [extreme.reduceat(points, starts) for extreme in (np.minimum, np.maximum)]
    return np.asarray(shapely.linestrings(np.stack(corners, axis=1)))
