from collections.abc import Sequence
from typing import Self

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Operator, Output
from flowgraph.core.sharding import Heirs
from flowgraph.core.specs import Aggregation
from flowgraph.core.state.deadlines import Deadlines
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.marks import Marks
from flowgraph.core.windows import Tumbling
from flowgraph.operators.aggregates.groups import Aggregates
from flowgraph.operators.aggregates.summary import Summarizer, Summary


class WindowAggregate(Operator):
    """GROUP BY whose first key is a window's start: each group is emitted once, when it closes.

    State: a slot for each group of an open window.
    """

    kept = ("_table", "_aggregates", "_closing")

    def __init__(
        self, window: Tumbling, keys: Sequence[Expr], calls: Sequence[Aggregation]
    ) -> None:
        self._window, self._width = window, len(keys)
        self._table = KeyTable([key.type for key in keys])
        self._aggregates = Aggregates(self._table, calls, retracts=False)
        self._exprs = [*keys, *self._aggregates.inputs]
        self._known, self._closing = Marks(self._table), Deadlines()
        self._summarizer = Summarizer(keys, calls, retracts=False, windowed=True)
        self.state = (self._table, self._closing, *self._aggregates.state)

    def rebuild(self) -> None:
        self._known.mark(self._table.slots())

    def on_batch(self, port: int, batch: Batch) -> Output:
        if isinstance(batch, Summary):
            self._aggregates.merge(self._open(batch), batch.aggregates, batch.slots)
            return ()
        self._summarizer.passed_over(batch)
        _, values, failures = compute(self._exprs, batch)
        if values.size:
            slots = self._open(values.select(range(self._width)))
            self._aggregates.add(slots, values.select(range(self._width, values.width)))
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for slots, _ in self._closing.release(self.watermark(watermarks)):
            results = list(self._aggregates.emit(slots, self._table.keys(slots)))
            self._aggregates.clear(slots)
            self._table.free(slots)
            yield from results

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])

    @property
    def summarizes(self) -> bool:
        return self._summarizer.is_useful

    def summarize(self, batch: Batch) -> Output:
        return self._summarizer(batch)

    def divide(self, heirs: Heirs[Self]) -> None:
        for slots in self._table.slots_in_pieces():
            groups = Summary(self._table.keys(slots), slots, self._aggregates, None)
            for heir, rows in heirs.of(groups.keys):
                heir.on_batch(0, groups.take(rows))

    def _open(self, keys: Batch) -> Indices:
        slots = self._table.intern(keys)
        fresh = self._known.first_rows(slots)
        self._closing.add(slots[fresh], arrays.values(keys.column(0))[fresh])
        return slots
