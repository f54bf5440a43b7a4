"""Cut edges into pieces by cell, until each cell holds few enough to compare them all.

A cell is cut in two by a line: upright or level where that parts its pieces, and else along one of
them, so that long edges side by side come apart too. Both halves keep a margin that is far wider
than any rounding. So the cell in which a point lies has a piece of every edge through that point.
"""

import math

import numpy as np

from flowgraph.core.kernel import FloatGrid, Ints, OutFloats
from flowgraph.spatial.compiling import ZERO, helper

MARGIN = 1e-10
EDGE = 4
"""A piece is a row of the lon and lat of both ends, and then its EDGE."""
SAMPLE = 96
_FEW, _GLANCE, _TRIES = 32, 11, 8
_CLEAN, _WORTH = 0.72, 0.9
_GOLDEN = (math.sqrt(5) - 1) / 2

Group = tuple[int, int]
"""Some of a cell's pieces: the first, counted from the cell's start, and how many. It wraps."""
Line = tuple[float, float, float]
"""The points where a * lon + b * lat = c. The normal (a, b) is of length 1."""


@helper
def _offsets(pieces: FloatGrid, i: int, line: Line) -> tuple[float, float]:
    a, b, c = line
    return a * pieces[i, 0] + b * pieces[i, 1] - c, a * pieces[i, 2] + b * pieces[i, 3] - c


@helper
def _pick(start: int, count: int, group: Group, k: int, size: int) -> int:
    """Piece k of a sample. The stride is irrational, so that no regular pattern deceives it."""
    at = group[0] + (k if size == group[1] else int(k * _GOLDEN % 1 * group[1]))
    return start + (at if at < count else at - count)


@helper
def _shares(
    pieces: FloatGrid, start: int, count: int, group: Group, most: int, line: Line
) -> tuple[float, float]:
    """About how much of a group each half would get."""
    low, high, size = 0, 0, min(group[1], most)
    for k in range(size):
        p, q = _offsets(pieces, _pick(start, count, group, k, size), line)
        low, high = low + (min(p, q) <= MARGIN), high + (max(p, q) >= -MARGIN)
    return low / size, high / size


@helper
def _best_cut(
    pieces: FloatGrid, start: int, count: int, group: Group, rivals: Group, middles: OutFloats
) -> tuple[float, Line]:
    """A line that halves a group, and the share of its comparisons with its rivals that is left."""
    least, best = np.inf, (0.0, 0.0, 0.0)
    for attempt in range(_TRIES):
        most = _GLANCE if attempt < 2 else SAMPLE
        a, b, size = float(attempt & 1), float(~attempt & 1), min(group[1], most)
        if attempt >= 4:
            i = _pick(start, count, group, attempt, ZERO)
            dx, dy = pieces[i, 2] - pieces[i, 0], pieces[i, 3] - pieces[i, 1]
            length = math.hypot(dx, dy)
            if length > 0:
                a, b = -dy / length, dx / length
        for k in range(size):
            p, q = _offsets(pieces, _pick(start, count, group, k, size), (a, b, 0.0))
            at = k
            while at and middles[at - 1] > (p + q) / 2:
                middles[at], at = middles[at - 1], at - 1
            middles[at] = (p + q) / 2
        line = a, b, (middles[size // 2 - 1] + middles[size // 2]) / 2 + 4 * MARGIN
        low, high = _shares(pieces, start, count, group, most, line)
        others = (low, high)
        if rivals != group:
            others = _shares(pieces, start, count, rivals, most, line)
        work = low * others[0] + high * others[1]
        if attempt < 2:  # A glance is trusted only if the cut is clean. Then the wider way wins.
            work = _CLEAN - 1e-4 * (middles[size - 1] - middles[0]) if work < _CLEAN else np.inf
        if work < least:
            least, best = work, line
        if attempt & 1 and least <= _CLEAN:
            break
    return least, best


@helper
def choose_cut(
    pieces: FloatGrid, start: int, stop: int, owners: Ints, middles: OutFloats
) -> tuple[bool, Line]:
    """Whether a cell is worth cutting, and where."""
    count, middle = stop - start, (start + stop) // 2
    group = rivals = ZERO, count
    while group[1] > _FEW:
        work, line = _best_cut(pieces, start, count, group, rivals, middles)
        if work < _WORTH or group != rivals:
            return work < _WORTH, line
        # One owner's tangle, such as a parked truck's, does not come apart. The others may.
        first, last = middle, run_end(pieces, middle, stop, owners)
        while first > start and owner_of(pieces, first - 1, owners) == owner_of(
            pieces, middle, owners
        ):
            first -= 1
        group, rivals = (last - start, count - last + first), (first - start, last - first)
    return False, (0.0, 0.0, 0.0)


@helper
def cut(pieces: FloatGrid, start: int, stop: int, line: Line) -> tuple[int, int]:
    """Keep the low half in place, and put the high one after `stop`. Returns where each stops."""
    low, high = start, stop
    for i in range(start, stop):
        p, q = _offsets(pieces, i, line)
        ax, ay, bx, by, edge = pieces[i, 0], pieces[i, 1], pieces[i, 2], pieces[i, 3], pieces[i, 4]
        if min(p, q) <= MARGIN:
            _put(pieces, low, (ax, ay, bx, by, edge), p - MARGIN, q - MARGIN)
            low += 1
        if max(p, q) >= -MARGIN:
            _put(pieces, high, (ax, ay, bx, by, edge), -p - MARGIN, -q - MARGIN)
            high += 1
    return low, high


@helper
def _put(
    pieces: FloatGrid, i: int, piece: tuple[float, float, float, float, float], p: float, q: float
) -> None:
    """Write what is left of a piece whose ends lie p and q beyond the cell."""
    ax, ay, bx, by, edge = piece
    if p > 0:
        ax, ay = ax + p / (p - q) * (bx - ax), ay + p / (p - q) * (by - ay)
    elif q > 0:
        bx, by = bx + q / (q - p) * (ax - bx), by + q / (q - p) * (ay - by)
    pieces[i, 0], pieces[i, 1], pieces[i, 2], pieces[i, 3], pieces[i, EDGE] = ax, ay, bx, by, edge


@helper
def are_near(pieces: FloatGrid, i: int, j: int) -> bool:
    """Whether the boxes of two pieces come within the margin of each other."""
    ax, ay, bx, by = pieces[i, 0], pieces[i, 1], pieces[i, 2], pieces[i, 3]
    px, py, qx, qy = pieces[j, 0], pieces[j, 1], pieces[j, 2], pieces[j, 3]
    return bool(
        (abs(px + qx - ax - bx) <= abs(qx - px) + abs(bx - ax) + MARGIN)
        & (abs(py + qy - ay - by) <= abs(qy - py) + abs(by - ay) + MARGIN)
    )


@helper
def owner_of(pieces: FloatGrid, i: int, owners: Ints) -> int:
    return int(owners[int(pieces[i, EDGE])])


@helper
def run_end(pieces: FloatGrid, i: int, stop: int, owners: Ints) -> int:
    """Where the pieces that have the owner of piece i stop."""
    owner = owner_of(pieces, i, owners)
    while i < stop and owner_of(pieces, i, owners) == owner:
        i += 1
    return i
