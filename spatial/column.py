"""A column of geometries, and how they stand to those of another, row by row."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.geometry import parse_geometry
from flowgraph.core.types import BYTES
from flowgraph.spatial.coordinates import why_off_earth
from flowgraph.spatial.laps import all_laps, relate_round_the_world, the_short_way
from flowgraph.spatial.points import read_points, refusal
from flowgraph.spatial.predicates import CONVERSE
from flowgraph.spatial.shapes import Shapes, is_region, reaches_antimeridian, repair

_LIMITS = np.array([360, 90]) + 1e-6  # Those of a GeoSet.


class Geometries:
    """Distinct shapes, which rows name by their places. A NULL is None."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self._around = np.full(len(shapes), None, object)

    @classmethod
    def read(cls, column: pa.Array) -> tuple[Self, Indices]:
        """The shapes of a column, and each row's place among them. Raises RowError."""
        if (points := read_points(column)) is not None:
            return cls(shapely.points(*points)), np.arange(len(column))
        encoded = column.dictionary_encode("encode")
        places = arrays.buffer(encoded.indices, np.int32).astype(np.int64)
        values = encoded.dictionary.to_numpy(zero_copy_only=False)
        shapes = np.full(len(values), None, object)
        with np.errstate(invalid="ignore"):
            if column.type == BYTES:
                shapes = shapely.from_wkb(values, on_invalid="ignore")
            for place in shapely.is_missing(shapes).nonzero()[0]:
                try:
                    shapes[place] = None if values[place] is None else parse_geometry(values[place])
                except ValueError as error:
                    raise refusal(str(error), places == place) from None
        corners, owners = shapely.get_coordinates(shapes, return_index=True)
        for corner in (~(np.abs(corners) <= _LIMITS).all(axis=1)).nonzero()[0]:
            raise refusal(why_off_earth(*corners[corner]), places == owners[corner])
        return cls(shapes), places

    @classmethod
    def read_valid(cls, column: pa.Array) -> tuple[Self, Indices]:
        """As `read`, with invalid regions repaired as in a GeoSet."""
        read, places = cls.read(column)
        for place in (is_region(read.shapes) & ~shapely.is_valid(read.shapes)).nonzero()[0]:
            shape, wraps = read.shapes[place], read.wraps[place]
            if (mended := the_short_way(shape) if wraps else repair(shape)).is_empty:
                fault = shapely.is_valid_reason(shape)
                reason = f"the region is invalid ({fault}) and cannot be repaired. Draw it again."
                raise refusal(reason, places == place)
            read.shapes[place] = shape if wraps else mended
        return read, places

    @cached_property
    def wraps(self) -> Mask:
        return reaches_antimeridian(self.shapes)

    @cached_property
    def flat(self) -> Shapes:
        """With each long step taken the short way, past 180 degrees if need be."""
        shapes = self.shapes.copy()
        for place in self.wraps.nonzero()[0]:
            shapes[place] = the_short_way(shapes[place])
        return shapes

    def around(self, places: Indices) -> Shapes:
        """Each with its copies to the east and to the west. An empty one is None."""
        for place in np.unique(places[shapely.is_missing(self._around[places])]):
            if shapely.get_num_coordinates(shape := self.shapes[place]):
                self._around[place] = all_laps(shape)
                shapely.prepare(self._around[place])
        return self._around[places]

    @cached_property
    def bounds(self) -> NDArray[np.float64]:
        return np.asarray(shapely.bounds(self.flat))

    @cached_property
    def strokes(self) -> Any:
        from flowgraph.spatial.sphere import Strokes

        return Strokes.of(self.flat)


def holds(predicate: str, a: Geometries, ours: Indices, b: Geometries, theirs: Indices) -> Mask:
    """A predicate of shapely's, for pairs of shapes given by their places."""
    turned = predicate in ("within", "covered_by")
    if turned or (CONVERSE[predicate] == predicate and b.wraps.any() and not a.wraps.any()):
        return holds(CONVERSE[predicate], b, theirs, a, ours)
    test: Callable[[Shapes, Shapes], Mask] = getattr(shapely, predicate)
    if len(a.shapes) < len(ours):
        shapely.prepare(a.shapes)
    wraps, found = a.wraps[ours] | b.wraps[theirs], np.zeros(len(ours), np.bool_)
    found[~wraps] = test(a.shapes[ours[~wraps]], b.shapes[theirs[~wraps]])
    if wraps.any():
        ours, theirs = ours[wraps], theirs[wraps]
        if predicate in ("contains", "covers", "intersects"):
            found[wraps] = test(a.around(ours), b.flat[theirs])
        elif predicate == "disjoint":
            found[wraps] = ~holds("intersects", a, ours, b, theirs)
        else:  # The copies would count as parts that lie outside the other.
            met = holds("intersects", a, ours, b, theirs)
            pairs = zip(a.shapes[ours[met]], b.shapes[theirs[met]], strict=True)
            found[wraps.nonzero()[0][met]] = [_follows(predicate, *pair) for pair in pairs]
    return found


def distances(a: Geometries, ours: Indices, b: Geometries, theirs: Indices) -> NDArray[np.float64]:
    """The metres on the sphere between pairs of shapes. NaN where one is empty."""
    metres = np.zeros(len(ours))
    apart = ~holds("intersects", a, ours, b, theirs)
    metres[apart] = a.strokes.distances(ours[apart], b.strokes, theirs[apart])
    return metres


def _follows(predicate: str, one: shapely.Geometry, other: shapely.Geometry) -> bool:
    """From the DE-9IM matrix of two shapes that meet."""
    ii, _, ie, _, _, be, ei, eb, _ = map("F012".index, relate_round_the_world(one, other))
    ours, theirs = shapely.get_dimensions([one, other]) + 1
    if predicate == "touches":
        return not ii
    if predicate == "equals":
        return not (ie or be or ei or eb)
    if predicate == "overlaps":
        return bool(ii == ours == theirs and ie and ei)
    return bool(ii and (ie if ours < theirs else ei if ours > theirs else ii == ours - 1 == 1))
