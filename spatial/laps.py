"""Shapes at the antimeridian, laid flat for GEOS: as one lap of the world, or as several."""

import functools

import numpy as np
import shapely

from flowgraph.spatial.curves import simple_parts
from flowgraph.spatial.shapes import Shapes, reaches_antimeridian, repair, unwrap

_MOVES_EXACTLY = -104
"""West of this, adding 360 loses no digit."""


def every_lap(shapes: Shapes) -> Shapes:
    """The shapes, of which those at the antimeridian lie on both sides of the map."""
    laid = shapes.copy()
    for position in reaches_antimeridian(shapes).nonzero()[0]:
        laid[position] = all_laps(shapes[position])
    return laid


def all_laps(shape: shapely.Geometry) -> shapely.Geometry:
    """With its copies to the east and to the west, as far as a turn beyond the map."""
    return _laps.__wrapped__(shape, _reach(_one_lap(shape)))  # Its own: callers may prepare it.


def the_short_way(shape: shapely.Geometry) -> shapely.Geometry:
    """Each part where it begins, with its long steps taken past 180 degrees."""
    return _gather([_turned(part, 0) for part in _parts(shape)])


def relate_round_the_world(one: shapely.Geometry, other: shapely.Geometry) -> str:
    """The DE-9IM matrix. A lap of either is set against all the laps of the other."""
    laps = _one_lap(one), _one_lap(other)
    reach = _reach(laps[0]) + _reach(laps[1])
    forth = shapely.relate(laps[0], _laps(other, reach))
    back = shapely.relate(_laps(one, reach), laps[1])
    # The wider may be cut where it meets itself, and moving it may have cost it a digit.
    (west, _, east, _), (other_west, _, other_east, _) = shapely.bounds(laps)
    inner = forth if east - west <= other_east - other_west else back
    return str(inner[:2] + forth[2] + inner[3:5] + forth[5] + back[6:])


def _reach(lap: shapely.Geometry) -> int:
    """How many turns each way bring all of it onto the map."""
    return int(max(abs(x) for x in lap.bounds[::2]) + 180) // 360


@functools.lru_cache(maxsize=8)
def _one_lap(shape: shapely.Geometry) -> shapely.Geometry:
    """Parts at or near the map's west edge move east, to join any that they meet there."""
    laid, wraps = [], reaches_antimeridian(np.array([shape]))[0]
    for part in _parts(shape):
        west, _, east, _ = (flat := _turned(part, 0)).bounds
        moves = (west <= -180 and east < 180) or (wraps and east <= _MOVES_EXACTLY)
        laid.append(_turned(part, 1) if moves else flat)
    return _gather(laid)


@functools.lru_cache(maxsize=8)
def _laps(shape: shapely.Geometry, reach: int) -> shapely.Geometry:
    turns = range(-reach - 1, reach + 2)
    return _gather([_turned(part, turn) for part in _parts(shape) for turn in turns])


def _parts(shape: shapely.Geometry) -> Shapes:
    parts, _ = simple_parts(np.array([shape]))
    return parts.compress(~shapely.is_empty(parts))


def _turned(part: shapely.Geometry, turns: int) -> shapely.Geometry:
    if isinstance(part, shapely.Polygon):
        return repair(unwrap(part, turns)[0])
    xy = shapely.get_coordinates(part)
    steps = np.diff(xy[:, 0], prepend=xy[0, 0])
    xy[:, 0] += 360 * (turns - (np.sign(steps) * (abs(steps) > 180)).cumsum())
    return shapely.LineString(xy) if len(xy) > 1 else shapely.Point(xy[0])


def _gather(parts: list[shapely.Geometry]) -> shapely.Geometry:
    joins = shapely.multipoints, shapely.multilinestrings, shapely.union_all
    dimensions = shapely.get_dimensions(parts)
    groups = [joins[each](np.array(parts)[dimensions == each]) for each in np.unique(dimensions)]
    return groups[0] if len(groups) == 1 else shapely.geometrycollections(groups)
