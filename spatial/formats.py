"""Geographic files, read as a table of attributes and a column of shapes."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
import shapely.geometry

from flowgraph.core.errors import PlanError, suggest
from flowgraph.spatial.coordinates import import_extra
from flowgraph.spatial.gpx import read_shapes
from flowgraph.spatial.shapes import Shapes, stretches
from flowgraph.spatial.source import is_topojson
from flowgraph.spatial.topojson import checked_topology

_WKB_SLICE = 2**18
_NO_GEOMETRY = (ValueError, TypeError, LookupError, AttributeError, shapely.errors.ShapelyError)


class Features(NamedTuple):
    attributes: pa.Table
    shapes: Shapes
    crs: str | None


def read_features(path: Path, layer: str | None) -> Features:
    if not path.exists():
        raise PlanError(f"{path}: there is no such file. Check the path.")
    reader = None if is_topojson(path) else _READERS.get(path.suffix.lower())
    if reader and layer is not None:
        raise PlanError(f"{path}: this format has no layers. Leave out layer={layer}.")
    try:
        if path.suffix.lower() == ".gpx":
            return Features(*read_shapes(path, layer), None)
        return reader(path) if reader else _read_with_gdal(path, layer)
    except PlanError:
        raise
    except (OSError, ValueError, RuntimeError, shapely.errors.ShapelyError) as error:
        raise PlanError(f"{path}: {error}. Mend the file, or export it again.") from error


def _read_geojson(path: Path) -> Features:
    try:
        document = json.loads(path.read_bytes(), object_hook=_shape_early)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        raise ValueError(
            f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}, but found "
            + (repr(found) if error.pos < len(error.doc) else "the end of the file")
        ) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not in UTF-8, which GeoJSON must be") from error
    features = _features_of(document)
    shapes = np.empty(len(features), np.object_)
    for number, feature in enumerate(features):
        try:
            shapes[number] = _shape(feature.get("geometry", feature))
        except _NO_GEOMETRY as error:
            raise PlanError(
                f"{path}: feature {number + 1} has no GeoJSON geometry that can be read ({error}). "
                "Mend or remove it."
            ) from error
    rows = [feature.get("properties") or {} for feature in features]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    ids = [feature.get("id") for feature in features]
    if any(each is not None for each in ids) and "id" not in map(str.lower, names):
        columns = {"id": ids, **columns}
    table = pa.table({name: column_of(values) for name, values in columns.items()})
    return Features(table, shapes, _crs_of(document))


def _shape_early(item: dict[str, Any]) -> dict[str, Any]:
    """As each feature is parsed, so that its lists go at once and other threads get their turn."""
    if item.get("type") == "Feature":
        with contextlib.suppress(*_NO_GEOMETRY):  # It is reported later, with its number.
            item["geometry"] = _shape(item.get("geometry"))
    return item


def _shape(geometry: Any) -> shapely.Geometry | None:
    is_made = geometry is None or isinstance(geometry, shapely.Geometry)
    return geometry if is_made else shapely.geometry.shape(geometry)


def _features_of(document: Any) -> list[dict[str, Any]]:
    match document:
        case {"type": "Topology"}:
            raise ValueError("this is TopoJSON, whose name must end in .topojson")
        case {"features": list(features)} | list(features):
            pass
        case {"type": str(kind)} if kind != "FeatureCollection":
            features = [document]
        case _:
            raise ValueError('this is not GeoJSON: it has no list of "features"')
    for number, feature in enumerate(features, 1):
        if not isinstance(feature, dict) or not isinstance(feature.get("properties") or {}, dict):
            raise ValueError(f"feature {number} and its properties must be JSON objects")
    return features


def _crs_of(document: Any) -> str | None:
    match document:
        case {"crs": {"properties": {"name": str(name)}} | str(name)}:
            return name
        case {"crs": {"properties": {"code": code}}}:
            return f"EPSG:{code}"
    return None


def column_of(values: list[Any]) -> pa.Array:
    """Python values as a column. Where their types differ it is text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        known = (None if isinstance(each, float) and np.isnan(each) else each for each in values)
        texts = (each if isinstance(each, str | None) else _as_json(each) for each in known)
        return pa.array(texts, pa.string())


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _read_geoparquet(path: Path) -> Features:
    table = pq.ParquetFile(path).read()
    geo = json.loads((table.schema.metadata or {}).get(b"geo", b"{}"))
    name = geo.get("primary_column")
    if name not in table.column_names:
        raise PlanError(f"{path}: it names no geometry column. Save it as GeoParquet.")
    about = geo.get("columns", {}).get(name, {})
    if about.get("encoding", "WKB").upper() != "WKB":
        raise PlanError(f"{path}: its geometry is not WKB. Save it with geometry_encoding='WKB'.")
    crs = about.get("crs")
    if isinstance(crs, dict):
        code = crs.get("id")
        crs = f"{code['authority']}:{code['code']}" if code else json.dumps(crs)
    boxes = {each[0] for each in about.get("covering", {}).get("bbox", {}).values()}
    return Features(table.drop_columns([name, *boxes]), from_wkb(table[name]), crs)


def _read_with_gdal(path: Path, layer: str | None) -> Features:
    pyogrio = import_extra("pyogrio", f"Reading {path.name}")
    is_topology = is_topojson(path)
    origin = checked_topology(path) if is_topology else path
    layers = [name for name, geometry in pyogrio.list_layers(origin) if geometry]
    if not layers:
        raise ValueError("it holds no geometry")
    if layer is None and len(layers) != 1:
        raise PlanError(f"{path}: say which layer to read, with layer=. {suggest('', layers)}")
    if layer is not None and layer not in layers:
        raise PlanError(f"{path}: it has no layer {layer}. {suggest(layer, layers)}")
    about, table = pyogrio.read_arrow(origin, layer=layer or layers[0])
    if is_topology and table["id"].null_count == len(table):  # GDAL always gives one.
        table = table.drop_columns(["id"])
    name = about["geometry_name"] or "wkb_geometry"
    return Features(table.drop_columns([name]), from_wkb(table[name]), about["crs"])


def from_wkb(column: pa.ChunkedArray) -> Shapes:
    shapes = np.empty(len(column), object)
    # Arrow's to_numpy would import pandas, which takes longer than opening a saved set.
    texts = np.fromiter(column.to_pylist(), object)
    sizes = np.array([len(each or b"") for each in texts], np.int64)
    for part in stretches(sizes + 200, _WKB_SLICE):
        shapes[part] = shapely.from_wkb(texts[part], on_invalid="fix")
    return shapes


def frame_features(frame: Any) -> Features:
    """From a GeoDataFrame. An index with a name is a column like any other."""
    if any(frame.index.names):
        frame = frame.reset_index(drop=all(name in frame for name in frame.index.names))
    columns = {}
    for name, column in frame.drop(columns=frame.geometry.name).items():
        plain = column.to_wkb() if column.dtype.name == "geometry" else column
        columns[str(name)] = column_of(plain)
    crs = None if frame.crs is None else frame.crs.to_string()
    return Features(pa.table(columns), np.asarray(frame.geometry.array), crs)


_READERS: dict[str, Callable[[Path], Features]] = {
    ".geojson": _read_geojson,
    ".json": _read_geojson,
    ".parquet": _read_geoparquet,
    ".geoparquet": _read_geoparquet,
}
