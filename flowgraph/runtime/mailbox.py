"""What the app has pushed, on its way into the graph."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.time import END
from flowgraph.runtime.channel import Signal
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.sequencer import Sequencer

_LOOSE_WEIGHT = 8
"""A Python row takes about as long to put in a batch as this many rows take to process."""
_BATCH_WEIGHT = 256


@dataclass(slots=True)
class _Parcel:
    """Accepted rows of one input that will be one step."""

    chute: "Chute"
    batches: list[Batch] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)
    weight: int = 0
    watermark: int = END
    sequels: list[Callable[[], None]] = field(default_factory=list)


class Mailbox:
    """Parcels leave in the order in which they were begun."""

    def __init__(self, sequencer: Sequencer) -> None:
        self.parcels: deque[_Parcel] = deque()
        self._leaving: _Parcel | None = None
        self.weight = self.posted = self.delivered = 0
        self.arrived, self._sequencer = Signal(), sequencer

    @property
    def full(self) -> bool:
        return self.weight >= BATCH_ROWS

    def after_sends(self, action: Callable[[], None]) -> None:
        """Act when all that has been sent is in the graph, and nothing that is sent later."""
        for parcel in self.parcels:
            parcel.chute.seal()
        if last := self.parcels[-1] if self.parcels else self._leaving:
            last.sequels.append(action)
        else:
            action()

    async def run(self, inputs: int) -> None:
        while inputs:
            while not self.parcels:
                await self.arrived.wait()
            while not self._sequencer.has_room:
                await self._sequencer.changed.wait()
            parcel = self._leaving = self.parcels.popleft()
            if parcel is parcel.chute.open:
                parcel.chute.seal()
            self.weight -= parcel.weight
            batches = parcel.batches
            if len(batches) > 1 and parcel.weight < BATCH_ROWS:
                batches = [Batch.concat(batches)]
            await parcel.chute.feed.step(batches, parcel.watermark)
            self._leaving = None
            for action in parcel.sequels:
                action()
            self.delivered += 1
            self._sequencer.changed.notify()
            inputs -= parcel.watermark == END


class Chute:
    """One input's way into the mailbox."""

    def __init__(self, feed: Feed, mailbox: Mailbox, pack: Callable[[list[Any]], Batch]) -> None:
        self.feed, self.mailbox, self._pack = feed, mailbox, pack
        self.open: _Parcel | None = None
        self.closed = False
        self.rivals: list[Chute] = []
        """Inputs that look this one up or the reverse, so that the order of sends matters."""

    def add_row(self, row: Any) -> None:
        self._parcel(_LOOSE_WEIGHT).rows.append(row)

    def add_batch(self, batch: Batch) -> None:
        parcel = self._parcel(batch.size + _BATCH_WEIGHT)
        self._pack_rows(parcel)
        parcel.batches.append(batch)

    def post_time(self) -> None:
        """See to it that the clock's present reading enters the graph."""
        self._parcel(0)

    def close(self) -> None:
        if not self.closed:
            self.seal()
            self._parcel(0)
            self.open, self.closed = None, True

    def seal(self) -> None:
        if parcel := self.open:
            self._pack_rows(parcel)
            self.open, parcel.watermark = None, self.feed.intake.watermark

    async def tick(self, wall: Wall, is_held: Callable[[], bool]) -> None:
        """For `idle`. Time that the flow keeps senders waiting is no silence."""
        while (clock := self.feed.intake.clock) and (patience := clock.patience):
            slept_from = wall.now()
            await wall.sleep(patience)
            if self.closed:
                return
            if is_held():
                clock.excuse(wall.now() - slept_from)
            else:
                clock.tick()
                if clock.watermark > self.feed.watermark:
                    self.post_time()

    def _parcel(self, weight: int) -> _Parcel:
        mailbox = self.mailbox
        if (parcel := self.open) is None:
            for rival in self.rivals:
                rival.seal()
            parcel = self.open = _Parcel(self)
            mailbox.parcels.append(parcel)
            mailbox.posted += 1
            mailbox.arrived.notify()
            weight += _BATCH_WEIGHT
        parcel.weight += weight
        mailbox.weight += weight
        return parcel

    def _pack_rows(self, parcel: _Parcel) -> None:
        if parcel.rows:
            parcel.batches.append(self.feed.intake.stamped(self._pack(parcel.rows)))
            parcel.rows = []
