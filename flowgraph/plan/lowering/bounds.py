"""Finding, among the conditions of a join, how far apart in time two rows can be."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flowgraph.core.expr import Call, Column, Expr, Literal
from flowgraph.core.types import INTERVAL, TIMESTAMP

MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_CONSTANT = -1


@dataclass(frozen=True)
class Bound:
    """`low <= right - left <= high`, for two columns by their numbers."""

    left: int
    right: int
    low: int | None = None
    high: int | None = None


def time_bound(
    conditions: Sequence[Expr], left_times: Sequence[int], right_times: Sequence[int]
) -> Bound | None:
    """The bound on the first pair of times that has one, and by preference has both ends."""
    found = [
        bound
        for left in left_times
        for right in right_times
        if (bound := _between(conditions, left, right)) != Bound(left, right)
    ]
    return min(found, key=lambda each: None in (each.low, each.high), default=None)


def _between(conditions: Sequence[Expr], left: int, right: int) -> Bound:
    lows, highs = [], []
    for condition in conditions:
        if not (isinstance(condition, Call) and condition.name in MIRRORED):
            continue
        terms = Counter[int]()
        if not all(map(_add_terms, condition.args, (1, -1), [terms] * 2)):
            continue
        sign, limit = terms[right], -terms.pop(_CONSTANT, 0)
        if abs(sign) == 1 and {k: v for k, v in terms.items() if v} == {right: sign, left: -sign}:
            name, limit = (condition.name if sign > 0 else MIRRORED[condition.name]), limit * sign
            lows += [limit + (name == ">")] * (name[0] != "<")
            highs += [limit - (name == "<")] * (name[0] != ">")
    return Bound(left, right, max(lows, default=None), min(highs, default=None))


def _add_terms(expr: Expr, sign: int, terms: Counter[int]) -> bool:
    """Whether it is a sum of times and constant intervals."""
    if isinstance(expr, Column) and expr.type == TIMESTAMP:
        terms[expr.index] += sign
    elif isinstance(expr, Literal) and expr.type == INTERVAL and expr.scalar.is_valid:
        terms[_CONSTANT] += sign * expr.scalar.value
    elif isinstance(expr, Call) and expr.name in ("+", "-") and len(expr.args) == 2:
        signs = sign, sign if expr.name == "+" else -sign
        return all(map(_add_terms, expr.args, signs, [terms] * 2))
    else:
        return False
    return True
