"""The tasks at the ends of the graph: one for each view, and one for each sink."""

from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial

from flowgraph.core.batch import Batch
from flowgraph.core.workers import in_worker
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.content import Log, Table, consolidated
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.published import Published
from flowgraph.runtime.sequencer import Step
from flowgraph.runtime.station import Station

_MANY_ROWS = 8192
_MOST_UNCOMMITTED = 64 * 2**20
current_sink: ContextVar["SinkStation | None"] = ContextVar("current_sink", default=None)
"""Inherited by the tasks that a sink makes, as with `gather` or `wait_for`."""


async def _net(view: Published, batches: Sequence[Batch]) -> Batch:
    many = sum(batch.size for batch in batches) > _MANY_ROWS
    return await in_worker(view.net, batches) if many else view.net(batches)


class ViewStation(Station):
    """Gathers a step's rows, for the sequencer to publish with those of all other views."""

    is_view = True
    many_rows = _MANY_ROWS
    """More than these are read in a thread."""

    def __init__(self, view: Published, source: Outlet, budget: Budget) -> None:
        super().__init__(f"view {view.name}", [source])
        self._view, self._budget = view, budget
        self._staged: deque[Batch] = deque()
        self._staged_bytes = self._skipped = 0

    async def on_batch(self, port: int, batch: Batch) -> None:
        view, content = self._view, self._view.content
        if isinstance(content, Log):
            batch = view.visible(batch).expanded().weighted(None)
        large = batch.size > self.many_rows and not batch.is_compact
        self._staged.append(batch := await in_worker(batch.compact) if large else batch.compact())
        if batch.size > _MANY_ROWS // 8:
            self._staged_bytes += batch.nbytes
            if isinstance(content, Log) and not view.listeners:
                while (
                    self._staged
                    and self._staged_bytes > content.keep.limit + self._staged[0].nbytes
                ):
                    self._staged_bytes -= self._staged[0].nbytes
                    self._skipped += self._staged.popleft().size
            held = content.nbytes if isinstance(content, Table) else 0
            self._budget.update(self.name, self, self._staged_bytes + held)

    async def on_step(self, step: Step) -> None:
        view, content = self._view, self._view.content
        if self._staged or self._skipped:
            batches, skipped = list(self._staged), self._skipped
            self._staged.clear()
            self._staged_bytes = self._skipped = 0
            change = await _net(view, batches) if view.listeners and batches else None
            step.commits.append(partial(view.commit, batches, skipped, change))
        self.sequencer.finish(step, True)
        if isinstance(content, Table) and content.untidy:
            parts = list(content.parts)
            folded = await in_worker(consolidated, parts)
            with self.sequencer.publishing:
                content.fold(parts, folded)
            self._budget.update(self.name, self, content.nbytes)


class SinkStation(Station):
    """A growing view's rows are written as they come, a changing view's net change each step."""

    def __init__(self, delivery: Delivery, source: Outlet, hurry: Callable[[], None]) -> None:
        """`hurry` asks for a checkpoint."""
        view = delivery.view
        super().__init__(f"the sink of {view.name}", [source])
        self._view, self._sink, self._grows = view, delivery.sink, isinstance(view.content, Log)
        self._delivery, self._hurry = delivery, hurry
        self._changes: list[Batch] = []
        self._wrote = self.writing = False

    async def on_batch(self, port: int, batch: Batch) -> None:
        if self._grows:
            await self._write(self._view.visible(batch).expanded())
        else:
            self._changes.append(batch)

    async def on_step(self, step: Step) -> None:
        if self._changes:
            changes, self._changes = self._changes, []
            net = await _net(self._view, changes)
            # Retractions first, for a sink that keeps a table by key.
            await self._write(net.take(net.counts().argsort(kind="stable")))
        if self._wrote:
            self._wrote = False
            await self._sink.flush()
        self.sequencer.finish(step, False)

    async def _write(self, batch: Batch) -> None:
        current_sink.set(self)
        delivery = self._delivery
        for piece in batch.pieces():
            self._wrote = self.writing = True
            await self._sink.write(piece)
            self.writing = False
            delivery.unsaved += 1 + piece.nbytes if delivery.transactions else 1
        if delivery.transactions and delivery.unsaved > _MOST_UNCOMMITTED:
            self.sequencer.holds.add(delivery)
            self._hurry()
