"""The task that starts a flow's other tasks, changes them, takes checkpoints, and ends them."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from pathlib import PurePath
from time import monotonic
from typing import Any

import anyio
from anyio.abc import TaskGroup

from flowgraph.core.threads import abandonable, in_thread
from flowgraph.runtime.channel import Signal
from flowgraph.runtime.checkpoints import Checkpoints
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.history import History
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.network import Network
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import CLOSING_SECONDS, Pump
from flowgraph.runtime.replanning import Replanner
from flowgraph.runtime.sequencer import Sequencer
from flowgraph.runtime.sources import Sources
from flowgraph.runtime.workforce import Workforce

_log = logging.getLogger("flowgraph")
_UNTOUCHED = object()
"""Holds back a flow that is changed before its first row, so that the new query misses none."""


class Conductor:
    def __init__(
        self,
        make_job: Callable[[], Awaitable[Job]],
        settings: Settings,
        sequencer: Sequencer,
        pacer: Pacer,
        own: Callable[..., Coroutine[Any, Any, None]],
    ) -> None:
        """`own` runs work as one of the flow's own tasks."""
        self._make_job, self._settings, self._own = make_job, settings, own
        self._sequencer, self._pacer = sequencer, pacer
        self.sources, self.cluster = Sources(settings, sequencer), settings.cluster
        self.workforce = Workforce(settings, self.sources)
        self.checkpoints: Checkpoints | None = None
        if settings.checkpoint is not None:
            self.checkpoints = Checkpoints(settings, self.sources, sequencer)
        self.replanner = Replanner(settings, self.poke)
        self.network: Network | None = None
        self.changes_asked, self.changes_made, self.changes_tidied = 1, 0, 0
        """A change is tidied once all that it dropped has been closed and let go."""
        self.awaited = self.stopping = self.suspended = self.is_ending = False
        self._sent_before_change = 0
        self._deliveries: list[Delivery] = []
        self._stations = anyio.CancelScope()
        self._poked = Signal()

    def poke(self) -> None:
        """Something may be for it to do."""
        self._poked.notify()
        self._sequencer.changed.notify()

    def ask_for_change(self) -> None:
        """Rows that have been sent go to the flow as it was, and later ones to the new one."""
        sequencer, mailbox = self._sequencer, self.sources.mailbox
        self.changes_asked += 1
        if sequencer.is_untouched and all(each.is_restored for each in mailbox.parcels):
            sequencer.holds.add(_UNTOUCHED)
        mailbox.seal()
        self._sent_before_change = 0 if _UNTOUCHED in sequencer.holds else mailbox.posted
        self.poke()

    def ask_for_checkpoint(self) -> None:
        if self.checkpoints:
            self.checkpoints.wanted = self.checkpoints.begun + 1
            self.poke()

    async def run(self) -> None:
        cluster, is_done = self.cluster, False
        try:
            if self.checkpoints:
                await self.checkpoints.open()
            await cluster.open(self._sequencer, self.poke)
            async with anyio.create_task_group() as self._acknowledging:
                await self._flow()
                for pump in self.sources.pumps.values():
                    pump.ledger.finish()
            is_done = True
        finally:
            cluster.close(is_done)
            for watch in self.network.watches if self.network else ():
                watch.stop()
            with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                for each in self._deliveries:
                    await each.abandon()
            await self.sources.close()
            if self.checkpoints:
                self.checkpoints.close()

    async def _flow(self) -> None:
        checkpoints = self.checkpoints
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.sources.mailbox.run, self.poke)
            while self.changes_made < self.changes_asked or not self._is_over:
                if self.changes_made < self.changes_asked:
                    await self._change(tasks)
                    self.changes_tidied = self.changes_made
                    self._sequencer.changed.notify()
                elif checkpoints and checkpoints.is_due:
                    await self._checkpoint()
                elif self.cluster.is_due:
                    async with self._standing_still():
                        await self.cluster.cut()
                elif self.replanner.is_due:
                    await self._replan(tasks)
                else:
                    await self._rest()
            self.is_ending = True
            await self._stand_still()
            while self._sequencer.postponed or self.sources.rejected.pending:
                self._sequencer.move_on()
                await self._stand_still()
            tasks.cancel_scope.cancel()
        while checkpoints and checkpoints.is_behind:
            await self._checkpoint()
        tables = (each for each in self._deliveries if each.takes_table)
        unwritten = any(not (each.has_table or each.sink.transactions) for each in tables)
        for each in self._deliveries:
            await each.finish()
        if checkpoints and unwritten:
            await self._checkpoint()

    @property
    def _is_over(self) -> bool:
        sources = self.sources
        if self.suspended:
            return True
        if not (sources.feeds or self.awaited or self.stopping):
            return False  # It has been started empty, to be filled.
        idle = (each.feed for each in sources.pumps.values() if not each.is_read)
        excused = {each for each in idle if self.stopping or each.origin.finite}
        return all(each.is_over for each in sources.feeds.values() if each not in excused)

    async def _rest(self) -> None:
        checkpoints = self.checkpoints
        if checkpoints and not checkpoints.is_behind:
            await self._sequencer.changed.wait()
        else:
            with anyio.move_on_after(checkpoints.due_at - monotonic() if checkpoints else None):
                await self._poked.wait()

    @contextlib.asynccontextmanager
    async def _checkpointing(self) -> AsyncIterator[anyio.CancelScope]:
        """Go on taking checkpoints during a wait, which may be long, or even be for one. It is
        cut short soon after the flow is suspended.
        """
        is_over, waiting = False, anyio.CancelScope()

        async def keep_on(checkpoints: Checkpoints) -> None:
            while not is_over:
                if self.suspended:
                    waiting.deadline = min(waiting.deadline, anyio.current_time() + CLOSING_SECONDS)
                await (self._checkpoint() if checkpoints.is_due else self._rest())

        async with anyio.create_task_group() as beside:
            if self.checkpoints and self.network and _UNTOUCHED not in self._sequencer.holds:
                beside.start_soon(keep_on, self.checkpoints)
            with waiting:
                yield waiting
            is_over = True
            self.poke()

    async def _stand_still(self) -> None:
        """Issue no more steps, and let those in flight end."""
        sequencer, sources = self._sequencer, self.sources
        sequencer.holds.add(self)
        pumps = sources.pumps.values()
        await sequencer.until(
            lambda: not (sources.rejected.pending or any(each.admitting for each in pumps))
        )
        sequencer.postponed = sequencer.postponed or []
        await sequencer.until(
            lambda: sequencer.retired == sequencer.issued and not sources.rejected.pending
        )

    @contextlib.asynccontextmanager
    async def _standing_still(self) -> AsyncIterator[None]:
        await self._stand_still()
        yield
        if not self.is_ending:
            self._sequencer.move_on()
            self._sequencer.let_go(self)

    async def _checkpoint(self) -> None:
        assert self.checkpoints and self.network
        async with self._standing_still():
            self.replanner.note(self.network)
            await self.checkpoints.capture(self.network.job, self.workforce.stateful)
            await self.cluster.cut()
        await self.checkpoints.publish(self.network.job)

    async def _change(self, tasks: TaskGroup) -> None:
        """All that is slow is done while the flow goes on."""
        asked, sources, checkpoints = self.changes_asked, self.sources, self.checkpoints
        job, resumption = await self._make_job(), checkpoints.resumption if checkpoints else None
        if self.network and _UNTOUCHED not in self._sequencer.holds:
            resumption = None
        pumps = await sources.add(job, checkpoints.unread if checkpoints else {})
        await in_thread(self.workforce.prepare, job, resumption)
        if resumption:
            resumption.settle(job, self.workforce.history(job.graph, resumption))
        elif checkpoints:
            checkpoints.wake_sinks(job)
        dropped = [each for each in self._deliveries if each not in job.deliveries]
        added = [each for each in job.deliveries if each not in self._deliveries]
        # One that takes the place of another, however it spells the path, opens after that closes.
        contested = {*map(_last_name, dropped)} & {*map(_last_name, added)}
        mailbox = sources.mailbox
        async with self._checkpointing() as waiting:
            await sources.open(job, pumps)
            await self._open_sinks(job, [e for e in added if _last_name(e) not in contested])
            await self._sequencer.until(
                lambda: mailbox.delivered >= self._sent_before_change or mailbox.needs_wider_network
            )
        if waiting.cancelled_caught:
            for each in added:
                await each.abandon()
            self._deliveries = [each for each in self._deliveries if each not in added]
            self.changes_made = self.changes_asked
            return
        async with self._standing_still():
            if checkpoints and self.network and any(each.transactions for each in dropped):
                await checkpoints.capture(self.network.job, self.workforce.stateful)
                await checkpoints.publish(self.network.job)
            if contested:
                await self._drop([], dropped)
                await self._open_sinks(job, [e for e in added if _last_name(e) in contested])
            is_first, known = self.network is None, {*sources.chutes}
            history = self.workforce.history(job.graph, resumption)
            news = {query: view for query, view in job.views.items() if view.identity is None}
            for query in news:
                history.check(query)
            if checkpoints and (news or not is_first or any(e.lacks_rows for e in added)):
                checkpoints.has_news = True
            network = self._network_for(job, history)
            restored = sources.seasoned.keys() - known
            gone = sources.serve(job)
            if resumption:
                sources.resend(resumption.parts["sent"], restored)
                for batch in resumption.parts.get("unreported", ()) if is_first else ():
                    sources.rejected.add(batch)
            await network.connect(self.workforce.employ(job, history), self.ask_for_checkpoint)
            await self._switch_to(network, tasks)
        for view in (each for each in news.values() if each.since is not None):
            _log.warning("%s starts from now, without the rows that came before.", view.name)
        self._start(pumps, tasks)
        for origin in sources.chutes.keys() - known:
            tasks.start_soon(sources.chutes[origin].tick, self._settings.wall)
            if self.stopping:
                sources.chutes[origin].close(for_good=False)
        self.changes_made = asked
        if asked == self.changes_asked:
            self._sequencer.let_go(_UNTOUCHED)
        self._sequencer.changed.notify()
        await self._drop(gone, [] if contested else dropped)

    async def _replan(self, tasks: TaskGroup) -> None:
        assert self.network
        async with self._standing_still():
            self.replanner.note(self.network)
        while job := await in_thread(self.replanner.propose, self.network.job):
            await in_thread(self.workforce.prepare, job, None)
            async with self._standing_still():
                if history := self.replanner.adopt(job, self.workforce):
                    network = self._network_for(job, history)
                    self.sources.serve(job)
                    running = self.workforce.employ(job, history)
                    await network.connect(running, self.ask_for_checkpoint)
                    await self._switch_to(network, tasks)
        self.replanner.is_due = False
        self._sequencer.changed.notify()

    def _network_for(self, job: Job, history: History) -> Network:
        return Network(job, self._settings, history, self.sources, self._sequencer, self._own)

    async def _open_sinks(self, job: Job, added: Sequence[Delivery]) -> None:
        read = {view: query.node.origins for query, view in job.views.items()}
        for each in added:
            resumes = any(origin.resumes for origin in read.get(each.view, job.graph.origins))
            self._deliveries.append(each)
            await each.open(resumes, self.checkpoints is not None)

    async def _switch_to(self, network: Network, tasks: TaskGroup) -> None:
        self._stations.cancel()
        for watch in self.network.watches if self.network else ():
            watch.stop()
        self._stations = anyio.CancelScope()
        tasks.start_soon(self._run_stations, network, self._stations)
        await network.first_step()
        self.network = network
        self.replanner.watch(network)
        for watch in network.watches:
            watch.start()

    async def _run_stations(self, network: Network, scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as stations:
                for each in network.stations:
                    work = each.run, self._sequencer, self._pacer
                    stations.start_soon(self._own, *work, name=each.name)

    def _start(self, pumps: Sequence[Pump], tasks: TaskGroup) -> None:
        for pump in (each for each in pumps if not each.feed.ended):
            tasks.start_soon(self._pump, pump)
            self._acknowledging.start_soon(abandonable, pump.ledger.run)
            if self.stopping:
                pump.stop()

    async def _pump(self, pump: Pump) -> None:
        try:
            with pump.scope:
                await abandonable(self._own, pump.run, self._pacer)
        except Exception as error:
            first_of(error).add_note(f"in source {pump.feed.origin.name}")
            raise
        self.poke()

    async def _drop(self, pumps: Sequence[Pump], deliveries: Sequence[Delivery]) -> None:
        for pump in pumps:
            pump.scope.cancel()
            pump.ledger.give_up()
        await self.sources.close([each.ledger for each in pumps])
        for each in deliveries:
            self._sequencer.let_go(each)
            await each.finish()
            self._deliveries.remove(each)


def _last_name(delivery: Delivery) -> str:
    return PurePath(delivery.place).name.casefold()


def first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and "TaskGroup" in error.message:
        error = error.exceptions[0]
    return error
