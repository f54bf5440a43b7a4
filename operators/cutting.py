"""Numbering sorted rows and keeping the first of each partition: what both top-k operators do."""

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.order import Sorting, run_starts, spread, total_order
from flowgraph.core.specs import Cut, Numbering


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
