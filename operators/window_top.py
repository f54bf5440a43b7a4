from collections.abc import Sequence
from typing import Self

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import Ints, kernel
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import GREATEST, rough_words
from flowgraph.core.sharding import Heirs
from flowgraph.core.specs import Cut
from flowgraph.core.state.keys import number_groups
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END
from flowgraph.core.windows import Tumbling
from flowgraph.operators.cutting import leading, output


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
        if cut.order and cut.numbering != "dense_rank" and batch.size > 8 * cut.last:
            groups = self._partitions(batch, starts)
            if (count := int(groups.max()) + 1) * cut.last < batch.size // 2:
                words = rough_words(batch.column(cut.order[0].column), cut.order[0])
                near = _contenders(groups, words, count, cut.last).nonzero()[0]
                batch, starts = batch.take(near), starts[near]
        self._pile.add(batch.expanded().weighted(None), starts.repeat(batch.counts()))
        if len(self._pile) > self._cut_at:
            for rows, starts in list(self._pile.release(END)):
                picks, _ = leading(cut, rows, self._partitions(rows, starts))
                self._pile.add(rows.take(picks), starts[picks])
            self.rebuild()
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for rows, starts in self._pile.release(self.watermark(watermarks)):
            picks, numbers = leading(self._cut, rows, self._partitions(rows, starts))
            yield from output(self._cut, rows, picks, numbers).pieces()

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])

    def divide(self, heirs: Heirs[Self]) -> None:
        for batch, starts in self._pile.release(END):
            for heir, rows in heirs.of(batch.select(self._cut.partition)):
                heir._pile.add(batch.take(rows), starts[rows])

    def _partitions(self, rows: Batch, starts: Indices) -> Indices:
        return number_groups(rows.select(self._cut.partition).beside([arrays.column(starts)]))


@kernel
def _contenders(groups: Ints, words: Ints, count: int, wanted: int) -> Mask:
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
