"""How geometries stand to the members that they meet, as DE-9IM matrices.

The index settles a point, and a line that meets no border. GEOS is asked about the rest.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from shapely import GeometryType

from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.types import TEXT
from flowgraph.spatial.curves import Asked, asked, simple_parts
from flowgraph.spatial.hits import STEP
from flowgraph.spatial.laps import every_lap, relate_round_the_world
from flowgraph.spatial.routes import CURVE, KIND, trace_curves
from flowgraph.spatial.shapes import Shapes, reaches_antimeridian
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.tiles import INSIDE
from flowgraph.spatial.trace import MEMBER, MOVE, SIDE

_LONG, _RUN = 2048, 32
_INSIDE_MATRICES = np.array(["0FFFFF212", "1FF0FF212", "1FFFFF212"])
"""For a point, an open line and a closed one."""


def relate(now: Snapshot, given: Any) -> pa.Table:
    """See `GeoSet.relate`."""
    ask = asked(given)
    ask.check(shapely.get_coordinates(ask.shapes))
    shapes, members = ask.repaired().shapes, now.geometries
    kinds = shapely.get_type_id(shapes)
    is_plain = (kinds == GeometryType.POINT) | (
        (kinds == GeometryType.LINESTRING) & (shapely.length(shapes) > 0)
    )
    is_area = np.isin(
        shapely.get_type_id(members), (GeometryType.POLYGON, GeometryType.MULTIPOLYGON)
    )
    pairs = now.tree.query(every_lap(shapes))
    pairs = pairs[:, ~(is_plain[pairs[0]] & is_area[pairs[1]])]
    matrices = np.full(pairs.shape[1], "", "U9")
    if is_plain.any() and is_area.any():
        plain = Asked(np.where(is_plain, shapes, np.array(None)), ask.ids)
        more, known = _from_cells(now, plain, is_area)
        pairs, matrices = np.hstack([pairs, more]), np.concatenate([matrices, known])
    order = np.lexsort(pairs[::-1])
    pairs, matrices = pairs[:, order], matrices[order]
    matrices[matrices == ""] = _from_geos(shapes, members, *pairs[:, matrices == ""])

    column = pa.array(matrices, TEXT).dictionary_encode()
    names = pa.array(map(_relation, column.dictionary.to_pylist()), TEXT).take(column.indices)
    columns = ask.ids.take(pairs[0]), now.ids.take(pairs[1]), names, column.dictionary_decode()
    return pa.table(columns, ["shape", "id", "relation", "matrix"]).filter(names.is_valid())


def _relation(matrix: str) -> str | None:
    """The one name that fits best, or None if the two are apart."""
    ii, ib, ie, bi, bb, be, ei, eb, _ = map("F012".index, matrix)
    if not ii:
        return "touches" if ib or bi or bb else None
    is_within, contains = not (ie or be), not (ei or eb)
    if is_within or contains:
        return "equals" if is_within and contains else "within" if is_within else "contains"
    return "overlaps" if ii == max(ib, ie) == max(bi, ei) else "crosses"


def _from_cells(now: Snapshot, plain: Asked, is_area: Mask) -> tuple[Indices, Any]:
    """The pairs of a point or a line and an area that meet, and the matrices that are plain."""
    traced = trace_curves(now.index, plain)
    marks = traced.ints[is_area[traced.ints[:, MEMBER]]]
    moves = traced.moves[marks[:, MOVE]]
    keys, pair = np.unique(moves[:, CURVE] << 32 | marks[:, MEMBER], return_inverse=True)
    meets_border = np.zeros(len(keys), np.bool_)
    meets_border[pair[(moves[:, KIND] == STEP) | (marks[:, SIDE] != INSIDE)]] = True
    shapes = plain.shapes[keys >> 32]
    sort = shapely.get_dimensions(shapes) + shapely.is_closed(shapes)
    on_border = np.where(sort == 0, "F0FFFF212", "")
    matrices = np.where(meets_border, on_border, _INSIDE_MATRICES[sort])
    return np.stack([keys >> 32, keys & 0xFFFFFFFF]), matrices


def _from_geos(shapes: Shapes, members: Shapes, shape: Indices, member: Indices) -> Any:
    matrices = np.empty(len(shape), "U9")
    ones, others = shapes[shape], members[member]
    wraps = reaches_antimeridian(ones) | reaches_antimeridian(others)
    matrices[wraps] = list(map(relate_round_the_world, ones[wraps], others[wraps]))
    is_line = np.isin(
        shapely.get_type_id(ones), (GeometryType.LINESTRING, GeometryType.MULTILINESTRING)
    )
    is_long = is_line & ~wraps & (shapely.get_num_coordinates(shapes)[shape] > _LONG)
    for position in np.unique(shape[is_long]):
        which = is_long & (shape == position)
        matrices[which] = _relate_long(shapes[position], others[which])
    rest = ~wraps & ~is_long
    matrices[rest] = shapely.relate(ones[rest], others[rest])
    return matrices


def _relate_long(line: shapely.Geometry, members: Shapes) -> list[str]:
    """Show GEOS only the runs of a line that come near each member. Cut ends lie outside it."""
    runs = []
    for part in simple_parts(np.array([shapely.remove_repeated_points(line)]))[0]:
        xy = shapely.get_coordinates(part)
        runs += [shapely.linestrings(xy[i : i + _RUN + 1]) for i in range(0, len(xy) - 1, _RUN)]
    tree, tips, matrices = shapely.STRtree(runs), line.boundary, []
    for member in members:
        near = tree.geometries[np.sort(tree.query(member))]
        matrix = list(shapely.relate(shapely.MultiLineString(list(near)), member))
        if len(near) < len(runs):
            matrix[2], matrix[5] = "1", shapely.relate(tips, member)[2]
        matrices.append("".join(matrix))
    return matrices
