"""What a TopoJSON file must hold. GDAL reads it, but passes in silence over what is amiss."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

_Position = Annotated[list[float], msgspec.Meta(min_length=2)]
_Kind = Literal["Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon"]


class _Geometry(Struct, kw_only=True):
    type: _Kind | None
    arcs: list[int | list[int | list[int]]] = []
    coordinates: list[float | _Position] = []


class _Object(_Geometry):
    type: _Kind | Literal["GeometryCollection"] | None  # type: ignore[assignment]
    geometries: list[_Geometry] = []


class _Transform(Struct):
    scale: tuple[float, float]
    translate: tuple[float, float]


class _Topology(Struct):
    objects: dict[str, _Object]
    arcs: list[list[_Position]] = []
    transform: _Transform | None = None


def checked_topology(path: Path) -> bytes:
    """The file as GDAL needs it: with no byte order mark, and its type first."""
    try:
        document = msgspec.json.decode(path.read_text("utf-8-sig"))
        topology = msgspec.convert(document, _Topology)
    except msgspec.DecodeError as error:
        raise ValueError(f"this is not valid TopoJSON: {error}") from error
    count = len(topology.arcs)
    for name, whole in topology.objects.items():
        for number, geometry in enumerate(whole.geometries or [whole], 1):
            for arc in (arc for arc in _flat(geometry.arcs) if not -count <= arc < count):
                raise ValueError(
                    f"geometry {number} of {name} has arc {arc}, but there are {count}"
                )
    return msgspec.json.encode({"type": "Topology"} | document)


def _flat(arcs: object) -> Iterator[int]:
    if isinstance(arcs, list):
        for each in arcs:
            yield from _flat(each)
    elif isinstance(arcs, int):
        yield arcs
