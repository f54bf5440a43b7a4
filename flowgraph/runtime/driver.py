"""The task of one synchronous operator."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter, thread_time

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.calling import raising_users_errors
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.saved import Saved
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


@dataclass(slots=True)
class Meter:
    rows_in: int = 0
    rows_out: int = 0
    seconds: float = 0
    most_rows: int = 0
    most_bytes: int = 0
    """Of its state, whenever that was weighed."""


@dataclass(slots=True, eq=False)
class Running:
    """An operator and what goes with it, from one network to the next and into checkpoints."""

    operator: Operator
    since: int | None = None
    """The time of day before which it may lack rows, having been added to a running flow."""
    watermark: int = BEGINNING
    is_saved: bool = False
    meter: Meter = field(default_factory=Meter)

    def save(self) -> Saved:
        state = self.operator.save()
        return {"since": self.since, "watermark": int(self.watermark), "state": state}

    def restore(self, saved: Saved) -> None:
        self.since, self.watermark = saved["since"], saved["watermark"]
        self.operator.restore(saved["state"])


class Recital(Operator):
    """Stands in for an operator whose past is at hand."""

    def __init__(self, rows: Callable[[], Iterable[Batch]] = tuple) -> None:
        self._rows = rows

    def on_step(self, watermarks: Sequence[int]) -> Output:
        return self._rows()


class Driver(Station):
    def __init__(
        self,
        name: str,
        inputs: Sequence[Outlet],
        running: Running,
        budget: Budget,
        report: Callable[[Sequence[Failure]], None],
    ) -> None:
        super().__init__(name, inputs)
        self.running, self.operator, self._meter = running, running.operator, running.meter
        self._budget, self._report = budget, report
        self.stand_in: Operator | None = None
        """What gives the operator's past in the first step, which then leaves it untouched."""
        self.lock = threading.Lock()
        """Held while the operator runs, for whoever wants to copy it."""
        self.watchers: list[Callable[[int, int, int], None]] = []
        """Each is told every step's number, and the watermarks that came in and went out."""
        self._step_rows = self._unweighed = 0
        self._input_watermarks = self.watermarks.copy()
        self._state_bytes, self._seconds_a_row = 0, 2e-7

    async def on_batch(self, port: int, batch: Batch) -> None:
        if self.stand_in:
            await self._emit(_lazily(self.stand_in.on_batch, port, batch), 0, True)
            return
        self._step_rows += batch.size
        self._meter.rows_in += batch.size
        slow = self._is_slow(batch.size)
        await self._emit(_lazily(self.operator.on_batch, port, batch), batch.size, slow)

    async def on_step(self, step: Step) -> None:
        operator, marks, running = self.operator, self.watermarks, self.running
        if self.stand_in:
            slow = bool(self.outlet.listening)
            await self._emit(_lazily(self.stand_in.on_step, marks), 0, slow)
            self.stand_in = None
            self._weigh()
        elif type(operator).on_step is not Operator.on_step:
            # A watermark that moves can release any part of the state.
            releases = self._state_bytes > _LARGE_STATE // 8 and marks != self._input_watermarks
            slow = releases or self._is_slow(self._step_rows)
            await self._emit(_lazily(operator.on_step, marks), 0, slow)
        self._step_rows, self._input_watermarks = 0, marks.copy()
        watermark = END if min(marks) == END else min(operator.watermark(marks), END - 1)
        running.watermark, running.is_saved = max(running.watermark, watermark), False
        for watcher in self.watchers:
            watcher(step.number, min(marks), running.watermark)
        self.outlet.end_step(running.watermark)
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
                    self._meter.rows_out += 0 if self.stand_in else output.size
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
        began, done = perf_counter(), True
        with self.lock:
            for output in outputs:
                if isinstance(output, Failure) or output.size:
                    made.append(output)
                    size += 1 if isinstance(output, Failure) else output.size
                    if size > BATCH_ROWS:
                        done = False
                        break
        self._meter.seconds += perf_counter() - began
        if started and done:
            self._seconds_a_row = (thread_time() - started) / rows
        return made, done

    def _weigh(self) -> None:
        self._unweighed = 0
        self._state_bytes = sum(part.nbytes for part in self.operator.state)
        self._budget.update(self.name, self, self._state_bytes)
        self._meter.most_bytes = max(self._meter.most_bytes, self._state_bytes)
        self._meter.most_rows = max(self._meter.most_rows, sum(map(len, self.operator.state)))


def _lazily(method: Callable[..., Output], *arguments: object) -> Iterator[Batch | Failure]:
    """So that a method which is no generator also does its work where its output is pulled."""
    yield from method(*arguments)
