"""The net effect of weighted rows."""

from collections.abc import Sequence

import numpy as np

from flowgraph.core.batch import Batch
from flowgraph.core.kernel import Bytes, IntGrid, Ints, OutInts, bytes_differ, inline, kernel
from flowgraph.core.state.encoding import RowCodec
from flowgraph.core.state.probing import hash_rows

_ROW_BITS = 31
_ROW = 2**_ROW_BITS - 1


def consolidate(batches: Sequence[Batch]) -> Batch:
    """Each distinct row once, where it first was, with the sum of its weights unless that is 0.

    Sorting the rows' hashes brings equal rows together at a fraction of the cost of a hash table.
    """
    rows = Batch.concat(batches)
    columns, weights = rows.columns(), rows.counts().copy()
    encoded = RowCodec([each.type for each in columns]).encode(columns, rows.size)
    by_hash = hash_rows(*encoded)
    by_hash <<= _ROW_BITS
    by_hash |= np.arange(rows.size)
    by_hash.sort()
    _add_to_firsts(by_hash, *encoded, weights)
    return rows.weighted(weights).filter(weights != 0).compact()


@inline
def _are_equal(a: int, b: int, words: IntGrid, offsets: Ints, text: Bytes) -> bool:
    differ = 0
    for word in range(words.shape[0]):
        differ |= words[word, a] ^ words[word, b]
    if len(offsets) and not differ:
        differ = bytes_differ(text, offsets[a], text, offsets[b], offsets[a + 1] - offsets[a])
    return not differ


@kernel
def _add_to_firsts(
    by_hash: OutInts, words: IntGrid, offsets: Ints, text: Bytes, weights: OutInts
) -> None:
    """The distinct rows of one hash gather at the start of its run, from `start` to `stop`."""
    start = stop = 0
    for place in range(len(by_hash)):
        entry = by_hash[place]
        if entry >> _ROW_BITS != by_hash[start] >> _ROW_BITS:
            start = stop = place
        row, found = entry & _ROW, False
        for earlier in range(start, stop):
            first = by_hash[earlier] & _ROW
            if _are_equal(first, row, words, offsets, text):
                weights[first], weights[row], found = weights[first] + weights[row], 0, True
                break
        if not found:
            by_hash[stop] = entry
            stop += 1
