"""Geometries in longitude and latitude, as WKB. Shapely is loaded when one is first read."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.expr import as_array
from flowgraph.core.types import BOOLEAN, BYTES, FLOAT, INTEGER, TEXT
from flowgraph.functions.kernels import Kernel, Numbers, Value, on_valid, require
from flowgraph.functions.registry import define
from flowgraph.spatial.points import metres_between, read_points, write_points
from flowgraph.spatial.predicates import BY_SQL_NAME


def load_geometry(called: Iterable[str]) -> None:
    """Import what the functions of these names need, which is too slow for the host's loop."""
    for name in called:
        if name.startswith("h3_"):
            import_module("h3.api.basic_int")
        elif name in ("st_distance", "st_dwithin", "st_length", "st_perimeter"):
            import_module("flowgraph.spatial.sphere")
        if name.startswith("st_") and name != "st_point":
            import_module("flowgraph.spatial.column")


def _define(
    names: str, geometries: int, result: pa.DataType, kernel: Kernel, *more: pa.DataType
) -> None:
    """Text can stand for any of the geometries, which come first."""
    for forms in product((BYTES, TEXT), repeat=geometries):
        define(names, [*forms, *more], result, kernel, fallible=True)


def _of_one(names: str, result: pa.DataType, function: Callable[[Any, Any], Any]) -> None:
    """`function` takes the shapely module and the distinct geometries."""

    def run(column: pa.Array) -> pa.Array:
        import shapely

        from flowgraph.spatial.column import Geometries

        geometries, places = Geometries.read(column)
        return pa.array(function(shapely, geometries), result, from_pandas=True).take(places)

    _define(names, 1, result, on_valid(run, result))


def _of_two(function: Callable[..., Numbers], result: pa.DataType) -> Kernel:
    """A constant geometry is not repeated for each row. NaN stands for NULL."""

    def run(*args: Value) -> Value:
        size = next((len(arg) for arg in args if isinstance(arg, pa.Array)), None)
        columns, valid = [as_array(arg) for arg in args], np.ones(size or 1, np.bool_)
        values = function(size or 1, *columns)
        for column in (each for each in columns if each.null_count):
            valid &= arrays.truth(column.is_valid())
        found = arrays.column(values, result, valid & (values == values))
        return found[0] if size is None else found

    return run


def _pairs(size: int, *columns: pa.Array) -> list[Any]:
    from flowgraph.spatial.column import Geometries

    read = map(Geometries.read_valid, columns)
    return [each for shapes, places in read for each in (shapes, np.resize(places, size))]


def _holds(predicate: str, size: int, a: pa.Array, b: pa.Array) -> Numbers:
    from flowgraph.spatial.column import holds

    return holds(predicate, *_pairs(size, a, b))


def _distance(size: int, a: pa.Array, b: pa.Array) -> Numbers:
    if (ours := read_points(a)) and (theirs := read_points(b)):
        return np.resize(metres_between(*ours, *theirs), size)
    from flowgraph.spatial.column import distances

    return distances(*_pairs(size, a, b))


def _is_near(size: int, a: pa.Array, b: pa.Array, metres: pa.Array) -> Numbers:
    near: Numbers = _distance(size, a, b) <= arrays.values(metres)
    return near


def _axis(axis: int, column: pa.Array) -> pa.Array:
    if points := read_points(column):
        return arrays.column(points[axis], FLOAT)
    import shapely

    from flowgraph.spatial.column import Geometries

    geometries, places = Geometries.read(column)
    shapes = geometries.shapes[places]
    reason = "the geometry is no point. Take its ST_Centroid first."
    require(shapely.get_type_id(shapes) == shapely.GeometryType.POINT, reason)
    return pa.array(shapely.bounds(shapes)[:, axis], FLOAT, from_pandas=True)


def _line(a: pa.Array, b: pa.Array) -> pa.Array:
    import shapely

    ends = [[arrays.values(_axis(axis, end)) for axis in (0, 1)] for end in (a, b)]
    corners = np.array(ends).transpose(2, 0, 1)
    require(np.isfinite(corners).all(axis=(1, 2)), "a point is empty. Leave out such rows.")
    return pa.array(shapely.to_wkb(shapely.linestrings(corners)), BYTES)


def _centroids(shapely: Any, geometries: Any) -> Any:
    def on_earth(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
        return x - 360 * np.sign(x) * (abs(x) > 180), y

    centres = shapely.centroid(geometries.flat)
    return shapely.to_wkb(shapely.transform(centres, on_earth, interleaved=False))


def _lengths(dimension: int, shapely: Any, geometries: Any) -> Any:
    return geometries.strokes.lengths() * (shapely.get_dimensions(geometries.shapes) == dimension)


define("st_point st_makepoint", [FLOAT, FLOAT], BYTES, on_valid(write_points, BYTES), True)
_define("st_makeline", 2, BYTES, on_valid(_line, BYTES))
_define("st_x", 1, FLOAT, on_valid(partial(_axis, 0), FLOAT))
_define("st_y", 1, FLOAT, on_valid(partial(_axis, 1), FLOAT))
for _name in ("st_geomfromtext", "st_geomfromwkb", "st_geomfromgeojson", "st_aswkb st_asbinary"):
    _of_one(_name, BYTES, lambda shapely, each: shapely.to_wkb(each.shapes))
_of_one("st_astext", TEXT, lambda shapely, each: shapely.to_wkt(each.shapes, -1))
_of_one("st_asgeojson", TEXT, lambda shapely, each: shapely.to_geojson(each.shapes))
_of_one("st_geometrytype", TEXT, lambda _, each: [e.geom_type.upper() for e in each.shapes])
_of_one("st_npoints", INTEGER, lambda shapely, each: shapely.get_num_coordinates(each.shapes))
_of_one("st_isempty", BOOLEAN, lambda shapely, each: shapely.is_empty(each.shapes))
_of_one("st_centroid", BYTES, _centroids)
_of_one("st_length", FLOAT, partial(_lengths, 1))
_of_one("st_perimeter", FLOAT, partial(_lengths, 2))
_define("st_distance st_distance_sphere st_distancesphere", 2, FLOAT, _of_two(_distance, FLOAT))
_define("st_dwithin", 2, BOOLEAN, _of_two(_is_near, BOOLEAN), FLOAT)
for _name, _predicate in BY_SQL_NAME.items():
    if _predicate != "dwithin":
        _define(_name, 2, BOOLEAN, _of_two(partial(_holds, _predicate), BOOLEAN))
