"""One geometry, in any of the forms in which people hand it over. Importing this loads none."""

import json
import re
from collections.abc import Mapping
from typing import Any

_HEX = re.compile(r"0[01][0-9a-fA-F]+")
_DEGREES = re.compile(r"^SRID=4326;", re.IGNORECASE)


def is_geometry(value: object) -> bool:
    """Whether it is a shapely geometry, or GeoJSON as objects."""
    if isinstance(value, Mapping):
        return "type" in value and bool(value.keys() & {"coordinates", "geometry", "geometries"})
    return hasattr(value, "__geo_interface__")


def parse_geometry(value: Any) -> Any:
    """A shapely geometry from one, or from WKT, WKB, WKB in hex or GeoJSON. Else a ValueError."""
    import shapely

    if isinstance(value, shapely.Geometry):
        return value
    try:
        if is_geometry(value):
            return shapely.from_geojson(json.dumps(getattr(value, "__geo_interface__", value)))
        if isinstance(value, bytes) and value[:1] in b"\0\1":
            return shapely.from_wkb(value)
        text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
        if text.startswith("{"):
            return shapely.from_geojson(text)
        if _HEX.fullmatch(text):
            return shapely.from_wkb(text)
        return shapely.from_wkt(_DEGREES.sub("", text))
    except (shapely.errors.ShapelyError, ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(
            f"{value!r:.60} is no geometry ({str(error).strip():.120}). "
            "Give WKT, such as 'POINT (12.5 41.9)', WKB or GeoJSON."
        ) from None


def to_wkb(value: Any) -> bytes:
    return bytes(parse_geometry(value).wkb)
