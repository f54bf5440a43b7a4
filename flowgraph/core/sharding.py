"""Which shard owns a key.

Checkpoints and other processes rely on the answer, so the hash is a stored format. Shard `i` of
`n` owns a range of hashes, which is that of shards `i * f` to `i * f + f - 1` of `n * f`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.kernel import Bytes, IntGrid, Ints, inline, kernel
from flowgraph.core.state.encoding import RowCodec

_LOW = 0xFFFFFFFF
_MIXER = -0xAE502812AA7333  # MurmurHash3's. With KeyTable's, a shard's keys would crowd its table.
_Heir = TypeVar("_Heir")


@dataclass(frozen=True)
class Heirs(Generic[_Heir]):
    """The new shards that take the place of one. They are numbered from `first`, of `count`."""

    all: list[_Heir]
    first: int
    count: int

    def of(self, keys: Batch) -> Iterator[tuple[_Heir, Indices]]:
        """Each that owns some of the keys, with their rows."""
        order, starts = _sort(shards_of(keys, self.count), self.count)
        for shard, heir in enumerate(self.all, self.first):
            if len(rows := order[starts[shard] : starts[shard + 1]]):
                yield heir, rows


def shards_of(keys: Batch, count: int, salt: int = 0) -> Indices:
    """Each row's shard. Equal keys of equal types have the same, and NULL equals NULL.

    Another `salt` gives an unrelated split, for the shards within a shard.
    """
    columns = keys.columns()
    encoded = RowCodec([each.type for each in columns]).encode(columns, keys.size)
    return _place(*encoded, count, salt)


def shards_by(batch: Batch, keys: Sequence[Expr], count: int, salt: int = 0) -> Indices:
    """Each row's shard. One on which a key fails goes to the first, which will report it."""
    _, values, failures = compute(keys, batch)
    if not failures:
        return shards_of(values, count, salt)
    numbered, values, _ = compute(keys, batch.beside([arrays.column(np.arange(batch.size))]))
    shards = np.zeros(batch.size, np.int64)
    shards[arrays.values(numbered.column(batch.width))] = shards_of(values, count, salt)
    return shards


def split(batch: Batch, keys: Sequence[Expr], count: int, salt: int = 0) -> list[Batch]:
    """Each shard's rows, in their order."""
    return deal(batch, shards_by(batch, keys, count, salt), count)


def deal(batch: Batch, shards: Indices, count: int) -> list[Batch]:
    """As `split`, given each row's shard. No column is copied until it is read."""
    order, starts = _sort(shards, count)
    parts = (order[starts[each] : starts[each + 1]] for each in range(count))
    return [batch if len(rows) == batch.size else batch.take(rows) for rows in parts]


@inline
def _mix(state: int, word: int) -> int:
    state = (state ^ word) * _MIXER
    return state ^ (state >> 32 & _LOW)


@kernel
def _place(words: IntGrid, offsets: Ints, text: Bytes, count: int, salt: int) -> Indices:
    hashes = np.full(words.shape[1], _mix(salt, 1), np.int64)
    for word in range(words.shape[0]):
        for row in range(len(hashes)):
            hashes[row] = _mix(hashes[row], words[word, row])
    for row in range(len(offsets) - 1):
        state = hashes[row]
        for at in range(offsets[row], offsets[row + 1]):
            state = state * 263 + text[np.uint64(at)]
        hashes[row] = _mix(state, 0)
    for row in range(len(hashes)):
        hashes[row] = (hashes[row] * _MIXER >> 32 & _LOW) * count >> 32
    return hashes


@kernel
def _sort(shards: Ints, count: int) -> tuple[Indices, Indices]:
    """The rows by shard, and where each shard's start."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(shards), np.int64)
    for shard in shards:
        starts[np.uint64(shard + 2)] += 1
    for shard in range(count):
        starts[shard + 2] += starts[shard + 1]
    for row, shard in enumerate(shards):
        at = starts[np.uint64(shard + 1)]
        order[np.uint64(at)], starts[np.uint64(shard + 1)] = row, at + 1
    return order, starts
