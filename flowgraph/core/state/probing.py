"""The kernels of `KeyTable`: hashing encoded rows, and linear probing."""

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.kernel import (
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutInts,
    bytes_differ,
    copy_bytes,
    inline,
    kernel,
    prefetch,
    word_at,
)

_STRETCH = 256
_AHEAD = 8
_LOW = 0xFFFFFFFF
_MIXER = -0x61C8864680B583EB  # The golden ratio in 64 bits.
USED, SPARE, TEXT_END = range(3)
"""A table's counters: the slots ever handed out, those of them that are free, and bytes of text."""


@inline
def _mix(state: int, word: int) -> int:
    state = (state ^ word) * _MIXER
    return state ^ (state >> 32 & _LOW)


@kernel
def hash_rows(words: IntGrid, offsets: Ints, text: Bytes) -> Indices:
    hashes = np.zeros(words.shape[1], np.int64)
    for word in range(words.shape[0]):
        for row in range(len(hashes)):
            hashes[row] = _mix(hashes[row], words[word, row])
    for row in range(len(offsets) - 1):
        state, start, stop = hashes[row], offsets[row], offsets[row + 1]
        if stop - start < 8:
            for at in range(start, stop):
                state = state * 257 + text[np.uint64(at)]
        else:
            for at in range(start, stop, 8):  # The last word may overlap the one before.
                state = _mix(state, word_at(text, min(at, stop - 8)))
        hashes[row] = _mix(state, 0)
    for row in range(len(hashes)):
        hashes[row] = hashes[row] * _MIXER >> 32 & _LOW
    return hashes


@inline
def _guess(
    words: IntGrid,
    offsets: Ints,
    text: Bytes,
    rows: tuple[int, int],
    hashes: Ints,
    slots: OutInts,
    entries: OutInts,
    stored: IntGrid,
    stored_text: OutBytes,
) -> None:
    """The slots of those rows whose keys lie at or next to their place, and -1 for the others.

    It has no branch on the data, so its cache misses overlap.
    """
    width, mask = words.shape[0], len(entries) - 1
    first, stop = np.uint64(rows[0]), np.uint64(rows[1])
    for row in range(first, stop):
        hashed = hashes[row]
        at, beside = entries[np.uint64(hashed & mask)], entries[np.uint64((hashed + 1) & mask)]
        entry = at if at >> 32 & _LOW == hashed else beside
        slots[row] = (entry & _LOW) - 1 if entry >> 32 & _LOW == hashed else -1
    for word in range(width):
        for row in range(first, stop):
            slot = slots[row]
            slots[row] = slot if stored[np.uint64(max(slot, 0)), word] == words[word, row] else -1
    if len(offsets):
        for row in range(first, stop):
            prefetch(stored_text, stored[max(slots[row], 0), width])
        for row in range(first, stop):
            if slots[row] >= 0:
                start, size = offsets[row], offsets[np.int64(row) + 1] - offsets[row]
                differ = bytes_differ(stored_text, stored[slots[row], width], text, start, size)
                slots[row] = -1 if differ else slots[row]


@kernel
def probe(
    words: IntGrid,
    offsets: Ints,
    text: Bytes,
    hashes: Ints,
    slots: OutInts,
    first: int,
    insert: bool,
    entries: OutInts,
    stored: IntGrid,
    tags: OutInts,
    stored_text: OutBytes,
    spare: OutInts,
    counters: OutInts,
) -> int:
    """Find or make the slots of the rows from `first`, until the table is full. Returns the end."""
    width, mask, guessed = words.shape[0], len(entries) - 1, first
    for row in range(first, len(slots)):
        if row == guessed:
            guessed = min(row + _STRETCH, len(slots))
            _guess(
                words, offsets, text, (row, guessed), hashes, slots, entries, stored, stored_text
            )
        if slots[np.uint64(row)] >= 0:
            continue
        hashed = hashes[row]
        start, size = (offsets[row], offsets[row + 1] - offsets[row]) if len(offsets) else (0, 0)
        at, slot = hashed & mask, -1
        while slot < 0 and entries[np.uint64(at)]:
            entry = entries[np.uint64(at)]
            if entry >> 32 & _LOW == hashed:
                slot, differ = (entry & _LOW) - 1, 0
                for word in range(width):
                    differ |= stored[np.uint64(slot), word] ^ words[word, np.uint64(row)]
                if size and not differ:
                    differ = bytes_differ(stored_text, stored[slot, width], text, start, size)
                slot = -1 if differ else slot
            at = (at + 1) & mask
        if slot < 0 and insert:
            if counters[SPARE]:
                counters[SPARE] -= 1
                slot = spare[counters[SPARE]]
            elif counters[USED] < len(tags):
                slot = counters[USED]
                counters[USED] += 1
            else:
                return row
            entries[at] = tags[slot] = hashed << 32 | slot + 1
            for word in range(width):
                stored[slot, word] = words[word, row]
            if len(offsets):
                stored[slot, width] = counters[TEXT_END]
                copy_bytes(stored_text, counters[TEXT_END], text, start, size)
                counters[TEXT_END] += size
        slots[row] = slot
    return len(slots)


@kernel
def gather_columns(slots: Ints, grid: IntGrid) -> Indices:
    """`grid[slots].T`, in stretches whose rows stay in the cache."""
    columns = np.empty((grid.shape[1], len(slots)), np.int64)
    for first in range(0, len(slots), _STRETCH):
        stretch = slots[first : first + _STRETCH]
        for cell in range(grid.shape[1]):
            for i, slot in enumerate(stretch):
                columns[cell, np.uint64(first + i)] = grid[slot, cell]
    return columns


@kernel
def zero_rows(slots: Ints, grid: IntGrid) -> None:
    for i, slot in enumerate(slots):
        prefetch(grid, slots[min(i + 2 * _AHEAD, len(slots) - 1)])
        for cell in range(grid.shape[1]):
            grid[slot, cell] = 0


@kernel
def rehash(old: OutInts, entries: OutInts) -> Indices:
    mask = len(entries) - 1
    for entry in old:
        if entry:
            at = entry >> 32 & mask
            while entries[at]:
                at = (at + 1) & mask
            entries[at] = entry
    return entries


@kernel
def remove(slots: Ints, entries: OutInts, tags: OutInts, spare: OutInts, counters: OutInts) -> None:
    """Later entries of a probe sequence move up into the hole, so there are no tombstones."""
    mask = len(entries) - 1
    for i in range(len(slots) - 1, -1, -1):  # So that they are handed out again in the order given.
        prefetch(tags, slots[max(0, i - 4 * _AHEAD)])
        prefetch(entries, tags[slots[max(0, i - 2 * _AHEAD)]] >> 32 & mask)
        slot = slots[i]
        hole = tags[slot] >> 32 & mask
        while entries[hole] != tags[slot]:
            hole = (hole + 1) & mask
        at = (hole + 1) & mask
        while entries[at]:
            if (at - (entries[at] >> 32)) & mask >= (at - hole) & mask:
                entries[hole], hole = entries[at], at
            at = (at + 1) & mask
        entries[hole] = 0
        spare[counters[SPARE]] = slot
        counters[SPARE] += 1
