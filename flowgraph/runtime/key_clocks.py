"""For `in_order_per`: the newest time of each key."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Literal, as_array
from flowgraph.core.kernel import Ints, OutInts, kernel
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.saving import Kept
from flowgraph.core.time import BEGINNING, END

_FIRST_SWEEP = 1024
_MOST_KNOWN = 2**17


class KeyClocks(Kept):
    kept = ("_table", "_times")

    def __init__(self, types: Sequence[pa.DataType]) -> None:
        self._types, self._table = types, KeyTable(types)
        self._times = self._table.column(np.int64, BEGINNING)
        self._known: dict[Hashable, int] = {}
        """Slots by Python value, so that one pushed row can be judged without a batch."""
        self._sweep_at = _FIRST_SWEEP

    def move(self, key: Hashable, time: int) -> int:
        """The newest time of a key of one column, this time included."""
        if (slot := self._known.get(key)) is None:
            if len(self._known) >= _MOST_KNOWN:
                self._known.clear()
            column = as_array(Literal.of(key, self._types[0]).scalar, 1)
            slot = self._known[key] = self._table.intern(Batch.of([column])).item()
        if time < (newest := self._times.values.item(slot)):
            return int(newest)
        self._times.values[slot] = time
        return time

    def move_all(self, keys: Batch, times: Indices) -> Indices:
        """The same for each row."""
        slots = self._table.intern(keys)
        return _running_max(slots, times, self._times.values)

    def forget_before(self, watermark: int) -> None:
        """A row that is behind the watermark is late anyway."""
        if BEGINNING < watermark < END and len(self._table) > self._sweep_at:
            slots = self._table.slots()
            if len(passed := slots[self._times.values[slots] <= watermark]):
                self._table.free(passed)
                self._known.clear()
            self._sweep_at = 2 * len(self._table) + _FIRST_SWEEP


@kernel
def _running_max(slots: Ints, times: Ints, newest: OutInts) -> Indices:
    met = np.empty(len(slots), np.int64)
    for row in range(len(slots)):
        met[row] = newest[slots[row]] = max(newest[slots[row]], times[row])
    return met
