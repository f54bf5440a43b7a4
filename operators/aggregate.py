from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Operator, Output
from flowgraph.core.sharding import Heirs
from flowgraph.core.specs import Aggregation
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.marks import Marks
from flowgraph.core.types import NULL
from flowgraph.operators.aggregates.base import Count
from flowgraph.operators.aggregates.groups import Aggregates
from flowgraph.operators.aggregates.summary import Summarizer, Summary


class Aggregate(Operator):
    """GROUP BY over all rows so far: a step retracts each changed group's row and adds its new one.

    State: a slot for each group that has rows. With no keys there is one group, always.
    """

    kept = ("_table", "_sizes", "_aggregates")

    def __init__(self, keys: Sequence[Expr], calls: Sequence[Aggregation], retracts: bool) -> None:
        self._table, self._width = KeyTable([key.type for key in keys]), len(keys)
        self._aggregates = Aggregates(self._table, calls, retracts, revised=True)
        self._exprs = [*keys, *self._aggregates.inputs]
        self._sizes, self._touched = Count(self._table), Marks(self._table)
        self._before: list[tuple[Indices, Batch | None, Indices]] = []
        """For groups first touched together: their slots, their old rows, and those rows' slots."""
        self._places = self._table.column(np.int64)
        self._summarizer = Summarizer(keys, calls, retracts, windowed=False)
        self.state = (self._table, *self._aggregates.state)

    def on_batch(self, port: int, batch: Batch) -> Output:
        self._open_sole_group()
        if isinstance(batch, Summary):
            self._merge(self._touch(batch), batch)
            return ()
        self._summarizer.passed_over(batch)
        _, values, failures = compute(self._exprs, batch)
        if values.size:
            slots = self._touch(values.select(range(self._width)))
            self._sizes.add(slots, values)
            self._aggregates.add(slots, values.select(range(self._width, values.width)))
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        self._open_sole_group()
        touched, self._before = self._before, []
        for slots, old, old_slots in touched:
            self._touched.clear(slots)
            alive = self._sizes.of(slots) != 0
            keys = self._table.keys(slots[alive])
            new, new_slots, failures = self._aggregates.results(slots[alive], keys)
            yield from failures
            if old is None:
                yield new
            else:
                old_keep, new_keep = self._changed(old, old_slots, new, new_slots)
                yield old.filter(old_keep).weighted(np.full(old_keep.sum(), -1))
                yield new.filter(new_keep)
            if not alive.all():
                self._aggregates.clear(slots[~alive])
                self._table.free(slots[~alive])

    @property
    def recalls(self) -> bool:
        return True

    def contents(self) -> Iterator[Batch]:
        for slots in self._table.slots_in_pieces():
            yield self._aggregates.results(slots, self._table.keys(slots))[0]

    @property
    def summarizes(self) -> bool:
        return self._summarizer.is_useful

    def summarize(self, batch: Batch) -> Output:
        return self._summarizer(batch)

    def divide(self, heirs: Heirs[Self]) -> None:
        for slots in self._table.slots_in_pieces():
            groups = Summary(self._table.keys(slots), slots, self._aggregates, self._sizes)
            for heir, rows in heirs.of(groups):
                own = groups.take(rows)
                heir._merge(heir._table.intern(own), own)

    def _touch(self, keys: Batch) -> Indices:
        slots = self._table.intern(keys)
        if len(fresh := self._touched.mark(slots)):
            self._remember(fresh)
        return slots

    def _merge(self, slots: Indices, groups: Summary) -> None:
        assert groups.sizes
        self._sizes.merge(slots, groups.sizes, groups.slots)
        self._aggregates.merge(slots, groups.aggregates, groups.slots)

    def _open_sole_group(self) -> None:
        if not self._width and not len(self._table):
            slots = self._touched.mark(self._table.intern(Batch([], 1)))
            self._sizes.add(slots, Batch([], 1))
            self._before.append((slots, None, slots[:0]))

    def _remember(self, slots: Indices) -> None:
        shown = slots[self._sizes.of(slots) != 0]
        old = None
        if len(shown):
            old, shown, _ = self._aggregates.results(shown, self._table.keys(shown))
        self._before.append((slots, old, shown))

    def _changed(
        self, old: Batch, old_slots: Indices, new: Batch, new_slots: Indices
    ) -> tuple[Mask, Mask]:
        self._places.values[old_slots] = -1
        self._places.values[new_slots] = np.arange(new.size)
        places = self._places.values[old_slots]
        same = (places >= 0).nonzero()[0]
        for index in range(self._width, old.width):
            before, after = old.select([index]).take(same), new.select([index]).take(places[same])
            same = same[_equal(before.column(0), after.column(0))]
        old_keep, new_keep = np.ones(old.size, np.bool_), np.ones(new.size, np.bool_)
        old_keep[same] = new_keep[places[same]] = False
        return old_keep, new_keep


def _equal(a: pa.Array, b: pa.Array) -> Mask:
    """Where the values are surely the same. A doubt costs only a needless retraction."""
    if pa.types.is_nested(a.type) or a.type == NULL:
        return np.zeros(len(a), np.bool_)
    return arrays.truth(pc.equal(a, b))
