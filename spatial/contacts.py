"""The points at which the edges of different owners meet.

Two owners' contacts are their crossings, and the vertices of one that lie on the other. From each,
some number of shared stretches lead away. Where that is two, it is in the middle of a stretch.
"""

from flowgraph.core.kernel import FloatGrid, IntGrid, Ints, OutFloats
from flowgraph.spatial.compiling import ZERO, helper, kernel
from flowgraph.spatial.exact import crossing, turn
from flowgraph.spatial.pieces import EDGE, are_near, choose_cut, cut, owner_of, run_end

Point = tuple[float, float]
Segment = tuple[Point, Point]

_APART, _CROSSING, _VERTEX, _SHARED = range(4)
WIDTH = 8
E, F, X, Y, KIND, RAYS, LINK, FIRST = range(WIDTH)
"""A contact: two edges, a point, how they meet, how many stretches lead from it, and a link towards
the root of all the contacts that stretches join it to. What is _SHARED takes two rows.
It may stand for others at its point: FIRST is the least F of them all."""
DEEPEST = 256
MORE_PIECES, MORE_ROWS = 1, 2


@helper
def _segment(ends: FloatGrid, edge: float) -> Segment:
    """An edge, from its lesser end."""
    a, b = (ends[int(edge), 0], ends[int(edge), 1]), (ends[int(edge), 2], ends[int(edge), 3])
    return (a, b) if a <= b else (b, a)


@helper
def _side(segment: Segment, p: Point) -> int:
    (ax, ay), (bx, by) = segment
    area = turn(ax, ay, bx, by, p[0], p[1])
    return (area > 0) - (area < 0)


@helper
def _meeting(one: Segment, other: Segment) -> tuple[int, Point, Point]:
    """How two segments meet, and from where to where. Either may be a single point."""
    (a, b), (p, q) = one, other
    if b < p or q < a:
        return _APART, a, a
    to_p, to_q = _side(one, p), _side(one, q)
    if to_p * to_q > 0:
        return _APART, a, a
    to_a, to_b = _side(other, a), _side(other, b)
    if to_a * to_b > 0:
        return _APART, a, a
    if to_p == to_q == to_a == to_b == 0:
        first, last = p if a < p else a, q if q < b else b
        return _VERTEX if first == last else _SHARED, first, last
    if to_p * to_q * to_a * to_b:
        point = crossing(a[0], a[1], b[0], b[1], p[0], p[1], q[0], q[1])
        return _CROSSING, point, point
    point = p if to_p == 0 else q if to_q == 0 else a if to_a == 0 else b
    return _VERTEX, point, point


@helper
def _point(found: FloatGrid, row: int) -> Point:
    return found[row, X], found[row, Y]


@helper
def _write(found: FloatGrid, row: int, e: float, f: float, point: Point, kind: int) -> None:
    found[row, E], found[row, F], found[row, X], found[row, Y] = e, f, point[0], point[1]
    found[row, KIND], found[row, LINK], found[row, FIRST] = kind, row, f


@helper
def _root(found: FloatGrid, row: int) -> int:
    while found[row, LINK] != row:
        found[row, LINK] = found[int(found[row, LINK]), LINK]
        row = int(found[row, LINK])
    return row


@helper
def _link(found: FloatGrid, row: int, other: int) -> None:
    row, other = _root(found, row), _root(found, other)
    found[max(row, other), LINK] = min(row, other)


@helper
def _lies_on(ends: FloatGrid, found: FloatGrid, row: int, stretch: Segment) -> bool:
    point, (a, b) = _point(found, row), stretch
    if not (a[0] <= point[0] <= b[0] and min(a[1], b[1]) <= point[1] <= max(a[1], b[1])):
        return False
    if found[row, KIND] != _CROSSING:
        return _side(stretch, point) == 0
    for column in range(X):  # Its point is rounded, so ask the edges that made it.
        kind, place, _ = _meeting(stretch, _segment(ends, found[row, column]))
        if _APART < kind < _SHARED and place == point:
            return True
    return False


