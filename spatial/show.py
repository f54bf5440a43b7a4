"""Pictures of a set and of analyses on it."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import shapely
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet


def show(
    geoset: "GeoSet",
    path: str | os.PathLike[str] | None = None,
    *,
    member: Any = None,
    highlight: Iterable[Any] = (),
    geometries: Iterable[shapely.Geometry] = (),
    points: ArrayLike = (),
    title: str | None = None,
) -> Any:
    """Draw the set to a .png or .svg file, and return the matplotlib figure.

    `member` is the id of one to show with its cells, `highlight` the ids of those to mark and name,
    `geometries` others to draw on top, and `points` rows of lon and lat to mark.
    """
    raise NotImplementedError
