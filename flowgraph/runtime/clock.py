"""Which rows are late. That is decided row by row, so batch boundaries never matter."""

import asyncio
import time
from dataclasses import dataclass

import numpy as np

from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.saved import Saved
from flowgraph.core.time import BEGINNING, END, SECOND, format_duration, to_datetime

_AGREEING_ROWS = 16
_QUIET = 10 * SECOND
_TICK = SECOND // 10


class Wall:
    """The time of day, in microseconds. Tests put a virtual one in its place."""

    def now(self) -> int:
        return time.time_ns() // 1000

    async def sleep(self, micros: int) -> None:
        await asyncio.sleep(micros / SECOND)


def show(micros: int) -> str:
    return to_datetime(micros).isoformat().replace("+00:00", "Z")


class Clock:
    """The newest time that one partition has seen, leaving out wild ones.

    A row over `max_jump` ahead moves it only if the wall agrees, or a run of 16 such rows does. The
    very first row may be the wild one, so the clock vouches for nothing until there is a second.
    """

    def __init__(self, lateness: int, max_jump: int, wall: Wall | None) -> None:
        self._lateness, self._max_jump, self._wall = lateness, max_jump, wall
        self.time = BEGINNING
        self.closed = BEGINNING
        """A watermark that has passed this partition by, while it was quiet."""
        self._trusted = False
        self._run: list[int] = []

    @property
    def watermark(self) -> int:
        return max(self.closed, self.time - self._lateness if self._trusted else BEGINNING)

    @property
    def doubtful(self) -> bool:
        """Whether all it has seen is one row from the future, as the real time of day has it."""
        return not self._trusted and self.time > Wall().now() + self._max_jump

    def save(self) -> Saved:
        return {"time": int(self.time), "trusted": bool(self._trusted), "run": list(self._run)}

    def restore(self, saved: Saved) -> None:
        self.time, self._trusted, self._run = saved["time"], saved["trusted"], saved["run"]

    def advance(self, to: int) -> None:
        wild = not self._trusted and self.time - to > self._max_jump + self._lateness
        self.time, self._trusted = to if wild else max(to, self.time), True

    def admit(self, at: int) -> bool:
        if at < self.closed:
            return False
        if self._trusted and self.time <= at <= self.time + self._max_jump and not self._run:
            self.time = at
            return True
        if not self._trusted and abs(at - self.time) > self._max_jump + self._lateness:
            if self.time == BEGINNING or at < self.time:
                self.time, self._trusted = at, self.time != BEGINNING or self._wall_agrees(at)
                return True
        elif at <= self.time + self._max_jump:
            self._run.clear()
            self.advance(at)
            return at >= self.time - self._lateness
        if at < self.time:
            self._run.clear()
            return at >= self.time - self._lateness
        self._run.append(at)
        if self._wall_agrees(at) or len(self._run) == _AGREEING_ROWS:
            # The run may hold a wild row of its own; the least of it is beyond doubt.
            run, self._run = self._run, []
            self.advance(at if self._wall_agrees(at) else min(run))
            for each in sorted(run):
                self.advance(each if each <= self.time + self._max_jump else self.time)
        return True

    def admit_all(self, times: Indices) -> tuple[Mask, Indices]:
        """Which rows are on time, and the clock that each of them met."""
        if self._trusted:
            near = self.time <= times[0] and times[-1] <= self.time + self._max_jump
            if near and self.closed <= times[0] and (times[1:] >= times[:-1]).all():
                self._run.clear()
                self.time = int(times[-1])
                return np.ones(len(times), np.bool_), times
            clocks = np.maximum(np.maximum.accumulate(times), self.time)
            if np.diff(clocks, prepend=self.time).max() <= self._max_jump:
                self._run.clear()
                self.time = int(clocks[-1])
                return times >= np.maximum(clocks - self._lateness, self.closed), clocks
        if len(times) > 4 * _AGREEING_ROWS:
            halves = [self.admit_all(half) for half in np.array_split(times, 2)]
            verdicts, clocks = map(np.concatenate, zip(*halves, strict=True))
            return verdicts, clocks
        met = [(self.admit(at), self.time) for at in times.tolist()]
        return np.array([verdict for verdict, _ in met]), np.array([clock for _, clock in met])

    def why_late(self, at: int, clock: int) -> str:
        if at >= clock - self._lateness:
            return (
                f"late: its time {show(at)} is before {show(self.closed)}, to which "
                "time moved on while its partition was quiet."
            )
        return (
            f"late: its time {show(at)} is {format_duration(clock - at)} behind the clock, which a "
            f"row of {show(clock)} moved there. lateness is {format_duration(self._lateness)}; "
            "raise it to accept such rows."
        )

    def _wall_agrees(self, at: int) -> bool:
        return self._wall is not None and abs(at - self._wall.now()) <= self._max_jump


