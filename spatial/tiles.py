"""The layout of the index, and the kernels that cut it into tiles and find points in it.

Asking H3 for a point's cell is slower than all the rest of a look-up. So the plane is cut into a
quadtree of square tiles, and each tile that a border reaches is given to the H3 cell of its centre.
A cell holds the edges that reach any of its tiles, so the answer never depends on a cell's shape.

A tile also knows its cover: the regions that hold its lower left corner. A point's regions are
those, changed by each edge between the corner and the point. So that a corner is never on a border,
both ends of that walk count as moved by (e, e * e), for an infinitely small e.
"""

import math
from typing import Annotated, NamedTuple

import numba as nb
import numpy as np
from numpy.typing import NDArray

from flowgraph.core.kernel import FloatGrid, IntGrid, OutInts
from flowgraph.spatial.compiling import helper, inlined, kernel
from flowgraph.spatial.exact import turn

# Tiles are measured in units, a power of two to the degree, so that placing a point is exact.
UNITS = 1 << 17
ROOT_SHIFT = 28
ORIGIN = 1 << (ROOT_SHIFT - 1)

CHILDREN, CELL, COVER, SHIFT = range(4)
NO_MORE = 2**32 - 1
OUTSIDE, INSIDE, BORDER = range(3)

_NUMBERS = nb.uint32[::1]
Numbers = Annotated[NDArray[np.uint32], _NUMBERS]
NumberGrid = Annotated[NDArray[np.uint32], nb.uint32[:, ::1]]


class Layout(NamedTuple):
    """The whole index, as flat arrays."""

    frame: OutInts
    """The grid's shift (its squares are 2**shift units wide), left column and bottom row."""
    grid: NumberGrid
    """A short cut into the quadtree: the smallest tile that holds each square, by row."""
    tiles: NumberGrid
    """The first of four CHILDREN, or 0; the CELL, or 0 if no edge reaches it; COVER; SHIFT."""
    patches: IntGrid
    """For each tile that the grid names, a row that `patches` describes."""
    covers: Numbers
    """Ascending lists of members, each ended by NO_MORE. Member m alone is at 2 * m + 1."""
    starts: Numbers
    """Cell c holds `edges[starts[c]:starts[c + 1]]`, which ascend."""
    edges: Numbers
    points: FloatGrid
    """Edge e runs from point e to point e + 1, with its region on the left."""
    owners: Numbers
    """The member that each point belongs to. They ascend."""


_FIELDS = [hint.__metadata__[0] for hint in Layout.__annotations__.values()]
Index = Annotated[Layout, nb.types.NamedTuple(_FIELDS, Layout)]


@helper
def to_units(degrees: float) -> int:
    return math.floor(degrees * UNITS) + ORIGIN


@helper
def to_degrees(units: int) -> float:
    return (units - ORIGIN) / UNITS


@inlined
def square_near(index: Index, x: float, y: float) -> tuple[int, int]:
    """The row and column of the grid's square that is nearest to a point."""
    frame, (rows, columns) = index.frame, index.grid.shape
    row, column = (to_units(y) >> frame[0]) - frame[2], (to_units(x) >> frame[0]) - frame[1]
    return min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)


@helper
def may_reach(ax: float, ay: float, bx: float, by: float, u: int, v: int, shift: int) -> bool:
    """True if a -> b meets the tile whose corner is (u, v), and for a hair's breadth around it."""
    half = (1 << shift) / (2 * UNITS)
    x, y, reach = to_degrees(u) + half, to_degrees(v) + half, half + 1e-9
    dx, dy = bx - ax, by - ay
    return (
        (abs(ax + bx - 2 * x) <= abs(dx) + 2 * reach)
        & (abs(ay + by - 2 * y) <= abs(dy) + 2 * reach)
        & (abs(dx * (y - ay) - dy * (x - ax)) <= (abs(dx) + abs(dy)) * reach)
    )


@helper
def boxes_meet(points: FloatGrid, edge: int, px: float, py: float, qx: float, qy: float) -> bool:
    ax, ay, bx, by = points[edge, 0], points[edge, 1], points[edge + 1, 0], points[edge + 1, 1]
    return bool(
        ((ax if ax < bx else bx) <= (qx if px < qx else px))
        & ((bx if ax < bx else ax) >= (px if px < qx else qx))
        & ((ay if ay < by else by) <= (qy if py < qy else py))
        & ((by if ay < by else ay) >= (py if py < qy else qy))
    )


@helper
def _is_left(area: float, dx: float, dy: float) -> bool:
    """Whether a moved point is left of a line of direction (dx, dy), given its turn before."""
    return area > 0 if area != 0 else dy < 0 if dy != 0 else dx > 0


