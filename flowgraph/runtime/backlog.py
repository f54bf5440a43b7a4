"""The changes of one view that one reader has yet to take."""

import asyncio
import logging
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.errors import SubscriptionError
from flowgraph.runtime.channel import Signal
from flowgraph.runtime.content import Table, consolidated
from flowgraph.runtime.published import Published
from flowgraph.runtime.sequencer import Sequencer

Overflow = Literal["block", "merge", "error"]

_CHANGE_WEIGHT = 64
"""A change costs as much to keep as this many rows."""
_MOST_MERGED_ROWS = 16 * BATCH_ROWS
_GRACE_SECONDS = 1.0
_LOOKS_BEFORE_WARNING = 10
_log = logging.getLogger("flowgraph")


class Backlog:
    """The view holds it weakly, so one that its reader has dropped holds nothing back."""

    def __init__(
        self,
        view: Published,
        sequencer: Sequencer,
        overflow: Overflow,
        narrow: Callable[[Batch], Batch] | None,
    ) -> None:
        self._view, self._sequencer, self._overflow, self._narrow = (
            view,
            sequencer,
            overflow,
            narrow,
        )
        self._changes: deque[Batch] = deque()
        self._weight, self._limit, self._reads = 0, BATCH_ROWS, 0
        self._watching, self._vain_looks = False, 0
        self._arrived, self._hold = Signal(), object()
        self._ended, self._error = view.ended, view.error
        self._maker = _current_task()
        self._reader: asyncio.Task[Any] | None = None
        weakref.finalize(self, sequencer.let_go, self._hold).atexit = False
        view.listeners.add(self)
        if isinstance(view.content, Table) and view.content.count:
            self._append(view.visible(view.content.read()))
            self._limit += self._weight

    def deliver(self, change: Batch) -> None:
        before = self._weight
        self._append(change)
        if self._weight < self._limit:
            return
        if self._reader and self._reader is self._maker and self._reader.cancelled():
            self._fail("no task is reading it")
        elif self._overflow == "block":
            self._sequencer.holds.add(self._hold)
            if not self._watching:
                self._watch()
        elif self._overflow == "merge":
            self._merge()
            if self._weight > _MOST_MERGED_ROWS and not isinstance(self._view.content, Table):
                self._fail("its rows only grow, so they cannot be merged away")
        elif before >= self._limit:
            self._fail('it has overflow="error"')

    def end(self, error: BaseException | None) -> None:
        self._ended, self._error = True, self._error or error
        self._view.listeners.discard(self)
        self._sequencer.let_go(self._hold)
        self._arrived.notify()

    def close(self) -> None:
        self._changes.clear()
        self.end(None)

    async def take(self) -> Batch | None:
        """The next change, or None after the last."""
        self._reader = asyncio.current_task()
        if self._changes:
            await self._view.pacer.take_turn()
        while True:
            if self._overflow == "merge" and len(self._changes) > 1:
                self._merge()
            if self._changes:
                break
            if self._error:
                raise self._error
            if self._ended:
                return None
            await self._arrived.wait()
        change = self._changes.popleft()
        self._reads += 1
        self._weight -= change.size + _CHANGE_WEIGHT
        if self._weight < self._limit:
            self._sequencer.let_go(self._hold)
        return change

    def _append(self, change: Batch) -> None:
        if self._narrow:
            change = self._narrow(change).compact()
        if change.size:
            self._changes.append(change)
            self._weight += change.size + _CHANGE_WEIGHT
            self._arrived.notify()

    def _merge(self) -> None:
        merged = consolidated(list(self._changes)).expanded()
        self._changes = deque([merged] if merged.size else [])
        self._weight = (merged.size + _CHANGE_WEIGHT) * len(self._changes)
        self._limit = BATCH_ROWS + 2 * merged.size

    def _fail(self, cause: str) -> None:
        self._changes.clear()
        problem = f"A subscriber of {self._view.name} fell too far behind, and {cause}."
        self.end(SubscriptionError(f"{problem} Subscribe again, and read faster."))

    def _watch(self) -> None:
        look = weakref.WeakMethod(self._look_for_deadlock)
        reads, self._watching = self._reads, True
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, lambda: (f := look()) and f(reads))

    def _look_for_deadlock(self, reads: int) -> None:
        """It has held the flow back for a while. Can anyone still read it?"""
        self._watching = False
        if self._hold not in self._sequencer.holds:
            return
        self._watch()
        self._vain_looks = self._vain_looks + 1 if reads == self._reads else 0
        if not self._vain_looks:
            return
        reader = self._reader
        owner = reader if reader and not reader.done() else self._maker
        lent = reader and reader is not self._maker  # As by wait_for, to a task for each read.
        if reader.cancelled() if reader and lent else not owner or owner.done():
            self._fail("no task is reading it")
        elif owner in self._sequencer.waiting:
            self._sequencer.waiting[owner] = (
                f"This task waits for the flow, which waits for this task to read its subscription "
                f"to {self._view.name}. Read it in another task, close it, or subscribe with "
                'overflow="merge".'
            )
            self._sequencer.changed.notify()
        elif self._vain_looks == _LOOKS_BEFORE_WARNING:
            _log.warning(
                "The flow is held back by a subscription to %s that is not being read. Read it, "
                'close it, or subscribe with overflow="merge".',
                self._view.name,
            )


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None
