"""Exact geofencing: sets of regions, their H3 index, and the operators that use it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet

__all__ = ["GeoSet"]


def __getattr__(name: str) -> Any:
    if name == "GeoSet":
        from flowgraph.spatial.geoset import GeoSet

        return GeoSet
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
