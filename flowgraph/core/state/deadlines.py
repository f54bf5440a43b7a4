"""Slots that fall due at an event time."""

from collections.abc import Iterator

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.saved import Saved
from flowgraph.core.state.pile import Pile


class Deadlines:
    def __init__(self) -> None:
        self._pile = Pile()

    def __len__(self) -> int:
        return len(self._pile)

    @property
    def nbytes(self) -> int:
        return self._pile.nbytes

    @property
    def earliest(self) -> int:
        return self._pile.earliest

    def save(self) -> Saved:
        return self._pile.save()

    def restore(self, saved: Saved) -> None:
        self._pile.restore(saved)

    def add(self, slots: Indices, times: Indices) -> None:
        if len(slots):
            self._pile.add(Batch.of([arrays.column(slots)]), times)

    def release(self, before: int) -> Iterator[tuple[Indices, Indices]]:
        """Take out the slots due earlier than `before`, with their times: in order, in pieces."""
        for rows, times in self._pile.release(before):
            slots = arrays.values(rows.column(0))
            for start in range(0, rows.size, BATCH_ROWS):
                yield slots[start : start + BATCH_ROWS], times[start : start + BATCH_ROWS]
