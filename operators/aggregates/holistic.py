"""Aggregates that need all of a group's values: LIST, quantiles, MODE and users' functions."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.order import Sorting, SortKey, from_words, is_word, to_words, total_order
from flowgraph.core.pyvalues import python_values
from flowgraph.core.saved import Saved
from flowgraph.core.state.bag import Bag, Slots
from flowgraph.core.state.saving import Kept, expect
from flowgraph.core.types import BOOLEAN, FLOAT
from flowgraph.operators.aggregates.base import Remembering

_LARGE_GROUP = 512


class Sorted(Remembering):
    """A result costs as much as sorting its group."""

    def __init__(
        self, slots: Slots, types: Sequence[pa.DataType], order: Sequence[SortKey]
    ) -> None:
        self.bag, self._order = Bag(slots, types), total_order(order, len(types))
        self.state = (self.bag,)

    def add(self, slots: Indices, rows: Batch) -> None:
        self.bag.add(slots, rows)

    def _sorted(self, slots: Indices) -> tuple[Indices, Batch]:
        """The groups' weighted rows, in order, and each one's place in `slots`."""
        owners, members = self.bag.members(slots)
        rows = self.bag.rows(members)
        return owners, rows.take(Sorting(rows, owners).by(self._order).order)

    def _lists(self, slots: Indices) -> list[pa.Array]:
        owners, rows = self._sorted(slots)
        sizes = _totals(owners, rows.counts(), len(slots))
        offsets = np.concatenate([[0], sizes.cumsum()]).astype(np.int32)
        empty = arrays.column(sizes == 0, BOOLEAN)
        columns = rows.expanded().columns()
        return [pa.ListArray.from_arrays(offsets, column, mask=empty) for column in columns]


class Collect(Sorted):
    """LIST or, with a separator, STRING_AGG."""

    def __init__(
        self,
        slots: Slots,
        types: Sequence[pa.DataType],
        order: Sequence[SortKey],
        separator: str | None,
    ) -> None:
        super().__init__(slots, types, order)
        self._separator = separator

    def result(self, slots: Indices) -> pa.Array:
        lists = self._lists(slots)[0]
        return lists if self._separator is None else pc.binary_join(lists, self._separator)


class Custom(Sorted):
    """A user's function of a list of values for each argument."""

    def __init__(
        self,
        slots: Slots,
        types: Sequence[pa.DataType],
        function: Callable[..., Any],
        result: pa.DataType,
    ) -> None:
        super().__init__(slots, types, ())
        self._function, self._type = function, result

    def result(self, slots: Indices) -> pa.Array:
        groups = zip(*(python_values(e.type)(e) for e in self._lists(slots)), strict=True)
        results = [None if lists[0] is None else self._function(*lists) for lists in groups]
        return pa.array(results, self._type)


class Mode(Sorted):
    """The commonest value; of several, the least."""

    def result(self, slots: Indices) -> pa.Array:
        owners, rows = self._sorted(slots)
        order, places = np.lexsort((-rows.counts(), owners))[::-1], np.full(len(slots), -1)
        places[owners[order]] = order
        return rows.column(0).take(arrays.column(places, valid=places >= 0))


