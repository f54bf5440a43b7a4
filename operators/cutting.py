"""Numbering sorted rows and keeping the first of each partition: what both top-k operators do."""

from collections.abc import Sequence

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.kernel import Ints, kernel
from flowgraph.core.order import GREATEST, Sorting, rough_words, run_starts, spread, total_order
from flowgraph.core.specs import Cut, Numbering
from flowgraph.core.state.keys import number_groups


def number(numbering: Numbering, partition_starts: Mask, peer_starts: Mask) -> Indices:
    """The number of each sorted row within its partition, from 1."""
    first = run_starts(partition_starts)
    if numbering == "dense_rank":
        peers: Indices = peer_starts.cumsum()
        return peers - peers.take(first) + 1
    own = run_starts(peer_starts) if numbering == "rank" else np.arange(len(first))
    return own - first + 1


def leading(cut: Cut, rows: Batch, partitions: Indices) -> tuple[Indices, Indices]:
    """Which rows have a number up to `cut.last`, in order, and their numbers.

    A row with a weight comes that many times.
    """
    copies = np.arange(rows.size)
    if rows.weights is not None:
        most = cut.last if cut.numbering == "row_number" else None
        copies, _ = spread(rows.weights.clip(0, most))
        rows, partitions = rows.weighted(None).take(copies), partitions[copies]
    sorting = Sorting(rows, partitions)
    starts = sorting.starts.copy()
    sorting.by(cut.order)
    by_peers: Numbering = "rank" if cut.numbering == "row_number" else cut.numbering
    numbers = number(by_peers, starts, sorting.starts)
    sorting.keep(near := numbers <= cut.last)
    sorting.by(total_order(cut.order, rows.width)[len(cut.order) :])
    numbers = (
        number("row_number", starts[near], starts)
        if cut.numbering == "row_number"
        else numbers[near]
    )
    kept = numbers <= cut.last
    return copies[sorting.order[kept]], numbers[kept]


def output(cut: Cut, rows: Batch, picks: Indices, numbers: Indices) -> Batch:
    shown = numbers > cut.offset
    rows = rows.weighted(None).take(picks[shown])
    return rows.beside([arrays.column(numbers[shown])]) if cut.numbered else rows


def number_partitions(rows: Batch, labels: Indices, columns: Sequence[int]) -> Indices:
    """A partition is the rows that share a label and the values of those columns."""
    return number_groups(rows.select(columns).beside([arrays.column(labels)]))


def contenders(
    cut: Cut, rows: Batch, labels: Indices, columns: Sequence[int]
) -> tuple[Batch, Indices]:
    """The rows and their labels, less most of those that cannot lead. It sorts nothing."""
    if cut.order and cut.numbering != "dense_rank" and rows.size > 8 * cut.last:
        groups = number_partitions(rows, labels, columns)
        if (count := int(groups.max()) + 1) * cut.last < rows.size:
            words = rough_words(rows.column(cut.order[0].column), cut.order[0])
            near = _least(groups, words, count, cut.last).nonzero()[0]
            return rows.take(near), labels[near]
    return rows, labels


@kernel
def _least(groups: Ints, words: Ints, count: int, wanted: int) -> Mask:
    """The rows whose word is among the `wanted` least of their group, found with a heap a group."""
    heaps = np.full(count * wanted, GREATEST)
    for row in range(len(words)):
        top, word = groups[row] * wanted, words[row]
        if word < heaps[np.uint64(top)]:
            at = 0
            while 2 * at + 1 < wanted:
                child = 2 * at + 1
                if child + 1 < wanted and heaps[top + child + 1] > heaps[top + child]:
                    child += 1
                if heaps[top + child] <= word:
                    break
                heaps[top + at], at = heaps[top + child], child
            heaps[top + at] = word
    near = np.empty(len(words), np.bool_)
    for row in range(len(words)):
        near[row] = words[row] <= heaps[np.uint64(groups[row] * wanted)]
    return near
