from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.sharding import Heirs
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.latest import Latest
from flowgraph.core.state.marks import Marks


class Upsert(Operator):
    """A table with a primary key. A row of positive weight takes the place of its key's row, and
    one of negative weight deletes that row, whatever its own other columns hold.

    State: each key's row.
    """

    kept = ("_keys", "_latest")

    def __init__(self, types: Sequence[pa.DataType], key: Sequence[int]) -> None:
        self._key, self._keys = key, KeyTable([types[each] for each in key])
        self._latest, self._marks = Latest(self._keys, types), Marks(self._keys)
        self.state = (self._keys, self._latest.rows)

    def on_batch(self, port: int, batch: Batch) -> Output:
        keys, rows = self._keys.intern(batch.select(self._key)), self._latest.rows
        last = batch.size - 1 - self._marks.first_rows(keys[::-1].copy())[::-1]
        keys, stays = keys[last], batch.counts()[last] > 0
        self._marks.clear(keys)
        old, new = self._latest.of(keys), np.full(len(keys), -1)
        new[stays] = rows.intern(batch.take(last[stays]))
        removed, added = old[(old != new) & (old >= 0)], new[(old != new) & stays]
        # Additions too are read back, so that a retraction matches to the sign of a zero.
        changes = [rows.keys(removed).weighted(np.full(len(removed), -1)), rows.keys(added)]
        self._latest.point(keys, new)
        self._keys.free(keys[~stays])
        return changes

    @property
    def recalls(self) -> bool:
        return True

    def contents(self) -> Iterator[Batch]:
        return map(self._latest.rows.keys, self._latest.rows.slots_in_pieces())

    def divide(self, heirs: Heirs[Self]) -> None:
        for batch in self.contents():
            for heir, rows in heirs.of(batch.select(self._key)):
                heir.on_batch(0, batch.take(rows))
