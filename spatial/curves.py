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
from flowgraph.spatial.coordinates import Degrees, is_on_earth, why_off_earth
from flowgraph.spatial.formats import column_of
from flowgraph.spatial.geoset import GeoSet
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
    """From a geometry, WKT, WKB, (lon, lat) or list of those pairs; or a batch or a mapping."""
    if isinstance(given, Asked):
        return given
    ids = None
    if isinstance(given, shapely.Geometry | str | bytes) or _are_points(given):
        given = [given]
    elif isinstance(given, tuple) and _are_points([given]):
        given = [[given]]
    elif isinstance(given, Mapping):
        given, ids = given.values(), column_of(list(given))
    elif isinstance(given, GeoSet):
        given, ids = given.geometries, given.ids
    elif hasattr(given, "crs"):
        given = given.geometry.to_crs("OGC:CRS84") if given.crs else given.geometry
    shapes = np.fromiter(given, object)
    found = Asked(shapes, ids or first)
    for position in (~shapely.is_valid_input(shapes)).nonzero()[0].tolist():
        try:
            shapes[position] = _parse(shapes[position])
        except (shapely.errors.ShapelyError, TypeError, ValueError) as error:
            problem = f"{shapes[position]!r:.60} is not a geometry ({str(error).strip()})."
            raise found.error(position, f"{problem} Give WKT, WKB or (lon, lat) pairs.") from error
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


def _parse(item: str | bytes | Iterable[Any]) -> shapely.Geometry:
    if isinstance(item, str):
        return shapely.from_wkt(item)
    if isinstance(item, bytes):
        return shapely.from_wkb(item)
    xy = np.asarray(item, np.float64)
    return shapely.Point(xy[0]) if xy.ndim == 2 and len(xy) == 1 else shapely.LineString(xy)


def simple_parts(shapes: Shapes) -> tuple[Shapes, Indices]:
    """The points, lines and polygons that shapes consist of, in order, and the shape of each."""
    owners = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= _FIRST_MULTI).any():
        shapes, whole = shapely.get_parts(shapes, return_index=True)
        owners = owners[whole]
    return shapes, owners
