"""The task of one synchronous operator."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

from flowgraph.core.batch import Batch
from flowgraph.core.calling import raising_users_errors
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.workers import cpu_seconds, in_worker, take_core
from flowgraph.operators.slicing import lazily, pull
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.memory import LIMITS, Budget
from flowgraph.runtime.sequencer import Step
from flowgraph.runtime.spill.wrapper import Room, Wrapper
from flowgraph.runtime.spreading import Load, is_large, is_worth_a_worker, sliced
from flowgraph.runtime.station import Station

if TYPE_CHECKING:
    from flowgraph.operators.sharded import Sharding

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
    sharding: "Sharding | None" = None
    load: Load | None = None
    """Both are there if it is keyed."""
    room: Room | None = None
    """If its state can move to disk."""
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
        plainly, state = self._restored, saved["state"]
        self.operator = self.room.restored(state, plainly) if self.room else plainly(state)
        if isinstance(self.operator, Wrapper):
            self.load = None

    def _restored(self, saved: Saved) -> Operator:
        if self.sharding and self.load:
            self.load.is_new = False
            return self.sharding.restored(self.operator, saved)
        self.operator.restore(saved)
        return self.operator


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
        self._must_spill = self._is_measured = False
        self._input_watermarks = self.watermarks.copy()
        self._state_bytes, self._seconds_a_row, self._step_seconds = 0, 2e-7, 0.0

    async def on_batch(self, port: int, batch: Batch) -> None:
        if self.stand_in:
            await self._emit(lazily(self.stand_in.on_batch, port, batch), 0, True)
            return
        if self.running.load and not self._step_rows:
            await self._consider_shards(port, batch)
        self._step_rows += batch.size
        self._meter.rows_in += batch.size
        slow = self._is_slow(batch.size)
        # Slices are smaller batches for all that follows, so a mere guess is no reason for them.
        if slow and (self._is_measured or self.operator.is_slow(batch.size)):
            outputs = lazily(sliced, self.operator, port, batch, batch.size * self._seconds_a_row)
        else:
            outputs = lazily(self.operator.on_batch, port, batch)
        await self._emit(outputs, batch.size, slow)
        if self._must_spill:
            await self._emit(self._spill(), 0, True)

    def _spill(self) -> Iterator[Batch | Failure]:
        running, marks = self.running, self._input_watermarks
        assert running.room
        yield from running.room.settle(self.operator, marks)
        self.operator = running.operator = running.room.wrapped(self.operator, marks)
        running.load = None

    async def _consider_shards(self, port: int, batch: Batch) -> None:
        running = self.running
        assert running.load
        if (sharding := running.sharding) and (
            factor := running.load.factor(self.operator, sharding, port, batch)
        ) > 1:

            def divide() -> None:
                with self.lock:
                    self.operator = running.operator = sharding.divided(self.operator, factor)

            await in_worker(divide)

    async def on_step(self, step: Step) -> None:
        operator, marks, running = self.operator, self.watermarks, self.running
        if self.stand_in:
            slow = bool(self.outlet.listening)
            await self._emit(lazily(self.stand_in.on_step, marks), 0, slow)
            self.stand_in = None
            self._weigh()
        elif type(operator).on_step is not Operator.on_step:
            # A watermark that moves can release any part of the state.
            releases = self._state_bytes > _LARGE_STATE // 8 and marks != self._input_watermarks
            slow = releases or self._is_slow(self._step_rows)
            await self._emit(lazily(operator.on_step, marks), 0, slow)
        if running.load:
            running.load.note(self._step_rows, self._step_seconds)
        self._step_rows, self._step_seconds, self._input_watermarks = 0, 0.0, marks.copy()
        watermark = END if min(marks) == END else min(operator.watermark(marks), END - 1)
        running.watermark, running.is_saved = max(running.watermark, watermark), False
        for watcher in self.watchers:
            watcher(step.number, min(marks), running.watermark)
        self.outlet.end_step(running.watermark)
        self.sequencer.finish(step, False)

    def _is_slow(self, rows: int) -> bool:
        if self.operator.calls_python:
            return True
        seconds = rows * self._seconds_a_row
        costly = seconds > _LONG or self._state_bytes > _LARGE_STATE
        is_slow = (rows > _FEW_ROWS and costly) or self.operator.is_slow(rows)
        return is_slow or is_worth_a_worker(rows, seconds)

    async def _emit(self, outputs: Iterator[Batch | Failure], rows: int, slow: bool) -> None:
        if self.operator.calls_python:
            outputs = raising_users_errors(outputs)
        elif not slow and rows > _FEW_ROWS:
            await take_core()
        aside = in_thread if self.operator.calls_python or self.operator.is_remote else in_worker
        while True:
            made, done = (
                await aside(self._pull, outputs, rows) if slow else self._pull(outputs, rows)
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
            if slow or self._unweighed > LIMITS.few_rows:
                self._weigh()

    def _pull(
        self, outputs: Iterator[Batch | Failure], rows: int
    ) -> tuple[list[Batch | Failure], bool]:
        """Up to a batch's worth of output, and whether that is all of it."""
        is_timed = self._step_rows > _FEW_ROWS or is_large(self._step_rows)
        began, started = perf_counter(), cpu_seconds() if is_timed else 0
        with self.lock:
            made, done = pull(outputs)
        self._meter.seconds += perf_counter() - began
        if is_timed:
            self._step_seconds += (seconds := cpu_seconds() - started)
            if done and (rows > _FEW_ROWS or is_large(rows)):
                self._seconds_a_row, self._is_measured = seconds / rows, True
        return made, done

    def _weigh(self) -> None:
        self._unweighed = 0
        self._state_bytes = sum(part.nbytes for part in self.operator.state)
        operator, budget, room = self.operator, self._budget, self.running.room
        can_spill = room is not None and room.can_wrap(operator)
        budget.update(
            self.name, room or self, self._state_bytes * (not operator.is_remote), can_spill
        )
        is_bare = can_spill and not isinstance(operator, Wrapper)
        self._must_spill = is_bare and budget.is_exceeded_by(room)
        self._meter.most_bytes = max(self._meter.most_bytes, self._state_bytes)
        self._meter.most_rows = max(self._meter.most_rows, sum(map(len, self.operator.state)))
