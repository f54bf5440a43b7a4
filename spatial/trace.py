"""Where straight moves leave the borders of regions, and on which side. It remembers nothing."""

import numpy as np

from flowgraph.core.kernel import FloatGrid, IntGrid, OutFloats, OutInts
from flowgraph.spatial.compiling import ZERO, helper, kernel
from flowgraph.spatial.exact import meeting_order, turn
from flowgraph.spatial.hits import ALONG, STEP, Hits, Way, leg_of
from flowgraph.spatial.tiles import BORDER, INSIDE, OUTSIDE, Numbers

MOVE, MEMBER, SIDE = range(3)
FRACTION, LON, LAT = range(3)

_TOO_CLOSE = 1e-10


def trace(moves: IntGrid, ways: FloatGrid, hits: Hits) -> tuple[IntGrid, FloatGrid]:
    """The marks of some moves, in order, as a row of integers and one of floats.

    A STEP gets a mark wherever it leaves a border, at its start too, with the side that it goes to.
    Any other move gets a mark for each member that its end is INSIDE, or on the BORDER of.
    """
    shape = len(hits.legs), 3
    ints, floats = np.empty(shape, np.int64), np.empty(shape)
    count = _mark(moves, ways, *hits, ints, floats)
    return ints[:count], floats[:count]


@helper
def _order(points: FloatGrid, way: Way, e: int, at: float, f: int, other_at: float) -> float:
    """Negative if edge e is met before edge f, and zero if at the same point."""
    if abs(at - other_at) > _TOO_CLOSE or at == ALONG:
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
    points: FloatGrid,
    owners: Numbers,
    way: Way,
    hits: OutInts,
    fractions: OutFloats,
    span: tuple[int, int],
    ints: IntGrid,
    floats: FloatGrid,
    size: int,
) -> int:
    """Add a mark for each point and member among a span of hits. Returns the new size."""
    hits, fractions, count = hits[span[0] :], fractions[span[0] :], span[1] - span[0]
    _sort(points, way, hits, fractions, count)
    along = count
    while along and fractions[along - 1] == ALONG:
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


@kernel
def _mark(
    moves: IntGrid,
    ways: FloatGrid,
    legs: OutInts,
    edges: OutInts,
    fractions: OutFloats,
    points: FloatGrid,
    owners: Numbers,
    ints: IntGrid,
    floats: FloatGrid,
) -> int:
    size, start = ZERO, ZERO
    while start < len(legs):
        move, stop = legs[start] >> 1, start + 1
        if moves[move, 0] == STEP:
            while stop < len(legs) and legs[stop] == legs[start]:
                stop += 1
            way, begin, end = leg_of(ways, legs[start])
            marked = _mark_departures(
                points, owners, way, edges, fractions, (start, stop), ints, floats, size
            )
            for i in range(size, marked):
                ints[i, MOVE] = move
                floats[i, FRACTION] = begin + floats[i, FRACTION] * (end - begin)
            size = marked
        else:
            ints[size, MOVE], ints[size, MEMBER] = move, edges[start] >> 2
            ints[size, SIDE] = BORDER if edges[start] & BORDER else INSIDE
            floats[size, FRACTION] = 1.0
            floats[size, LON], floats[size, LAT] = ways[move, 2], ways[move, 3]
            size += 1
        start = stop
    return size
