"""Which edges straight moves meet. This is all that tracing asks of the index."""

from typing import NamedTuple

import numpy as np

from flowgraph.core.kernel import FloatGrid, IntGrid, OutFloats, OutInts
from flowgraph.spatial.compiling import ZERO, helper, kernel, prefetch
from flowgraph.spatial.exact import turn
from flowgraph.spatial.index import CellIndex
from flowgraph.spatial.tiles import (
    CELL,
    CHILDREN,
    ROOT_SHIFT,
    SHIFT,
    Index,
    Numbers,
    boxes_meet,
    find,
    may_reach,
    square_near,
    to_units,
)

Way = tuple[float, float, float, float]

CLEAR, STEP = -1, 0
"""The kinds of move that are segments: one that is known to meet no border, and any other.
A higher kind asks only about the point where it ends."""
ALONG = 2.0
"""In place of a fraction, for an edge that lies on the move's own line. It sorts last."""

_MOST_SQUARES = 16
_STACK = _MOST_SQUARES + 4 * ROOT_SHIFT
_BLOCK = 32
_ROOM_PER_MOVE, _MOST_ROOM = 64, 2**17


class Hits(NamedTuple):
    """In the order of their moves. An edge may be listed more than once."""

    legs: OutInts
    """Twice the move, and one more for its part beyond the antimeridian."""
    edges: OutInts
    """For a move that asks about a point, these are its members, as `tiles.walk` gives them."""
    fractions: OutFloats
    """How far along the leg."""
    points: FloatGrid
    owners: Numbers
    """As in a `Layout`, but they need hold only these edges."""


def find_hits(index: CellIndex, moves: IntGrid, ways: FloatGrid) -> tuple[int, Hits]:
    """Of as many moves as there is room for, which is at least one. Returns their count too.

    A move's kind is in its first column, and its way is the lon and lat of both ends.
    """
    layout, stack = index.layout, np.empty((_STACK, 3), np.int64)
    room = min(_ROOM_PER_MOVE * len(moves), _MOST_ROOM) + index.depth
    while True:
        found = np.empty((3, room), np.int64)
        legs, edges, fractions = found[0], found[1], found[2].view(np.float64)
        done, size = _hit(layout, index.depth, moves, ways, stack, legs, edges, fractions)
        if done or not len(moves):
            hits = legs[:size], edges[:size], fractions[:size]
            return done, Hits(*hits, layout.points, layout.owners)
        room *= 4


@helper
def leg_of(ways: FloatGrid, leg: int) -> tuple[Way, float, float]:
    """Its way, and the fractions of its move at which it begins and ends."""
    move = leg >> 1
    px, py, qx, qy = ways[move, 0], ways[move, 1], ways[move, 2], ways[move, 3]
    if abs(qx - px) <= 180:
        return (px, py, qx, qy), 0.0, 1.0
    seam = 180.0 if px > 0 else -180.0
    cut = 0.0 if px == seam else (seam - px) / ((seam - px) + (qx + seam))
    y = qy if cut == 1 else py + cut * (qy - py)
    return ((-seam, y, qx, qy), cut, 1.0) if leg & 1 else ((px, py, seam, y), 0.0, cut)