@helper
def _count_rays(ends: FloatGrid, found: FloatGrid, row: int, start: int, stop: int) -> int:
    """The directions, up to 3, in which the stretches `found[start:stop]` leave a contact."""
    count, one, other = 0, ZERO, ZERO
    for shared in range(start, stop, 2):
        stretch = _point(found, shared), _point(found, shared + 1)
        if not _lies_on(ends, found, row, stretch):
            continue
        _link(found, row, shared)
        for tip in range(shared, shared + 2):
            is_new = _point(found, tip) != _point(found, row)
            for seen in range(min(count, 2)):
                known = other if seen else one
                if is_new and (known - tip) % 2 == 0:
                    is_new = _side(stretch, _point(found, known)) != 0
            if is_new:
                count, one, other = min(count + 1, 3), tip, one
    return count


@helper
def _compare(
    ends: FloatGrid, pieces: FloatGrid, runs: tuple[int, int, int, int], found: FloatGrid, size: int
) -> int:
    """Add the contacts of two owners' pieces in a cell. Returns the size, or -1 if it is full."""
    start, spare = size, len(found)
    for i in range(runs[0], runs[1]):
        for j in range(runs[2], runs[3]):
            if not are_near(pieces, i, j):
                continue
            if size + 2 > spare:
                return -1
            e, f = pieces[i, EDGE], pieces[j, EDGE]
            kind, first, last = _meeting(_segment(ends, e), _segment(ends, f))
            if kind == _SHARED:
                _write(found, size, e, f, first, kind)
                _write(found, size + 1, e, f, last, kind)
                size += 2
            elif kind != _APART and (spare == len(found) or first != _point(found, spare)):
                spare -= 1  # Single points wait at the far end, since most are ends of stretches.
                _write(found, spare, e, f, first, kind)
            elif kind != _APART:
                found[spare, FIRST] = min(found[spare, FIRST], f)
    stop = size
    for row in range(spare, len(found)):
        point, end, least = _point(found, row), start, found[row, FIRST]
        while end < stop and _point(found, end) != point:
            end += 1
        if end == stop:
            _write(found, size, found[row, E], found[row, F], point, int(found[row, KIND]))
            end, size = size, size + 1
        found[end, FIRST] = min(found[end, FIRST], least)
    for row in range(start, size):
        found[row, RAYS] = _count_rays(ends, found, row, start, stop)
    return size


@kernel
def search(
    ends: FloatGrid,
    owners: Ints,
    first_asked: int,
    cells: IntGrid,
    depth: int,
    pieces: FloatGrid,
    middles: OutFloats,
    found: FloatGrid,
    size: int,
) -> tuple[int, int, int]:
    """Work off a stack of cells, each a span of pieces. Returns what ran out, depth and size."""
    while depth:
        start, stop = cells[depth - 1, 0], cells[depth - 1, 1]
        low, high = owner_of(pieces, start, owners), owner_of(pieces, stop - 1, owners)
        if low == high or (first_asked and not low < first_asked <= high):
            depth -= 1
            continue
        is_worth, line = choose_cut(pieces, start, stop, owners, middles)
        if is_worth and depth < DEEPEST:
            if 2 * stop - start > len(pieces):
                return MORE_PIECES, depth, size
            low, high = cut(pieces, start, stop, line)
            depth -= 1
            for first, last in ((start, low), (stop, high)):
                cells[depth, 0], cells[depth, 1] = first, last
                depth += first < last
            continue
        before, asked = size, start
        while owner_of(pieces, asked, owners) < first_asked:
            asked += 1
        while start < (asked if first_asked else stop):
            end = run_end(pieces, start, stop, owners)
            other = max(end, asked)
            while other < stop:
                runs = start, end, other, run_end(pieces, other, stop, owners)
                size, other = _compare(ends, pieces, runs, found, size), runs[3]
                if size < 0:
                    return MORE_ROWS, depth, before
            start = end
        depth -= 1
    return 0, depth, size


@kernel
def join_nodes(found: FloatGrid, nodes: Ints) -> None:
    """Link the contacts that are one and the same, and point each at its root."""
    for row in range(len(found)):
        _link(found, row, nodes[row])
    for row in range(len(found)):
        found[row, LINK] = _root(found, row)
