"""Slots in the order in which they came, any of which may leave early."""

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.kernel import IntGrid, Ints, OutInts, kernel, prefetch
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.saving import Kept

# A slot's links, and the ends of the line. Each holds a slot + 1, so that 0 means none.
_BEFORE, _AFTER = range(2)
_FIRST, _LAST = range(2)


class Line(Kept):
    """A slot must leave before it is freed."""

    kept = ("_links", "_ends")

    def __init__(self, slots: Slots) -> None:
        self._links, self._ends = slots.column(np.int64, width=2), np.zeros(2, np.int64)

    @property
    def first(self) -> int | None:
        return int(self._ends[_FIRST]) - 1 if self._ends[_FIRST] else None

    def join(self, slots: Indices) -> None:
        _join(slots, self._links.values, self._ends)

    def leave(self, slots: Indices) -> None:
        _leave(slots, self._links.values, self._ends)


@kernel
def _join(slots: Ints, links: IntGrid, ends: OutInts) -> None:
    for slot in slots:
        links[slot, _BEFORE] = last = ends[_LAST]
        if last:
            links[last - 1, _AFTER] = slot + 1
        else:
            ends[_FIRST] = slot + 1
        ends[_LAST] = slot + 1


@kernel
def _leave(slots: Ints, links: IntGrid, ends: OutInts) -> None:
    for i, slot in enumerate(slots):
        prefetch(links, slots[min(i + 16, len(slots) - 1)])
        before, after = links[slot, _BEFORE], links[slot, _AFTER]
        if before:
            links[before - 1, _AFTER] = after
        else:
            ends[_FIRST] = after
        if after:
            links[after - 1, _BEFORE] = before
        else:
            ends[_LAST] = before