@helper
def _hit_edges(index: Index, way: Way, stack: IntGrid, hits: OutInts, fractions: OutFloats) -> int:
    """List the edges that p -> q meets before q, some more than once. -1 if there is no room."""
    frame, grid, tiles, _, _, starts, edges, points, _ = index
    px, py, qx, qy = way
    shift = frame[0]
    left = max((to_units(min(px, qx)) >> shift) - frame[1], 0)
    right = min((to_units(max(px, qx)) >> shift) - frame[1], grid.shape[1] - 1)
    bottom = max((to_units(min(py, qy)) >> shift) - frame[2], 0)
    top = min((to_units(max(py, qy)) >> shift) - frame[2], grid.shape[0] - 1)
    if left > right or bottom > top:
        return 0
    depth = 0
    if (right - left + 1) * (top - bottom + 1) > _MOST_SQUARES:
        stack[0, 0], stack[0, 1], stack[0, 2], depth = 0, 0, 0, 1
    else:
        for row in range(bottom, top + 1):
            for column in range(left, right + 1):
                stack[depth, 0] = grid[row, column]
                stack[depth, 1] = (column + frame[1]) << shift
                stack[depth, 2] = (row + frame[2]) << shift
                depth += 1
    count, last = 0, 0
    while depth:
        depth -= 1
        tile, u, v = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        if tiles[tile, CHILDREN]:
            shift = tiles[tile, SHIFT] - 1
            for child in range(4):
                stack[depth, 0] = tiles[tile, CHILDREN] + child
                stack[depth, 1] = u + ((child & 1) << shift)
                stack[depth, 2] = v + ((child >> 1) << shift)
                depth += may_reach(px, py, qx, qy, stack[depth, 1], stack[depth, 2], shift)
        cell = tiles[tile, CELL]
        if cell == 0 or cell == last:
            continue
        last = cell
        for at in range(starts[cell], starts[cell + 1]):
            e = int(np.int64(edges[at]))
            if not boxes_meet(points, e, px, py, qx, qy):
                continue
            ax, ay, bx, by = points[e, 0], points[e, 1], points[e + 1, 0], points[e + 1, 1]
            to_p, to_q = turn(ax, ay, bx, by, px, py), turn(ax, ay, bx, by, qx, qy)
            along = to_p == 0 and to_q == 0
            if not along:
                if to_q == 0 or to_p * to_q > 0:
                    continue
                if turn(px, py, qx, qy, ax, ay) * turn(px, py, qx, qy, bx, by) > 0:
                    continue
            if count == len(fractions):
                return -1
            hits[count], fractions[count] = e, ALONG if along else to_p / (to_p - to_q)
            count += 1
    return count


@helper
def _fetch(index: Index, moves: IntGrid, ways: FloatGrid, first: int, stop: int) -> None:
    """Load the edges at both ends of some moves. With no wait, the loads overlap."""
    _, grid, tiles, _, _, starts, edges, points, owners = index
    for depth in range(4 if len(edges) else 0):
        for move in range(first, stop):
            for end in range(0, 0 if moves[move, 0] == CLEAR else 4, 2):
                tile = grid[square_near(index, ways[move, end], ways[move, end + 1])]
                if depth == 0:
                    prefetch(tiles, tile)
                elif depth == 1:
                    prefetch(starts, tiles[tile, CELL])
                elif depth == 2:
                    prefetch(edges, starts[tiles[tile, CELL]])
                else:
                    cell = tiles[tile, CELL]
                    for e in (edges[starts[cell]], edges[np.int64(starts[cell + 1]) - 1]):
                        prefetch(points, e)
                        prefetch(owners, e)


@helper
def _hit_leg(
    index: Index,
    kind: int,
    ways: FloatGrid,
    leg: int,
    stack: IntGrid,
    edges: OutInts,
    fractions: OutFloats,
    size: int,
) -> int:
    """Add the hits of one leg. Returns their count, or -1 if there is no room."""
    if kind != STEP:
        return find(index, ways[leg >> 1, 2], ways[leg >> 1, 3], edges[size:])
    way, _, _ = leg_of(ways, leg)
    parked = way[0] == way[2] and way[1] == way[3]
    return 0 if parked else _hit_edges(index, way, stack, edges[size:], fractions[size:])


@kernel
def _hit(
    index: Index,
    depth: int,
    moves: IntGrid,
    ways: FloatGrid,
    stack: IntGrid,
    legs: OutInts,
    edges: OutInts,
    fractions: OutFloats,
) -> tuple[int, int]:
    size = ZERO
    for move in range(len(moves)):
        if move % _BLOCK == 0:
            _fetch(index, moves, ways, move, min(move + _BLOCK, len(moves)))
        kind, before = moves[move, 0], size
        if kind == CLEAR:
            continue
        if size + depth > len(legs):
            return move, before
        wraps = kind == STEP and abs(ways[move, 2] - ways[move, 0]) > 180
        for leg in range(2 * move, 2 * move + 1 + wraps):
            count = _hit_leg(index, kind, ways, leg, stack, edges, fractions, size)
            if count < 0:
                return move, before
            for _ in range(count):
                legs[size] = leg
                size += 1
    return len(moves), size
