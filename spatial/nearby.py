"""Which members of a set stand in some way to each geometry of a column."""

import threading
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices
from flowgraph.spatial.column import Geometries, distances, holds
from flowgraph.spatial.points import EARTH_RADIUS, metres_between, read_points
from flowgraph.spatial.predicates import TAKES_BORDER
from flowgraph.spatial.snapshot import Snapshot

_KINDS = shapely.GeometryType
_REGIONS = [_KINDS.MISSING, _KINDS.POLYGON, _KINDS.MULTIPOLYGON]

Metres = NDArray[np.float64]


class Nearby:
    """Points find their regions in the set's index. Other pairs are found by their boxes."""

    def __init__(self, snapshot: Snapshot, predicate: str) -> None:
        """The predicate holds of a member and a geometry, in that order."""
        self._snapshot, self._predicate = snapshot, predicate
        kinds = shapely.get_type_id(snapshot.geometries)
        self.locates = predicate in TAKES_BORDER and bool(np.isin(kinds, _REGIONS).all())
        self._are_points = bool(np.isin(kinds, [_KINDS.MISSING, _KINDS.POINT]).all())
        self._searching = threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def _members(self) -> Geometries:
        """Copies, since no two threads may use one prepared geometry."""
        shapes = shapely.force_2d(self._snapshot.geometries)
        shapely.prepare(shapes)
        return Geometries(shapes)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(_boxes(self._members.bounds, 0.0))

    def locate(self, column: pa.Array) -> tuple[Indices, Indices] | None:
        """The rows and members of the pairs, if the column has only points and the set regions."""
        if not self.locates or (points := read_points(column)) is None:
            return None
        rows, members = self._snapshot.locator.many(*points, TAKES_BORDER[self._predicate])
        return rows, members

    def search(
        self, shapes: Geometries, places: Indices, reach: Metres
    ) -> tuple[Indices, Indices, Metres | None]:
        """The same for any geometries. For dwithin, all pairs within `reach` and their metres."""
        with self._searching:
            return self._search(shapes, places, reach)

    def _search(
        self, shapes: Geometries, places: Indices, reach: Metres
    ) -> tuple[Indices, Indices, Metres | None]:
        rows, members = self._tree.query(_boxes(shapes.bounds[places], reach))
        order = np.lexsort([members, rows])
        rows, members = rows[order], members[order]
        if self._predicate != "dwithin":
            met = holds(self._predicate, self._members, members, shapes, places[rows])
            return rows[met], members[met], None
        if self._are_points and (shapely.get_type_id(shapes.shapes) <= _KINDS.POINT).all():
            ours, theirs = self._members.bounds[members, :2], shapes.bounds[places[rows], :2]
            return rows, members, metres_between(*ours.T, *theirs.T)
        return rows, members, distances(self._members, members, shapes, places[rows])


def _boxes(bounds: NDArray[np.float64], metres: Metres | float) -> NDArray[np.object_]:
    """Widened by a distance. One that would pass the antimeridian or a pole goes all round."""
    west, south, east, north = bounds.T
    rise = np.degrees(np.clip(metres, 0, 4 * EARTH_RADIUS) / EARTH_RADIUS) * 1.001 + 1e-9
    south, north = south - rise, north + rise
    run = rise / np.cos(np.radians(np.maximum(-south, north).clip(max=90)))
    all_round = (west - run <= -180) | (east + run >= 180)
    west, east = np.where(all_round, -180, west - run), np.where(all_round, 180, east + run)
    return np.asarray(shapely.box(west, south, east, north))
