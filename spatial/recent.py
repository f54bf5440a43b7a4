"""The pings that an event may yet be made from."""

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch

_LOOSE_BATCHES = 64


class RecentPings:
    """Rows by number, in the batches that they came in, so that remembering one copies nothing."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._starts = [0]
        self._loose = 0

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def nbytes(self) -> int:
        return (
            self._batches[-1].nbytes * len(self) // self._batches[-1].size if self._batches else 0
        )

    def add(self, batch: Batch) -> int:
        """Returns the number of its first row."""
        if self._loose == _LOOSE_BATCHES:
            self._batches[-self._loose :] = [Batch.concat(self._batches[-self._loose :])]
            del self._starts[-self._loose : -1]
            self._loose = 0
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

    def keep(self, numbers: Indices) -> None:
        """Forget all other rows. These are then numbered from 0."""
        self._batches = [self.take(numbers).compact()] if len(numbers) else []
        self._starts = [0, len(numbers)] if len(numbers) else [0]
        self._loose = 0
