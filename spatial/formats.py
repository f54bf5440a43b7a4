"""Geographic files, read as a table of attributes and a column of shapes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
import shapely.geometry

from flowgraph.core.errors import PlanError, suggest
from flowgraph.spatial.coordinates import import_extra
from flowgraph.spatial.shapes import Shapes

_WKB_SLICE = 256


class Features(NamedTuple):
    attributes: pa.Table
    shapes: Shapes
    crs: str | None


class _Feature(msgspec.Struct, gc=False):
    type: str = ""
    id: Any = None
    properties: dict[str, Any] | None = None
    geometry: msgspec.Raw = msgspec.Raw(b"null")


class _Document(_Feature, gc=False):
    features: list[_Feature] = []
    crs: dict[str, Any] | None = None


def read_features(path: Path, layer: str | None) -> Features:
    if not path.exists():
        raise PlanError(f"{path}: there is no such file. Check the path.")
    reader = _READERS.get(path.suffix.lower())
    if reader and layer is not None:
        raise PlanError(f"{path}: this format has no layers. Leave out layer={layer}.")
    try:
        return reader(path) if reader else _read_with_gdal(path, layer)
    except PlanError:
        raise
    except (OSError, ValueError, RuntimeError, shapely.errors.ShapelyError) as error:
        raise PlanError(f"{path}: {error}. Mend the file, or export it again.") from error


def _read_geojson(path: Path) -> Features:
    text = path.read_text("utf-8-sig")
    document = msgspec.json.decode(text, type=_Document)
    if document.type == "Topology":
        raise PlanError(f"{path}: this is TopoJSON. Convert it to GeoJSON.")
    features = document.features
    if document.type != "FeatureCollection":
        bare = _Feature(geometry=msgspec.Raw(text))
        features = [document if document.type == "Feature" else bare]
    shapes = np.empty(len(features), np.object_)
    for number, feature in enumerate(features):
        try:
            if (geometry := msgspec.json.decode(feature.geometry)) is not None:
                shapes[number] = shapely.geometry.shape(geometry)
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            shapely.errors.ShapelyError,
        ) as error:
            raise PlanError(
                f"{path}: feature {number + 1} has no GeoJSON geometry that can be read ({error}). "
                "Mend or remove it."
            ) from error
    rows = [feature.properties or {} for feature in features]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    ids = [feature.id for feature in features]
    if any(each is not None for each in ids) and "id" not in map(str.lower, names):
        columns = {"id": ids, **columns}
    table = pa.table({name: column_of(values) for name, values in columns.items()})
    return Features(table, shapes, ((document.crs or {}).get("properties") or {}).get("name"))


def column_of(values: list[Any]) -> pa.Array:
    """Python values as a column. Where their types differ it is text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        texts = (
            each if each is None or isinstance(each, str) else msgspec.json.encode(each).decode()
            for each in values
        )
        return pa.array(texts, pa.string())


def _read_geoparquet(path: Path) -> Features:
    table = pq.ParquetFile(path).read()
    geo = msgspec.json.decode((table.schema.metadata or {}).get(b"geo", b"{}"))
    name = geo.get("primary_column")
    if name not in table.column_names:
        raise PlanError(f"{path}: it names no geometry column. Save it as GeoParquet.")
    about = geo.get("columns", {}).get(name, {})
    if about.get("encoding", "WKB").upper() != "WKB":
        raise PlanError(f"{path}: its geometry is not WKB. Save it with geometry_encoding='WKB'.")
    crs = about.get("crs")
    if isinstance(crs, dict):
        code = crs.get("id")
        crs = f"{code['authority']}:{code['code']}" if code else msgspec.json.encode(crs).decode()
    boxes = {each[0] for each in about.get("covering", {}).get("bbox", {}).values()}
    return Features(table.drop_columns([name, *boxes]), _from_wkb(table[name]), crs)


def _read_with_gdal(path: Path, layer: str | None) -> Features:
    pyogrio = import_extra("pyogrio", f"Reading {path.name}")
    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if layer is None and len(layers) != 1:
        raise PlanError(f"{path}: say which layer to read, with layer=. {suggest('', layers)}")
    if layer is not None and layer not in layers:
        raise PlanError(f"{path}: it has no layer {layer}. {suggest(layer, layers)}")
    about, table = pyogrio.read_arrow(path, layer=layer or layers[0])
    name = about["geometry_name"] or "wkb_geometry"
    return Features(table.drop_columns([name]), _from_wkb(table[name]), about["crs"])


def _from_wkb(column: pa.ChunkedArray) -> Shapes:
    shapes = np.empty(len(column), object)
    for start in range(0, len(column), _WKB_SLICE):
        part = slice(start, start + _WKB_SLICE)
        shapes[part] = shapely.from_wkb(column[part].to_numpy(), on_invalid="fix")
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
