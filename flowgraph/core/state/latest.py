"""At most one row for each key."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.saving import Kept


class Latest(Kept):
    """The rows lie in `rows`. A row must imply its key, so that no two keys share one."""

    kept = ("rows", "_places")

    def __init__(self, keys: Slots, types: Sequence[pa.DataType]) -> None:
        self.rows = KeyTable(types)
        self._places = keys.column(np.int64)  # The row's slot + 1, so that 0 means none.

    def of(self, keys: Indices) -> Indices:
        """The slot in `rows` of each key's row, or -1."""
        places: Indices = self._places.values.take(keys)
        return places - 1

    def point(self, keys: Indices, slots: Indices) -> None:
        """Give each of these distinct keys another row, or -1, and forget the one it had."""
        old = self.of(keys)
        self._places.values[keys] = slots + 1
        self.rows.free(old[(old >= 0) & (old != slots)])