@dataclass(slots=True)
class _Partition:
    clock: Clock
    heard: int
    backlog: bool = False


class SourceClock:
    """The clocks of a source's partitions. The slowest one that is not quiet sets the watermark."""

    def __init__(self, lateness: int, max_jump: int, idle: int | None, wall: Wall | None) -> None:
        self._settings, self._idle, self._wall = (lateness, max_jump, wall), idle, wall
        self._partitions: dict[str, _Partition] = {}
        self._watermark = BEGINNING
        self._ran_on = 0
        """How much of the present silence the clocks have been moved by."""
        self.sole: Clock | None = None
        """The clock of its only partition, if it does not matter when that is heard from."""

    @property
    def watermark(self) -> int:
        heard = [each.clock.watermark for each in self._partitions.values()]
        if len(heard) > 1 and self._wall:
            since = self._wall.now() - _QUIET
            awake = (p for p in self._partitions.values() if p.backlog or p.heard > since)
            heard = [each.clock.watermark for each in awake] or [max(heard)]
        self.close_before(min(heard, default=BEGINNING))
        return self._watermark

    def save(self) -> Saved:
        clocks = {name: each.clock.save() for name, each in self._partitions.items()}
        return {"watermark": int(self._watermark), "partitions": clocks}

    def restore(self, saved: Saved) -> None:
        """The time that the flow was down is no silence."""
        for name, clock in saved["partitions"].items():
            self.of(name).restore(clock)
        self.close_before(saved["watermark"])

    def close_before(self, watermark: int) -> None:
        if watermark > self._watermark:
            self._watermark = watermark
            for each in self._partitions.values():
                each.clock.closed = watermark

    @property
    def patience(self) -> int | None:
        """How often to call `tick` while no rows come, if at all."""
        if self._wall is None or (self._idle is None and len(self._partitions) < 2):
            return None
        return _TICK if self._idle is None else min(_TICK, max(self._idle // 2, _TICK // 20))

    def of(self, name: str, has_rows: bool = True, backlog: bool = False) -> Clock:
        """The clock of a partition that has just been heard from."""
        now = self._wall.now() if self._wall else 0
        if (partition := self._partitions.get(name)) is None:
            partition = self._partitions[name] = _Partition(Clock(*self._settings), now)
            partition.clock.closed = self._watermark
            is_sole = self._idle is None and len(self._partitions) == 1 and not name
            self.sole = partition.clock if is_sole else None
        if has_rows or partition.backlog:
            partition.heard, self._ran_on = now, 0
        partition.backlog = backlog
        return partition.clock

    def excuse(self, micros: int) -> None:
        """The flow has kept the source waiting for this long, which is no silence."""
        for each in self._partitions.values():
            each.heard += micros

    def advance(self, to: int) -> None:
        for each in [p.clock for p in self._partitions.values()] or [self.of("")]:
            each.advance(to)

    def tick(self) -> None:
        """Let the clocks run on with the wall, if the whole source has been quiet for `idle`."""
        partitions = self._partitions.values()
        if self._wall is None or self._idle is None or any(each.backlog for each in partitions):
            return
        silence = self._wall.now() - max((each.heard for each in partitions), default=END)
        newest = max((p.clock.time for p in partitions if not p.clock.doubtful), default=BEGINNING)
        if silence >= self._idle and newest > BEGINNING:
            self.advance(newest + silence - self._ran_on)
            self._ran_on = silence
