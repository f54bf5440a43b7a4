"""Finding which slots a batch is the first to touch."""

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.kernel import Ints, OutBytes, kernel
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.saving import Kept


class Marks(Kept):
    """A flag for each slot."""

    kept = ("_flags",)

    def __init__(self, slots: Slots) -> None:
        self._flags = slots.column(np.uint8)

    def mark(self, slots: Indices) -> Indices:
        """Returns those that were not marked yet, each once."""
        return slots[self.first_rows(slots)]

    def first_rows(self, slots: Indices) -> Indices:
        """The same, but returns where in `slots` each of them first is."""
        return _mark(slots, self._flags.values)

    def clear(self, slots: Indices) -> None:
        self._flags.values[slots] = 0

    def distinct(self, slots: Indices) -> Indices:
        """Each slot once, for a caller that leaves nothing marked."""
        self.clear(found := self.mark(slots))
        return found


@kernel
def _mark(slots: Ints, flags: OutBytes) -> Indices:
    found, count = np.empty(len(slots), np.int64), 0
    for row in range(len(slots)):
        if not flags[np.uint64(slots[row])]:
            flags[slots[row]], found[count] = 1, row
            count += 1
    return found[:count]
