"""Where straight moves leave the borders of regions, and on which side. It remembers nothing."""

import numpy as np

from flowgraph.core.kernel import FloatGrid, IntGrid, OutFloats, OutInts
from flowgraph.spatial.compiling import ZERO, helper, kernel, prefetch
from flowgraph.spatial.exact import meeting_order, turn
from flowgraph.spatial.tiles import (
    BORDER,
    CELL,
    CHILDREN,
    INSIDE,
    OUTSIDE,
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
MOVE, MEMBER, SIDE = range(3)
FRACTION, LON, LAT = range(3)

_MOST_SQUARES = 16
_STACK = _MOST_SQUARES + 4 * ROOT_SHIFT
_BLOCK = 32
_TOO_CLOSE = 1e-10
_ALONG = 2.0
"""In place of a fraction, for an edge that lies on the move's own line. It sorts last."""


class Marks:
    """Room for what `trace` finds, and for its working."""

    def __init__(self, depth: int, capacity: int = 8192) -> None:
        self.ints = np.empty((capacity, 3), np.int64)
        self.floats = np.empty((capacity, 3))
        self.stack = np.empty((_STACK, 3), np.int64)
        self.hits = np.empty(max(capacity, depth), np.int64)
        self.fractions = np.empty(capacity)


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
            hits[count], fractions[count] = e, _ALONG if along else to_p / (to_p - to_q)
            count += 1
    return count


@helper
def _order(points: FloatGrid, way: Way, e: int, at: float, f: int, other_at: float) -> float:
    """Negative if edge e is met before edge f, and zero if at the same point."""
    if abs(at - other_at) > _TOO_CLOSE or at == _ALONG:
        return at - other_at
    shared = True  # Neighbours have the same edge, the other way round.
    for axis in range(2):
        shared &= points[e, axis] == points[f + 1, axis] and points[e + 1, axis] == points[f, axis]
    return 0.0 if shared or e == f else meeting_order(points, e, f, way[0], way[1], way[2], way[3])


@helper
def _sort(points: FloatGrid, way: Way, hits: OutInts, fractions: OutFloats, count: int) -> None:
    """Shell sort, along the move and then by edge, which keeps each member's edges together."""
    gap = count
    while gap > 1:
        gap = (gap + 1) // 3
        for i in range(gap, count):
            e, at, j = hits[i], fractions[i], i
            while j >= gap:
                order = _order(points, way, e, at, hits[j - gap], fractions[j - gap])
                if order > 0 or (order == 0 and e >= hits[j - gap]):
                    break
                hits[j], fractions[j] = hits[j - gap], fractions[j - gap]
                j -= gap
            hits[j], fractions[j] = e, at


@helper
def _turn_to(points: FloatGrid, e: int, point: int) -> float:
    ax, ay, bx, by = points[e, 0], points[e, 1], points[e + 1, 0], points[e + 1, 1]
    return turn(ax, ay, bx, by, points[point, 0], points[point, 1])


@helper
def _side_after(
    points: FloatGrid,
    owners: Numbers,
    way: Way,
    hits: OutInts,
    start: int,
    stop: int,
    along: int,
    count: int,
) -> int:
    """The side of a member just after the point where its edges `hits[start:stop]` are met.

    `hits[along:count]` lie on the move's line. If none of them carries on from the point, the ray
    of border that is nearest in angle to the move decides.
    """
    px, py, qx, qy = way
    nearest, outgoing, on_left, forward = -1, False, False, 0.0
    for i in range(start, stop):
        e = hits[i]
        for end in range(e, e + 2):
            offset = turn(px, py, qx, qy, points[end, 0], points[end, 1])
            if offset == 0 or (offset < 0 and on_left):
                continue
            if nearest >= 0 and (offset > 0) == on_left:
                anticlockwise = (_turn_to(points, nearest, end) > 0) == outgoing
                if anticlockwise == on_left:
                    continue
            nearest, outgoing, on_left = e, end > e, offset > 0
            forward = -1.0 if outgoing == on_left else 1.0
    for i in range(along, count):
        if owners[hits[i]] == owners[nearest]:
            one_is_ahead = forward * _turn_to(points, nearest, hits[i]) > 0
            if one_is_ahead != (forward * _turn_to(points, nearest, hits[i] + 1) > 0):
                return BORDER
    return OUTSIDE if outgoing == on_left else INSIDE


@helper
def _mark_departures(
    index: Index,
    way: Way,
    hits: OutInts,
    fractions: OutFloats,
    count: int,
    ints: IntGrid,
    floats: FloatGrid,
    size: int,
) -> int:
    """Add a mark for each point and member among the hits. Returns the new size."""
    points, owners = index.points, index.owners
    _sort(points, way, hits, fractions, count)
    along = count
    while along and fractions[along - 1] == _ALONG:
        along -= 1
    start, fraction = ZERO, 0.0
    while start < along:
        e, stop = hits[start], start + 1
        while stop < along and not _order(
            points, way, e, fractions[start], hits[stop], fractions[stop]
        ):
            stop += 1
        fraction = max(fraction, fractions[start])
        for wanted in (OUTSIDE, INSIDE):  # At a shared border the exit comes first.
            first = start
            while first < stop:
                last = first + 1
                while last < stop and owners[hits[last]] == owners[hits[first]]:
                    last += 1
                if _side_after(points, owners, way, hits, first, last, along, count) == wanted:
                    ints[size, MEMBER], ints[size, SIDE] = owners[hits[first]], wanted
                    floats[size, FRACTION] = fraction
                    for axis in range(2):
                        a, b = points[e, axis], points[e + 1, axis]
                        place = way[axis] + fraction * (way[axis + 2] - way[axis])
                        floats[size, LON + axis] = min(max(place, min(a, b)), max(a, b))
                    size += 1
                first = last
        start = stop
    return size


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


@kernel
def trace(
    index: Index,
    moves: IntGrid,
    ways: FloatGrid,
    first: int,
    stack: IntGrid,
    hits: OutInts,
    fractions: OutFloats,
    ints: IntGrid,
    floats: FloatGrid,
) -> tuple[int, int]:
    """Mark moves, in order, from `first` until there is no room. Returns the next, and the count.

    A move's kind is in its first column, and its way is the lon and lat of both ends. A STEP gets a
    mark wherever it leaves a border, at its start too, with the side that it goes to. Any other
    move gets a mark for each member that its end is INSIDE, or on the BORDER of.
    """
    size = ZERO
    for move in range(first, len(moves)):
        if (move - first) % _BLOCK == 0:
            _fetch(index, moves, ways, move, min(move + _BLOCK, len(moves)))
        if moves[move, 0] == CLEAR:
            continue
        px, py, qx, qy = ways[move, 0], ways[move, 1], ways[move, 2], ways[move, 3]
        before = size
        if moves[move, 0] != STEP:
            count = find(index, qx, qy, hits)
            if size + count > len(ints):
                return move, before
            for i in range(count):
                ints[size, MOVE], ints[size, MEMBER] = move, hits[i] >> 2
                ints[size, SIDE] = BORDER if hits[i] & BORDER else INSIDE
                floats[size, FRACTION], floats[size, LON], floats[size, LAT] = 1.0, qx, qy
                size += 1
            continue
        way, seam, begin, end = (px, py, qx, qy), 180.0 if px > 0 else -180.0, 0.0, 1.0
        wraps = abs(qx - px) > 180
        if wraps:  # The short way is two legs, one on each side of the antimeridian.
            end = 0.0 if px == seam else (seam - px) / ((seam - px) + (qx + seam))
            way = px, py, seam, qy if end == 1 else py + end * (qy - py)
        for _ in range(1 + wraps):
            parked = way[0] == way[2] and way[1] == way[3]
            count = 0 if parked else _hit_edges(index, way, stack, hits, fractions)
            if count < 0 or size + count > len(ints):
                return move, before
            if count:
                marked = _mark_departures(index, way, hits, fractions, count, ints, floats, size)
                for i in range(size, marked):
                    ints[i, MOVE] = move
                    floats[i, FRACTION] = begin + floats[i, FRACTION] * (end - begin)
                size = marked
            way, begin, end = (-seam, way[3], qx, qy), end, 1.0
    return len(moves), size
