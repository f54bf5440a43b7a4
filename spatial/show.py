"""Pictures of a set and of analyses on it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h3
import numpy as np
import shapely
from numpy.typing import ArrayLike

from flowgraph.core.conform import fold
from flowgraph.core.errors import PlanError
from flowgraph.spatial.cells import cover
from flowgraph.spatial.coordinates import import_extra
from flowgraph.spatial.curves import asked
from flowgraph.spatial.snapshot import Snapshot

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet

_FORMATS = (".png", ".svg")


def show(
    geoset: "GeoSet",
    path: str | os.PathLike[str] | None = None,
    *,
    member: Any = None,
    highlight: Iterable[Any] = (),
    geometries: Any = (),
    points: ArrayLike = (),
    title: str | None = None,
) -> Any:
    """Draw the set to a .png or .svg file, and return the matplotlib figure.

    `member` is the id of one to show with its cells, `highlight` the ids of those to mark and name,
    `geometries` others to draw on top, and `points` rows of lon and lat to mark. The view fits
    these, or else the whole set.
    """
    if path is not None and Path(path).suffix.lower() not in _FORMATS:
        raise PlanError(f"{path}: a picture is PNG or SVG. End its name in .png or .svg.")
    import_extra("matplotlib", "A picture", "plot")
    from flowgraph.spatial.canvas import Canvas, Ink

    now = geoset.snapshot()
    chosen = [] if member is None else [now.require(member)]
    ids = [highlight] if isinstance(highlight, str | int) else highlight
    marked = [*dict.fromkeys(now.require(id_) for id_ in ids)]
    others, spots = asked(geometries).shapes, shapely.points(np.reshape(points, (-1, 2)))
    cells = cover(now.geometries[chosen[0]] if chosen else None)
    focus = np.concatenate([now.geometries[chosen + marked], cells.outlines, others, spots])

    canvas = Canvas(focus if len(focus) else now.geometries)
    canvas.draw(now.geometries, Ink("#edf0ea", "#8a958d", 0.6, curve="#5b7c99"))
    canvas.draw(now.geometries[chosen], Ink("#fbe0b0", "#a34e00", 1.6))
    related = f"related members ({len(marked):,})"
    canvas.draw(now.geometries[marked], Ink("#fbe0b0", "#c77c11", 1.0), related)
    for which, ink, name in (
        (cells.inside, Ink("#2a9d6f38", "#2a9d6f", 0.5), "cells inside"),
        (~cells.inside, Ink("#3b74c424", "#3b74c4", 0.5), "cells that it meets in part"),
    ):
        canvas.draw(cells.outlines[which], ink, f"{name} ({which.sum():,})")
    canvas.draw(others, Ink("#1d5fbf30", "#1d5fbf", 1.6), "given geometry")
    canvas.draw(spots, Ink("#d62839", "#d62839", 1.0), f"points ({len(spots):,})")
    names = _names(now)
    canvas.name(now.geometries, names, [*dict.fromkeys(chosen + marked)])

    if title is None and cells.cells:
        title = (
            f"{names[chosen[0]]}, with H3 cells of resolution {h3.get_resolution(cells.cells[0])}"
        )
    elif title is None:
        title = f"{len(now):,} member{'s' * (len(now) != 1)}"
    return canvas.finish(title, None if path is None else Path(path).expanduser())


def _names(now: Snapshot) -> list[str]:
    """An attribute called name, or else the id."""
    columns = [column for name, column in now.attributes.items() if fold(name) == "name"]
    names = columns[0].to_pylist() if columns else now.id_list
    return [str(name or id_) for name, id_ in zip(names, now.id_list, strict=True)]
