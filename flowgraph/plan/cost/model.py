"""In which ways two parts of a region may be joined, and how long each would take."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import permutations
from math import inf, log2

from flowgraph.core.batch import BATCH_ROWS
from flowgraph.core.expr import Call
from flowgraph.plan.cost.region import Order, Region, joins, members
from flowgraph.plan.origin import Origin

Rows = Callable[[int, frozenset[int]], float]
"""How many rows some inputs give, without some of the conditions."""

# Nanoseconds a row, fitted to the join operator. Only their proportions matter.
_STORE, _STORE_A_COLUMN = 110, 10
_PROBE = 15
_PAIR, _PAIR_A_COLUMN, _PAIR_A_DOUBLING = 12, 2, 20
_CACHED_ROWS = 2**14
_DOUBT = 0.01


class Model:
    def __init__(self, region: Region, rows: Rows, lengths: Sequence[float], loadable: int) -> None:
        """`lengths` are the rows of each input's longest source, or infinity if that is unknown.

        `loadable` are the inputs that may be read to their end before the others.
        """
        self.region, self._rows, self._loadable = region, cache(rows), loadable
        self._width = cache(lambda inputs: len(region.kept(inputs)))
        self._length = cache(lambda inputs: max(lengths[each] for each in members(inputs)))
        self._linked, self._origins = cache(region.linked), cache(self._origins_of)
        self._growing = sum(1 << at for at, each in enumerate(region.inputs) if each.grows)

    def rows(self, inputs: int) -> float:
        return self._rows(inputs, frozenset())

    def ways(self, a: int, b: int) -> Iterator[tuple[int, int, bool]]:
        """Each as a left side, a right side and whether the right is resident."""
        linked, region = self._linked, self.region
        if not linked(a) & b and (linked(a), linked(b)) != (a, b):
            return  # A cross join waits until no condition is left to join by.
        timed = 0 if region.timed is None else 1 << region.timed
        for left, right in ((a, b), (b, a)):
            # A side that retracts is hidden from the result only by being loaded first.
            shows = region.must_grow and right & self._growing and not left & self._growing
            may_load = not right & (timed | ~self._loadable)
            if may_load and not shows and not self._origins(a) & self._origins(b):
                yield left, right, True
        hides = region.must_grow and bool(a & self._growing) != bool(b & self._growing)
        if not (a | b) & timed and not hides:
            yield min(a, b), max(a, b), False

    def seconds(self, order: Order) -> float:
        return sum(self.join(*each) for each in joins(order))

    def join(self, left: int, right: int, resident: bool) -> float:
        tests = (each for each in self.region.tests(left, right) if not self._is_key(each))
        pairs = self._rows(left | right, frozenset(tests))
        stored = {right: self._at_worst(right)}
        if not resident:
            sides = permutations((left, right))
            stored = {a: self._at_worst(a) * self._before(a, b) for a, b in sides}
        probes = self.rows(left) + self.rows(right) * (not resident)
        width, doublings = (
            max(map(self._width, stored)),
            log2(1 + max(stored.values()) / _CACHED_ROWS),
        )
        a_pair = _PAIR + _PAIR_A_COLUMN * width + _PAIR_A_DOUBLING * doublings
        storing = sum(n * (_STORE + _STORE_A_COLUMN * self._width(e)) for e, n in stored.items())
        return (storing + probes * _PROBE + pairs * a_pair) / 1e9

    def _at_worst(self, side: int) -> float:
        """To store what is left of a large source is a bet on the estimate, and so costs more."""
        length = self._length(side)
        return self.rows(side) if length == inf else max(self.rows(side), _DOUBT * length)

    def _before(self, side: int, other: int) -> float:
        """The share of a side that comes before the other has ended, and so has to be stored."""
        length = self._length(side)
        return 1 if length == inf else min(1, (self._length(other) + 2 * BATCH_ROWS) / (1 + length))

    def _is_key(self, number: int) -> bool:
        condition = self.region.conditions[number]
        return isinstance(condition, Call) and condition.name in ("=", "is_not_distinct_from")

    def _origins_of(self, inputs: int) -> frozenset[Origin]:
        return frozenset().union(*(self.region.inputs[each].origins for each in members(inputs)))
