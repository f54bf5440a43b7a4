"""Slow, obvious answers for the analyses, from GEOS, and shapes that meet in every way."""

from collections import Counter

import numpy as np
import shapely

COMPASS = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


def outline(shape):
    return shape.boundary if shapely.get_dimensions(shape) == 2 else shape


def on_the_map(point):
    return point[0] - 360 * (point[0] > 180), point[1]


def contacts(one, other):
    """The lone points, and the ends of the stretches, that two shapes' outlines share."""
    parts = shapely.get_parts(shapely.intersection(outline(one), outline(other)))
    points = {part.coords[0] for part in parts if part.geom_type == "Point" and not part.is_empty}
    merged = shapely.line_merge(shapely.MultiLineString([each for each in parts if each.length]))
    lines = shapely.get_parts(merged)
    degrees = Counter(line.coords[end] for line in lines for end in (0, -1))
    points |= {end for end, degree in degrees.items() if degree != 2}
    loops = [line for line in lines if degrees[line.coords[0]] == 2]
    return set(map(on_the_map, points)) | {min(map(on_the_map, loop.coords)) for loop in loops}


def all_contacts(shapes):
    pairs = shapely.STRtree(shapes).query(shapes).T.tolist()
    return sorted((a, b, *xy) for a, b in pairs if a < b for xy in contacts(shapes[a], shapes[b]))


def rows(table, *names):
    return list(
        zip(*(table[name].to_pylist() for name in names or table.column_names), strict=True)
    )


def compass_walk(random, steps, side=8):
    """It runs level, upright or diagonally, so that GEOS finds its crossings with no rounding."""
    moves = COMPASS[random.integers(8, size=steps)] * random.integers(1, 5, (steps, 1))
    return shapely.LineString(random.integers(0, side, 2) + np.vstack([[0, 0], moves]).cumsum(0))


def compass_shapes(random, count):
    """Curves that double back, regions with holes and parts that touch, and points."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    shapes = []
    for kind in random.integers(0, 6, count):
        if kind < 2:
            places = random.integers(0, 4, (random.integers(1, 25), 2))
            halves = [2 * (np.delete(corners, random.integers(4), 0) + at) for at in places]
            shapes.append(shapely.union_all(shapely.polygons(halves)).simplify(0))
        elif kind < 4:
            shapes.append(compass_walk(random, random.integers(1, 14)))
        elif kind == 4:
            shapes.append(shapely.MultiLineString([compass_walk(random, 3) for _ in range(3)]))
        else:
            points = shapely.points(random.integers(0, 8, (2, 2)))
            shapes.append(random.choice([points[0], shapely.multipoints(points)]))
    return np.array([*shapes, shapes[0].reverse()])


def placed(shapes, scale, origin):
    """Moved on the plane, and the same with its longitudes brought onto the map."""
    flat = shapely.transform(shapes, lambda xy: xy * scale + origin)
    return flat, shapely.transform(flat, lambda xy: xy - [360, 0] * (xy[:, :1] > 180))


PLACES = [
    (1, (0, 0)),
    (2.0**-14, (12.5, 42)),
    (2.0**-30, (12.5, 42)),
    (2.0**-6, (10.5, 64.625)),  # An H3 pentagon.
    (2.0**-7, (-100, 89.5)),
    (0.5, (178, -20)),
]
