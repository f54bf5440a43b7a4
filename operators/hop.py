from collections.abc import Sequence

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import spread_in_pieces
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.windows import Hopping


class Hop(Operator):
    """A copy of each row for each window that it is in, with that window's start and end."""

    def __init__(self, time: int, window: Hopping) -> None:
        self._time, self._window = time, window

    def on_batch(self, port: int, batch: Batch) -> Output:
        times, window = arrays.values(batch.column(self._time)), self._window
        firsts = window.first_start(times)
        for rows, later in spread_in_pieces((times - firsts) // window.slide + 1):
            starts = firsts[rows] + later * window.slide
            edges = [arrays.column(each, TIMESTAMP) for each in (starts, starts + window.size)]
            yield batch.take(rows).beside(edges)

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])
