"""The tasks that a graph becomes, and the channels between them."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink
from flowgraph.core.operator import Failure, Operator
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING, END
from flowgraph.plan.graph import Graph, Query
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.plan.python import MapAsync
from flowgraph.plan.retention import Retention
from flowgraph.plan.rowwise import Scan
from flowgraph.runtime import wiring
from flowgraph.runtime.build import build, load_kernels
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.content import Table
from flowgraph.runtime.driver import Driver
from flowgraph.runtime.feed import Feed, SourceStats
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.ledger import Ledger
from flowgraph.runtime.mailbox import Chute, Mailbox
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.outputs import (
    Published,
    SinkStation,
    ViewStation,
)
from flowgraph.runtime.pump import Pump
from flowgraph.runtime.python import AsyncDriver
from flowgraph.runtime.replay import ReplayPump
from flowgraph.runtime.reports import Rejections, Report, failed_rows
from flowgraph.runtime.sequencer import Sequencer
from flowgraph.runtime.station import Station
from flowgraph.runtime.watch import Watch


@dataclass(frozen=True)
class Job:
    """All that a run is made from."""

    graph: Graph
    views: Mapping[Query, Published]
    rejected: Published
    errors: Published
    sinks: Sequence[tuple[Published, Sink]]
    inputs: Mapping[Origin, Callable[[list[Any]], Batch]]
    """For each input, how its checked rows become a batch."""
    stats: Mapping[Origin, SourceStats]
    memory: int | None
    wall: Wall


class Network:
    def __init__(
        self, job: Job, sequencer: Sequencer, own: Callable[..., Coroutine[Any, Any, None]]
    ) -> None:
        """`own` runs work as one of the flow's own tasks."""
        self._job, self.sequencer, self._own = job, sequencer, own
        self.mailbox = Mailbox(sequencer)
        self.rejected, self.errors = Rejections(sequencer), Report(sequencer)
        self.feeds: dict[Origin, Feed] = {}
        self.chutes: dict[Origin, Chute] = {}
        self.pumps: list[Pump] = []
        self.watches: list[Watch] = []
        self.drivers: dict[Node, Driver] = {}
        self.stations: list[Station] = []

    async def build(self) -> None:
        intakes, operators = await in_thread(self._prepare)
        self._add_feeds(intakes)
        self._add_stations(operators)
        self._connect()

    def _prepare(self) -> tuple[list[Intake], dict[Node, Operator]]:
        graph, wall = self._job.graph, self._job.wall
        intakes = [
            Intake(node.origin, node.origin in graph.ordered, wiring.tracked(graph, node), wall)
            for node in graph.nodes
            if isinstance(node, Scan)
        ]
        load_kernels(graph)
        return intakes, {node: build(node) for node in graph.nodes if node.inputs}

    def _add_feeds(self, intakes: Sequence[Intake]) -> None:
        job, graph = self._job, self._job.graph
        for intake in intakes:
            origin = intake.origin
            feed = Feed(intake, self.sequencer, job.stats.get(origin) or SourceStats())
            self.feeds[origin] = feed
            if origin in job.inputs:
                self.chutes[origin] = Chute(feed, self.mailbox, job.inputs[origin])
            elif origin.source:
                retention = Retention(graph, origin)
                ledger = Ledger(feed, origin.source, retention, self.sequencer, self.errors)
                kind = ReplayPump if origin.replay else Pump
                self.pumps.append(kind(feed, ledger, self.sequencer, self.rejected, job.wall))

    def _add_stations(self, operators: Mapping[Node, Operator]) -> None:
        job, graph, budget = self._job, self._job.graph, Budget(self._job.memory)
        outlets: dict[Node, Outlet] = {}
        for node in graph.nodes:
            if isinstance(node, Scan):
                outlets[node] = self.feeds[node.origin].outlet
                continue
            name = f"{node.kind} {node.detail:.200} (of {', '.join(graph.owners[node][:3])})"
            inputs, report = [outlets[each] for each in node.inputs], partial(self._report, node)
            if (regions := wiring.regions(node)) and regions.source:
                feeds = [self.feeds[origin] for origin in node.origins]
                self.watches.append(
                    Watch(regions.source.geoset, feeds, self.mailbox, self.sequencer)
                )
                inputs.append(self.watches[-1].outlet)
            drive: Callable[..., Driver] = Driver
            if isinstance(node, MapAsync):
                drive = partial(AsyncDriver, concurrency=node.concurrency, own=self._own)
            self.drivers[node] = drive(name, inputs, operators[node], budget, report)
            outlets[node] = self.drivers[node].outlet
        ends = {view: outlets[graph.ends[query]] for query, view in job.views.items()}
        ends |= {job.rejected: self.rejected.outlet, job.errors: self.errors.outlet}
        self.stations = [
            *self.drivers.values(),
            *(ViewStation(view, outlet, budget) for view, outlet in ends.items()),
            *(SinkStation(v, ends[v], sink) for v, sink in job.sinks if not takes_table(v, sink)),
        ]

    def _connect(self) -> None:
        job, graph = self._job, self._job.graph
        starts: list[Feed | Report] = [*self.feeds.values(), self.rejected, self.errors]
        for start in (*starts, *self.watches):
            start.route = wiring.route([start.outlet], self.stations)
        for pump in self.pumps:
            unread = {v for q, v in job.views.items() if pump.feed.origin not in q.node.origins}
            sinks = [sink for view, sink in job.sinks if view not in unread]
            pump.ledger.watch(self.drivers, self.feeds, sinks)
        for origin, fences in wiring.fenced(graph):
            self.feeds[origin].intake.checks.append(fences.bad_rows)
        for one, other in wiring.partners(graph):
            self.feeds[one].partners.append(self.feeds[other])
        for table, stream in wiring.look_ups(graph):
            for a in filter(None, map(self.chutes.get, table.origins)):
                for b in filter(None, map(self.chutes.get, stream.origins - table.origins)):
                    a.rivals.append(b)
                    b.rivals.append(a)

    def _report(self, node: Node, failures: Sequence[Failure]) -> None:
        views = self._job.graph.owners[node]
        self.errors.add(failed_rows(views, node.inputs[0].schema.names, failures))

    async def first_step(self) -> None:
        """It reaches every task, so that all views show the answer for no rows at one moment."""
        feeds = self.feeds.values()
        watched = [each.outlet for each in self.watches]
        outlets = [*(each.outlet for each in feeds), *watched]
        self.sequencer.issue(wiring.route(outlets, self.stations), 0)
        for outlet in watched:
            outlet.end_step(END)
        for feed in feeds:
            if (rows := feed.origin.constant) is not None:
                if rows.size:
                    await feed.outlet.send(rows)
                feed.watermark = END
                feed.finished.set()
            feed.outlet.end_step(END if feed.ended else BEGINNING)
        await self.sequencer.until(lambda: self.sequencer.published)


def takes_table(view: Published, sink: Sink) -> bool:
    return isinstance(view.content, Table) and not sink.takes_changes
