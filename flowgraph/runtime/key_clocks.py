"""For `in_order_per`: the newest time of each key."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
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
        self._sweep_at = _FIRST_SWEEP

    def __len__(self) -> int:
        return len(self._slots)

    def newest(self, key: Hashable) -> int:
        slot = self._slots.get(key)
        return BEGINNING if slot is None else int(self._times[slot])

    def move(self, key: Hashable, time: int) -> None:
        slot = self._slots[key]
        self._grow()
        self._times[slot] = time

    def move_all(self, keys: Batch, times: Indices) -> Indices:
        """The newest time of each row's key, that row included."""
        columns = keys.columns()
        if len(columns) > 1 or columns[0].type not in (INTEGER, TEXT):
            columns = [RowCodec([each.type for each in columns]).pack(columns, keys.size)]
        coded = pc.dictionary_encode(columns[0], null_encoding="encode")
        slots = self._place(_python(coded.dictionary))[arrays.buffer(coded.indices, np.int32)]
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
