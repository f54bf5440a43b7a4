"""Rows under numbers, saved so that a checkpoint's size follows the rows that changed."""

from collections.abc import Sequence

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import expect


def first_outgrown(sizes: Sequence[int]) -> int:
    """The first batch that is no larger than all those after it, or the number of batches.

    Merging from there on leaves few batches, and writes each row again only a few times.
    """
    later = sum(sizes)
    for place, size in enumerate(sizes):
        later -= size
        if size <= later:
            return place
    return len(sizes)


class Journal:
    """A list of batches whose first column is the number. A number's last row counts, and one of
    weight 0 removes it.
    """

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self.nbytes = 0

    def __len__(self) -> int:
        return sum(batch.size for batch in self._batches)

    def put(self, numbers: Indices, rows: Batch) -> None:
        if not rows.size:
            return
        batches = self._batches
        batches.append(Batch([arrays.column(numbers), *rows.columns()], rows.size, rows.weights))
        if (first := first_outgrown([batch.size for batch in batches])) < len(batches):
            merged = _last_rows(batches[first:], keep_removals=first > 0)
            batches[first:] = [merged.compact()] if merged.size else []
        self.nbytes = sum(batch.nbytes for batch in batches)

    def read(self) -> tuple[Indices, Batch] | None:
        """The numbers, ascending, and their rows."""
        if not self._batches or not (rows := _last_rows(self._batches, keep_removals=False)).size:
            return None
        return arrays.values(rows.column(0)), rows.select(range(1, rows.width))

    def save(self) -> Saved:
        return list(self._batches)

    def restore(self, saved: Saved) -> None:
        fits = isinstance(saved, list) and all(isinstance(each, Batch) for each in saved)
        expect(fits, "a list of batches")
        self._batches, self.nbytes = list(saved), sum(batch.nbytes for batch in saved)


def _last_rows(batches: Sequence[Batch], keep_removals: bool) -> Batch:
    rows = Batch.concat(batches)
    _, from_end = np.unique(arrays.values(rows.column(0))[::-1], return_index=True)
    rows = rows.take(rows.size - 1 - from_end)
    return rows if keep_removals else rows.filter(rows.counts() != 0)
