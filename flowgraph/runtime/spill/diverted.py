"""An operator that goes by the watermark, behind a sort on disk."""

from collections.abc import Sequence

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk
from flowgraph.core.operator import Operator, Output, State
from flowgraph.core.saved import Saved
from flowgraph.core.threads import until_stopped
from flowgraph.runtime.spill.tape import Tape
from flowgraph.runtime.spill.wrapper import Room, Wrapper, weight


class Diverted(Wrapper):
    """Rows wait on tapes until the watermark passes them. They are then fed in order of time, with
    watermarks of their own, so the operator lets go of each stretch before it gets the next.

    State: the tapes, and the operator, which gains only what one stretch of time needs.
    """

    kept = ("_watermarks", "_tapes")

    def __init__(self, room: Room, disk: Disk, inner: Operator, watermarks: Sequence[int]) -> None:
        super().__init__(room, disk, watermarks)
        self._inner, self._held = inner, weight(inner)
        self._tapes = [Tape(disk) for _ in room.ways.times]
        self.calls_python = inner.calls_python

    @property
    def state(self) -> Sequence[State]:  # type: ignore[override]
        return [*self._tapes, *self._inner.state]

    @property
    def shards(self) -> Sequence[Operator]:
        return self._inner.shards

    def save(self) -> Saved:
        return {"diverted": self._inner.save(), **super().save()}

    def on_batch(self, port: int, batch: Batch) -> Output:
        ways = self._room.ways
        if port >= len(self._tapes):
            return self._inner.on_batch(port, batch)
        batch, failures = ways.narrow(batch)
        if batch.size:
            self._tapes[port].add(batch, arrays.values(ways.times[port].evaluate(batch)))
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        tapes, fed = self._tapes, 0
        due = self._room.ways.window.open_from(min(watermarks[: len(tapes)]))
        while (tape := min(tapes, key=lambda each: each.earliest)).earliest < due:
            rows, _ = next(tape.release(due))
            for piece in until_stopped(rows.pieces()):
                yield from self._inner.on_batch(tapes.index(tape), piece)
            fed += rows.size
            if fed >= (self._inner.stride if isinstance(self._inner, Wrapper) else 0):
                fed = 0
                yield from self._step(watermarks)
                self._relieve()
        yield from self._step(watermarks)

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._inner.watermark(self._watermarks)

    def _step(self, watermarks: Sequence[int]) -> Output:
        marks = list(watermarks)
        for port, tape in enumerate(self._tapes):
            marks[port] = max(self._watermarks[port], min(marks[port], tape.earliest))
        self._watermarks = marks
        return self._inner.on_step(marks)

    def _relieve(self) -> None:
        """One stretch of time, such as a window, can be too much by itself."""
        room, inner = self._room, self._inner
        if isinstance(inner, Wrapper):
            return
        growth = weight(inner) - self._held
        if not room.can_page(inner):
            room.budget.insist(room.name, growth)
        elif growth > max(room.budget.limit // 2, self._disk.piece):
            self._inner = room.paged(inner, self._watermarks)
