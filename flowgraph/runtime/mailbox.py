"""What the app has pushed, on its way into the graph."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved
from flowgraph.core.time import END
from flowgraph.core.types import labels
from flowgraph.runtime.channel import Signal
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.sequencer import Sequencer

_LOOSE_WEIGHT = 8
"""A Python row takes about as long to put in a batch as this many rows take to process."""
_BATCH_WEIGHT = 256
_FLOOD_WEIGHT, _FLOOD_TURNS = 1024, 10


@dataclass(slots=True)
class _Parcel:
    """Accepted rows of one input that will be one step."""

    chute: "Chute"
    batches: list[Batch] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)
    weight: int = 0
    watermark: int = END
    sequels: list[Callable[[], None]] = field(default_factory=list)
    is_restored: bool = False

    async def fill_up(self) -> None:
        """A sender in a tight loop yields often, and a step each time would cost too much."""
        for _ in range(_FLOOD_TURNS):
            weight = self.weight
            await asyncio.sleep(0)
            if self.weight == weight:
                return

    def save(self) -> Saved:
        feed = self.chute.feed
        rows = {"columns": labels(feed.schema), "rows": [*map(feed.fit, self.batches)]}
        return {"input": self.chute.name, **rows, "watermark": int(self.watermark)}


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

    @property
    def needs_wider_network(self) -> bool:
        """A sink cannot wait for a change, so it may send a new column before the graph has it."""
        if not self.parcels:
            return False
        first = self.parcels[0]
        width = len(first.chute.feed.schema)
        if first.rows and len(first.rows[0].__struct_fields__) > width:
            return True
        return bool(first.batches) and first.batches[-1].width > width

    def after_sends(self, action: Callable[[], None]) -> None:
        """Act when all that has been sent is in the graph, and nothing that is sent later."""
        self.seal()
        if last := self.parcels[-1] if self.parcels else self._leaving:
            last.sequels.append(action)
        else:
            action()

    def seal(self) -> None:
        """Later rows go into parcels of their own."""
        for parcel in self.parcels:
            parcel.chute.seal()

    def save(self) -> Saved:
        """The clocks have seen these rows, so a checkpoint must hold them too."""
        self.seal()
        return [each.save() for each in self.parcels]

    async def run(self, on_end: Callable[[], None]) -> None:
        """`on_end` is called whenever the last rows of a closed input may have left."""
        while True:
            while not self.parcels:
                await self.arrived.wait()
            if (first := self.parcels[0]).weight > _FLOOD_WEIGHT and first is first.chute.open:
                await first.fill_up()
            while not self.parcels[0].chute.feed.may_flow or self.needs_wider_network:
                await self._sequencer.changed.wait()
            parcel = self._leaving = self.parcels.popleft()
            if parcel is parcel.chute.open:
                parcel.chute.seal()
            self.weight -= parcel.weight
            batches = parcel.batches
            if len(batches) > 1 and sum(each.size for each in batches) <= BATCH_ROWS:
                batches = [Batch.lazily_concat([*map(parcel.chute.feed.fit, batches)])]
            await parcel.chute.feed.step(batches, parcel.watermark)
            self._leaving = None
            for action in parcel.sequels:
                action()
            self.delivered += 1
            self._sequencer.changed.notify()
            if parcel.chute.closed:
                parcel.chute.feed.is_over = all(
                    each.chute is not parcel.chute for each in self.parcels
                )
                on_end()


class Chute:
    """One input's way into the mailbox."""

    def __init__(self, feed: Feed, mailbox: Mailbox, pack: Callable[[list[Any]], Batch]) -> None:
        self.feed, self.mailbox, self._pack = feed, mailbox, pack
        self.name = feed.origin.name.casefold()
        self.open: _Parcel | None = None
        self.closed = feed.ended
        self.rivals: list[Chute] = []
        """Inputs that look this one up or the reverse, so that the order of sends matters."""

    def add_row(self, row: Any) -> None:
        parcel = self.open or self._parcel(0)
        parcel.rows.append(row)
        parcel.weight += _LOOSE_WEIGHT
        self.mailbox.weight += _LOOSE_WEIGHT

    def add_batch(self, batch: Batch) -> None:
        parcel = self._parcel(batch.size + _BATCH_WEIGHT)
        self._pack_rows(parcel)
        parcel.batches.append(batch)

    def post_time(self) -> None:
        """See to it that the clock's present reading enters the graph."""
        self._parcel(0)

    def close(self, for_good: bool = True) -> None:
        """Unless it is `for_good`, an input that stays open leaves its windows to a later run."""
        if not self.closed:
            self.seal()
            self._post([], END if for_good or not self.feed.stays_open else self.feed.watermark)
            self.closed = True

    def restore(self, parcel: Saved) -> None:
        schema, now = self.feed.schema, labels(self.feed.schema)
        before = parcel.get("columns", now)
        if parcel["rows"] and (lost := [each for each in before if each not in now]):
            raise CheckpointError(
                f"{self.name} no longer has the column {', '.join(lost)}, and the checkpoint holds "
                "rows with it that are still to be processed. Run the flow once more as it was."
            )
        rows = [each.spread([*map(now.index, before)], schema.types) for each in parcel["rows"]]
        self._post(rows, parcel["watermark"])
        self.mailbox.parcels[-1].is_restored = True
        self.closed = parcel["watermark"] == END

    def seal(self) -> None:
        if parcel := self.open:
            self._pack_rows(parcel)
            self.open, parcel.watermark = None, self.feed.intake.watermark

    async def tick(self, wall: Wall) -> None:
        """For `idle`. Time that the flow keeps senders waiting is no silence."""
        while (clock := self.feed.intake.clock) and (patience := clock.patience):
            slept_from = wall.now()
            await wall.sleep(patience)
            if self.closed:
                return
            if self.mailbox.full:
                clock.excuse(wall.now() - slept_from)
            else:
                clock.tick()
                if clock.watermark > self.feed.watermark:
                    self.post_time()

    def _post(self, batches: list[Batch], watermark: int) -> None:
        parcel = self._parcel(sum(batch.size for batch in batches))
        self.open, parcel.batches, parcel.watermark = None, batches, watermark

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
