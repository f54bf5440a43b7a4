"""The geometries that an analysis is asked about, in the forms that people have them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.errors import SchemaError
from flowgraph.core.geometry import is_geometry, parse_geometry
from flowgraph.spatial.coordinates import Degrees, is_on_earth, why_off_earth
from flowgraph.spatial.formats import column_of
from flowgraph.spatial.geoset import GeoSet, Member
from flowgraph.spatial.shapes import Shapes, is_region

_SEQUENCES = list, tuple, np.ndarray
_BATCH = 1024
_FIRST_MULTI = shapely.GeometryType.MULTIPOINT


class Asked(NamedTuple):
    shapes: Shapes
    names: pa.Array | int
    """The keys of a mapping, the ids of a set, or else the position of the first."""

    @property
    def ids(self) -> pa.Array:
        if isinstance(self.names, int):
            return arrays.column(np.arange(len(self.shapes)) + self.names)
        return self.names

    def part(self, which: slice) -> "Asked":
        return Asked(self.shapes[which], self.ids[which])

    def check(self, xy: Degrees) -> None:
        """Refuse coordinates that are not on Earth. `xy` is all of them."""
        for point in (~is_on_earth(*xy.T)).nonzero()[0]:
            shape = shapely.get_num_coordinates(self.shapes).cumsum().searchsorted(point, "right")
            raise self.error(int(shape), why_off_earth(*xy[point]))

    def refuse_regions(self) -> None:
        for position in is_region(self.shapes).nonzero()[0]:
            raise self.error(int(position), "it is a region, and a route must be a line.")

    def repaired(self) -> "Asked":
        """With its invalid regions repaired and named, or refused, as a set's would be."""
        shapes = self.shapes.copy()
        if (regions := is_region(shapes)).any():
            ids = pa.table({"id": self.ids.filter(regions)})
            shapes[regions] = GeoSet(shapes[regions], attributes=ids).geometries
        return Asked(shapes, self.names)

    def error(self, position: int, problem: str) -> SchemaError:
        return SchemaError(f"geometry {self.ids[position].as_py()!r}: {problem}")


def asked(given: Any, first: int = 0) -> Asked:
    """From a geometry in any form, (lon, lat) or list of those pairs; or a batch or a mapping."""
    if isinstance(given, Asked):
        return given
    ids = None
    if isinstance(given, shapely.Geometry | str | bytes) or _are_points(given):
        given = [given]
    elif _are_points([given]):
        given = [[given]]
    elif isinstance(given, Mapping) and given.get("type") == "FeatureCollection":
        given = [feature["geometry"] for feature in given["features"]]
    elif isinstance(given, Mapping) and not is_geometry(given):
        given, ids = given.values(), column_of(list(given))
    elif isinstance(given, GeoSet):
        given, ids = given.geometries, given.ids
    elif hasattr(given, "crs"):
        given = given.geometry.to_crs("OGC:CRS84") if given.crs else given.geometry
    elif isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_pylist()
    elif isinstance(given, Mapping) or not isinstance(given, Iterable):
        given = [given]
    shapes = np.fromiter(given, object)
    found = Asked(shapes, ids or first)
    for position in (~shapely.is_valid_input(shapes)).nonzero()[0].tolist():
        try:
            shapes[position] = _parse(shapes[position])
        except ValueError as error:
            raise found.error(position, str(error)) from error
    return found


def asked_in_turn(given: Any) -> Iterator[Asked]:
    """As `asked`, but an iterator is read a batch at a time. There is at least one."""
    if not isinstance(given, Iterator):
        yield asked(given)
        return
    first = 0
    while (batch := list(islice(given, _BATCH))) or not first:
        yield asked(batch, first)
        first += _BATCH


def _are_points(given: Any) -> bool:
    if not isinstance(given, _SEQUENCES) or not len(given):
        return False
    head = given[0]
    return isinstance(head, _SEQUENCES) and len(head) > 0 and isinstance(head[0], Real)


def _parse(item: Any) -> shapely.Geometry:
    if isinstance(item, Member):
        return item.geometry
    if not isinstance(item, _SEQUENCES):
        return parse_geometry(item)
    try:
        xy = np.asarray(item, np.float64)
        return shapely.Point(xy[0]) if xy.ndim == 2 and len(xy) == 1 else shapely.LineString(xy)
    except (shapely.errors.ShapelyError, TypeError, ValueError) as error:
        raise ValueError(f"{item!r:.60} is no geometry. Give (lon, lat) pairs.") from error


def simple_parts(shapes: Shapes) -> tuple[Shapes, Indices]:
    """The points, lines and polygons that shapes consist of, in order, and the shape of each."""
    owners = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= _FIRST_MULTI).any():
        shapes, whole = shapely.get_parts(shapes, return_index=True)
        owners = owners[whole]
    return shapes, owners
