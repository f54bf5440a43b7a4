"""A map in longitude and latitude, on matplotlib."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path as Outline
from matplotlib.ticker import FuncFormatter, MaxNLocator

from flowgraph.core.errors import PlanError
from flowgraph.spatial.curves import simple_parts
from flowgraph.spatial.shapes import Shapes, is_region, laid_flat, reaches_antimeridian

_INCHES, _DPI = 9, 150
_LEAST_DEGREES = 0.0005
_SPECK_PIXELS = 4
_MOST_NAMES = 150
_LONGEST_NAME = 40


class Ink(NamedTuple):
    fill: str
    line: str
    width: float
    curve: str | None = None
    """The colour of curves and points, if it is not that of borders."""


class Canvas:
    """A view that fits the shapes it is made with, across the antimeridian if that is narrower."""

    def __init__(self, focus: Shapes) -> None:
        self._seam = _widest_gap(simple_parts(_flat(focus))[0])
        placed = self._place(focus)
        is_blank = not shapely.get_num_coordinates(placed).any()
        box = np.reshape((-180, -90, 180, 90) if is_blank else shapely.total_bounds(placed), (2, 2))
        middle = box.mean(axis=0)
        squeeze = np.array([max(np.cos(np.radians(middle[1])), 0.1), 1])
        size = np.maximum((box[1] - box[0]) * squeeze, _LEAST_DEGREES)
        size = np.maximum(size, 0.5 * size.max()) + 0.08 * size.max()
        (west, south), (east, north) = middle - size / squeeze / 2, middle + size / squeeze / 2
        self._view = shapely.box(west, south, east, north)
        self._pixel = size.max() / (_INCHES * _DPI)
        self._per_point = self._pixel * _DPI / 72 / squeeze
        inches = _INCHES * size / size.max() + 1
        self._figure = Figure(figsize=tuple(inches), dpi=_DPI, layout="constrained")
        self._axes = axes = self._figure.add_subplot()
        self._legend: list[Any] = []
        axes.set(xlim=(west, east), ylim=(max(south, -90), min(north, 90)), aspect=1 / squeeze[0])
        for axis, signs in ((axes.xaxis, "EW"), (axes.yaxis, "NS")):
            axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 3, 5, 10]))
            axis.set_major_formatter(FuncFormatter(partial(_degrees, signs)))
        axes.tick_params(labelsize=8, colors="#555555")
        axes.spines[:].set_color("#bbbbbb")

    def _place(self, shapes: Shapes) -> Shapes:
        """What lies west of the seam is drawn a turn further east."""
        placed = _flat(shapes)
        west, _, east, _ = shapely.bounds(placed).T
        moved, split = east < self._seam, (west < self._seam) & (east >= self._seam)
        placed[moved] = _turned(placed[moved])
        for each in split.nonzero()[0]:
            parts = simple_parts(placed[[each]])[0]
            moved = shapely.bounds(parts)[:, 2] < self._seam
            parts[moved] = _turned(parts[moved])
            join = shapely.union_all if is_region(parts).all() else shapely.geometrycollections
            placed[each] = join(parts)
        return placed

    def draw(self, shapes: Shapes, ink: Ink, label: str | None = None) -> None:
        parts, owners = simple_parts(placed := self._place(shapes))
        seen = shapely.intersects(shapely.envelope(parts), self._view)
        parts, owners, colour = parts[seen], owners[seen], ink.curve or ink.line
        if not len(parts):
            return
        # A member too small to see is drawn as a dot.
        west, south, east, north = shapely.bounds(placed[owners]).T
        is_speck = np.maximum(east - west, north - south) < _SPECK_PIXELS * self._pixel
        is_speck &= bool(label) or len(parts) <= _MOST_NAMES
        kinds = np.where(is_speck, 0, shapely.get_dimensions(parts))
        dots, lines, areas = (parts[kinds == kind] for kind in range(3))
        width = ink.width * np.clip((100 / len(parts)) ** 0.3, 0.35, 1)
        layer = {"zorder": 1 + len(self._axes.get_children()) / 1000}
        rings = self._outline(shapely.get_rings(shapely.orient_polygons(areas)))
        style: dict[str, Any] = {"fc": ink.fill, "ec": ink.line, "lw": width}
        self._axes.add_artist(PathPatch(rings, joinstyle="round", **style, **layer))
        stroke: dict[str, Any] = {"color": colour, "lw": max(1.5 * width, 0.5)}
        self._axes.add_artist(
            PathPatch(self._outline(lines), fill=False, joinstyle="round", **stroke, **layer)
        )
        size = np.clip(60 / np.sqrt(len(dots) + 1), 1.5, 7)
        dot: dict[str, Any] = {"marker": "o", "ls": "", "color": colour, "mec": "white"}
        x, y = shapely.get_coordinates(shapely.centroid(dots)).T
        self._axes.add_artist(
            Line2D(x, y, ms=size, mew=size / 10, **dot, zorder=4 if label else 1.5)
        )
        if label and len(areas):
            self._legend.append(Patch(label=label, **style))
        elif label:
            self._legend.append(Line2D([], [], label=label, **(stroke if len(lines) else dot)))

    def _outline(self, lines: Shapes) -> Outline:
        lines = shapely.simplify(lines, self._pixel / 3, preserve_topology=False)
        xy, line_of = shapely.get_coordinates(lines, return_index=True)
        begins = np.diff(line_of, prepend=-1) > 0
        return Outline(xy, np.where(begins, Outline.MOVETO, Outline.LINETO))

    def name(self, shapes: Shapes, names: Sequence[str], first: Sequence[int]) -> None:
        """Write the names that find room: those of `first`, and then, if few are seen, the rest."""
        placed = self._place(shapes)
        seen = shapely.intersects(shapely.envelope(placed), self._view).nonzero()[0]
        rest = np.setdiff1d(seen if len(seen) <= _MOST_NAMES else [], first).astype(np.int64)
        taken: list[shapely.Geometry] = []
        for group, points, colour in (
            (np.array(first, np.int64), 8, "#3d2600"),
            (rest, 7, "#56605a"),
        ):
            for each in group[np.argsort(-shapely.area(placed[group]))][: 4 * _MOST_NAMES]:
                text = _printable(names[each])
                text = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
                half = self._per_point * points * (0.33 * len(text) + 0.3, 0.7)
                if (spot := self._spot(placed[each], half, taken)) is not None:
                    back = {"boxstyle": "round,pad=0.12", "fc": "#ffffffa0", "lw": 0}
                    self._axes.text(
                        *spot, text, size=points, color=colour, ha="center", va="center",
                        bbox=back, parse_math=False,
                    )  # fmt: skip

    def _spot(
        self, shape: shapely.Geometry, half: Any, taken: list[shapely.Geometry]
    ) -> tuple[float, float] | None:
        """Room for a name of twice this size: on a region that is large enough, or else beside."""
        visible = shapely.clip_by_rect(shape, *self._view.bounds)
        for x, y in shapely.get_coordinates(shapely.point_on_surface(visible)):
            is_roomy = visible.area > 16 * half[1] * half[1]
            for rise in (0, 2, -2) if is_roomy else (1.8, -1.8):
                spot = np.array([x, y + rise * half[1]])
                room = shapely.box(*spot - half, *spot + half)
                if self._view.contains(room) and not shapely.intersects(room, taken).any():
                    taken.append(room)
                    return spot[0], spot[1]
        return None

    def finish(self, title: str, path: Path | None) -> Figure:
        self._axes.set_title(_printable(title), loc="left", size=12, parse_math=False)
        if self._legend:
            self._figure.legend(
                handles=self._legend, loc="outside lower center", ncols=3, frameon=False, fontsize=9
            )
        if path:
            try:
                with matplotlib.rc_context({"svg.fonttype": "none"}):  # Names stay text.
                    self._figure.savefig(path, dpi=_DPI, bbox_inches="tight")
            except OSError as error:
                raise PlanError(f"{path}: it cannot be written ({error.strerror}).") from error
        return self._figure


def _flat(shapes: Shapes) -> Shapes:
    flat = shapes.copy()
    for each in reaches_antimeridian(shapes).nonzero()[0]:
        flat[each] = laid_flat(shapes[each])
    return flat


def _turned(shapes: Shapes) -> Any:
    return shapely.transform(shapes, lambda xy: xy + np.array([360, 0]))


def _widest_gap(parts: Shapes) -> float:
    """The longitude at which to cut the map open: -180, unless another gap is clearly wider."""
    boxes = shapely.bounds(parts[shapely.get_num_coordinates(parts) > 0])
    west, _, east, _ = boxes[boxes[:, 0].argsort()].T
    gaps = west[1:] - np.maximum.accumulate(east)[:-1]
    if not len(gaps) or gaps.max() < 360 - (east.max() - west[0]) + 30:
        return -180.0
    return float(west[gaps.argmax() + 1] - gaps.max() / 2)


def _degrees(signs: str, value: float, _: int) -> str:
    value = round((float(value) + 180) % 360 - 180, 7)
    return f"{abs(value):.10g}°{signs[value < 0] if value % 180 else ''}"


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return "".join(each if each.isprintable() else " " for each in text)
