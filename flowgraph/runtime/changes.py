"""Handing a flow over to a new network: at its start, for a change, or for a better plan."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePath

from flowgraph.core.threads import in_thread
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.job import Job
from flowgraph.runtime.pump import Pump
from flowgraph.runtime.resuming import Resumption
from flowgraph.runtime.stage import UNTOUCHED, Stage

_log = logging.getLogger("flowgraph")


class Changes:
    def __init__(self, stage: Stage, make_job: Callable[[], Awaitable[Job]]) -> None:
        self._stage, self._make_job = stage, make_job
        self.asked, self.made, self.tidied = 1, 0, 0
        """The start is the first. One is tidied once all that it dropped is closed and let go."""
        self._sent_before = 0

    @property
    def are_pending(self) -> bool:
        return self.made < self.asked

    def ask(self) -> None:
        """Rows that have been sent go to the flow as it was, and later ones to the new one."""
        sequencer, mailbox = self._stage.sequencer, self._stage.sources.mailbox
        self.asked += 1
        if sequencer.is_untouched and all(each.is_restored for each in mailbox.parcels):
            sequencer.holds.add(UNTOUCHED)
        mailbox.seal()
        self._sent_before = 0 if UNTOUCHED in sequencer.holds else mailbox.posted
        self._stage.poke()

    async def make(self) -> None:
        await self._make(self._stage)
        self.tidied = self.made
        self._stage.sequencer.changed.notify()

    async def replan(self) -> None:
        stage, replanner = self._stage, self._stage.replanner
        assert stage.network
        async with stage.standing_still():
            replanner.note(stage.network)
        while job := await in_thread(replanner.propose, stage.network.job):
            await in_thread(stage.workforce.prepare, job, None)
            async with stage.standing_still():
                if history := replanner.adopt(job, stage.workforce):
                    network = stage.network_for(job, history)
                    stage.sources.serve(job)
                    await stage.switch_to(network, history)
        replanner.is_due = False
        stage.sequencer.changed.notify()

    async def _make(self, stage: Stage) -> None:
        """All that is slow is done while the flow goes on."""
        asked, sources, checkpoints = self.asked, stage.sources, stage.checkpoints
        job, resumption = await self._make_job(), checkpoints.resumption if checkpoints else None
        if stage.network and UNTOUCHED not in stage.sequencer.holds:
            resumption = None
        pumps = await sources.add(job, checkpoints.unread if checkpoints else {})
        await in_thread(stage.workforce.prepare, job, resumption)
        if resumption:
            resumption.settle(job, stage.workforce.history(job.graph, resumption))
        elif checkpoints:
            checkpoints.wake_sinks(job)
        dropped = [each for each in stage.deliveries if each not in job.deliveries]
        added = [each for each in job.deliveries if each not in stage.deliveries]
        # One that takes the place of another, however it spells the path, opens after that closes.
        heirs = [each for each in added if _last_name(each) in map(_last_name, dropped)]
        if not await self._open(job, pumps, [each for each in added if each not in heirs]):
            self.made = self.asked
            return
        known = {*sources.chutes}
        async with stage.standing_still():
            if checkpoints and stage.network and any(each.transactions for each in dropped):
                await checkpoints.capture(stage.network.job, stage.workforce.stateful)
                await checkpoints.publish(stage.network.job)
            if heirs:
                await stage.drop([], dropped)
                await stage.open_sinks(job, heirs)
            gone = await self._hand_over(job, resumption, added)
        stage.start(pumps, [sources.chutes[each] for each in sources.chutes.keys() - known])
        self.made = asked
        if not self.are_pending:
            stage.sequencer.let_go(UNTOUCHED)
        stage.sequencer.changed.notify()
        await stage.drop(gone, [] if heirs else dropped)

    async def _open(self, job: Job, pumps: Sequence[Pump], sinks: Sequence[Delivery]) -> bool:
        """And wait for the rows that were sent before. False if the flow is suspended meanwhile."""
        stage, mailbox = self._stage, self._stage.sources.mailbox
        async with stage.checkpointing() as waiting:
            await stage.sources.open(job, pumps)
            await stage.open_sinks(job, sinks)
            await stage.sequencer.until(
                lambda: mailbox.delivered >= self._sent_before or mailbox.needs_wider_network
            )
        if waiting.cancelled_caught:
            for each in sinks:
                await each.abandon()
            stage.deliveries = [each for each in stage.deliveries if each not in sinks]
        return not waiting.cancelled_caught

    async def _hand_over(
        self, job: Job, resumption: Resumption | None, added: Sequence[Delivery]
    ) -> list[Pump]:
        """The flow stands still. Returns the pumps of the sources that it no longer has."""
        stage, sources, is_first = self._stage, self._stage.sources, self._stage.network is None
        history = stage.workforce.history(job.graph, resumption)
        news = {query: view for query, view in job.views.items() if view.identity is None}
        for query in news:
            history.check(query)
        if stage.checkpoints and (news or not is_first or any(each.lacks_rows for each in added)):
            stage.checkpoints.has_news = True
        network = stage.network_for(job, history)
        restored = sources.seasoned.keys() - sources.chutes.keys()
        gone = sources.serve(job)
        if resumption:
            sources.resend(resumption.parts["sent"], restored)
            for batch in resumption.parts.get("unreported", ()) if is_first else ():
                sources.rejected.add(batch)
        await stage.switch_to(network, history)
        for view in (each for each in news.values() if each.since is not None):
            _log.warning("%s starts from now, without the rows that came before.", view.name)
        return gone


def _last_name(delivery: Delivery) -> str:
    return PurePath(delivery.place).name.casefold()
