from collections.abc import Sequence
from typing import Self

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.sharding import Heirs
from flowgraph.core.state.keys import number_groups
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END
from flowgraph.core.windows import Tumbling
from flowgraph.operators.analytics.partitions import Clause


class WindowOver(Operator):
    """Functions with OVER on each window, emitted when it closes. State: the open windows' rows."""

    kept = ("_pile",)

    def __init__(self, clause: Clause, time: int, window: Tumbling) -> None:
        clause.load_kernels()
        self._clause, self._time, self._window, self._pile = clause, time, window, Pile()
        self.state = (self._pile,)

    def on_batch(self, port: int, batch: Batch) -> Output:
        rows, failures = self._clause.prepare(batch)
        rows = rows.expanded().weighted(None)
        self._pile.add(rows, self._window.starts(arrays.values(rows.column(self._time))))
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for rows, starts in self._pile.release(self.watermark(watermarks)):
            keys = rows.select(self._clause.partition).beside([arrays.column(starts)])
            yield from self._clause.answer(rows, number_groups(keys))

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])

    def divide(self, heirs: Heirs[Self]) -> None:
        for batch, starts in self._pile.release(END):
            for heir, rows in heirs.of(batch.select(self._clause.partition)):
                heir._pile.add(batch.take(rows), starts[rows])
