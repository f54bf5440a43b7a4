"""A set of geometries under ids, with their attributes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import ArrayLike

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.conform import fold
from flowgraph.core.errors import PlanError
from flowgraph.spatial import storage
from flowgraph.spatial.changing import ChangingSet, shapes_of, warn_of_repairs
from flowgraph.spatial.formats import Features, column_of, frame_features, read_features
from flowgraph.spatial.members import make_members
from flowgraph.spatial.shapes import Shapes
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.source import is_saved

if TYPE_CHECKING:
    from flowgraph.spatial.index import CellIndex
    from flowgraph.spatial.listing import Out
    from flowgraph.spatial.routes import Passes
    from flowgraph.spatial.shards import Held


@dataclass(frozen=True)
class Matches:
    """Pairs of a point and a region that holds it, by point and then in the order of the set."""

    points: Indices
    """Positions in the arrays that were given."""
    members: Indices
    """Member numbers: positions in the set, counting those that were removed."""
    _ids: pa.Array

    @property
    def ids(self) -> pa.Array:
        return self._ids.take(arrays.column(self.members))


@dataclass(frozen=True)
class Member:
    id: Any
    geometry: shapely.Geometry | None
    attributes: dict[str, Any]

    @cached_property
    def cells(self) -> list[str]:
        """The H3 cells that it meets, at a resolution that suits its size."""
        from flowgraph.spatial.cells import cover

        return cover(self.geometry).cells


class GeoSet(ChangingSet):
    """Geometries in longitude and latitude. The index of the regions is built on first need.

    `ids`, `geometries` and each of `attributes` have an item for each member, in one order.
    `repaired` says what was wrong with each region that had to be repaired.
    """

    held: "Held | None" = None
    """The shards that have its geometries, if it is a worker's stand-in for a large set."""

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
            shapes = shapes_of(geometries)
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
        """Load GeoJSON, GeoParquet, a saved set or, with the geo extra, what else GDAL reads.

        Features that share the value of the column `id` are the parts of one member. `crs`
        overrides the file's own reference system.
        """
        if is_saved(file := Path(path).expanduser()):
            geoset = cls.open(file)
            if crs or layer or (id and fold(id) != fold(geoset.id_column or "id")):
                raise PlanError(
                    f"{path}: a saved set is read as it is. Leave out id, crs and layer."
                )
            return geoset
        geoset = cls.__new__(cls)
        geoset._load(read_features(file, layer), id, crs, str(path))
        return geoset

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Load a set that `save` wrote, with its index."""
        return cls.of_snapshot(storage.load(Path(path).expanduser()))

    @classmethod
    def of_snapshot(cls, snapshot: Snapshot, held: "Held | None" = None) -> Self:
        """A set that starts as this version of another, and shares its index."""
        geoset = cls.__new__(cls)
        geoset._begin(snapshot)
        geoset.held = held
        return geoset

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the members and their index to one file, which is replaced whole or not at all."""
        storage.save(self._now, Path(path).expanduser())

    def _load(self, features: Features, id: str | None, crs: object, place: str) -> None:
        features = features._replace(crs=str(crs)) if crs else features
        self._begin(Snapshot(warn_of_repairs(make_members(features, id, place), place)))

    def __repr__(self) -> str:
        return f"<GeoSet of {len(self):,} members>"

    def _ipython_display_(self) -> None:
        from flowgraph.live.map import geoset_map

        geoset_map(self)._ipython_display_(self)

    @property
    def ids(self) -> pa.Array:
        now = self._now
        return now.ids.filter(now.present)

    @property
    def geometries(self) -> Shapes:
        now = self._now
        return now.geometries[now.present]

    @property
    def attributes(self) -> dict[str, pa.Array]:
        now = self._now
        return {name: column.filter(now.present) for name, column in now.attributes.items()}

    @property
    def id_column(self) -> str | None:
        return self._now.id_column

    @property
    def repaired(self) -> dict[Any, str]:
        return self._now.repaired

    @property
    def has_regions(self) -> bool:
        return self.held is not None or self._now.has_regions

    @property
    def index(self) -> "CellIndex":
        """That of `snapshot()`: it speaks of member numbers, not of positions in `ids`."""
        return self._now.index

    def get(self, id: Any) -> "Member":
        now = self._now
        number = now.require(id)
        return Member(now.id_list[number], now.geometries[number], now.attributes_of(number))

    def show(self, path: str | os.PathLike[str] | None = None, **marks: Any) -> Any:
        """Draw the set to a PNG or SVG file. `flowgraph.spatial.show.show` lists the marks."""
        from flowgraph.spatial.show import show

        return show(self, path, **marks)

    @overload
    def locate(self, lon: float, lat: float, *, border: bool = True) -> list[Any]: ...
    @overload
    def locate(self, lon: ArrayLike, lat: ArrayLike, *, border: bool = True) -> Matches: ...
    def locate(self, lon: Any, lat: Any, *, border: bool = True) -> list[Any] | Matches:
        """The ids of the regions that hold a point or, for arrays, the matches of all the points.

        A region holds the points of its border, unless `border` is false.
        """
        now = self._now
        if isinstance(lon, float | int | np.number):
            return [now.id_list[each] for each in now.locator.one(float(lon), float(lat), border)]
        xs, ys = np.ascontiguousarray(lon, np.float64), np.ascontiguousarray(lat, np.float64)
        if xs.ndim != 1 or xs.shape != ys.shape:
            raise ValueError(f"lon and lat must be of one length, not {xs.shape} and {ys.shape}.")
        pairs = now.locator.many(xs, ys, border)
        return Matches(pairs[0], pairs[1], now.ids)

    def report(
        self, *, engine: str = "local", workers: int | None = None, address: str | None = None
    ) -> pa.Table:
        """Every point where two members meet, as id, other_id, lon and lat.

        A region counts by its border, and a shared stretch gives its two ends. With
        `engine="ray"`, the set is split among the workers.
        """
        from flowgraph.api.analyses import report

        return report(self._now, engine, workers, address)

    def intersect(
        self,
        curves: Any,
        *,
        out: "Out | None" = None,
        engine: str = "local",
        workers: int | None = None,
        address: str | None = None,
    ) -> Any:
        """Where one curve, or each of many, meets the members: curve, id, lon and lat, in order.

        With `out`, a .txt or .parquet file or a function, the rows go there a batch at a time, and
        their number is returned. `curves` may then be an iterator of any length.
        """
        from flowgraph.api.analyses import intersect
        from flowgraph.spatial.listing import write_tables

        tables = intersect(self._now, curves, engine, workers, address)
        return pa.concat_tables(tables) if out is None else write_tables(tables, out)

    def relate(self, shapes: Any) -> pa.Table:
        """How one geometry, or each of many, stands to each member that it meets.

        The columns are shape, id, relation, and the DE-9IM matrix.
        """
        from flowgraph.spatial.relations import relate

        return relate(self._now, shapes)

    def route(self, curves: Any, times: Any = None) -> pa.Table:
        """The regions that one route, or each of many, passes: a row a stay, in order of entry.

        The columns are curve, id, metres, and the places of entry and exit. `times`, a datetime or
        a number of seconds for each point, adds seconds, entry and exit.
        """
        from flowgraph.spatial.routes import route

        return route(self._now, curves, times)

    def passes(self, curves: Any) -> "Passes":
        """As `route`, but as NumPy arrays of positions and metres: for many small calls."""
        from flowgraph.spatial.curves import asked
        from flowgraph.spatial.routes import passes

        return passes(self._now.index, asked(curves))
