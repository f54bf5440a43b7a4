"""The regions that each key is in. `tracks` lays the table out, and its kernels fill it."""

import numpy as np

from flowgraph.core.arrays import Mask
from flowgraph.core.kernel import IntGrid, Ints
from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import expect, fields, rows_like
from flowgraph.spatial.tracks import IN_USE, IS_IN, IS_PENDING, NEXT, OWNER, REGION, STAY_WIDTH


class Stays:
    """The stays of all keys, as linked lists, and where each pending crossing was made."""

    def __init__(self) -> None:
        self.table = np.zeros((1, STAY_WIDTH), np.int64)
        self.places = np.zeros((1, 2))

    def __len__(self) -> int:
        return int(self.table[0, IN_USE])

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.places.nbytes

    def save(self) -> Saved:
        """Up to the last that is in use. The free list is made again."""
        size = 1 + int(self._are_used().nonzero()[0].max(initial=0))
        return {"table": self.table[1:size], "places": self.places[1:size]}

    def restore(self, saved: Saved) -> None:
        table, places = map(rows_like, fields(saved, "table", "places"), (self.table, self.places))
        links = table[(table[:, IS_IN] | table[:, IS_PENDING]) != 0, NEXT]
        expect(len(table) == len(places) and ((links >= 0) & (links <= len(table))).all(), "stays")
        self.table = np.concatenate([self.table[:1], table])
        self.places = np.concatenate([self.places[:1], places])
        free = (~self._are_used()).nonzero()[0]
        self.table[free, NEXT], self.table[0, IN_USE] = np.roll(free, -1), len(links)

    def inherit(self, other: "Stays", owners: Ints) -> None:
        """Take those of some keys. `owners` has each of its keys' slots here, or -1."""
        table = other.table[1:].copy()
        used = other._are_used()[1:]
        table[used, OWNER] = owners[table[used, OWNER]]
        table[table[:, OWNER] < 0] = 0
        self.restore({"table": table, "places": other.places[1:]})

    def renumber(self, members: Ints) -> None:
        """Give each stay's region its new number."""
        used = self._are_used()
        self.table[used, REGION] = members[self.table[used, REGION]]

    def _are_used(self) -> Mask:
        return np.asarray((self.table[:, IS_IN] | self.table[:, IS_PENDING]) != 0)

    def regions(self) -> Ints:
        """Those that keys are in, once for each key."""
        stays = self.in_use()
        return stays[:, REGION].compress(stays[:, IS_IN] != 0)

    def in_use(self) -> IntGrid:
        return self.table[self._are_used()]

    def reserve(self, count: int) -> int:
        """Make sure that so many are free. Returns how many are in use."""
        size, in_use = len(self.table), len(self)
        if size <= in_use + count:
            added = np.zeros((size + count, STAY_WIDTH), np.int64)
            added[:, NEXT] = np.arange(size, size + len(added)) + 1
            added[-1, NEXT], self.table[0, NEXT] = self.table[0, NEXT], size
            self.table = np.concatenate([self.table, added])
            self.places = np.concatenate([self.places, np.zeros((len(added), 2))])
        return in_use
