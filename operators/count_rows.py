from collections.abc import Sequence

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import Sorting, spread_in_pieces, total_order
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.windows import RowCount


class CountRows(Operator):
    """Windows of so many rows, in order of time and then of the other columns. Adds the times of a
    window's first and last rows, and its number. The last window may be short.

    State: the rows that the watermark has not passed, and those of one unfinished window.
    """

    kept = ("_unsorted", "_numbered", "_counted", "_open_since")

    def __init__(self, time: int, window: RowCount) -> None:
        self._time, self._size = time, window.rows
        self._unsorted = Pile()
        self._numbered = Pile()  # By window number, in place of time.
        self._counted, self._open_since = 0, END
        self.state = (self._unsorted, self._numbered)

    def on_batch(self, port: int, batch: Batch) -> Output:
        self._unsorted.add(batch, arrays.values(batch.column(self._time)))
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for rows, times in self._unsorted.release(watermarks[0]):
            order = Sorting(rows, times).by(total_order((), rows.width)).order
            yield from self._number(rows.take(order))
        if watermarks[0] == END:
            yield from self._release(END)

    def watermark(self, watermarks: Sequence[int]) -> int:
        return min(watermarks[0], self._open_since)

    def _number(self, rows: Batch) -> Output:
        """A row of weight n takes n places, which may lie in several windows."""
        size, stops = self._size, self._counted + rows.counts().cumsum()
        starts, self._counted = stops - rows.counts(), int(stops[-1])
        for owners, later in spread_in_pieces((stops - 1) // size - starts // size + 1):
            numbers = starts[owners] // size + later
            ends = np.minimum(stops[owners], (numbers + 1) * size)
            weights = ends - np.maximum(starts[owners], numbers * size)
            piece = rows.take(owners).weighted(None if rows.weights is None else weights)
            self._numbered.add(piece, numbers)
            unfinished = int(ends[-1]) // size
            yield from self._release(unfinished)
            if (first := numbers.searchsorted(unfinished)) < piece.size:
                since = int(arrays.values(piece.column(self._time))[first])
                self._open_since = min(self._open_since, since)

    def _release(self, before: int) -> Output:
        for rows, numbers in self._numbered.release(before):
            self._open_since = END
            times = arrays.values(rows.column(self._time))
            lasts = np.append((numbers[1:] != numbers[:-1]).nonzero()[0], rows.size - 1)
            sizes = np.diff(lasts, prepend=-1)
            edges = (times[each].repeat(sizes) for each in (lasts - sizes + 1, lasts))
            added = [*(arrays.column(each, TIMESTAMP) for each in edges), arrays.column(numbers)]
            yield from rows.beside(added).pieces()
