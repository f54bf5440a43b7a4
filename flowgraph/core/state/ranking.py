"""A bag that can name the first rows of a group without reading the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
from sortedcontainers import SortedList

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.order import (
    Sorting,
    SortKey,
    comparable,
    is_word,
    rough_words,
    to_words,
    total_order,
)
from flowgraph.core.state.bag import Bag, Slots
from flowgraph.core.state.saving import Kept

_SMALL_GROUP = 64
_RESERVE_SHARE = 32


@dataclass(frozen=True, slots=True)
class _Reversed:
    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)


@dataclass(slots=True)
class _Leaders:
    """Exactly the rows of a group that do not sort after `bound`, as sort keys ending in a slot."""

    rows: SortedList[tuple[Any, ...]]
    bound: tuple[Any, ...]


class Ranking(Kept):
    """Small groups are read whole. A large one keeps its leading 1/32 in a SortedList, behind a
    vectorised test that turns most changes away, and reads the rest only when those run out.
    """

    kept = ("bag",)

    def __init__(
        self, groups: Slots, types: Sequence[pa.DataType], order: Sequence[SortKey], wanted: int
    ) -> None:
        self.bag = Bag(groups, types)
        self._order, self._wanted = total_order(order, len(types)), wanted
        self._leaders: dict[int, _Leaders] = {}
        self._led = groups.column(np.bool_)
        self._bounds = groups.column(np.int64)  # The rough word of each group's bound.

    def __len__(self) -> int:
        return len(self.bag)

    @property
    def nbytes(self) -> int:
        return self.bag.nbytes

    def rough(self, rows: Batch) -> Indices:
        if not self._order:
            return np.zeros(rows.size, np.int64)
        return rough_words(rows.column(self._order[0].column), self._order[0])

    def add(self, groups: Indices, rows: Batch) -> None:
        slots = self.bag.place(groups, rows)
        if not self._leaders:
            self.bag.change(slots, groups, rows.counts())
            return
        near = self._led.values[groups] & (self.rough(rows) <= self._bounds.values[groups])
        distinct, first = np.unique(slots[near], return_index=True)
        was_there = self.bag.counts(distinct) != 0
        self.bag.change(slots, groups, rows.counts())
        moved = (self.bag.counts(distinct) != 0) != was_there
        which = near.nonzero()[0][first[moved]]
        keys = self._sort_keys(rows.take(which), slots[which])
        for group, key, gone in zip(groups[which].tolist(), keys, was_there[moved], strict=True):
            leaders = self._leaders[group]
            if not leaders.bound < key[:-1]:
                (leaders.rows.remove if gone else leaders.rows.add)(key)

    def remove(self, slots: Indices) -> None:
        self.forget_leaders(self.bag.groups(slots))
        self.bag.remove(slots)

    def forget_leaders(self, groups: Indices) -> None:
        for group in np.unique(groups[self._led.values[groups]]).tolist():
            del self._leaders[group]
            self._led.values[group] = False

    def first(self, groups: Indices, tie_keys: int | None = None) -> tuple[Indices, Indices]:
        """As `Bag.members`, but perhaps only the wanted number of leading rows of each group.

        With `tie_keys`, rows that are equal in that many sort keys count as one.
        """
        large = self.bag.sizes(groups) > 4 * self._wanted + _SMALL_GROUP
        if self._leaders:
            self.forget_leaders(groups[~large])
        if not large.any():
            return self.bag.members(groups)
        small = (~large).nonzero()[0]
        owners, slots = self.bag.members(groups[small])
        all_owners, all_slots = [small[owners]], [slots]
        for owner in large.nonzero()[0].tolist():
            all_slots.append(self._first_of_large(int(groups[owner]), tie_keys))
            all_owners.append(np.full(len(all_slots[-1]), owner))
        return np.concatenate(all_owners), np.concatenate(all_slots)

    def _first_of_large(self, group: int, tie_keys: int | None) -> Indices:
        size = int(self.bag.sizes(np.array([group]))[0])
        reserve = max(2 * self._wanted + _SMALL_GROUP // 2, size // _RESERVE_SHARE)
        cut = slice(None if tie_keys is None else 2 * tie_keys)
        while True:
            if leaders := self._leaders.get(group):
                peers = groupby(leaders.rows, lambda key: key[cut])
                found = [list(tied) for _, tied in islice(peers, self._wanted + 1)]
                if len(found) > self._wanted or len(leaders.rows) == size:
                    break
                reserve = max(reserve, 2 * len(leaders.rows))
            self._elect(group, reserve)
        if len(leaders.rows) > 4 * max(reserve, sum(map(len, found))):
            self._trim(group, leaders, len(leaders.rows) // 2)
        return np.array([key[-1] for tied in found for key in tied], np.int64)

    def _elect(self, group: int, count: int) -> None:
        _, slots = self.bag.members(np.array([group]))
        rows = self.bag.rows(slots)
        if count < len(slots):
            words = self.rough(rows)
            near = (words <= np.partition(words, count)[count]).nonzero()[0]
            rows, slots = rows.take(near), slots[near]
        best = Sorting(rows).by(self._order).order[:count]
        leaders = _Leaders(SortedList(self._sort_keys(rows.take(best), slots[best])), ())
        self._leaders[group], self._led.values[group] = leaders, True
        self._trim(group, leaders, count)

    def _trim(self, group: int, leaders: _Leaders, count: int) -> None:
        del leaders.rows[count:]
        *bound, slot = leaders.rows[-1]
        leaders.bound = tuple(bound)
        self._bounds.values[group] = self.rough(self.bag.rows(np.array([slot])))[0]

    def _sort_keys(self, rows: Batch, slots: Indices) -> list[tuple[Any, ...]]:
        """Two items for each sort key: where a NULL goes, and the value."""
        parts: list[list[Any]] = []
        for key in self._order if rows.size else ():
            column = rows.column(key.column)
            valid = arrays.truth(column.is_valid())
            parts.append((valid == key.nulls_first).tolist())
            if is_word(column.type):
                parts.append(
                    ((~to_words(column) if key.descending else to_words(column)) * valid).tolist()
                )
            else:
                values = map(comparable, column.to_pylist())
                parts.append(list(map(_Reversed, values) if key.descending else values))
        return list(zip(*parts, slots.tolist(), strict=True))
