"""`replay=`: a finite source, played in time order at a pace."""

import mmap
from bisect import bisect_left
from collections.abc import AsyncGenerator
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING, END, MILLISECOND, SECOND
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import Pump

_LONG_SILENCE, _SHORTENED = 5 * SECOND, SECOND
_SHORTEST_SLEEP, _LONGEST_SLEEP = 5 * MILLISECOND, 100 * MILLISECOND


class Tape:
    """A merge sort by time. Its runs lie in a file, so it can be larger than memory."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, time: int) -> None:
        self._file, self._schema = file, schema.append(pa.field("", pa.int64()))
        self._time, self._writer = time, pa.ipc.new_stream(file, self._schema)
        self._pending: list[Batch] = []
        self.size = self._written = 0

    def record(self, batch: Batch) -> None:
        self._pending += [batch] * (batch.size > 0)  # An empty one may not have its timestamps.
        self.size += batch.size
        if self.size - self._written >= BATCH_ROWS // 2:
            self._write_run()

    def rewind(self, played: int) -> None:
        """To just after that many rows, with which a time must end."""
        self._write_run()
        self._writer.close()
        self._file.flush()
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self._runs = [*map(Batch.from_arrow, pa.ipc.open_stream(pa.py_buffer(mapped)))]
        self._heads = np.array([_keys(run)[0] for run in self._runs], np.int64)

        def rows_until(time: int) -> int:
            return sum(int(_keys(run).searchsorted(time, "right")) for run in self._runs)

        last = BEGINNING + bisect_left(range(BEGINNING, END // 2), played, key=rows_until)
        while played and self.next_time <= last:
            self.play(last)

    @property
    def next_time(self) -> int:
        return int(self._heads.min(initial=END))

    def play(self, until: int) -> Batch:
        """The next rows that are not after `until`: about a batch at most, save for ties."""
        due = np.flatnonzero(self._heads <= until).tolist()
        share = BATCH_ROWS // len(due)
        until = min(until, *(_keys(self._runs[each])[share:][:1].min(initial=END) for each in due))
        parts = []
        for each in due:
            run = self._runs[each]
            count = int(_keys(run).searchsorted(until, "right"))
            parts.append(run.slice(0, count))
            self._runs[each] = run = run.slice(count, run.size)
            self._heads[each] = _keys(run)[0] if run.size else END
        rows = _sorted(Batch.concat(parts))
        return rows.select(range(rows.width - 1)).compact()

    def _write_run(self) -> None:
        if self.size > self._written:
            rows = Batch.concat(self._pending)
            keys = rows.column(self._time).view(pa.int64()).fill_null(BEGINNING)
            self._writer.write_batch(_sorted(rows.beside([keys])).to_arrow(self._schema))
        self._pending, self._written = [], self.size


def _keys(run: Batch) -> Indices:
    return arrays.values(run.column(run.width - 1))


def _sorted(run: Batch) -> Batch:
    return run.take(_keys(run).argsort(kind="stable"))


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
        with TemporaryFile() as file:
            tape = Tape(file, origin.schema, origin.time)
            await self._room()
            self.admitting = True
            async for chunk in chunks:
                if self._again:
                    sieve = await in_thread(self._again.admit, chunk.batch, chunk.partition)
                else:
                    sieve, self.feed.stats.progress = await self._admit(chunk), 0
                await in_thread(tape.record, sieve.batch)
                self._note(chunk)
            self.admitting = False
            self._sequencer.changed.notify()
            await in_thread(tape.rewind, self.feed.rows)
            await self._play(tape, origin.replay, pacer)

    async def _play(self, tape: Tape, speed: float, pacer: Pacer) -> None:
        shown, wall, played = tape.next_time, self._wall.now(), self.feed.rows
        while tape.next_time < END:
            await pacer.take_turn()
            until, rows = END - 1 if self._stopping else min(shown, END - 1), []
            if tape.next_time <= until:
                rows.append(await in_thread(tape.play, until))
                played += rows[0].size
                self.feed.stats.progress = played / tape.size
            await self._room()
            await self.feed.step(rows and [*rows[0].pieces()], min(until, tape.next_time))
            wait = (tape.next_time - shown) / speed
            if wait > 0 and tape.next_time < END and not self._stopping:
                if wait > _LONG_SILENCE:
                    shown = tape.next_time - round(_SHORTENED * speed)
                await self._wall.sleep(min(max(round(wait), _SHORTEST_SLEEP), _LONGEST_SLEEP))
            before, wall = wall, self._wall.now()
            shown += round(max(wall - before, 0) * speed)
