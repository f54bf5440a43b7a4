"""A set of geometries under ids, with their attributes."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import ArrayLike, NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.errors import PlanError
from flowgraph.spatial.formats import Features, column_of, frame_features, read_features
from flowgraph.spatial.members import make_members
from flowgraph.spatial.shapes import is_region

if TYPE_CHECKING:
    from flowgraph.spatial.index import CellIndex
    from flowgraph.spatial.locate import Locator

_log = logging.getLogger("flowgraph")
_NAMED_IN_WARNING = 20


@dataclass(frozen=True)
class Matches:
    """Pairs of a point and a region that holds it, by point and then in the order of the set."""

    points: Indices
    """Positions in the arrays that were given."""
    members: Indices
    """Positions in the set."""
    _ids: pa.Array

    @property
    def ids(self) -> pa.Array:
        return self._ids.take(arrays.column(self.members))


class GeoSet:
    """Geometries in longitude and latitude. The index of the regions is built on first need.

    `ids`, `geometries` and each of `attributes` have an item for each member, in one order.
    `repaired` says what was wrong with each region that had to be repaired.
    """

    def __init__(
        self,
        geometries: Any = (),
        *,
        id: str | None = None,
        attributes: Any = None,
        crs: str | None = None,
    ) -> None:
        """From a GeoDataFrame, shapely geometries, or a mapping of ids to them.

        `attributes` is a table with a row for each, and `id` names one of its columns.
        """
        if hasattr(geometries, "set_geometry"):
            features = frame_features(geometries)
        else:
            table = pa.table({} if attributes is None else attributes)
            columns = dict(zip(table.column_names, table.columns, strict=True))
            own_crs = getattr(geometries, "crs", None)
            if isinstance(geometries, Mapping):
                columns["id"], id = column_of(list(geometries)), id or "id"
                geometries = geometries.values()
            shapes = _shapes_of(geometries)
            if any(len(column) != len(shapes) for column in columns.values()):
                raise PlanError(f"GeoSet: attributes must have {len(shapes)} rows, one a geometry.")
            features = Features(pa.table(columns), shapes, own_crs and own_crs.to_string())
        self._load(features, id, crs, "GeoSet")

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        id: str | None = None,
        crs: str | None = None,
        layer: str | None = None,
    ) -> Self:
        """Load GeoJSON, GeoParquet or, with the geo extra, a shapefile or a GeoPackage.

        Features that share the value of the column `id` are the parts of one member. `crs`
        overrides the file's own reference system.
        """
        geoset = cls.__new__(cls)
        geoset._load(read_features(Path(path).expanduser(), layer), id, crs, str(path))
        return geoset

    def _load(self, features: Features, id: str | None, crs: object, place: str) -> None:
        members = make_members(features._replace(crs=str(crs)) if crs else features, id, place)
        self.ids, self.id_column, self.attributes, self.geometries, self.repaired = members
        self._id_list = self.ids.to_pylist()
        self._index: CellIndex | None = None
        self._building = threading.Lock()
        if self.repaired:
            named = [f"{id_} ({fault})" for id_, fault in self.repaired.items()]
            more = ", and others: see GeoSet.repaired" if named[_NAMED_IN_WARNING:] else ""
            shown = ", ".join(named[:_NAMED_IN_WARNING])
            _log.warning("%s: repaired invalid regions: %s%s", place, shown, more)

    def __len__(self) -> int:
        return len(self.geometries)

    def __repr__(self) -> str:
        return f"<GeoSet of {len(self):,} members>"

    @property
    def has_regions(self) -> bool:
        return bool(is_region(self.geometries).any())

    @property
    def index(self) -> "CellIndex":
        """Slow the first time, so an event loop should ask from a thread."""
        if self._index is None:
            from flowgraph.spatial.index import build_index

            with self._building:
                self._index = self._index or build_index(self.geometries)
        return self._index

    @cached_property
    def _locator(self) -> "Locator":
        from flowgraph.spatial.locate import Locator

        return Locator(self.index)

    @overload
    def locate(self, lon: float, lat: float, *, border: bool = True) -> list[Any]: ...
    @overload
    def locate(self, lon: ArrayLike, lat: ArrayLike, *, border: bool = True) -> Matches: ...
    def locate(self, lon: Any, lat: Any, *, border: bool = True) -> list[Any] | Matches:
        """The ids of the regions that hold a point or, for arrays, the matches of all the points.

        A region holds the points of its border, unless `border` is false.
        """
        if isinstance(lon, float | int | np.number):
            members = self._locator.one(float(lon), float(lat), border)
            return [self._id_list[each] for each in members]
        xs, ys = np.ascontiguousarray(lon, np.float64), np.ascontiguousarray(lat, np.float64)
        if xs.ndim != 1 or xs.shape != ys.shape:
            raise ValueError(f"lon and lat must be of one length, not {xs.shape} and {ys.shape}.")
        pairs = self._locator.many(xs, ys, border)
        return Matches(pairs[0], pairs[1], self.ids)


def _shapes_of(geometries: Iterable[Any] | shapely.Geometry) -> NDArray[np.object_]:
    if isinstance(geometries, str | os.PathLike):
        raise PlanError(f"GeoSet takes geometries. For a file, use GeoSet.read({geometries!r}).")
    shapes = np.fromiter(
        [geometries] if isinstance(geometries, shapely.Geometry) else geometries, object
    )
    for position in (~shapely.is_valid_input(shapes)).nonzero()[0]:
        raise PlanError(
            f"GeoSet: item {position} is {shapes[position]!r:.60}, not a shapely geometry."
        )
    return shapes
