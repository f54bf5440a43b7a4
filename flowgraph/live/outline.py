"""The members of a set as a browser draws them."""

from collections.abc import Mapping
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import shapely

from flowgraph.live.feed import State
from flowgraph.live.reading import texts
from flowgraph.spatial.curves import simple_parts
from flowgraph.spatial.shapes import Shapes, in_slices, laid_flat, reaches_antimeridian, slices

STEPS_A_DEGREE = 100_000
_MOST_VERTICES, _MOST_DETAILS = 400_000, 5


def outline(shapes: Shapes, columns: Mapping[str, pa.Array]) -> State:
    """`columns` are the ids and then the attributes, by member number.

    A member is a list of parts, and a part is its dimension and then its rings or its line. Each of
    those is whole steps east and north from the point before.
    """
    shapes = shapes.copy()
    for each in reaches_antimeridian(shapes).nonzero()[0]:
        shapes[each] = laid_flat(shapes[each])
    shapes = _thinned(shapes)
    (_, ids), *attributes = columns.items()
    named = [column for name, column in attributes if name.casefold() == "name"]
    others = [each for each in attributes if each[0].casefold() != "name"][:_MOST_DETAILS]
    centres = in_slices(shapely.point_on_surface, shapes)
    centres[shapely.is_empty(centres)] = None
    return {
        "kind": "outline",
        "stepsADegree": STEPS_A_DEGREE,
        "names": texts(named[0] if named else ids),
        "details": [[name, texts(column)] for name, column in others],
        "centres": np.column_stack([shapely.get_y(centres), shapely.get_x(centres)]).tolist(),
        "members": [member for part in slices(shapes) for member in _members(shapes[part])],
    }


def _thinned(shapes: Shapes) -> Shapes:
    """As exact as a browser can bear."""
    tolerance, count = 2 / STEPS_A_DEGREE, shapely.get_num_coordinates(shapes).sum()
    while count > _MOST_VERTICES and tolerance < 0.1:
        tolerance *= 4
        thin = partial(shapely.simplify, tolerance=tolerance, preserve_topology=False)
        thinner = in_slices(thin, shapes)
        shapes = np.where(shapely.is_empty(thinner), shapes, thinner)
        count = shapely.get_num_coordinates(shapes).sum()
    return shapes


def _members(shapes: Shapes) -> list[msgspec.Raw]:
    """As JSON already, since so many lists would burden the garbage collector."""
    members: list[list[list[object]]] = [[] for _ in shapes]
    parts, owners = simple_parts(shapes)
    drawn = shapely.get_num_coordinates(parts) > 0
    parts, owners = parts[drawn], owners[drawn]
    dimensions = shapely.get_dimensions(parts)
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    others = (dimensions < 2).nonzero()[0]
    lines = np.concatenate([rings, parts[others]])
    points = np.rint(shapely.get_coordinates(lines) * STEPS_A_DEGREE).astype(np.int64)
    counts = shapely.get_num_coordinates(lines)
    starts = counts.cumsum() - counts
    steps = np.diff(points, axis=0, prepend=0)
    steps[starts] = points[starts]
    listed: list[list[object]] = [[each] for each in dimensions.tolist()]
    for part, start, count in zip([*ring_parts, *others], starts, counts, strict=True):
        listed[part].append(steps[start : start + count].ravel().tolist())
    for owner, each in zip(owners, listed, strict=True):
        members[owner].append(each)
    return [msgspec.Raw(msgspec.json.encode(each)) for each in members]
