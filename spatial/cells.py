"""The H3 cells that one geometry meets, for people to look at and to join on."""

from typing import NamedTuple

import h3
import numpy as np
import shapely

from flowgraph.core.arrays import Mask
from flowgraph.spatial.shapes import Shapes, laid_flat

_ABOUT = 400
_FINEST = 12
_KM_PER_DEGREE = 111.2
_SIDES = np.array([h3.average_hexagon_edge_length(each) for each in range(_FINEST + 1)])
_SIDES /= _KM_PER_DEGREE


class Cover(NamedTuple):
    cells: list[str]
    outlines: Shapes
    inside: Mask
    """Which cells lie wholly in the geometry."""


def cover(shape: shapely.Geometry | None) -> Cover:
    """Every point of the shape lies in one of the cells. They are some hundreds at most."""
    if shape is None or shape.is_empty:
        return Cover([], np.empty(0, object), np.empty(0, np.bool_))
    flat = laid_flat(shape)
    shapely.prepare(flat)
    cells, resolution = list(h3.get_res0_cells()), 0
    # A cell's children stick out of it, so those of its neighbours are tried too.
    while True:
        outlines = np.array([_outline(cell) for cell in cells])
        # How far a true side may stray from the one drawn.
        side, lat = _SIDES[resolution], abs(shapely.bounds(outlines)[:, 1::2]).max(axis=1)
        margins = side * np.minimum(np.radians(side) * np.tan(np.radians(lat)) / 2, 0.01)
        meets = shapely.intersects(flat, shapely.buffer(outlines, margins, join_style="mitre"))
        cells, outlines = np.array(cells)[meets].tolist(), outlines[meets]
        if resolution == _FINEST or 4 * len(cells) > _ABOUT:
            area = flat if flat.area else None
            return Cover(cells, outlines, shapely.covers(area, outlines))
        resolution += 1
        children = (child for cell in cells for child in h3.cell_to_children(cell))
        cells = sorted({each for child in children for each in h3.grid_disk(child, 1)})


def _outline(cell: str) -> shapely.Geometry:
    """Its sides are arcs of great circles, so they are drawn in steps."""
    lat, lon = np.radians(h3.cell_to_boundary(cell)).T
    corners = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    is_flat = _SIDES[h3.get_resolution(cell)] * np.tan(abs(lat).max()) < 0.5
    shares = np.linspace(0, 1, 1 if is_flat else 64, endpoint=False)[:, None]
    steps = corners[:, None] * (1 - shares) + np.roll(corners, -1, 0)[:, None] * shares
    x, y, z = steps.reshape(-1, 3).T
    ring = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T
    return laid_flat(shapely.Polygon(ring))
