"""For `in_order_per`: the newest time of each key."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import Ints, OutInts, kernel
from flowgraph.core.state.encoding import RowCodec
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import INTEGER, TEXT

_FIRST_SWEEP = 1024


class _Slots(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return len(self) - 1


class KeyClocks:
    """A dict, rather than a KeyTable, so that one pushed row can be judged without a batch."""

    def __init__(self) -> None:
        self._slots = _Slots()
        self._times = np.full(_FIRST_SWEEP, BEGINNING)
        self._sweep_at, self._latest = _FIRST_SWEEP, BEGINNING
        self._unfiled: list[Batch] = []
        self._unfiled_rows = 0

    def move(self, key: Hashable, time: int) -> int:
        """The newest time of the key, this one included."""
        if self._unfiled:
            self._file()
        if (slot := self._slots[key]) == len(self._times):
            self._grow()
        if time < (newest := self._times.item(slot)):
            return int(newest)
        self._times[slot], self._latest = time, max(time, self._latest)
        return time

    def move_all(self, keys: Batch, times: Indices) -> Indices:
        """The same for each row. Rows that are in order overall are filed later, many at once."""
        if times[0] >= self._latest and (times[1:] >= times[:-1]).all():
            self._unfiled.append(keys.beside([arrays.column(times)]).weighted(None).compact())
            self._latest, self._unfiled_rows = int(times[-1]), self._unfiled_rows + keys.size + 64
            if self._unfiled_rows >= BATCH_ROWS // 2:
                self._file()
            return times
        if self._unfiled:
            self._file()
        self._latest = max(self._latest, int(times.max()))
        return self._meet(keys.columns(), times)

    def _file(self) -> None:
        *keys, times = Batch.concat(self._unfiled).columns()
        self._unfiled, self._unfiled_rows = [], 0
        self._meet(keys, arrays.values(times))

    def _meet(self, keys: list[pa.Array], times: Indices) -> Indices:
        if len(keys) > 1 or keys[0].type not in (INTEGER, TEXT):
            keys = [RowCodec([each.type for each in keys]).pack(keys, len(times))]
        coded = pc.dictionary_encode(keys[0], null_encoding="encode")
        slots = self._place(_python(coded.dictionary)).take(arrays.buffer(coded.indices, np.int32))
        return _running_max(slots, times, self._times)

    def forget_before(self, watermark: int) -> None:
        """A row that is behind the watermark is late anyway."""
        if len(self._slots) > self._sweep_at and BEGINNING < watermark < END:
            kept = self._times[: len(self._slots)] > watermark
            keys = [key for key, keep in zip(self._slots, kept.tolist(), strict=True) if keep]
            times = self._times[: len(kept)][kept]
            self._slots = _Slots(zip(keys, range(len(keys)), strict=True))
            self._times = np.append(times, np.full(len(keys) + _FIRST_SWEEP, BEGINNING))
            self._sweep_at = 2 * len(keys) + _FIRST_SWEEP

    def _place(self, keys: Sequence[Hashable]) -> Indices:
        slots = np.fromiter(map(self._slots.__getitem__, keys), np.int64, len(keys))
        self._grow()
        return slots

    def _grow(self) -> None:
        if len(self._slots) > len(self._times):
            self._times = np.append(self._times, np.full(len(self._slots), BEGINNING))


def _python(keys: pa.Array) -> list[Hashable]:
    plain = keys.type == INTEGER and not keys.null_count
    found: list[Hashable] = arrays.values(keys).tolist() if plain else keys.to_pylist()
    return found


@kernel
def _running_max(slots: Ints, times: Ints, newest: OutInts) -> Indices:
    met = np.empty(len(slots), np.int64)
    for row in range(len(slots)):
        met[row] = newest[slots[row]] = max(newest[slots[row]], times[row])
    return met
