from collections.abc import Sequence

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.state.pile import Pile
from flowgraph.core.windows import Tumbling


class Hold(Operator):
    """Release rows in time order, once their window has closed. State: the open windows' rows."""

    kept = ("_pile",)

    def __init__(self, time: int, window: Tumbling) -> None:
        self._time, self._window, self._pile = time, window, Pile()
        self.state = (self._pile,)

    def on_batch(self, port: int, batch: Batch) -> Output:
        self._pile.add(batch, arrays.values(batch.column(self._time)))
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for rows, _ in self._pile.release(self.watermark(watermarks)):
            yield from rows.pieces()

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])
