"""A flow's sources and inputs. They go on from one network to the next."""

from collections.abc import Container, Iterable

import anyio

from flowgraph.core.saved import Saved
from flowgraph.core.threads import abandonable, in_thread
from flowgraph.plan.graph import Graph
from flowgraph.plan.origin import Origin
from flowgraph.plan.rowwise import Scan
from flowgraph.runtime import wiring
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.ledger import Ledger
from flowgraph.runtime.mailbox import Chute, Mailbox
from flowgraph.runtime.pump import Pump
from flowgraph.runtime.replay import ReplayPump
from flowgraph.runtime.reports import Rejections, Report
from flowgraph.runtime.sequencer import Route, Sequencer


def part_name(origin: Origin) -> str:
    return f"source/{origin.name.casefold()}"


class Sources:
    def __init__(self, settings: Settings, sequencer: Sequencer) -> None:
        self._settings, self._sequencer = settings, sequencer
        self.mailbox = Mailbox(sequencer)
        self.rejected, self.errors = Rejections(sequencer), Report(sequencer)
        self.feeds: dict[Origin, Feed] = {}
        self.pumps: dict[Origin, Pump] = {}
        self.chutes: dict[Origin, Chute] = {}
        self.seasoned: dict[Origin, Feed] = {}
        """The feeds that state may have been made from: in this run, or in an earlier one."""
        self._unclosed: list[Ledger] = []

    async def add(self, job: Job, stored: dict[str, Saved]) -> list[Pump]:
        """Make the feeds that a job lacks, as a checkpoint has them. Returns the pumps to open."""
        settings, sequencer, added = self._settings, self._sequencer, []
        for origin in [each for each in job.graph.origins if each not in self.feeds]:
            feed = Feed(await in_thread(Intake, origin, settings.wall), sequencer)
            wiring.serve(feed.intake, job.graph)
            reader: Feed | Pump = feed
            if origin.source:
                checkpointed = settings.checkpoint is not None
                ledger = Ledger(feed, origin.source, sequencer, self.errors, checkpointed)
                kind = settings.cluster.pump(origin) or (ReplayPump if origin.replay else Pump)
                reader = kind(feed, ledger, sequencer, self.rejected, settings.wall)
                self.pumps[origin], reader.disk = reader, settings.budget.disk
                added.append(reader)
            if not origin.constant and (saved := stored.pop(part_name(origin), None)):
                await in_thread(reader.restore, saved)
                self.seasoned[origin] = feed
            self.feeds[origin] = feed
        # One that has ended is opened only so that it can refuse data that has changed.
        return [each for each in added if not (each.feed.ended and each.ledger.acknowledges)]

    async def open(self, job: Job, pumps: Iterable[Pump]) -> None:
        async with anyio.create_task_group() as opening:
            for pump in pumps:
                self._agree(job, pump)
                self._unclosed.append(pump.ledger)
                opening.start_soon(abandonable, pump.ledger.source.open, pump.ledger.terms)

    def serve(self, job: Job) -> list[Pump]:
        """Get ready for the job's network. Returns the pumps of sources that have been dropped."""
        graph, kept = job.graph, {*job.declared, *job.graph.origins}
        for feed in self.feeds.values():
            feed.outlet, feed.route, feed.partners = Outlet(), Route([]), []
        dropped = [pump for origin, pump in self.pumps.items() if origin not in kept]
        for origin in self.feeds.keys() - kept:
            if chute := self.chutes.get(origin):
                chute.closed = True
            for each in (self.feeds, self.pumps, self.chutes, self.seasoned):
                each.pop(origin, None)
        for scan in (each for each in graph.nodes if isinstance(each, Scan)):
            self.feeds[scan.origin].schema = scan.schema
        for origin, feed in self.feeds.items():
            wiring.serve(feed.intake, graph)
            feed.stays_open = self._settings.checkpoint is not None and self._can_wait(
                graph, origin
            )
            if origin in job.inputs and origin not in self.chutes:
                self.chutes[origin] = Chute(feed, self.mailbox, job.inputs[origin])
        for pump in self.pumps.values():
            self._agree(job, pump)
        self._relate(graph)
        self.seasoned = {origin: feed for origin, feed in self.feeds.items() if not origin.constant}
        return dropped

    def save(self) -> dict[str, Saved]:
        readers = {origin: self.pumps.get(origin, feed) for origin, feed in self.seasoned.items()}
        parts = {part_name(origin): each.save() for origin, each in readers.items()}
        return parts | {"sent": self.mailbox.save(), "unreported": [*self.rejected.unreported]}

    def resend(self, parcels: Saved, restored: Container[Origin]) -> None:
        """Post the rows that an earlier run had taken, but not processed."""
        chutes = {each.name: each for origin, each in self.chutes.items() if origin in restored}
        for parcel in parcels:
            if chute := chutes.get(parcel["input"]):
                chute.restore(parcel)

    async def close(self, ledgers: Iterable[Ledger] | None = None) -> None:
        """These, or else all."""
        chosen = [each for each in self._unclosed if ledgers is None or each in ledgers]
        self._unclosed = [each for each in self._unclosed if each not in chosen]
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as closing:
                for each in chosen:
                    closing.start_soon(each.close)

    def _agree(self, job: Job, pump: Pump) -> None:
        unread = {v for q, v in job.views.items() if pump.feed.origin not in q.node.origins}
        reached = [each.sink for each in job.deliveries if each.view not in unread]
        pump.ledger.agree(job.graph, reached)

    def _can_wait(self, graph: Graph, origin: Origin) -> bool:
        """Whether a later run may read on, and the queries give results without the end."""
        is_broker = origin in self.pumps and self.pumps[origin].ledger.acknowledges
        return not origin.finite or (is_broker and not wiring.needs_end(graph, origin))

    def _relate(self, graph: Graph) -> None:
        looked_up = [table for table, _ in wiring.look_ups(graph) if wiring.loads(table)]
        tables = [self.feeds[origin] for table in looked_up for origin in table.origins]
        for origin, feed in self.feeds.items():
            # A join holds its rows back for a finite table, so a stream that flows need not pause.
            awaited = [each for each in tables if not (feed.is_flowing and each.origin.finite)]
            feed.awaited, feed.is_flowing = [] if feed in tables else awaited, True
            if chute := self.chutes.get(origin):
                chute.rivals = []
        for one, other in wiring.partners(graph):
            if self.feeds[one] not in tables:
                self.feeds[one].partners.append(self.feeds[other])
        for table, stream in wiring.look_ups(graph):
            for a in filter(None, map(self.chutes.get, table.origins)):
                for b in filter(None, map(self.chutes.get, stream.origins - table.origins)):
                    a.rivals.append(b)
                    b.rivals.append(a)
