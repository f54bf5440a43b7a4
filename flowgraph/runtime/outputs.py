"""The tasks at the ends of the graph: one for each view, and one for each sink."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial

from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk
from flowgraph.core.workers import in_worker
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.content import Log, Table, consolidated
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.published import Published
from flowgraph.runtime.sequencer import Step
from flowgraph.runtime.spill.buckets import disk_of, gathered, netted, parked
from flowgraph.runtime.spill.staged import Staged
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
        self._staged = Staged(self.name, budget)
        self._skipped = 0

    async def on_batch(self, port: int, batch: Batch) -> None:
        view, content, staged = self._view, self._view.content, self._staged
        if isinstance(content, Log):
            batch = view.visible(batch).expanded().weighted(None)
        large = batch.size > self.many_rows and not batch.is_compact
        await staged.add(await in_worker(batch.compact) if large else batch.compact())
        if view.listeners:  # They get the step as one change.
            self._budget.insist(self.name, staged.nbytes)
        elif isinstance(content, Log):
            self._skipped += staged.keep_newest(content.keep.limit)

    async def on_step(self, step: Step) -> None:
        view, content = self._view, self._view.content
        if self._staged.batches or self._skipped:
            batches, skipped, self._skipped = self._staged.take(), self._skipped, 0
            change = await _net(view, batches) if view.listeners and batches else None
            step.commits.append(partial(view.commit, batches, skipped, change))
        self.sequencer.finish(step, True)
        if isinstance(content, Table):
            self._budget.update(self.name, content, content.nbytes, can_spill=True)
            if (is_over := self._budget.is_exceeded_by(content)) or content.untidy:
                parts = list(content.parts)
                disk = self._staged.disk if is_over or disk_of(parts) else None
                same = await in_worker(_tidied, parts, content.untidy, disk)
                with self.sequencer.publishing:
                    content.fold(parts, same)
                self._budget.update(self.name, content, content.nbytes, can_spill=True)


def _tidied(parts: Sequence[Batch], nets: bool, disk: Disk | None) -> list[Batch]:
    if not disk:
        return [consolidated(parts)]
    if nets:
        return [*map(disk.park, gathered(netted(parked(parts, disk)), disk.piece // 8))]
    return parked(parts, disk)


def _retractions_first(changes: Sequence[Batch], disk: Disk) -> Iterator[Batch]:
    additions = []
    for net in map(Batch.expanded, netted(changes)):
        additions.append(disk.park(net.filter(net.counts() > 0)))
        yield net.filter(net.counts() < 0)
    yield from (each.compact() for each in additions)


class SinkStation(Station):
    """A growing view's rows are written as they come, a changing view's net change each step."""

    def __init__(
        self, delivery: Delivery, source: Outlet, hurry: Callable[[], None], budget: Budget
    ) -> None:
        """`hurry` asks for a checkpoint."""
        view = delivery.view
        super().__init__(f"the sink of {view.name}", [source])
        self._view, self._sink, self._grows = view, delivery.sink, isinstance(view.content, Log)
        self._delivery, self._hurry = delivery, hurry
        self._changes = Staged(self.name, budget)
        self._wrote = self.writing = False
        self._missed = delivery.catch_up()

    async def on_batch(self, port: int, batch: Batch) -> None:
        if self._grows:
            await self._write(self._view.visible(batch).expanded())
        else:
            await self._changes.add(self._view.visible(batch))

    async def on_step(self, step: Step) -> None:
        if (changes := self._changes.take()) and (disk := disk_of(changes)):
            pieces = _retractions_first(changes, disk)
            while piece := await in_worker(next, pieces, None):
                await self._write(piece)
        elif changes:
            net = await _net(self._view, changes)
            # Retractions first, for a sink that keeps a table by key.
            await self._write(net.take(net.counts().argsort(kind="stable")))
        while self._missed:
            await self._write(self._missed.pop(0))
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
