"""Rows with counts, found by the group that they belong to."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import IntGrid, Ints, kernel, prefetch
from flowgraph.core.state.keys import KeyTable, SlotColumn
from flowgraph.core.state.saving import Kept
from flowgraph.core.types import INTEGER

# The links of a row and of a group. Each holds a slot + 1, so that 0 means none.
_COUNT, _GROUP, _NEXT, _PREVIOUS = range(4)
_SIZE, _FIRST = range(2)
_CHAINS = 32


class Slots(Protocol):
    """Anything that hands out slots and keeps columns for them."""

    def column(self, dtype: DTypeLike, fill: Any = 0, width: int | None = None) -> SlotColumn: ...


class Bag(Kept):
    """Each distinct row of a group has a slot in `table`, for as long as its count is not 0.

    Empty a group before its own slot is freed.
    """

    kept = ("table", "_links")

    def __init__(self, groups: Slots, types: Sequence[pa.DataType]) -> None:
        self.table = KeyTable([*types, INTEGER])
        self._width = len(types)
        self._links = self.table.column(np.int64, width=4)
        self._groups = groups.column(np.int64, width=2)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def nbytes(self) -> int:
        return self.table.nbytes

    def rebuild(self) -> None:
        slots, heads = self.table.slots(), self._groups.values
        groups = self.groups(slots)
        heads[:, _SIZE] = np.bincount(groups, minlength=len(heads))
        newest = _field(self._links, _PREVIOUS, slots) == 0
        heads[:, _FIRST][groups[newest]] = slots[newest] + 1

    def place(self, groups: Indices, rows: Batch) -> Indices:
        """The rows' slots. Each must be given to `change` before the bag is read."""
        return self.table.intern(rows.beside([arrays.column(groups)]))

    def change(self, slots: Indices, groups: Indices, weights: Indices) -> Indices:
        """Add to the counts of rows. Returns the slots of those that are gone."""
        gone = _change(slots, groups, weights, self._links.values, self._groups.values)
        self.table.free(gone)
        return gone

    def add(self, groups: Indices, rows: Batch) -> None:
        self.change(self.place(groups, rows), groups, rows.counts())

    def remove(self, slots: Indices) -> None:
        self.change(slots, self.groups(slots), -self.counts(slots))

    def sizes(self, groups: Indices) -> Indices:
        """How many distinct rows each group has."""
        return _field(self._groups, _SIZE, groups)

    def counts(self, slots: Indices) -> Indices:
        return _field(self._links, _COUNT, slots)

    def groups(self, slots: Indices) -> Indices:
        return _field(self._links, _GROUP, slots) - 1

    def members(self, groups: Indices) -> tuple[Indices, Indices]:
        """For every row of the groups, its group's place in `groups`, and its slot."""
        return _members(groups, self._links.values, self._groups.values)

    def members_in_pieces(self, groups: Indices) -> Iterator[tuple[Indices, Indices]]:
        """The same, at most BATCH_ROWS at a time."""
        totals, start = self.sizes(groups).cumsum(), 0
        done = 0
        while len(totals) and done < totals[-1]:
            stop = max(start + 1, int(totals.searchsorted(done + BATCH_ROWS, "right")))
            owners, slots = self.members(groups[start:stop])
            for at in range(0, len(slots), BATCH_ROWS):
                yield owners[at : at + BATCH_ROWS] + start, slots[at : at + BATCH_ROWS]
            start, done = stop, totals[stop - 1]

    def rows(self, slots: Indices) -> Batch:
        """The rows, weighted by their counts."""
        return self.table.keys(slots).select(range(self._width)).weighted(self.counts(slots))


def _field(column: SlotColumn, field: int, slots: Indices) -> Indices:
    found: Indices = column.values[:, field][slots]
    return found


@kernel
def _change(slots: Ints, groups: Ints, weights: Ints, links: IntGrid, heads: IntGrid) -> Indices:
    for i, slot in enumerate(slots):
        ahead = min(i + 16, len(slots) - 1)
        prefetch(links, slots[ahead])
        prefetch(heads, groups[ahead])
        links[slot, _COUNT] += weights[i]
        if not links[slot, _GROUP]:
            group = groups[i]
            first = heads[group, _FIRST]
            links[slot, _GROUP], links[slot, _NEXT] = group + 1, first
            if first:
                links[first - 1, _PREVIOUS] = slot + 1
            heads[group, _FIRST] = slot + 1
            heads[group, _SIZE] += 1
    gone, count = np.empty(len(slots), np.int64), 0
    for slot in slots:
        if links[slot, _GROUP] and not links[slot, _COUNT]:
            group, after, before = (
                links[slot, _GROUP] - 1,
                links[slot, _NEXT],
                links[slot, _PREVIOUS],
            )
            if after:
                links[after - 1, _PREVIOUS] = before
            if before:
                links[before - 1, _NEXT] = after
            else:
                heads[group, _FIRST] = after
            heads[group, _SIZE] -= 1
            links[slot, _GROUP], gone[count] = 0, slot
            count += 1
    return gone[:count]


@kernel
def _members(groups: Ints, links: IntGrid, heads: IntGrid) -> tuple[Indices, Indices]:
    """Several chains are walked in turns, so that their cache misses overlap."""
    ends, chains, total = np.empty(len(groups), np.int64), np.empty(len(groups), np.int64), 0
    for owner, group in enumerate(groups):
        total += heads[group, _SIZE]
        ends[owner], chains[owner] = total, heads[group, _FIRST]
    owners, slots = np.empty(total, np.int64), np.empty(total, np.int64)
    walking, count, waiting = np.empty(_CHAINS, np.int64), 0, 0
    while count or waiting < len(groups):
        while count < _CHAINS and waiting < len(groups):
            walking[count] = waiting
            count += chains[waiting] != 0
            waiting += 1
        walked, count = count, 0
        for turn in range(walked):
            owner = walking[turn]
            ends[owner] -= 1  # A chain starts at the newest row; they are given oldest first.
            owners[ends[owner]], slots[ends[owner]] = owner, chains[owner] - 1
            chains[owner], walking[count] = links[chains[owner] - 1, _NEXT], owner
            count += chains[owner] != 0
    return owners, slots
