"""The accumulator protocol, and the accumulators that need no arithmetic."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.kernel import Ints, OutInts, kernel
from flowgraph.core.operator import State
from flowgraph.core.state.bag import Bag, Slots
from flowgraph.core.state.saving import Kept


class Accumulator(Kept):
    """One aggregate for many groups, each known by its slot."""

    state: Sequence[State] = ()
    """What it keeps outside the slots' own columns."""

    def add(self, slots: Indices, rows: Batch) -> None:
        """Take the arguments of weighted rows, each for the slot beside it."""
        raise NotImplementedError

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        """Take all that `other`, which may be this one, has for each source."""
        raise NotImplementedError

    def result(self, slots: Indices) -> pa.Array:
        """Raises RowError if some group's result does not fit its type."""
        raise NotImplementedError

    def clear(self, slots: Indices) -> None:
        """These slots are about to be freed."""


class Count(Accumulator):
    kept = ("_counts",)

    def __init__(self, slots: Slots) -> None:
        self._counts = slots.column(np.int64)

    def add(self, slots: Indices, rows: Batch) -> None:
        _add(slots, rows.counts(), self._counts.values)

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        _add(slots, other.of(sources), self._counts.values)

    def of(self, slots: Indices) -> Indices:
        return self._counts.values.take(slots)

    def result(self, slots: Indices) -> pa.Array:
        return arrays.column(self.of(slots))


class Remembering(Accumulator):
    """An accumulator that keeps each group's rows."""

    kept: Sequence[str] = ("bag",)
    bag: Bag

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        owners, members = other.bag.members(sources)
        if len(members):
            self.add(slots[owners], other.bag.rows(members))

    def clear(self, slots: Indices) -> None:
        self.bag.remove(self.bag.members(slots)[1])


class Distinct(Remembering):
    """Shows another accumulator each distinct row once, for as long as it is there."""

    kept = ("bag", "_inner")

    def __init__(self, slots: Slots, types: Sequence[pa.DataType], inner: Accumulator) -> None:
        self.bag, self._inner = Bag(slots, types), inner
        self._last_seen = self.bag.table.column(np.int64)
        self.state = (self.bag, *inner.state)

    def add(self, slots: Indices, rows: Batch) -> None:
        places, numbers = self.bag.place(slots, rows), np.arange(rows.size)
        self._last_seen.values[places] = numbers
        once = self._last_seen.values[places] == numbers
        before = self.bag.counts(places) != 0
        self.bag.change(places, slots, rows.counts())
        change = (self.bag.counts(places) != 0).astype(np.int64) - before
        moved = (once & (change != 0)).nonzero()[0]
        if len(moved):
            self._inner.add(slots[moved], rows.take(moved).weighted(change[moved]))

    def result(self, slots: Indices) -> pa.Array:
        return self._inner.result(slots)

    def clear(self, slots: Indices) -> None:
        super().clear(slots)
        self._inner.clear(slots)


@kernel
def _add(slots: Ints, amounts: Ints, totals: OutInts) -> None:
    for i in range(len(slots)):
        totals[np.uint64(slots[i])] += amounts[i]
