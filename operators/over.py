from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import GREATEST, spread_in_pieces
from flowgraph.core.sharding import Heirs
from flowgraph.core.state.keys import KeyTable, number_groups
from flowgraph.core.state.netting import consolidate
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END
from flowgraph.core.types import INTEGER
from flowgraph.operators.analytics.lanes import Cells, Span
from flowgraph.operators.analytics.partitions import Clause, Partitions


class Over(Operator):
    """Functions with OVER on all rows so far. State: every row, with its results.

    A step works each partition out again from the first row that its changes can affect. An input
    that is `finite` is worked out once, at its end: unsorted, it would do that for every batch.
    """

    kept = ("_pending", "_table", "_partitions", "_rows", "_results")

    def __init__(self, clause: Clause, finite: bool) -> None:
        self._clause, self._finite, self._pending = clause, finite, Pile()
        self._table = KeyTable([clause.types[index] for index in clause.partition])
        self._partitions = Partitions(clause, self._table, revised=True)
        lanes = self._partitions.lanes
        self._rows = Cells(lanes, [each.type for each in clause.columns])
        self._results = Cells(lanes, [*(each.call.type for each in clause.analytics), INTEGER])
        self.state = (self._table, self._pending, *self._partitions.state)

    def on_batch(self, port: int, batch: Batch) -> Output:
        rows, failures = self._clause.prepare(batch)
        self._pending.add(rows, np.zeros(rows.size, np.int64))
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        if self._finite and watermarks[0] < END:
            return
        for changes, _ in self._pending.release(END):
            if self._finite:
                rows = _net(changes)
                groups = number_groups(rows.select(self._clause.partition))
                yield from self._clause.answer(rows, groups)
            else:
                yield from self._partitions.emit(self._revise(changes))

    @property
    def recalls(self) -> bool:
        return not self._finite

    def contents(self) -> Iterator[Batch]:
        lanes, groups = self._partitions.lanes, self._table.slots()
        for owners, numbers in spread_in_pieces(lanes.sizes(groups)):
            answered = self._read(lanes.places(groups[owners], numbers))
            yield from (each for each in self._partitions.emit(answered) if isinstance(each, Batch))

    @property
    def divides(self) -> bool:
        return self._finite

    def divide(self, heirs: Heirs[Self]) -> None:
        for batch, zeros in self._pending.release(END):
            for heir, rows in heirs.of(batch.select(self._clause.partition)):
                heir._pending.add(batch.take(rows), zeros[rows])

    def is_slow(self, rows: int) -> bool:
        # One row can revise a whole partition.
        return len(self._pending) > 0 and len(self._partitions.lanes) > BATCH_ROWS // 2

    def _revise(self, changes: Batch) -> Batch:
        """The change in the input's rows with their results."""
        lanes, frames = self._partitions.lanes, self._partitions.frames
        groups = self._table.intern(changes.select(self._clause.partition))
        touched, owners = np.unique(groups, return_inverse=True)
        least = np.full(len(touched), GREATEST)
        np.minimum.at(least, owners, frames.words(changes))
        cuts = frames.find(touched, least)
        starts, sizes = frames.first_reaching(touched, least, cuts), lanes.sizes(touched)

        span = lanes.span(touched, starts, sizes)
        rows = self._rows.get(span.places)
        old = self._answered(rows, self._results.get(span.places))
        tails = rows.beside([arrays.column(span.groups)])
        tails = tails.filter(span.numbers >= cuts.repeat(sizes - starts))
        self._partitions.cut(touched, cuts)
        self._append(_net(Batch.concat([tails, changes.beside([arrays.column(groups)])])))

        sizes = lanes.sizes(touched)
        new = self._answer(lanes.span(touched, starts, sizes))
        self._table.free(touched[sizes == 0])
        return consolidate([old.weighted(-old.counts()), new]) if old.size else new

    def _append(self, rows: Batch) -> None:
        """The last column is each row's group."""
        if rows.size:
            groups: Indices = arrays.values(rows.column(rows.width - 1))
            span, order = self._partitions.append(rows, groups)
            self._rows.put(span.places, rows.select(range(rows.width - 1)).take(order))

    def _answer(self, span: Span) -> Batch:
        if len(span.places):
            self._results.put(span.places, self._partitions.results(span))
        # Read back, so that a later retraction is of the very bits that were emitted.
        return self._read(span.places)

    def _read(self, places: Indices) -> Batch:
        return self._answered(self._rows.get(places), self._results.get(places))

    def _answered(self, rows: Batch, results: Batch) -> Batch:
        return rows.select(range(len(self._clause.types))).beside(results)


def _net(changes: Batch) -> Batch:
    """The rows that are left, each as often as it is there."""
    if changes.weights is not None and (changes.weights < 0).any():
        changes = consolidate([changes])
    return changes.expanded().weighted(None)
