"""What a browser is shown: the newest state of something, made only when it is asked for.

Nothing is queued and nothing subscribes, so a browser can neither hold a flow back nor fill memory.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic, thread_time
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

import msgspec
import psutil

from flowgraph.core.text import spell
from flowgraph.runtime.run import Run

State = dict[str, Any]

FRAME_SECONDS = 0.1
_SHARE_OF_ONE, _SHARE_OF_ALL = 0.02, 0.04
"""Of one core. Feeds that would take more are refreshed less often."""
_log = logging.getLogger("flowgraph")


class Look(NamedTuple):
    """What was seen on the loop, at next to no cost."""

    version: object
    """Equal to the last one if nothing has changed."""
    make: Callable[[], State]
    is_slow: bool = False
    """Whether `make` belongs in a thread."""
    held: Sequence[float] = ()
    """The seconds for which `make` has kept an operator waiting, which count as work."""


class _Made(NamedTuple):
    state: State
    json: bytes
    seconds: float


class Feed:
    _all: ClassVar[WeakSet["Feed"]] = WeakSet()

    def __init__(self, look: Callable[[], Look]) -> None:
        self.state: State = {}
        self.json = b""
        """The state as it is sent. It is another object after each change."""
        self._look = look
        self._version: object = object()
        self._work: asyncio.Future[_Made] | None = None
        self._begun = self._due = self._seconds = self._load = 0.0
        self._all.add(self)

    def poll(self) -> None:
        """Refresh the state if that is due. Slow work is only begun, and a later call takes it."""
        if self._work and self._work.done():
            work, self._work = self._work, None
            self._adopt(work.result())
        if self._work or monotonic() < self._due:
            return
        started, self._begun = thread_time(), monotonic()
        if look := self._news():
            spent = thread_time() - started
            if look.is_slow:
                self._work = asyncio.get_running_loop().run_in_executor(None, _make, look, spent)
            else:
                self._adopt(_make(look, spent))

    def refresh(self) -> None:
        """Make the first state at once, whatever that takes."""
        if look := self._news():
            self._adopt(_make(look, 0))

    async def catch_up(self) -> None:
        """Make the last state, whether it is due or not."""
        if work := self._work:
            self._work = None
            self._adopt(await work)
        if look := self._news():
            self._adopt(await asyncio.to_thread(_make, look, 0))

    def _news(self) -> Look | None:
        try:
            look = self._look()
        except Exception as error:
            look = Look(str(error), partial(_problem, error))
        before, self._version = self._version, look.version
        return None if look.version == before else look

    def _adopt(self, made: _Made) -> None:
        if made.json != self.json:
            self.state, self.json = made.state, made.json
        # One slow turn, such as the first, says little of the next.
        cost, self._seconds = min(made.seconds, self._seconds) * _crowding(), made.seconds
        period, now = max(FRAME_SECONDS, cost / _SHARE_OF_ONE), monotonic()
        self._load, self._due = cost / period, now
        load = sum(each._load for each in self._all if each._due > now - 1)
        # Callers come once a frame, so half a frame early is as near as half a frame late.
        self._due = self._begun + period * max(1, load / _SHARE_OF_ALL) - FRAME_SECONDS / 2


def _crowding() -> float:
    """How many threads want each core. On a busy machine the flow has only a part of one."""
    return max(1, psutil.getloadavg()[0] / (os.cpu_count() or 1))


def _make(look: Look, spent: float) -> _Made:
    started = thread_time()
    try:
        json = msgspec.json.encode(state := look.make())
    except Exception as error:
        json = msgspec.json.encode(state := _problem(error))
    return _Made(state, json, spent + sum(look.held) + thread_time() - started)


def _problem(error: Exception) -> State:
    """One thing that cannot be shown must not end the page."""
    _log.debug("A live picture could not be made.", exc_info=error)
    return {"kind": "problem", "text": f"This cannot be shown. {spell(str(error))}"}


@dataclass(frozen=True, repr=False)
class Panel:
    """A table, a chart, a graph or a map. A notebook shows it live."""

    kind: str
    """The script in `static` that draws it."""
    feeds: tuple[Feed, ...]
    _run: Run | None = None

    @property
    def is_over(self) -> bool:
        """Whether it can no longer change."""
        return self._run is not None and self._run.is_over

    def __repr__(self) -> str:
        return f"<live {self.kind}: show it in a notebook>"

    def _ipython_display_(self, subject: object = None) -> None:
        """A terminal shows the `repr` of what it is a picture of."""
        from flowgraph.live.notebook import show

        show(self, repr(self if subject is None else subject))
