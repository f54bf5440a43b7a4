"""Coordinates as they arrive: in some reference system, and now and then not on Earth."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowgraph.core.errors import PlanError

Degrees = NDArray[np.float64]
Projection = Callable[[Degrees, Degrees], tuple[Degrees, Degrees]]

_LON_LAT = {"epsg:4326", "4326", "wgs84", "wgs 84", "ogc:crs84", "crs84"}
_LON_LAT |= {"urn:ogc:def:crs:ogc:1.3:crs84", "urn:ogc:def:crs:ogc::crs84"}
_LON_LAT |= {"urn:ogc:def:crs:epsg::4326"}


def import_extra(module: str, purpose: str, extra: str = "geo") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PlanError(
            f"{purpose} needs {module}, which is not installed. "
            f"Install flowgraph's {extra} extra, or run: pip install {module}"
        ) from error


@functools.lru_cache(maxsize=32)
def to_lon_lat(crs: str | None) -> Projection | None:
    """The function from x and y in `crs` to lon and lat, or None if they are that already."""
    if crs is None or crs.strip().lower() in _LON_LAT:
        return None
    pyproj = import_extra("pyproj", f"Reprojecting from {crs:.60}")
    try:
        transformer = pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise PlanError(
            f"crs={crs!r:.80} is not a known reference system. Write its code, such as EPSG:2100."
        ) from error

    def project(x: Degrees, y: Degrees) -> Any:
        # pyproj would take an array of one for a scalar.
        return np.array(
            transformer.transform(*([x.tolist(), y.tolist()] if len(x) == 1 else [x, y]))
        )

    return project


def is_on_earth(lon: Any, lat: Any) -> Any:
    """For numbers or for arrays."""
    return (abs(lon) <= 180) & (abs(lat) <= 90)


def why_off_earth(lon: float, lat: float) -> str:
    if not np.isfinite([lon, lat]).all():
        return f"lon {lon}, lat {lat} is no position. Leave out rows that have none."
    if is_on_earth(lat, lon):
        hint = "They look swapped: the longitude comes first."
    elif 180 < lon <= 360 and abs(lat) <= 90:
        hint = "Write longitudes from -180 to 180."
    else:
        hint = "They look projected: name their reference system with crs, such as 'EPSG:3857'."
    return f"lon {lon}, lat {lat} is out of range. {hint}"
