"""What runs of a flow, and how it is made to stand still."""

import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from time import monotonic
from typing import Any

import anyio
from anyio.abc import TaskGroup

from flowgraph.core.threads import abandonable
from flowgraph.runtime.channel import Signal
from flowgraph.runtime.checkpoints import Checkpoints
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.history import History
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.mailbox import Chute
from flowgraph.runtime.network import Network
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import CLOSING_SECONDS, Pump
from flowgraph.runtime.replanning import Replanner
from flowgraph.runtime.sequencer import Sequencer
from flowgraph.runtime.sources import Sources
from flowgraph.runtime.workforce import Workforce

UNTOUCHED = object()
"""Holds back a flow that is changed before its first row, so that the new query misses none."""


class Stage:
    tasks: TaskGroup
    acknowledging: TaskGroup
    """It outlasts the other tasks, and the sinks."""

    def __init__(
        self,
        settings: Settings,
        sequencer: Sequencer,
        pacer: Pacer,
        own: Callable[..., Coroutine[Any, Any, None]],
    ) -> None:
        """`own` runs work as one of the flow's own tasks."""
        self.settings, self.sequencer, self._pacer, self._own = settings, sequencer, pacer, own
        self.sources, self.cluster = Sources(settings, sequencer), settings.cluster
        self.workforce = Workforce(settings, self.sources)
        self.checkpoints: Checkpoints | None = None
        if settings.checkpoint is not None:
            self.checkpoints = Checkpoints(settings, self.sources, sequencer)
        self.replanner = Replanner(settings, self.poke)
        self.network: Network | None = None
        self.deliveries: list[Delivery] = []
        self.awaited = self.stopping = self.suspended = self.is_ending = False
        self._stations = anyio.CancelScope()
        self._poked = Signal()

    def poke(self) -> None:
        """Something may be for it to do."""
        self._poked.notify()
        self.sequencer.changed.notify()

    async def rest(self) -> None:
        checkpoints = self.checkpoints
        if checkpoints and not checkpoints.is_behind:
            await self.sequencer.changed.wait()
        else:
            with anyio.move_on_after(checkpoints.due_at - monotonic() if checkpoints else None):
                await self._poked.wait()

    def ask_for_checkpoint(self) -> None:
        if self.checkpoints:
            self.checkpoints.wanted = self.checkpoints.begun + 1
            self.poke()

    async def stand_still(self) -> None:
        """Issue no more steps, and let those in flight end."""
        sequencer, sources = self.sequencer, self.sources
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
    async def standing_still(self) -> AsyncIterator[None]:
        await self.stand_still()
        yield
        if not self.is_ending:
            self.sequencer.move_on()
            self.sequencer.let_go(self)

    async def checkpoint(self) -> None:
        assert self.checkpoints and self.network
        async with self.standing_still():
            self.replanner.note(self.network)
            await self.checkpoints.capture(self.network.job, self.workforce.stateful)
            await self.cluster.cut()
        await self.checkpoints.publish(self.network.job)

    @contextlib.asynccontextmanager
    async def checkpointing(self) -> AsyncIterator[anyio.CancelScope]:
        """Go on taking checkpoints during a wait, which may be long, or even be for one. It is
        cut short soon after the flow is suspended.
        """
        is_over, waiting = False, anyio.CancelScope()

        async def keep_on(checkpoints: Checkpoints) -> None:
            while not is_over:
                if self.suspended:
                    waiting.deadline = min(waiting.deadline, anyio.current_time() + CLOSING_SECONDS)
                await (self.checkpoint() if checkpoints.is_due else self.rest())

        async with anyio.create_task_group() as beside:
            if self.checkpoints and self.network and UNTOUCHED not in self.sequencer.holds:
                beside.start_soon(keep_on, self.checkpoints)
            with waiting:
                yield waiting
            is_over = True
            self.poke()

    def network_for(self, job: Job, history: History) -> Network:
        return Network(job, self.settings, history, self.sources, self.sequencer, self._own)

    async def open_sinks(self, job: Job, added: Sequence[Delivery]) -> None:
        read = {view: query.node.origins for query, view in job.views.items()}
        for each in added:
            resumes = any(origin.resumes for origin in read.get(each.view, job.graph.origins))
            self.deliveries.append(each)
            await each.open(resumes, self.checkpoints is not None)

    async def switch_to(self, network: Network, history: History) -> None:
        await network.connect(self.workforce.employ(network.job, history), self.ask_for_checkpoint)
        self._stations.cancel()
        for watch in self.network.watches if self.network else ():
            watch.stop()
        self._stations = anyio.CancelScope()
        self.tasks.start_soon(self._run_stations, network, self._stations)
        await network.first_step()
        self.network = network
        self.replanner.watch(network)
        for watch in network.watches:
            watch.start()

    def start(self, pumps: Sequence[Pump], chutes: Sequence[Chute]) -> None:
        for chute in chutes:
            self.tasks.start_soon(chute.tick, self.settings.wall)
            if self.stopping:
                chute.close(for_good=False)
        for pump in (each for each in pumps if not each.feed.ended):
            self.tasks.start_soon(self._pump, pump)
            self.acknowledging.start_soon(abandonable, pump.ledger.run)
            if self.stopping:
                pump.stop()

    async def drop(self, pumps: Sequence[Pump], deliveries: Sequence[Delivery]) -> None:
        for pump in pumps:
            pump.scope.cancel()
            pump.ledger.give_up()
        await self.sources.close([each.ledger for each in pumps])
        for each in deliveries:
            self.sequencer.let_go(each)
            await each.finish()
            self.deliveries.remove(each)

    async def _run_stations(self, network: Network, scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as stations:
                for each in network.stations:
                    work = each.run, self.sequencer, self._pacer
                    stations.start_soon(self._own, *work, name=each.name)

    async def _pump(self, pump: Pump) -> None:
        try:
            with pump.scope:
                await abandonable(self._own, pump.run, self._pacer)
        except Exception as error:
            first_of(error).add_note(f"in source {pump.feed.origin.name}")
            raise
        self.poke()


def first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and "TaskGroup" in error.message:
        error = error.exceptions[0]
    return error
