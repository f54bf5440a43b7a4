"""Predicates whose signs are exact: floating point where that is sure, else expansions.

An expansion is a sum of floats that do not overlap, smallest first (Shewchuk, 1997). Products must
not underflow, which holds for coordinates that are zero or further than 1e-60 from it.
"""

import numpy as np

from flowgraph.core.kernel import FloatGrid, OutFloats
from flowgraph.spatial.compiling import ZERO, allocating, helper, rarely_called

_SPLITTER = 2.0**27 + 1
_CANCELLED = 1e-4


@helper
def _add(terms: OutFloats, count: int, value: float) -> int:
    """Add to the expansion `terms[:count]`. Returns its new length."""
    rarely_called()
    kept = 0
    for i in range(count):
        total = value + terms[i]
        taken = total - value
        error = (value - (total - taken)) + (terms[i] - taken)
        value = total
        if error != 0:
            terms[kept] = error
            kept += 1
    terms[kept] = value
    return kept + 1


@helper
def _add_product(terms: OutFloats, count: int, a: float, b: float) -> int:
    a_high, b_high = _SPLITTER * a - (_SPLITTER * a - a), _SPLITTER * b - (_SPLITTER * b - b)
    a_low, b_low = a - a_high, b - b_high
    error = a_low * b_low - (a * b - a_high * b_high - a_low * b_high - a_high * b_low)
    return _add(terms, _add(terms, count, error), a * b)


@helper
def _expand_turn(
    terms: OutFloats, ax: float, ay: float, bx: float, by: float, px: float, py: float
) -> int:
    rarely_called()
    count = ZERO
    for u, v in ((ax, by), (-ay, bx), (bx, py), (-by, px), (px, ay), (-py, ax)):
        count = _add_product(terms, count, u, v)
    return count


@helper
def _total(terms: OutFloats, count: int) -> float:
    rarely_called()
    total = 0.0
    for i in range(count):
        total += terms[i]
    return total


@allocating
def _exact_turn(ax: float, ay: float, bx: float, by: float, px: float, py: float) -> float:
    rarely_called()
    terms = np.empty(12)
    return _total(terms, _expand_turn(terms, ax, ay, bx, by, px, py))


@helper
def turn(ax: float, ay: float, bx: float, by: float, px: float, py: float) -> float:
    """Twice the area of a, b, p: positive if p is left of a -> b. Good to 11 digits."""
    left, right = (bx - ax) * (py - ay), (by - ay) * (px - ax)
    if abs(left - right) >= _CANCELLED * abs(left + right):
        return left - right
    return 0.0 if px == bx and py == by else _exact_turn(ax, ay, bx, by, px, py)


@allocating
def crossing(
    ax: float, ay: float, bx: float, by: float, px: float, py: float, qx: float, qy: float
) -> tuple[float, float]:
    """The floats nearest to the point where p -> q crosses a -> b, whichever edges give it."""
    rarely_called()
    terms = np.empty(2 * 12 + 8 * 12 + 2)
    to_p, to_q, rest, point = terms[:12], terms[12:24], terms[24:-2], terms[-2:]
    before = _expand_turn(to_p, ax, ay, bx, by, px, py)
    after = _expand_turn(to_q, ax, ay, bx, by, qx, qy)
    span = _total(to_p, before) - _total(to_q, after)
    # At the crossing, to_p * (q - x) = to_q * (p - x). What is left over corrects a guess at x.
    for axis, (p, q) in enumerate(((px, qx), (py, qy))):
        x, count = 0.0, ZERO
        for one, other in ((q, p), (0.0, 0.0)):
            for i in range(before):
                count = _add_product(rest, count, to_p[i], one - x)
            for i in range(after):
                count = _add_product(rest, count, to_q[i], x - other)
            x += _total(rest, count) / span
        point[axis] = x
    return point[0], point[1]


@allocating
def meeting_order(
    points: FloatGrid, one: int, other: int, px: float, py: float, qx: float, qy: float
) -> float:
    """Negative if p -> q meets edge `one` before edge `other`, and zero if at the same point.

    An edge runs from a row of `points` to the next. Neither may be parallel to p -> q.
    """
    rarely_called()
    first, second, terms = np.empty(12), np.empty(12), np.empty(4 * 12 * 12)
    count, sign = ZERO, 1.0
    # An edge is met at the fraction turn(p) / (turn(p) - turn(q)). This cross-multiplies the two.
    for e, f, factor in ((other, one, 1.0), (one, other, -1.0)):
        ax, ay, bx, by = points[e, 0], points[e, 1], points[e + 1, 0], points[e + 1, 1]
        cx, cy, dx, dy = points[f, 0], points[f, 1], points[f + 1, 0], points[f + 1, 1]
        if turn(ax, ay, bx, by, px, py) < turn(ax, ay, bx, by, qx, qy):
            sign = -sign
        length = _expand_turn(second, cx, cy, dx, dy, qx, qy)
        for i in range(_expand_turn(first, ax, ay, bx, by, px, py)):
            for j in range(length):
                count = _add_product(terms, count, factor * first[i], second[j])
    return sign * _total(terms, count)
