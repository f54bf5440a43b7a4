"""What a user's function gave for each row that is there, so that it can be taken back."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.state.bag import Bag
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.saving import Kept


class Memo(Kept):
    """Each batch of distinct rows goes to `expect` and then, in the same order, to `change`.

    An async function is called in between, so `expect` may be several batches ahead.
    """

    kept = ("_rows", "_counts", "_results")

    def __init__(self, types: Sequence[pa.DataType], result_types: Sequence[pa.DataType]) -> None:
        self._rows = KeyTable(types)
        self._counts, self._expected = self._rows.column(np.int64), self._rows.column(np.int64)
        self._results = Bag(self._rows, result_types)
        self.state = (self._rows, self._results)

    def rebuild(self) -> None:
        self._expected.values[:] = self._counts.values

    def expect(self, batch: Batch) -> Batch:
        """The rows for which the function must be called."""
        slots = self._rows.intern(batch)
        new = self._expected.values[slots] == 0
        self._expected.values[slots] += batch.counts()
        return batch.filter(new)

    def change(
        self, batch: Batch, made: Callable[[Batch], tuple[Indices, Batch]]
    ) -> tuple[Batch, Batch]:
        """Each result with its row. `made` gives the results of the new rows, and whose each is."""
        slots = self._rows.intern(batch)
        new = self._counts.values[slots] == 0
        owners, results = made(batch.filter(new))
        self._results.add(slots[new][owners], results)
        self._counts.values[slots] += batch.counts()
        owners, members = self._results.members(slots)
        pairs = self._pairs(batch.take(owners), members)
        gone = self._counts.values[slots] == 0
        self._results.remove(members[gone[owners]])
        self._rows.free(slots[gone & (self._expected.values[slots] == 0)])
        return pairs

    def contents(self) -> Iterator[tuple[Batch, Batch]]:
        for members in self._results.table.slots_in_pieces():
            slots = self._results.groups(members)
            yield self._pairs(self._rows.keys(slots).weighted(self._counts.values[slots]), members)

    def _pairs(self, rows: Batch, members: Indices) -> tuple[Batch, Batch]:
        results = self._results.rows(members)
        return rows, results.weighted(results.counts() * rows.counts())
