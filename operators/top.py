from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import GREATEST
from flowgraph.core.sharding import Heirs
from flowgraph.core.specs import Cut
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.netting import consolidate
from flowgraph.core.state.ranking import Ranking
from flowgraph.operators.cutting import contenders, leading, output


class Top(Operator):
    """The first rows of each partition, over all rows so far.

    A row that sorts after a full partition's last one changes nothing, and most rows are told so
    by one comparison. State: the leading rows, and the others too if rows can be retracted.
    """

    kept = ("_table", "_ranking")

    def __init__(self, types: Sequence[pa.DataType], cut: Cut, retracts: bool) -> None:
        self._cut, self._retracts = cut, retracts
        self._table = KeyTable([types[index] for index in cut.partition])
        self._ranking = Ranking(self._table, types, cut.order, cut.last)
        self._bars = self._table.column(np.int64, GREATEST)  # Too high a bar only costs time.
        self._touched = Marks(self._table)
        self._before: list[tuple[Indices, Batch | None]] = []
        self.state = (self._table, self._ranking)

    def on_batch(self, port: int, batch: Batch) -> Output:
        groups = self._table.intern(batch.select(self._cut.partition))
        near = self._ranking.rough(batch) <= self._bars.values[groups]
        fresh = self._touched.mark(groups[near])
        known = self._ranking.bag.sizes(fresh) > 0
        if known.any():
            self._before.append((fresh[known], self._leaders(fresh[known], settle=False)))
        if not known.all():  # Kept apart, as their rows need no netting.
            self._before.append((fresh[~known], None))
        if not self._retracts:
            groups, batch = groups[near], batch.filter(near)
            if len(fresh) * self._cut.last < batch.size:  # Else few rows could be spared.
                batch, groups = contenders(self._cut, batch, groups, ())
        if batch.size:
            self._ranking.add(groups, batch)
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        touched, self._before = self._before, []
        for groups, old in touched:
            self._touched.clear(groups)
            new = self._leaders(groups, settle=True)
            self._table.free(groups[self._ranking.bag.sizes(groups) == 0])
            changes = new if old is None else consolidate([old.weighted(-old.counts()), new])
            yield from changes.pieces()

    @property
    def recalls(self) -> bool:
        return True

    def contents(self) -> Iterator[Batch]:
        for groups in self._table.slots_in_pieces():
            yield from self._leaders(groups, settle=False).pieces()

    def divide(self, heirs: Heirs[Self]) -> None:
        bag = self._ranking.bag
        for batch in map(bag.rows, bag.table.slots_in_pieces()):
            for heir, rows in heirs.of(batch.select(self._cut.partition)):
                own = batch.take(rows)
                heir._ranking.add(heir._table.intern(own.select(self._cut.partition)), own)

    def _leaders(self, groups: Indices, settle: bool) -> Batch:
        cut, bag = self._cut, self._ranking.bag
        if self._retracts:
            ties = None if cut.numbering == "row_number" else len(cut.order)
            owners, slots = self._ranking.first(groups, ties)
        else:
            owners, slots = bag.members(groups)
        rows = bag.rows(slots)
        picks, numbers = leading(cut, rows, owners)
        if settle:
            # Picks are in order, so a group's last write below is that of its last leader.
            reached = numbers if cut.numbering != "rank" else _places(owners[picks])
            full = picks[reached >= cut.last]
            self._bars.values[groups] = GREATEST
            self._bars.values[groups[owners[full]]] = self._ranking.rough(rows.take(full))
            if not self._retracts:
                bag.remove(np.delete(slots, picks))
        return output(cut, rows, picks, numbers)


def _places(owners: Indices) -> Indices:
    return np.arange(1, len(owners) + 1) - owners.searchsorted(owners)
