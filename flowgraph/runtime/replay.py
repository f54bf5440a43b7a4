"""`replay=`: a finite source, played in time order at a pace."""

from collections.abc import AsyncGenerator

import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk
from flowgraph.core.saved import Saved
from flowgraph.core.state.pile import Run
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING, END, MILLISECOND, SECOND
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import Pump
from flowgraph.runtime.spill.tape import Tape

_LONG_SILENCE, _SHORTENED = 5 * SECOND, SECOND
_SHORTEST_SLEEP, _LONGEST_SLEEP = 5 * MILLISECOND, 100 * MILLISECOND


def _record(tape: Tape, batch: Batch, time: int) -> None:
    if batch.size:  # An empty one may not have its timestamps.
        tape.add(batch, arrays.values(batch.column(time).view(pa.int64()).fill_null(BEGINNING)))


def _next_rows(tape: Tape, until: int) -> tuple[Batch, Indices]:
    """Some that are not after `until`, with all the others of their times."""
    pieces = [next(tape.release(until + 1))]
    pieces += tape.release(int(pieces[0][1][-1]) + 1)
    run = Run.sorted([Run(*each, 0) for each in pieces])
    return run.rows, run.times


def _skip(tape: Tape, played: int) -> None:
    while played > 0 and len(tape):
        rows, times = _next_rows(tape, END - 1)
        tape.add(rows.slice(min(played, rows.size), rows.size), times[played:])
        played -= rows.size


class ReplayPump(Pump):
    """Rows are admitted in the source's own order, so the same ones are late as at full speed.

    A restart admits them all again, and leaves out as many as were played.
    """

    _again: Intake | None = None

    def stop(self) -> None:
        """What is left is played at full speed."""
        self._stopping = True

    def restore(self, saved: Saved) -> None:
        self._again = self.feed.intake.afresh() if saved["accepted"] + saved["rejected"] else None
        self.feed.restore(saved)
        self.positions = saved["positions"]
        if self.positions and (twin := self._source.again()):
            twin.seek(self.positions)  # It refuses data that has changed.

    async def _read(self, chunks: AsyncGenerator[Chunk, None], pacer: Pacer) -> None:
        origin = self.feed.origin
        assert origin.time is not None and origin.replay
        tape = Tape(self.disk.of(f"the replay of {origin.name}"))
        await self._room()
        self.admitting = True
        async for chunk in chunks:
            if self._again:
                sieve = await in_thread(self._again.admit, chunk.batch, chunk.partition)
            else:
                sieve, self.feed.stats.progress = await self._admit(chunk), 0
            await in_thread(_record, tape, sieve.batch, origin.time)
            self._note(chunk)
        self.admitting = False
        self._sequencer.changed.notify()
        await in_thread(_skip, tape, self.feed.rows)
        await self._play(tape, origin.replay, pacer)

    async def _play(self, tape: Tape, speed: float, pacer: Pacer) -> None:
        shown, wall, played = tape.earliest, self._wall.now(), self.feed.rows
        while tape.earliest < END:
            await pacer.take_turn()
            until, rows = END - 1 if self._stopping else min(shown, END - 1), []
            if tape.earliest <= until:
                rows.append((await in_thread(_next_rows, tape, until))[0])
                played += rows[0].size
                self.feed.stats.progress = played / (played + len(tape))
            await self._room()
            await self.feed.step(rows and [*rows[0].pieces()], min(until, tape.earliest))
            wait = (tape.earliest - shown) / speed
            if wait > 0 and tape.earliest < END and not self._stopping:
                if wait > _LONG_SILENCE:
                    shown = tape.earliest - round(_SHORTENED * speed)
                await self._wall.sleep(min(max(round(wait), _SHORTEST_SLEEP), _LONGEST_SLEEP))
            before, wall = wall, self._wall.now()
            shown += round(max(wall - before, 0) * speed)