@helper
def walk(
    points: FloatGrid,
    owners: Numbers,
    edges: Numbers,
    at: int,
    stop: int,
    covers: Numbers,
    cover: int,
    way: tuple[float, float, float, float],
    found: OutInts,
) -> int:
    """Walk from a corner to a point, past `edges[at:stop]`. Returns how many members it found.

    Each is written as 4 * member, plus INSIDE if it holds the moved point, plus BORDER if the point
    itself is on its border.
    """
    cx, cy, px, py = way
    count = 0
    while at < stop or covers[cover] != NO_MORE:
        member, side = covers[cover], OUTSIDE
        if at < stop and owners[edges[at]] < member:
            member = owners[edges[at]]
        else:
            side, cover = INSIDE, cover + 1
        while at < stop and owners[edges[at]] == member:
            e, at = int(np.int64(edges[at])), at + 1
            if not boxes_meet(points, e, cx, cy, px, py):
                continue
            ax, ay, bx, by = points[e, 0], points[e, 1], points[e + 1, 0], points[e + 1, 1]
            to_point, to_corner = turn(ax, ay, bx, by, px, py), turn(ax, ay, bx, by, cx, cy)
            if to_point == 0 and boxes_meet(points, e, px, py, px, py):
                side |= BORDER
            if _is_left(to_point, bx - ax, by - ay) != _is_left(to_corner, bx - ax, by - ay):
                a_is_left = _is_left(turn(cx, cy, px, py, ax, ay), cx - px, cy - py)
                side ^= a_is_left != _is_left(turn(cx, cy, px, py, bx, by), cx - px, cy - py)
        if side:
            found[count] = 4 * member + side
            count += 1
    return count


@kernel
def split(
    points: FloatGrid,
    owners: Numbers,
    edges: Numbers,
    parents: IntGrid,
    shift: int,
    covers: Numbers,
    used: int,
    children: IntGrid,
    kept: Numbers,
    found: OutInts,
) -> int:
    """Cut each tile in four, of the given shift. Returns how much of `covers` is then used.

    A tile is a row of u, v, cover, the start and stop of its edges (in `edges` for parents, `kept`
    for children), and how many of those begin in it.
    """
    size = 0
    for child in range(len(children)):
        parent = child >> 2
        cover, start, stop = parents[parent, 2], parents[parent, 3], parents[parent, 4]
        u = parents[parent, 0] + ((child & 1) << shift)
        v = parents[parent, 1] + ((child >> 1 & 1) << shift)
        if child & 3:
            cx, cy = to_degrees(parents[parent, 0]), to_degrees(parents[parent, 1])
            way = cx, cy, to_degrees(u), to_degrees(v)
            count = 0
            for i in range(walk(points, owners, edges, start, stop, covers, cover, way, found)):
                covers[used + count] = found[i] >> 2
                count += found[i] & INSIDE
            covers[used + count] = NO_MORE
            cover = used if count > 1 else 2 * covers[used] + 1 if count else 0
            used += count + 1 if count > 1 else 0
        first, corners = size, 0
        for at in range(start, stop):
            e = edges[at]
            ax, ay = points[e, 0], points[e, 1]
            if may_reach(ax, ay, points[e + 1, 0], points[e + 1, 1], u, v, shift):
                kept[size] = e
                size += 1
                corners += ((to_units(ax) ^ u) | (to_units(ay) ^ v)) >> shift == 0
        for column, value in enumerate((u, v, cover, first, size, corners)):
            children[child, column] = value
    return used


@helper
def find(index: Index, x: float, y: float, found: OutInts) -> int:
    """The members at a point, as `walk` gives them. `found` must have room for them."""
    frame, grid, tiles, _, covers, starts, edges, points, owners = index
    u, v = to_units(x), to_units(y)
    column, row = (u >> frame[0]) - frame[1], (v >> frame[0]) - frame[2]
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]):
        return 0
    tile, shift = int(np.int64(grid[row, column])), frame[0]
    while tiles[tile, CHILDREN]:
        shift -= 1
        tile = tiles[tile, CHILDREN] + (u >> shift & 1) + 2 * (v >> shift & 1)
    cell, cover, shift = tiles[tile, CELL], int(np.int64(tiles[tile, COVER])), tiles[tile, SHIFT]
    way = to_degrees(u >> shift << shift), to_degrees(v >> shift << shift), x, y
    start, stop = int(np.int64(starts[cell])), int(np.int64(starts[cell + 1]))
    return walk(points, owners, edges, start, stop, covers, cover, way, found)
