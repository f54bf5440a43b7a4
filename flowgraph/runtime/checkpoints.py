"""Taking checkpoints: when one is due, what it holds, and what follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING

import anyio

from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread
from flowgraph.runtime.content import Log
from flowgraph.runtime.driver import Running
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.published import Published
from flowgraph.runtime.resuming import Resumption
from flowgraph.runtime.sequencer import Sequencer
from flowgraph.runtime.sources import Sources, part_name

if TYPE_CHECKING:
    from flowgraph.checkpoint import Store

_LEAST_SPACING = 20
"""The flow runs at least this many times as long as it stands still for checkpoints."""


@dataclass(frozen=True)
class CheckpointStats:
    """How many this run has taken; and of the last, what it wrote and how long it took."""

    count: int
    bytes: int
    seconds: float
    taken_at: float

    @property
    def age(self) -> float:
        return monotonic() - self.taken_at


class Checkpoints:
    def __init__(self, settings: Settings, sources: Sources, sequencer: Sequencer) -> None:
        self._settings, self._sources, self._sequencer = settings, sources, sequencer
        self._store: Store | None = None
        self.resumption: Resumption | None = None
        self.unread: dict[str, Saved] = {}
        """The stored sources that no query has read in this run."""
        self._absent: dict[str, Saved] = {}
        """The stored sinks that this run has not had, and that may yet come back."""
        self.stats = CheckpointStats(0, 0, 0, monotonic())
        self.due_at = monotonic() + settings.interval
        self.begun = self.wanted = 0
        self.has_news = False
        """Whether something other than a row is to be saved."""
        self._progress, self._sent = self._progress_now, 0

    async def open(self) -> None:
        package = await in_thread(import_module, "flowgraph.checkpoint")  # It loads kernels.
        store = self._store = package.Store(self._settings.checkpoint, self._settings.budget.disk)
        if parts := await in_thread(store.open):
            self.resumption = Resumption(parts, self._settings)
            self.unread = {name: each for name, each in parts.items() if name.startswith("source/")}
            self._absent = {name: each for name, each in parts.items() if name.startswith("sink/")}

    def wake_sinks(self, job: Job) -> None:
        """A sink that comes back goes on where it was, and is not given its view's rows again."""
        for each in job.deliveries:
            for saved in self._absent.values():
                is_taken = any(other.name == saved["name"] for other in job.deliveries)
                is_it = saved["place"] == each.place and _can_go_on(saved, each.view)
                if is_it and each.is_new and not is_taken:
                    each.restore(saved, is_same_query=True)

    def close(self) -> None:
        if self._store:
            self._store.close()

    @property
    def is_behind(self) -> bool:
        return self.has_news or self._progress != self._progress_now

    @property
    def is_due(self) -> bool:
        return self.is_behind and (self.wanted > self.begun or monotonic() >= self.due_at)

    async def capture(self, job: Job, operators: Mapping[str, Running]) -> None:
        """The flow must stand still meanwhile."""
        self._began, self._step = monotonic(), self._sequencer.issued
        self.begun += 1
        assert self._store
        self._draft = draft = self._store.draft()
        # The app goes on sending and reading, so these are taken without a turn of the loop.
        for name, saved in self._sources.save().items():
            draft.add(name, saved)
        for name in self.unread.keys() & map(part_name, job.declared):
            draft.keep(name)
        settings, has_moved = self._settings, self._progress != self._progress_now
        sent = self._sources.mailbox.posted
        self._progress, self.has_news = self._progress_now, False
        self._binds, self._sent = sent != self._sent, sent
        self._binds |= has_moved and any(
            e.ledger.acknowledges for e in self._sources.pumps.values()
        )
        parts = {f"view/{view.name.casefold()}": view.save() for view in job.views.values()}
        parts |= {f"report/{v.name}": v.save() for v in (settings.rejected, settings.errors)}
        draft.add("notes", settings.notes)
        for each in job.deliveries:
            each.has_table &= not has_moved
            parts[f"sink/{each.name}"] = await each.prepare()
            self._binds |= each.in_ticket > 0
            self.has_news |= bool(each.transactions and each.in_ticket)  # To drop those rows.
            self._sequencer.let_go(each)
        views = settings.rejected, settings.errors, *job.views.values()
        self._absent = {
            name: saved
            for name, saved in self._absent.items()
            if name not in parts and any(_can_go_on(saved, view) for view in views)
        }
        for name in self._absent:
            draft.keep(name)
        await in_thread(self._add, parts, operators)
        if self.resumption:
            self.resumption.leave(job)
            self.resumption = None
        stood = monotonic() - self._began
        self.due_at = self._began + max(settings.interval, _LEAST_SPACING * stood)

    async def publish(self, job: Job) -> None:
        """Make what was captured durable. Only then is output shown, and a source acknowledged."""
        draft = self._draft
        del self._draft
        written = await in_thread(draft.commit, self._binds)
        async with anyio.create_task_group() as committing:
            for each in job.deliveries:
                committing.start_soon(each.commit)
        for pump in self._sources.pumps.values():
            pump.ledger.saved_step = self._step
        self.stats = CheckpointStats(self.begun, written, monotonic() - self._began, self._began)
        self._sequencer.changed.notify()

    @property
    def _progress_now(self) -> tuple[int, int, int]:
        sources = self._sources
        chunks = sum(each.chunks for each in sources.pumps.values())
        return self._sequencer.issued - self._sequencer.openings, sources.mailbox.posted, chunks

    def _add(self, parts: Mapping[str, Saved], operators: Mapping[str, Running]) -> None:
        for name, saved in parts.items():
            self._draft.add(name, saved)
        for identity, running in operators.items():
            if running.is_saved:
                self._draft.keep(f"operator/{identity}")
            else:
                self._draft.add(f"operator/{identity}", running.save())
                running.is_saved = True


def _can_go_on(sink: Saved, view: Published) -> bool:
    is_same = (sink["identity"], sink.get("since")) == (view.identity, view.since)
    return is_same and sink.get("rows") is not None and isinstance(view.content, Log)
