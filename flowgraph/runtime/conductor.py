"""The task that starts a flow's other tasks, changes them, takes checkpoints, and ends them."""

import anyio

from flowgraph.runtime.changes import Changes
from flowgraph.runtime.pump import CLOSING_SECONDS
from flowgraph.runtime.stage import Stage


class Conductor(Stage):
    async def run(self, changes: Changes) -> None:
        cluster, is_done = self.cluster, False
        try:
            if self.checkpoints:
                await self.checkpoints.open()
            await cluster.open(self.sequencer, self.poke)
            async with anyio.create_task_group() as self.acknowledging:
                await self._flow(changes)
                for pump in self.sources.pumps.values():
                    pump.ledger.finish()
            is_done = True
        finally:
            cluster.close(is_done)
            for watch in self.network.watches if self.network else ():
                watch.stop()
            with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                for each in self.deliveries:
                    await each.abandon()
            await self.sources.close()
            if self.checkpoints:
                self.checkpoints.close()

    async def _flow(self, changes: Changes) -> None:
        checkpoints = self.checkpoints
        async with anyio.create_task_group() as self.tasks:
            self.tasks.start_soon(self.sources.mailbox.run, self.poke)
            while changes.are_pending or not self._is_over:
                if changes.are_pending:
                    await changes.make()
                elif checkpoints and checkpoints.is_due:
                    await self.checkpoint()
                elif self.cluster.is_due:
                    async with self.standing_still():
                        await self.cluster.cut()
                elif self.replanner.is_due:
                    await changes.replan()
                else:
                    await self.rest()
            self.is_ending = True
            await self.stand_still()
            while self.sequencer.postponed or self.sources.rejected.pending:
                self.sequencer.move_on()
                await self.stand_still()
            self.tasks.cancel_scope.cancel()
        while checkpoints and checkpoints.is_behind:
            await self.checkpoint()
        tables = (each for each in self.deliveries if each.takes_table)
        unwritten = any(not (each.has_table or each.sink.transactions) for each in tables)
        for each in self.deliveries:
            await each.finish()
        if checkpoints and unwritten:
            await self.checkpoint()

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
