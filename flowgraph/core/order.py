"""Sorting rows as SQL does: NaN is the greatest number, and NULLs go last unless asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.types import BOOLEAN, BYTES, DATE, FLOAT, NULL, TEXT

GREATEST = np.iinfo(np.int64).max


@dataclass(frozen=True)
class SortKey:
    column: int
    descending: bool = False
    nulls_first: bool = False

    def describe(self, names: Sequence[str]) -> str:
        return names[self.column] + " DESC" * self.descending + " NULLS FIRST" * self.nulls_first


def total_order(keys: Sequence[SortKey], width: int) -> list[SortKey]:
    """The keys, and then the other columns to break ties."""
    used = {key.column for key in keys}
    return [*keys, *(SortKey(column) for column in range(width) if column not in used)]


def is_word(type_: pa.DataType) -> bool:
    """Whether each value of the type maps to an int64 of its own, in order."""
    long = type_ in (TEXT, BYTES, NULL) or pa.types.is_nested(type_) or pa.types.is_decimal(type_)
    return not long


def to_words(column: pa.Array) -> Indices:
    """Integers in the order of the values. For types that are not words they are ranks, which mean
    nothing outside this column. What stands for a NULL is undefined.
    """
    type_ = column.type
    if type_ == FLOAT:
        words = float_words(arrays.values(column))
        return words if words.min(initial=0) >= 0 else _flip_floats(words)
    if is_word(type_):
        return arrays.values(column).astype(np.int64, copy=False)
    if pa.types.is_nested(type_) or type_ == NULL:
        keys = [comparable(value) for value in column.to_pylist()]
        rank = {key: index for index, key in enumerate(sorted(set(keys)))}
        return np.array([rank[key] for key in keys], np.int64)
    coded = pc.dictionary_encode(column, null_encoding="encode")
    ranks = arrays.buffer(pc.rank(coded.dictionary), np.int64)
    return ranks.take(arrays.buffer(coded.indices, np.int32))


def float_words(floats: NDArray[np.float64]) -> Indices:
    """Their bits, but the same for every zero and for every NaN, which SQL holds equal."""
    floats = floats + 0.0
    if np.isnan(floats.max(initial=0)):
        floats[np.isnan(floats)] = np.nan
    return floats.view(np.int64)


def from_words(words: Indices, type_: pa.DataType, valid: Mask) -> pa.Array:
    """The inverse of `to_words`, for types that are words."""
    narrow = words != 0 if type_ == BOOLEAN else words.astype(np.int32) if type_ == DATE else words
    return arrays.column(_flip_floats(words) if type_ == FLOAT else narrow, type_, valid)


def _flip_floats(bits: Indices) -> Indices:
    """Between the bits of floats and integers in the same order. It is its own inverse."""
    return bits ^ (bits >> 63 & GREATEST)


def comparable(value: Any) -> tuple[Any, ...]:
    """A Python value as a tuple that sorts as SQL sorts the value."""
    if isinstance(value, list | dict):
        return (0, *map(comparable, value.values() if isinstance(value, dict) else value))
    return (2,) if value is None else (1,) if value != value else (0, value)


def rough_words(column: pa.Array, key: SortKey) -> Indices:
    """Integers, comparable between batches, of which a smaller one always sorts first."""
    if is_word(column.type):
        words = to_words(column)
    elif column.type in (TEXT, BYTES):
        heads = pc.binary_slice(column.view(BYTES).fill_null(b""), 0, 8)
        padded = pc.ascii_rpad(heads.view(TEXT), 8, "\0").view(BYTES).cast(pa.binary(8))
        words = arrays.buffer(padded, ">i8").astype(np.int64) ^ ~GREATEST
    elif pa.types.is_decimal(column.type):
        words = to_words(column.cast(FLOAT))
    else:
        words = np.zeros(len(column), np.int64)
    words = ~words if key.descending else words
    valid = arrays.validity(column)
    last = ~GREATEST if key.nulls_first else GREATEST
    return words if valid is None else np.where(valid, words, last)


class Sorting:
    """Sorts a batch one key at a time. A key is read only for the rows that still tie."""

    def __init__(self, batch: Batch, groups: Indices | None = None) -> None:
        """`groups` are integers that sort before any key."""
        self._batch = batch
        self.order = np.arange(batch.size)
        self.starts: Mask = np.zeros(batch.size, np.bool_)
        """In sorted order, the rows that differ from the one before in the keys so far."""
        self.starts[:1] = True
        if groups is not None and batch.size:
            self._refine(self.order.copy(), groups)

    def by(self, keys: Sequence[SortKey]) -> "Sorting":
        for key in keys:
            tied = _tied(self.starts)
            if not len(tied):
                break
            column = self._batch.select([key.column]).take(self.order[tied]).column(0)
            moved: Indices | slice = slice(None)
            for words in _exact_words(column, key):
                moved = self._refine(tied, words[moved])
        return self

    def keep(self, wanted: Mask) -> None:
        """Forget the other rows. Rows that tie must all stay or all go."""
        self.order, self.starts = self.order[wanted], self.starts[wanted]

    def _refine(self, places: Indices, words: Indices) -> Indices | slice:
        moved: Indices | slice = slice(None)
        starts = self.starts[places]
        if ((words[1:] < words[:-1]) & ~starts[1:]).any():
            moved = stable_order(words, starts)
            self.order[places], words = self.order[places][moved], words[moved]
        starts[1:] |= words[1:] != words[:-1]
        self.starts[places] = starts
        return moved


def stable_order(words: Indices, starts: Mask | None = None) -> Indices:
    """The order that sorts the words, or each run of them, given where the runs start.

    NumPy sorts values several times faster than it finds their order. So each word's run, its
    high bits and its place are sorted as one number, and then the low bits of those that tie.
    """
    packed = (words - words.min()).view(np.uint64)
    runs = np.zeros(1, np.uint64) if starts is None else starts.cumsum(dtype=np.uint64)
    place_bits = len(words).bit_length()
    room = 64 - place_bits - int(runs[-1]).bit_length()
    low_bits = max(0, int(packed.max()).bit_length() - room)
    packed >>= low_bits
    packed |= runs << room
    packed <<= place_bits
    packed |= np.arange(len(words), dtype=np.uint64)
    packed.sort()
    order: Indices = packed.view(np.int64) & (1 << place_bits) - 1
    if low_bits:
        packed >>= place_bits
        starts = np.append(True, packed[1:] != packed[:-1])
        if len(tied := _tied(starts)):
            lows = words[order[tied]] - words.min() & (1 << low_bits) - 1
            order[tied] = order[tied][stable_order(lows, starts[tied])]
    return order


def _tied(starts: Mask) -> Indices:
    """The places in runs of more than one."""
    return np.flatnonzero(~(starts & np.append(starts[1:], True)))


def _exact_words(column: pa.Array, key: SortKey) -> Iterator[Indices]:
    words = ~to_words(column) if key.descending else to_words(column)
    if (valid := arrays.validity(column)) is None:
        yield words
    else:
        yield (valid == key.nulls_first).astype(np.int64)
        yield words * valid


def sort(batch: Batch, keys: Sequence[SortKey]) -> Batch:
    return batch.take(Sorting(batch).by(keys).order) if keys and batch.size > 1 else batch


def run_starts(starts: Mask) -> Indices:
    """For each row, the place of the last start at or before it."""
    return np.maximum.accumulate(np.arange(len(starts)) * starts)


def spread(counts: Indices) -> tuple[Indices, Indices]:
    """Each i repeated `counts[i]` times, and beside them 0, 1, 2, ... within each i."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def spread_in_pieces(counts: Indices) -> Iterator[tuple[Indices, Indices]]:
    """The same, at most BATCH_ROWS at a time."""
    ends = counts.cumsum()
    for start in range(0, int(ends[-1]) if len(ends) else 0, BATCH_ROWS):
        first, last = ends.searchsorted([start, start + BATCH_ROWS - 1], "right")
        inside = np.diff(np.minimum(ends[first : last + 1], start + BATCH_ROWS), prepend=start)
        owners, places = spread(inside)
        places[: inside[0]] += start - (ends[first] - counts[first])
        yield owners + first, places
