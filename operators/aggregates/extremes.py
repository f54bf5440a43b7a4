"""MIN, MAX, ARG_MIN and their kin: the first row of each group in some order."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.kernel import Ints, OutInts, kernel
from flowgraph.core.order import GREATEST, Sorting, SortKey, from_words, to_words, total_order
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.ranking import Ranking
from flowgraph.operators.aggregates.base import Accumulator, Remembering


class Extreme(Accumulator):
    """The least or greatest number or time, where nothing is retracted."""

    kept = ("_least", "_seen")

    def __init__(self, slots: Slots, type_: pa.DataType, greatest: bool) -> None:
        self._type, self._flip = type_, -greatest
        self._least, self._seen = slots.column(np.int64, GREATEST), slots.column(np.bool_)

    def add(self, slots: Indices, rows: Batch) -> None:
        self._seen.values[slots] = True
        _lower(slots, to_words(rows.column(0)) ^ self._flip, self._least.values)

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        self._seen.values[slots[other._seen.values[sources]]] = True
        _lower(slots, other._least.values[sources], self._least.values)

    def result(self, slots: Indices) -> pa.Array:
        words = self._least.values[slots] ^ self._flip
        return from_words(words, self._type, self._seen.values[slots])


class First(Remembering):
    """The first column of the first row. Without retractions, the only row kept."""

    def __init__(
        self, slots: Slots, types: Sequence[pa.DataType], order: Sequence[SortKey], retracts: bool
    ) -> None:
        self._ranking, self._retracts = Ranking(slots, types, order, 1), retracts
        self._order = total_order(order, len(types))
        self._best = slots.column(np.int64, GREATEST)  # Too high a word only costs time.
        self._marks = Marks(slots)
        self.bag, self.state = self._ranking.bag, (self._ranking,)

    def add(self, slots: Indices, rows: Batch) -> None:
        if self._retracts:
            self._ranking.add(slots, rows)
            return
        words = self._ranking.rough(rows)
        _lower(slots, words, self._best.values)
        near = words == self._best.values[slots]
        if near.any():
            self.bag.add(slots[near], rows.filter(near))
            owners, members = self.bag.members(self._marks.distinct(slots[near]))
            self.bag.remove(np.delete(members, self._firsts(owners, self.bag.rows(members))))

    def result(self, slots: Indices) -> pa.Array:
        owners, members = self._ranking.first(slots)
        rows, places = self.bag.rows(members), np.full(len(slots), -1)
        firsts = self._firsts(owners, rows)
        places[owners[firsts]] = firsts
        return rows.column(0).take(arrays.column(places, valid=places >= 0))

    def clear(self, slots: Indices) -> None:
        self._ranking.forget_leaders(slots)
        super().clear(slots)

    def _firsts(self, owners: Indices, rows: Batch) -> Indices:
        sorting = Sorting(rows, owners)
        group_starts = sorting.starts.copy()
        return sorting.by(self._order).order[group_starts]


@kernel
def _lower(slots: Ints, words: Ints, least: OutInts) -> None:
    for i in range(len(slots)):
        slot = np.uint64(slots[i])
        least[slot] = min(least[slot], words[i])