class Quantile(Sorted):
    """A large group that is asked again and again keeps its values in order, to be cheap to ask."""

    kept = ("bag", "_ordered")

    def __init__(
        self, slots: Slots, type_: pa.DataType, share: float, between: bool, revised: bool
    ) -> None:
        super().__init__(slots, [type_], ())
        self._type, self._share, self._between = type_, share, between
        self._may_order = revised and is_word(type_)
        self._ordered = _OrderedGroups()
        self.state = (self.bag, self._ordered)
        self._is_ordered, self._counts = slots.column(np.bool_), slots.column(np.int64)

    def rebuild(self) -> None:
        members = self.bag.table.slots()
        np.add.at(self._counts.values, self.bag.groups(members), self.bag.counts(members))
        for slot, words in self._ordered.groups.items():
            self._is_ordered.values[slot], self._counts.values[slot] = True, len(words)

    def add(self, slots: Indices, rows: Batch) -> None:
        np.add.at(self._counts.values, slots, rows.counts())
        ordered = self._is_ordered.values[slots]
        if not ordered.all():
            self.bag.add(slots[~ordered], rows.filter(~ordered))
        if ordered.any():
            self._add_ordered(slots[ordered], rows.filter(ordered))

    def result(self, slots: Indices) -> pa.Array:
        if self._may_order:
            self._order_groups(slots[self.bag.sizes(slots) > _LARGE_GROUP])
        counts = self._counts.values[slots]
        return quantile(
            counts, self._share, self._between, lambda places: self._nth(slots, places, counts > 0)
        )

    def clear(self, slots: Indices) -> None:
        super().clear(slots)
        for slot in slots[self._is_ordered.values[slots]].tolist():
            self._ordered.words -= len(self._ordered.groups.pop(slot))

    def _nth(self, slots: Indices, wanted: Sequence[Indices], valid: Mask) -> list[pa.Array]:
        owners, rows = self._sorted(slots)
        sizes, ends = _totals(owners, rows.counts(), len(slots)), rows.counts().cumsum()
        ordered = self._is_ordered.values[slots] & valid
        found = []
        for places in wanted:
            picks = ends.searchsorted(sizes.cumsum() - sizes + places, "right")
            values = rows.column(0).take(arrays.column(picks, valid=sizes > 0))
            if ordered.any():
                words = to_words(values).copy()
                pairs = zip(slots[ordered].tolist(), places[ordered].tolist(), strict=True)
                words[ordered] = [self._ordered.groups[slot].nth(place) for slot, place in pairs]
                values = from_words(words, self._type, valid)
            found.append(values)
        return found

    def _order_groups(self, slots: Indices) -> None:
        if len(slots):
            owners, members = self.bag.members(slots)
            self._ordered.groups.update((slot, _OrderedWords()) for slot in slots.tolist())
            self._is_ordered.values[slots] = True
            self._add_ordered(slots[owners], self.bag.rows(members))
            self.bag.remove(members)

    def _add_ordered(self, slots: Indices, rows: Batch) -> None:
        self._ordered.words += int(rows.counts().sum())
        order = slots.argsort()
        slots, words, counts = slots[order], to_words(rows.column(0))[order], rows.counts()[order]
        edges = [0, *((slots[1:] != slots[:-1]).nonzero()[0] + 1).tolist(), len(slots)]
        for start, stop in pairwise(edges):
            self._ordered.groups[int(slots[start])].add(words[start:stop], counts[start:stop])


def quantile(
    counts: Indices, share: float, between: bool, nth: Callable[[list[Indices]], list[pa.Array]]
) -> pa.Array:
    """`nth` gives each group's values at some places, from 0, of its sorted order."""
    if not between:
        place = np.maximum(1, counts - np.floor(counts - counts * share)) - 1
        return nth([place.astype(np.int64)])[0]
    exact = (counts - 1) * share
    places = [np.floor(exact).astype(np.int64), np.ceil(exact).astype(np.int64)]
    ends = nth(places)
    low, high = map(arrays.values, ends)
    with np.errstate(invalid="ignore"):
        step = np.where(low == high, 0, (high - low) * (exact - places[0]))
        if ends[0].type == FLOAT:
            values = low + np.where(np.isinf(low), high, step)  # The step from infinity is moot.
        else:
            values = low + np.round(step).astype(np.int64)
    return arrays.column(values, ends[0].type, counts > 0)


class _OrderedGroups:
    def __init__(self) -> None:
        self.groups: dict[int, _OrderedWords] = {}
        self.words = 0
        """The size of them all, so that the memory budget need not visit each."""

    def __len__(self) -> int:
        return self.words

    @property
    def nbytes(self) -> int:
        return 8 * self.words

    def save(self) -> Saved:
        return {str(slot): words.save() for slot, words in self.groups.items()}

    def restore(self, saved: Saved) -> None:
        expect(isinstance(saved, dict) and all(map(str.isdecimal, saved)), "a dict of slots")
        for slot, part in saved.items():
            self.groups[int(slot)] = words = _OrderedWords()
            words.restore(part)
            self.words += len(words)


class _OrderedWords(Kept):
    """A multiset of integers: a sorted array, and two short ones of what came and went since."""

    kept = ("_base", "_added", "_removed")

    def __init__(self) -> None:
        self._base = self._added = self._removed = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._base) + len(self._added) - len(self._removed)

    def add(self, words: Indices, counts: Indices) -> None:
        self._added = np.sort(np.append(self._added, words.repeat(np.maximum(counts, 0))))
        if (counts < 0).any():
            self._removed = np.sort(np.append(self._removed, words.repeat(np.maximum(-counts, 0))))

    def nth(self, place: int) -> int:
        if len(self._added) + len(self._removed) > _LARGE_GROUP:
            merged = np.sort(np.append(self._base, self._added), kind="stable")
            repeats = np.arange(len(self._removed)) - self._removed.searchsorted(self._removed)
            self._base = np.delete(merged, merged.searchsorted(self._removed) + repeats)
            self._added = self._removed = self._base[:0]
        near = self._base[max(0, place - len(self._added)) : place + len(self._removed) + 1]
        near = np.append(near, self._added)
        ranks = self._base.searchsorted(near, "right") + self._added.searchsorted(near, "right")
        return int(near[ranks - self._removed.searchsorted(near, "right") > place].min())


def _totals(owners: Indices, counts: Indices, size: int) -> Indices:
    totals = np.zeros(size, np.int64)
    np.add.at(totals, owners, counts)
    return totals
