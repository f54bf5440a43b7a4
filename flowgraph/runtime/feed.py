"""Where the steps of one source or input begin."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.link import LinkStatus
from flowgraph.core.time import BEGINNING, END
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.sequencer import Route, Sequencer

_MOST_AHEAD = 2 * BATCH_ROWS


@dataclass
class SourceStats:
    """Rows read = rows accepted + rows rejected."""

    accepted: int = 0
    rejected: int = 0
    progress: float | None = None
    """The share of a finite source that has been read, where that is known."""
    link: LinkStatus | None = None
    """How its connection is doing, if it has one."""

    @property
    def read(self) -> int:
        return self.accepted + self.rejected


class Feed:
    def __init__(self, intake: Intake, sequencer: Sequencer, stats: SourceStats) -> None:
        self.intake, self.origin, self.stats = intake, intake.origin, stats
        self.outlet, self.route = Outlet(), Route([])
        self.watermark = BEGINNING
        self.finished = asyncio.Event()
        self.goes_on = not self.origin.finite
        """Whether rows may follow those that this run reads."""
        self.cut_short_at = float("inf")
        """The step in which it ended, if it goes on."""
        self.partners: list[Feed] = []
        """Those whose time must come as far as its own before its rows can be let go."""
        self._sequencer = sequencer
        self._ahead: deque[tuple[int, int]] = deque()
        self._rows_ahead = 0

    @property
    def loaded(self) -> bool:
        return self.ended or (not self.origin.finite and self.stats.progress == 1)

    @property
    def ended(self) -> bool:
        return self.watermark == END

    @property
    def far_ahead(self) -> bool:
        slowest = min((each.watermark for each in self.partners), default=END)
        while self._ahead and self._ahead[0][0] <= slowest:
            self._rows_ahead -= self._ahead.popleft()[1]
        return self._rows_ahead > _MOST_AHEAD

    async def step(self, batches: Sequence[Batch], watermark: int) -> None:
        """Calls must not overlap, and only the end of the whole flow may cancel one."""
        rows = sum(batch.size for batch in batches)
        if not rows and watermark <= self.watermark:
            return
        self.watermark = max(self.watermark, watermark)
        if self.partners and self.origin.source:
            self._ahead.append((self.watermark, rows))
            self._rows_ahead += rows
        self._sequencer.issue(self.route, rows)
        if self.ended and self.goes_on:
            self.cut_short_at = self._sequencer.issued
        for batch in batches:
            if batch.size:
                await self.outlet.send(batch)
        self.outlet.end_step(self.watermark)
        if self.ended:
            self.finished.set()
