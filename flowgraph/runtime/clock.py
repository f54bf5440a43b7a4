"""Which rows are late. That is decided row by row, so batch boundaries never matter."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.time import BEGINNING, END, SECOND, format_duration, to_datetime

_AGREEING_ROWS = 16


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

    def advance(self, to: int) -> None:
        self.time, self._trusted = max(to, self.time), True

    def admit(self, at: int) -> bool:
        if at < self.closed:
            return False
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
            return f"late: its time {show(at)} is in a window that closed while its partition was quiet."
        return (
            f"late: its time {show(at)} is {format_duration(clock - at)} behind the clock, which a "
            f"row of {show(clock)} moved there. lateness is {format_duration(self._lateness)}; "
            "raise it to accept such rows."
        )

    def _wall_agrees(self, at: int) -> bool:
        return self._wall is not None and abs(at - self._wall.now()) <= self._max_jump


class KeyClocks:
    """For `in_order_per`: the newest time of each key."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.times: dict[Any, int] = {}
        self._sweep_at = 1024

    def admit_all(self, keys: Sequence[Any], codes: Indices, times: Indices) -> Indices:
        """The newest time of each row's key, that row included. `keys[codes]` are the rows' keys."""
        from flowgraph.runtime.running_max import running_max

        newest = np.array([self.times.get(key, BEGINNING) for key in keys], np.int64)
        met = running_max(codes, times, newest)
        self.times.update(zip(keys, newest.tolist(), strict=True))
        return met

    def forget_before(self, watermark: int) -> None:
        """A row that is behind the watermark is late anyway."""
        if len(self.times) > self._sweep_at and BEGINNING < watermark < END:
            self.times = {key: at for key, at in self.times.items() if at > watermark}
            self._sweep_at = 2 * len(self.times) + 1024

    def why_late(self, key: Any, at: int, newest: int) -> str:
        return (
            f"late: its time {show(at)} is before {show(newest)}, which {self._name} {key!r} has "
            f"already sent. in_order_per={self._name} needs each one's rows in order; without it, "
            "lateness lets them be sorted."
        )
