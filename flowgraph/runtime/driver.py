"""The task of one synchronous operator."""

import threading
from collections.abc import Callable, Iterator, Sequence
from time import thread_time

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.calling import raising_users_errors
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING, END
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.sequencer import Step
from flowgraph.runtime.station import Station

_LONG = 0.005
"""Work that is expected to take more seconds than this goes to a thread."""
_FEW_ROWS = 512
_LARGE_STATE = 16 * 2**20


class Driver(Station):
    def __init__(
        self,
        name: str,
        inputs: Sequence[Outlet],
        operator: Operator,
        budget: Budget,
        report: Callable[[Sequence[Failure]], None],
    ) -> None:
        super().__init__(name, inputs)
        self.operator, self._budget, self._report = operator, budget, report
        self.lock = threading.Lock()
        """Held while the operator runs, for whoever wants to copy it."""
        self.watchers: list[Callable[[int, int, int], None]] = []
        """Each is told every step's number, and the watermarks that came in and went out."""
        self._watermark, self._step_rows, self._unweighed = BEGINNING, 0, 0
        self._input_watermarks = self.watermarks.copy()
        self._state_bytes, self._seconds_a_row = 0, 2e-7

    async def on_batch(self, port: int, batch: Batch) -> None:
        self._step_rows += batch.size
        slow = self._is_slow(batch.size)
        await self._emit(_lazily(self.operator.on_batch, port, batch), batch.size, slow)

    async def on_step(self, step: Step) -> None:
        operator, marks = self.operator, self.watermarks
        if type(operator).on_step is not Operator.on_step:
            # A watermark that moves can release any part of the state.
            releases = self._state_bytes > _LARGE_STATE // 8 and marks != self._input_watermarks
            slow = releases or self._is_slow(self._step_rows)
            await self._emit(_lazily(operator.on_step, marks), 0, slow)
        self._step_rows, self._input_watermarks = 0, marks.copy()
        watermark = END if min(marks) == END else min(operator.watermark(marks), END - 1)
        self._watermark = max(self._watermark, watermark)
        for watcher in self.watchers:
            watcher(step.number, min(marks), self._watermark)
        self.outlet.end_step(self._watermark)
        self.sequencer.finish(step, False)

    def _is_slow(self, rows: int) -> bool:
        if self.operator.calls_python:
            return True
        costly = rows * self._seconds_a_row > _LONG or self._state_bytes > _LARGE_STATE
        return (rows > _FEW_ROWS and costly) or self.operator.is_slow(rows)

    async def _emit(self, outputs: Iterator[Batch | Failure], rows: int, slow: bool) -> None:
        if self.operator.calls_python:
            outputs = raising_users_errors(outputs)
        while True:
            made, done = (
                await in_thread(self._pull, outputs, rows) if slow else self._pull(outputs, rows)
            )
            if failures := [each for each in made if isinstance(each, Failure)]:
                self._report(failures)
            for output in made:
                if isinstance(output, Batch):
                    await self.outlet.send(output)
            if done:
                break
            slow, rows = True, 0
        if self.operator.state:
            self._unweighed += 1 + rows + sum(each.size for each in made if isinstance(each, Batch))
            if slow or self._unweighed > _FEW_ROWS:
                self._weigh()

    def _pull(
        self, outputs: Iterator[Batch | Failure], rows: int
    ) -> tuple[list[Batch | Failure], bool]:
        """Up to a batch's worth of output, and whether that is all of it."""
        made: list[Batch | Failure] = []
        size, started = 0, thread_time() if rows > _FEW_ROWS else 0
        with self.lock:
            for output in outputs:
                if isinstance(output, Failure) or output.size:
                    made.append(output)
                    size += 1 if isinstance(output, Failure) else output.size
                    if size > BATCH_ROWS:
                        return made, False
        if started:
            self._seconds_a_row = (thread_time() - started) / rows
        return made, True

    def _weigh(self) -> None:
        self._unweighed = 0
        self._state_bytes = sum(part.nbytes for part in self.operator.state)
        self._budget.update(self.name, self, self._state_bytes)


def _lazily(method: Callable[..., Output], *arguments: object) -> Iterator[Batch | Failure]:
    """So that a method which is no generator also does its work where its output is pulled."""
    yield from method(*arguments)
