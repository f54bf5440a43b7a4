"""The tasks that a graph becomes, and the channels between them.

A change to the flow makes a new network, which takes over the operators of the one before.
"""

from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, cast

from flowgraph.core.operator import Failure, Operator
from flowgraph.core.threads import in_thread
from flowgraph.core.time import END
from flowgraph.plan.keyed import heeds_time
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.plan.python import MapAsync
from flowgraph.plan.rowwise import Branch, Project, Scan, Split
from flowgraph.runtime import wiring
from flowgraph.runtime.branches import Lane, SplitDriver, Tap, lay_lanes
from flowgraph.runtime.build import build
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.driver import Driver, Recital, Running
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.history import History
from flowgraph.runtime.intake import Intake
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.outputs import SinkStation, ViewStation
from flowgraph.runtime.python import AsyncDriver
from flowgraph.runtime.reports import Report, failed_rows
from flowgraph.runtime.sequencer import Sequencer
from flowgraph.runtime.sources import Sources
from flowgraph.runtime.spill.wrapper import Wrapper
from flowgraph.runtime.station import Station
from flowgraph.runtime.watch import Watch


class Network:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        history: History,
        sources: Sources,
        sequencer: Sequencer,
        own: Callable[..., Coroutine[Any, Any, None]],
    ) -> None:
        """`own` runs work as one of the flow's own tasks."""
        self.job, self._settings, self._history = job, settings, history
        self._sources, self._sequencer, self._own = sources, sequencer, own
        self.watches: list[Watch] = []
        self.drivers: dict[Node, Driver] = {}
        self.stations: list[Station] = []
        self._budget = settings.budget
        self._budget.forget()
        self._new_views = {view for view in job.views.values() if view.identity is None}
        self._is_opening = True
        given = {each.view for each in job.deliveries if each.is_new and not each.takes_table}
        ends = (job.graph.ends[q] for q, v in job.views.items() if v in self._new_views | given)
        self._telling, self._fed = history.tellers(ends)
        self._repeated: dict[Node, Intake] = {
            node: sources.feeds[node.origin].intake.afresh()
            for node in self._telling & history.known - history.recalled.keys()
            if isinstance(node, Scan)
        }

    async def connect(self, running: Mapping[Node, Running], hurry: Callable[[], None]) -> None:
        """`hurry` asks for a checkpoint."""
        job, graph, sources = self.job, self.job.graph, self._sources
        outlets = await self._add_drivers(running)
        operators = {node: each.operator for node, each in self.drivers.items()}
        await self._settings.cluster.wire(graph, operators, sources.feeds)
        ends = {view: outlets[graph.ends[query]] for query, view in job.views.items()}
        ends[self._settings.rejected] = sources.rejected.outlet = Outlet()
        ends[self._settings.errors] = sources.errors.outlet = Outlet()
        for view, outlet in ends.items():
            self._add(station := ViewStation(view, outlet, self._budget), view in self._new_views)
            if view is self._settings.errors:  # It shows columns that may still lie in a file.
                station.many_rows = 0
        for each in job.deliveries:
            if not each.takes_table:
                self._add(SinkStation(each, ends[each.view], hurry, self._budget), each.is_new)
            each.is_new = False
        for query, view in job.views.items():
            if view in self._new_views:
                view.since = self._history.starts_at(graph.ends[query])
            view.identity = self._settings.identities[graph.ends[query]]
        lay_lanes(self.stations, {each for n, each in self.drivers.items() if heeds_time(n)})
        for start in self._starts:
            start.route = wiring.route([start.outlet], self.stations)
        branches = Counter(o for n in graph.nodes if isinstance(n, Branch) for o in n.origins)
        for origin in graph.origins & sources.pumps.keys():
            sources.feeds[origin].branches = branches[origin]
            sources.feeds[origin].stride = partial(self._stride, origin)
            sources.pumps[origin].ledger.watch(self.drivers, sources.feeds)

    async def first_step(self) -> None:
        """It reaches every task: new ones take in the past, and all learn the watermarks."""
        sequencer, feeds = self._sequencer, self._sources.feeds
        sequencer.openings += 1
        sequencer.issue(wiring.route([each.outlet for each in self._starts], self.stations), 0)
        for node in self._telling:
            if isinstance(node, Scan):
                await self._tell(node, feeds[node.origin])
        for start in self._starts:
            if isinstance(start, Feed) and start.origin.constant:
                start.watermark, start.is_over = END, True
            start.outlet.end_step(start.watermark)
        await sequencer.until(lambda: sequencer.retired == sequencer.issued)
        self._is_opening = False
        self._settings.cluster.opened()
        del self._history, self._repeated  # They hold the state of what has been dropped.

    @property
    def _starts(self) -> list[Feed | Report | Watch]:
        sources = self._sources
        return [*sources.feeds.values(), sources.rejected, sources.errors, *self.watches]

    def _stride(self, origin: Origin) -> int:
        drivers = self.drivers.items() if self._budget.has_spilled else ()
        reached = (driver.operator for node, driver in drivers if origin in node.origins)
        return max((each.stride for each in reached if isinstance(each, Wrapper)), default=0)

    async def _tell(self, scan: Scan, feed: Feed) -> None:
        if recall := self._history.recalled.get(scan):
            for batch in await in_thread(lambda: [each for each in recall() if each.size]):
                await feed.outlet.send(batch)
        elif scan in self._repeated:
            await feed.repeat(self._repeated[scan])

    async def _add_drivers(self, running: Mapping[Node, Running]) -> dict[Node, Outlet]:
        graph, history, sources = self.job.graph, self._history, self._sources
        stand_ins = await in_thread(lambda: {node: self._stand_in(node) for node in running})
        outlets: dict[Node, Outlet] = {}
        lanes: dict[Node, Lane] = {}
        for node in graph.nodes:
            if isinstance(node, Scan):
                outlets[node] = sources.feeds[node.origin].outlet
                continue
            if twin := history.twins.get(node):
                outlets[node], self.drivers[node] = outlets[twin], self.drivers[twin]
                continue
            name = f"{node.kind} {node.detail:.200} (of {', '.join(graph.owners[node][:3])})"
            inputs, report = [outlets[each] for each in node.inputs], partial(self._report, node)
            if (regions := wiring.regions(node)) and regions.source:
                feeds = [sources.feeds[origin] for origin in node.origins]
                watch = Watch(regions.source.geoset, feeds, sources.mailbox, self._sequencer)
                self.watches.append(watch)
                inputs.append(watch.outlet)
            drive: Callable[..., Driver] = Driver
            if running[node].operator.is_remote:
                pass
            elif isinstance(node, MapAsync):
                drive = partial(AsyncDriver, concurrency=node.concurrency, own=self._own)
            elif isinstance(node, Split):
                drive = partial(SplitDriver, branches=len(node.branches))
            elif isinstance(node, Branch):
                drive = Tap
                lanes[node] = cast(SplitDriver, self.drivers[node.inputs[0]]).lanes[node.number]
            elif node.inputs[0] in lanes and isinstance(node, Project) and node.renames_only:
                drive = partial(Tap, columns=[min(each.reads()) for each in node.exprs])
                lanes[node] = lanes[node.inputs[0]]
            driver = self.drivers[node] = drive(name, inputs, running[node], self._budget, report)
            driver.stand_in, outlets[node] = stand_ins[node], driver.outlet
            if isinstance(driver, Tap):
                lanes[node].add(driver, self.drivers[node.inputs[0]])
            else:
                self._add(driver, node in self._fed)
        return outlets

    def _stand_in(self, node: Node) -> Operator | None:
        history = self._history
        if node in self._fed:
            return build(node) if node in history.running else None
        return Recital(history.recalled.get(node, tuple) if node in self._telling else tuple)

    def _add(self, station: Station, lacks_past: bool) -> None:
        self.stations.append(station)
        if lacks_past:
            station.ask_for_past()

    def _report(self, node: Node, failures: Sequence[Failure]) -> None:
        views = self.job.graph.owners[node]
        if self._is_opening:  # The others have had these rows' errors.
            new = {view.name for view in self._new_views}
            views = [name for name in views if name in new]
        self._sources.errors.add(failed_rows(views, node.inputs[0].schema.names, failures))
