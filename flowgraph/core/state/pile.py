"""Rows that wait for the watermark."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.order import stable_order
from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import expect, fields
from flowgraph.core.time import END
from flowgraph.core.types import INTEGER


@dataclass(frozen=True, slots=True)
class Run:
    rows: Batch
    times: Indices
    nbytes: int
    whole: Batch | None = None
    """The run before any of it was released, with its times as a last column: what is saved."""

    @staticmethod
    def of(rows: Batch, times: Indices) -> "Run":
        return Run(rows, times, rows.nbytes + times.nbytes, rows.beside([arrays.column(times)]))

    @staticmethod
    def restored(saved: Saved) -> "Run":
        whole, left = fields(saved, "rows", "left")
        expect(isinstance(whole, Batch) and whole.width, "a run of rows")
        expect(type(left) is int and 0 < left <= whole.size, "a run with rows left")
        expect((times := whole.column(whole.width - 1)).type == INTEGER, "a run with times")
        run = Run(whole.select(range(whole.width - 1)), arrays.values(times), whole.nbytes, whole)
        return run.slice(whole.size - left, whole.size)

    @staticmethod
    def sorted(runs: list["Run"]) -> "Run":
        rows = Batch.concat([run.rows for run in runs])
        times = np.concatenate([run.times for run in runs])
        if descents := np.count_nonzero(times[1:] < times[:-1]):
            order = stable_order(times) if descents > 8 else times.argsort(kind="stable")
            rows, times = rows.take(order), times[order]
        return Run.of(rows.compact(), times)

    def slice(self, start: int, stop: int) -> "Run":
        share = self.nbytes * (stop - start) // len(self.times)
        return Run(self.rows.slice(start, stop), self.times[start:stop], share, self.whole)


class Pile:
    """Hold rows, and give them back in order of time, then of arrival.

    The rows lie in sorted runs. Small runs merge as they pile up, so that a release looks at few.
    """

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._rows = 0
        self.nbytes = 0
        self.earliest = END

    def __len__(self) -> int:
        return self._rows

    def save(self) -> Saved:
        return [{"rows": run.whole, "left": len(run.times)} for run in self._runs]

    def restore(self, saved: Saved) -> None:
        expect(isinstance(saved, list), "a list of runs")
        self._hold([Run.restored(each) for each in saved])

    def add(self, rows: Batch, times: Indices) -> None:
        if not rows.size:
            return
        merging, size = [Run(rows, times, 0)], rows.size
        while self._runs and len(self._runs[-1].times) <= size < BATCH_ROWS:
            merging.insert(0, self._runs.pop())
            size += len(merging[0].times)
        self._runs.append(run := Run.sorted(merging))
        self._rows += rows.size
        self.nbytes += run.nbytes - sum(each.nbytes for each in merging)
        self.earliest = min(self.earliest, int(run.times[0]))

    def release(self, before: int) -> Iterator[tuple[Batch, Indices]]:
        """Take out the rows earlier than `before`, with their times, in pieces.

        Rows of one time stay in one piece, however many they are.
        """
        while self.earliest < before:
            # Going no further than any run's next stretch keeps a piece, and its sort, small.
            stretch = max(1024, 4 * BATCH_ROWS // len(self._runs))
            long = (run.times for run in self._runs if len(run.times) > stretch)
            until = min([before, *(int(times[stretch]) + 1 for times in long)])
            due, held = [], []
            for run in self._runs:
                cut = int(run.times.searchsorted(until))
                if cut:
                    due.append(run.slice(0, cut))
                if cut < len(run.times):
                    held.append(run.slice(cut, len(run.times)) if cut else run)
            self._hold(held)
            piece = due[0] if len(due) == 1 else Run.sorted(due)
            yield piece.rows, piece.times

    def _hold(self, runs: list[Run]) -> None:
        self._runs = runs
        self._rows = sum(len(run.times) for run in runs)
        self.nbytes = sum(run.nbytes for run in runs)
        self.earliest = min((int(run.times[0]) for run in runs), default=END)
