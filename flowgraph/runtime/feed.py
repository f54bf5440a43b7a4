"""Where the steps of one source or input begin."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError
from flowgraph.core.link import LinkStatus
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread, let_go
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
    def __init__(self, intake: Intake, sequencer: Sequencer) -> None:
        self.intake, self.origin, self.stats = intake, intake.origin, SourceStats()
        self.outlet, self.route = Outlet(), Route([])
        self.watermark, self.rows = BEGINNING, 0
        """`rows` counts those that have gone into the graph."""
        self.schema = self.origin.schema
        """The columns that the running network reads."""
        self.branches = 0
        """How many filters that differ in a constant its rows reach."""
        self.stride: Callable[[], int] = int
        """How many rows a step should have, since it makes operators read their state from disk."""
        self.step_rows = 0
        """Those of a step that it has begun and not ended."""
        self.stays_open = False
        """Whether its open windows are left to a later run, when it gives no more in this one."""
        self.is_flowing = self.is_over = False
        self.goes_on = not self.origin.finite
        """Whether rows may follow those that this run reads."""
        self.cut_short_at = float("inf")
        """The step in which it ended, if it goes on."""
        self.partners: list[Feed] = []
        """Those whose time must come as far as its own before its rows can be let go."""
        self.awaited: list[Feed] = []
        """The tables that are loaded before it flows."""
        self._sequencer = sequencer
        self._ahead: deque[tuple[int, int]] = deque()
        self._rows_ahead = 0

    @property
    def loaded(self) -> bool:
        return self.is_over or (not self.origin.finite and self.stats.progress == 1)

    @property
    def ended(self) -> bool:
        return self.watermark == END

    @property
    def has_flowed(self) -> bool:
        """An input's rows count from when they are sent."""
        return self.rows > 0 or (not self.origin.source and self.stats.accepted > 0)

    @property
    def may_flow(self) -> bool:
        self.awaited = self.awaited and [each for each in self.awaited if not each.loaded]
        return not self.awaited and self._sequencer.has_room

    @property
    def far_ahead(self) -> bool:
        slowest = min((each.watermark for each in self.partners if not each.is_over), default=END)
        while self._ahead and self._ahead[0][0] <= slowest:
            self._rows_ahead -= self._ahead.popleft()[1]
        return self._rows_ahead > _MOST_AHEAD

    @property
    def can_repeat(self) -> bool:
        """Whether `repeat` can give its rows once more. A replay gives them in another order."""
        source = self.origin.source
        try:
            return bool(source and (self.ended or not self.origin.replay) and source.again())
        except ConnectorError:  # Its data has changed since.
            return False

    async def repeat(self, intake: Intake) -> None:
        """Send, in the present step, the rows that it has given, by reading them again."""
        source, left = self.origin.source and self.origin.source.again(), self.rows
        assert source
        await source.open(Terms(primary_key=self.origin.key_names))
        try:
            async with aclosing(source.read(self.origin.time_name)) as chunks:
                while left > 0 and (chunk := await anext(chunks, None)):
                    rows = (await in_thread(intake.admit, chunk.batch, chunk.partition)).batch
                    if rows.size:
                        await self.outlet.send(rows.slice(0, left))
                    left -= rows.size
        finally:
            await let_go(source.close)

    def fit(self, batch: Batch) -> Batch:
        """A batch may have been made before the source gained a column."""
        if batch.width == len(self.schema):
            return batch
        return batch.spread(range(batch.width), self.schema.types)

    def save(self) -> Saved:
        stats = self.stats
        counts = {"accepted": stats.accepted, "rejected": stats.rejected, "rows": self.rows}
        clocks = {"watermark": int(self.watermark), "intake": self.intake.save()}
        return {**counts, **clocks, "progress": stats.progress and float(stats.progress)}

    def restore(self, saved: Saved) -> None:
        self.stats = SourceStats(saved["accepted"], saved["rejected"], saved["progress"])
        self.rows, self.watermark = saved["rows"], saved["watermark"]
        self.is_over = self.ended
        self.intake.restore(saved["intake"])

    async def step(self, batches: Sequence[Batch], watermark: int, ends: bool = True) -> None:
        """Unless the step `ends`, the next call carries it on.

        Calls must not overlap, and only the end of the whole flow may cancel one.
        """
        rows = sum(batch.size for batch in batches)
        if not (rows or self.step_rows) and watermark <= self.watermark:
            return
        self.watermark, self.rows = max(self.watermark, watermark), self.rows + rows
        if self.partners and self.origin.source:
            self._ahead.append((self.watermark, rows))
            self._rows_ahead += rows
        if not self.step_rows:
            self._sequencer.issue(self.route, rows)
        if self.ended and self.goes_on:
            self.cut_short_at = self._sequencer.issued
        for batch in batches:
            if batch.size:
                await self.outlet.send(self.fit(batch))
        self.step_rows = 0 if ends or self.ended else self.step_rows + rows
        if not self.step_rows:
            self.outlet.end_step(self.watermark)
        self.is_over |= self.ended
