"""Geometries made fit for the index: checked, repaired, and laid across the antimeridian."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices, Mask

Shapes = NDArray[np.object_]

_SLICE_POINTS = 20_000
_POLYGON, _COLLECTION = shapely.GeometryType.POLYGON, shapely.GeometryType.GEOMETRYCOLLECTION


def stretches(costs: Indices, most: int) -> Iterator[slice]:
    """Runs of items that each cost about `most` in all. There is at least one."""
    cuts = [0, *(np.diff(costs.cumsum() // most).nonzero()[0] + 1).tolist(), len(costs)]
    return map(slice, cuts, cuts[1:])


def slices(shapes: Shapes) -> Iterator[slice]:
    """Stretches small enough for the calls of shapely that hold the GIL."""
    return stretches(shapely.get_num_coordinates(shapes) + 20, _SLICE_POINTS)


def in_slices(function: Callable[[Shapes], NDArray[Any]], shapes: Shapes) -> NDArray[Any]:
    return np.concatenate([function(shapes[part]) for part in slices(shapes)])


def is_region(shapes: Shapes) -> Mask:
    return np.asarray(shapely.get_dimensions(shapes) == 2)


def repair(shape: shapely.Geometry) -> shapely.Geometry:
    """The valid region that a broken one outlines. It is empty if that has no area."""
    return shapely.make_valid(shape, method="structure", keep_collapsed=False)


def reaches_antimeridian(shapes: Shapes) -> Mask:
    """Which shapes are so wide, or so far out, that they may touch or cross it."""
    west, _, east, _ = shapely.bounds(shapes).T
    return np.asarray((east - west > 180) | (west <= -180) | (east >= 180))


def unwrap(shape: shapely.Geometry, turns: int = 0) -> list[shapely.Polygon]:
    """A region's polygons with each long step taken the short way, moved east by whole turns."""
    polygons = []
    for polygon in _polygons(shape):
        rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]
        shell, *holes = (_unwrap_ring(ring, turns) for ring in rings)
        west = shell[:, 0].min()
        holes = [
            hole + np.array([360 * np.ceil((west - hole[:, 0].min()) / 360), 0]) for hole in holes
        ]
        polygons.append(shapely.Polygon(shell, holes))
    return polygons


def _unwrap_ring(ring: NDArray[np.float64], turns: int) -> NDArray[np.float64]:
    steps = np.diff(ring[:, 0], prepend=ring[0, 0])
    long = np.abs(steps) > 180
    # A band round the world, or Antarctica, is drawn from one side of the map to the other.
    if (np.abs(steps[long]) >= 360).all() and shapely.LinearRing(ring).is_simple:
        long[:] = False
    laps = -(np.sign(steps) * long).cumsum()
    ring = np.column_stack([ring[:, 0] + 360 * (laps + turns), ring[:, 1]])
    if not laps[-1]:
        return ring
    pole = np.copysign(90, ring[:, 1].mean())  # A ring that goes round a pole holds it.
    return np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole]])


def _polygons(shape: shapely.Geometry) -> list[shapely.Polygon]:
    if hasattr(shape, "geoms"):
        return [polygon for part in shape.geoms for polygon in _polygons(part)]
    return [shape] if shapely.get_type_id(shape) == _POLYGON and not shape.is_empty else []


def _outline(shape: shapely.Geometry, wraps: bool) -> shapely.Geometry:
    """One valid area. Copies a turn apart join up, so that the antimeridian is no border."""
    copies = [unwrap(shape, turns) for turns in (-1, 0, 1)] if wraps else [_polygons(shape)]
    return shapely.union_all([repair(polygon) for copy in copies for polygon in copy])


def laid_flat(shape: shapely.Geometry) -> shapely.Geometry:
    """As a map from -180 to 180 shows it: with long steps the short way, cut at the map's sides."""
    if not reaches_antimeridian(np.array([shape]))[0]:
        return shape
    if isinstance(shape, shapely.Polygon | shapely.MultiPolygon):
        on_map = shapely.intersection(_outline(shape, True), shapely.box(-180, -91, 180, 91))
        return shapely.MultiPolygon(_polygons(on_map))
    if hasattr(shape, "geoms"):
        return shapely.GeometryCollection([laid_flat(part) for part in shape.geoms])
    x, y = shapely.get_coordinates(shape).T
    if isinstance(shape, shapely.Point):
        return shapely.Point((x[0] + 180) % 360 - 180, y[0])
    x = np.unwrap(x, period=360)
    laps = range(int((x.min() + 180) // 360), int((x.max() + 180) // 360) + 1)
    copies = shapely.MultiLineString([np.column_stack([x - 360 * lap, y]) for lap in laps])
    return shapely.clip_by_rect(copies, -180 - 1e-9, -91, 180 + 1e-9, 91)


def border_edges(
    shapes: Shapes,
) -> tuple[NDArray[np.float64], NDArray[np.uint32], NDArray[np.uint32]]:
    """The points of the regions' rings, the shape of each, and those at which an edge begins."""
    regions, wraps = is_region(shapes), reaches_antimeridian(shapes)
    outlines = np.where(regions, shapes, np.array(None))
    for member in (regions & (wraps | (shapely.get_type_id(shapes) == _COLLECTION))).nonzero()[0]:
        outlines[member] = _outline(shapes[member], wraps[member])
    points, owners, begins = [], [], []
    for part in slices(outlines):
        polygons, member_of = shapely.get_parts(outlines[part], return_index=True)
        rings, polygon_of = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
        xy, ring_of = shapely.get_coordinates(rings, return_index=True)
        is_edge = np.zeros(len(xy), np.bool_)
        is_edge[:-1] = (ring_of[1:] == ring_of[:-1]) & (xy[1:] != xy[:-1]).any(axis=1)
        points.append(xy)
        owners.append((member_of[polygon_of[ring_of]] + part.start).astype(np.uint32))
        begins.append(is_edge)
    edges = np.concatenate(begins).nonzero()[0].astype(np.uint32)
    return np.concatenate(points), np.concatenate(owners), edges
