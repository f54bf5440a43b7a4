"""The pings that an event may yet be made from."""

from itertools import accumulate

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.saved import Saved
from flowgraph.core.state.journal import first_outgrown
from flowgraph.core.state.saving import expect

_LOOSE_BATCHES = 64


class RecentPings:
    """Rows by number, in the batches that they came in, so that remembering one copies nothing."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._starts = [0]
        self._loose, self._row_bytes = 0, 0.0
        self._thinned = 0
        """How many of the batches `keep` has made."""

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def nbytes(self) -> int:
        return int(self._row_bytes * len(self))

    def add(self, batch: Batch) -> int:
        """Returns the number of its first row."""
        if self._loose == _LOOSE_BATCHES:
            self._batches[-self._loose :] = [Batch.concat(self._batches[-self._loose :])]
            del self._starts[-self._loose : -1]
            self._loose = 0
        if not self._loose:
            self._row_bytes = batch.nbytes / batch.size
        self._batches.append(batch)
        self._starts.append(len(self) + batch.size)
        self._loose += 1
        return self._starts[-2]

    def take(self, numbers: Indices) -> Batch:
        """These rows, of which there is at least one."""
        if numbers[numbers.argmin()] >= self._starts[-2]:  # On few rows, min is much slower.
            return self._batches[-1].take(numbers - self._starts[-2])
        order = numbers.argsort()
        ascending = numbers[order]
        cuts = ascending.searchsorted(self._starts)
        parts = [
            self._batches[i].take(ascending[cuts[i] : cuts[i + 1]] - self._starts[i])
            for i in np.diff(cuts).nonzero()[0]
        ]
        return Batch.concat(parts).take(order.argsort())

    def keep(self, numbers: Indices, since: int) -> None:
        """Forget all other rows from `since` on, where a batch starts. These take their place."""
        kept = [self.take(numbers).compact()] if len(numbers) else []
        self._hold(self._batches[: self._starts.index(since)] + kept)

    def first_to_thin(self) -> int:
        """From which row on to `keep` before saving: the new ones, and now and then older ones."""
        if self._thinned == len(self._batches):
            return len(self)
        return self._starts[first_outgrown([each.size for each in self._batches[: self._thinned]])]

    def save(self) -> Saved:
        return list(self._batches)

    def restore(self, saved: Saved) -> None:
        fits = isinstance(saved, list) and all(isinstance(each, Batch) for each in saved)
        expect(fits, "a list of batches")
        self._hold(list(saved))

    def _hold(self, batches: list[Batch]) -> None:
        self._batches, self._thinned, self._loose = batches, len(batches), 0
        self._row_bytes = batches[-1].nbytes / batches[-1].size if batches else 0
        self._starts = [0, *accumulate(each.size for each in batches)]
