"""A hash table from keys of any type to slots: small numbers that address NumPy columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import Ints, kernel
from flowgraph.core.saved import Saved
from flowgraph.core.state.encoding import RowCodec, gather_bytes
from flowgraph.core.state.probing import (
    SPARE,
    TEXT_END,
    USED,
    gather_columns,
    hash_rows,
    probe,
    rehash,
    remove,
    zero_rows,
)
from flowgraph.core.state.saving import expect, fields, rows_like
from flowgraph.core.types import INTEGER

_FIRST_CAPACITY = 64
_KEEP_CAPACITY = 8192
_CACHED_ENTRIES = 2**16


class SlotColumn:
    """A value for each slot. Read `values` afresh after `intern`, which may replace the array."""

    widens = False
    """Whether its owner adds cells to its rows."""

    def __init__(
        self, dtype: DTypeLike, fill: Any, shape: tuple[int, ...], used: Indices | None = None
    ) -> None:
        """Only the first `used[0]` values are saved. Their owner keeps that number up to date."""
        self.fill, self._used = fill, used
        self.values: NDArray[Any] = np.full(shape, fill, dtype)

    def save(self) -> Saved:
        return self.values if self._used is None else self.values[: self._used[0]]

    def restore(self, saved: Saved) -> None:
        capacity, *cells = self.values.shape
        if self.widens and isinstance(saved, np.ndarray) and list(saved.shape[1:]) > cells:
            self.values = np.zeros((0, saved.shape[1]), self.values.dtype)
        self.values = rows_like(saved, self.values)
        if self._used is not None:
            expect(len(saved) == self._used[0], f"an array of {self._used[0]} rows")
            self.resize(max(capacity, len(saved)))

    def resize(self, capacity: int) -> None:
        old = self.values[:capacity]
        shape = (capacity, *old.shape[1:])
        # Zeros come from the kernel as they are touched, so spare capacity costs no memory.
        self.values = (
            np.full(shape, self.fill, old.dtype) if self.fill else np.zeros(shape, old.dtype)
        )
        self.values[: len(old)] = old

    def reset(self, slots: Indices) -> None:
        if self.values.ndim == 1 or self.fill or self.values.itemsize != 8:
            self.values[slots] = self.fill
        elif self.values.size:  # NumPy is several times slower at this.
            zero_rows(slots, self.values.view(np.int64))


class KeyTable:
    """Keys are rows of the given types, and NULL equals NULL.

    A key keeps its slot until it is freed. A free slot's columns hold their fill values.
    It saves only its keys: whoever adds a column keeps that, and restores it after the table.
    """

    def __init__(self, types: Sequence[pa.DataType]) -> None:
        self._codec = RowCodec(types)
        self._columns: list[SlotColumn] = []
        self._capacity = _FIRST_CAPACITY
        self._counters = np.zeros(3, np.int64)
        # An entry is 32 bits of a key's hash and then its slot + 1. Probing is linear.
        self._entries = np.zeros(2 * _FIRST_CAPACITY, np.int64)
        self._text = np.zeros(0, np.uint8)
        # A slot's words are those of its key, and then, if it has text, where that starts.
        self._words = self.column(np.int64, width=self._codec.width + bool(self._codec.text_words))
        self._tags = self.column(np.int64)  # The slot's entry, or 0 while it is free.
        self._spare = np.empty(_FIRST_CAPACITY, np.int64)

    def __len__(self) -> int:
        return int(self._counters[USED] - self._counters[SPARE])

    @property
    def nbytes(self) -> int:
        columns = sum(column.values.nbytes for column in self._columns)
        return columns + self._entries.nbytes + self._spare.nbytes + self._text.nbytes

    def column(self, dtype: DTypeLike, fill: Any = 0, width: int | None = None) -> SlotColumn:
        """Add a column that grows with the table."""
        shape = (self._capacity,) if width is None else (self._capacity, width)
        self._columns.append(SlotColumn(dtype, fill, shape, self._counters))
        return self._columns[-1]

    def intern(self, keys: Batch) -> Indices:
        """Each row's slot, which is new for a key that was not there."""
        return self._look_up(keys, True)

    def find(self, keys: Batch) -> Indices:
        """Each row's slot, or -1."""
        return self._look_up(keys, False)

    def keys(self, slots: Indices) -> Batch:
        words = gather_columns(np.ascontiguousarray(slots), self._words.values)
        return self._codec.decode(words, words[-1], self._text)

    def slots(self) -> Indices:
        """The slots in use."""
        return self._tags.values[: self._counters[USED]].nonzero()[0]

    def slots_in_pieces(self) -> Iterator[Indices]:
        slots = self.slots()
        return (slots[at : at + BATCH_ROWS] for at in range(0, len(slots), BATCH_ROWS))

    def save(self) -> Saved:
        _, spare, end = self._counters
        return {"words": self._words.save(), "text": self._text[:end], "free": self._spare[:spare]}

    def restore(self, saved: Saved) -> None:
        parts = fields(saved, "words", "text", "free")
        words, text, free = map(rows_like, parts, (self._words.values, self._text, self._spare))
        expect(((free >= 0) & (free < len(words))).all(), "a table that has its free slots")
        self._empty(max(_FIRST_CAPACITY, 1 << len(words).bit_length()))
        self._counters[:] = len(words), len(free), len(text)
        self._words.values[: len(words)], self._spare[: len(free)], self._text = words, free, text
        slots = np.delete(np.arange(len(words)), free)
        live = words.take(slots, axis=0).T.copy()
        starts, sizes = live[-1], live[self._codec.text_words].sum(axis=0)
        if self._codec.text_words:
            inside = (starts >= 0) & (sizes >= 0) & (starts + sizes <= len(text))
            expect(inside.all(), "a table that has its keys' text")
            hashes = hash_rows(live[:-1], *gather_bytes(starts, sizes, text))
        else:
            hashes = hash_rows(live, sizes[:0], text)
        self._tags.values[slots] = tags = hashes << 32 | slots + 1
        rehash(tags, self._entries)

    def free(self, slots: Indices) -> None:
        """Forget these keys. Each must be there, and be given once."""
        if not len(slots):
            return
        if len(slots) == len(self) and self._capacity > _KEEP_CAPACITY:
            self._empty(_FIRST_CAPACITY)
            return
        remove(slots, self._entries, self._tags.values, self._spare, self._counters)
        for column in self._columns[1:]:
            column.reset(slots)

    def _look_up(self, keys: Batch, insert: bool) -> Indices:
        words, offsets, text = self._codec.encode(keys.columns(), keys.size)
        if insert and len(offsets):
            self._reserve_text(int(offsets[-1] - offsets[0]))
        hashes, slots, done = hash_rows(words, offsets, text), np.empty(keys.size, np.int64), 0
        while True:
            stored = self._entries, self._words.values, self._tags.values, self._text, self._spare
            done = probe(words, offsets, text, hashes, slots, done, insert, *stored, self._counters)
            if done == keys.size:
                return slots
            self._resize(self._capacity * (4 if self._capacity < 2**20 else 2))

    def _empty(self, capacity: int) -> None:
        self._entries = self._entries[:0]
        self._counters[:] = 0
        self._text = np.zeros(0, np.uint8)
        self._resize(0)
        self._resize(capacity)

    def _resize(self, capacity: int) -> None:
        self._capacity = capacity
        for column in self._columns:
            column.resize(capacity)
        self._spare = np.empty(capacity, np.int64)  # A full table has no spare slot to carry over.
        # A small table can afford to be sparse, which saves mispredicted probes.
        size = max(2 * capacity, min(16 * capacity, _CACHED_ENTRIES))
        self._entries = rehash(self._entries, np.zeros(size, np.int64))

    def _reserve_text(self, size: int) -> None:
        """Make room for that many more bytes, leaving behind those of freed keys."""
        if self._counters[TEXT_END] + size <= len(self._text):
            return
        slots, words = self.slots(), self._words.values
        sizes = sum(words[slots, word] for word in self._codec.text_words)
        offsets, live = gather_bytes(words[slots, -1], np.asarray(sizes), self._text)
        words[slots, -1] = offsets[:-1]
        self._text = np.empty(2 * (len(live) + size) + len(slots), np.uint8)
        self._text[: len(live)] = live
        self._counters[TEXT_END] = len(live)


def number_groups(keys: Batch) -> Indices:
    """A number for each row's key: 0, 1, 2, ... in order of first appearance."""
    columns = keys.columns()
    if len(columns) == 1 and columns[0].type == INTEGER and not columns[0].null_count:
        numbers = _number_runs(arrays.values(columns[0]))
        if len(numbers) == keys.size:
            return numbers
    return KeyTable([column.type for column in columns]).intern(keys)


@kernel
def _number_runs(words: Ints) -> Indices:
    """Sorted keys, such as most times, need no hashing. Stops at the first that is out of order."""
    numbers, number = np.empty(len(words), np.int64), 0
    numbers[:1] = 0
    for row in range(1, len(words)):
        if words[row] != words[row - 1]:
            if words[row] < words[row - 1]:
                return numbers[:row]
            number += 1
        numbers[row] = number
    return numbers
