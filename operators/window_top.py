from collections.abc import Sequence
from typing import Self

from flowgraph.core import arrays
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.sharding import Heirs
from flowgraph.core.specs import Cut
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END
from flowgraph.core.windows import Tumbling
from flowgraph.operators.cutting import contenders, leading, number_partitions, output


class WindowTop(Operator):
    """The first rows of each partition of each window, emitted in order when the window closes.

    State: candidates, which are cut down to the leaders whenever they have doubled.
    """

    kept = ("_pile",)

    def __init__(self, time: int, window: Tumbling, cut: Cut) -> None:
        self._time, self._window, self._cut = time, window, cut
        self._pile, self._cut_at = Pile(), BATCH_ROWS // 8
        self.state = (self._pile,)

    def rebuild(self) -> None:
        self._cut_at = 2 * len(self._pile) + BATCH_ROWS // 8

    def on_batch(self, port: int, batch: Batch) -> Output:
        cut, starts = self._cut, self._window.starts(arrays.values(batch.column(self._time)))
        batch, starts = contenders(cut, batch, starts, cut.partition)
        self._pile.add(batch.expanded().weighted(None), starts.repeat(batch.counts()))
        if len(self._pile) > self._cut_at:
            for rows, starts in list(self._pile.release(END)):
                picks, _ = leading(cut, rows, number_partitions(rows, starts, cut.partition))
                self._pile.add(rows.take(picks), starts[picks])
            self.rebuild()
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for rows, starts in self._pile.release(self.watermark(watermarks)):
            partitions = number_partitions(rows, starts, self._cut.partition)
            picks, numbers = leading(self._cut, rows, partitions)
            yield from output(self._cut, rows, picks, numbers).pieces()

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])

    def divide(self, heirs: Heirs[Self]) -> None:
        for batch, starts in self._pile.release(END):
            for heir, rows in heirs.of(batch.select(self._cut.partition)):
                heir._pile.add(batch.take(rows), starts[rows])
