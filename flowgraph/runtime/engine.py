"""One run of a graph: its tasks, from the first step to the last."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink
from flowgraph.core.errors import FlowStateError, SubscriptionError
from flowgraph.core.operator import Failure, Operator
from flowgraph.core.threads import abandonable, in_thread, own_threads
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
from flowgraph.runtime.ledger import Ledger, open_sources
from flowgraph.runtime.mailbox import Chute, Mailbox
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.outputs import (
    Published,
    SinkStation,
    ViewStation,
    current_sink,
    write_final_table,
)
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import CLOSING_SECONDS, Pump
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


class Engine:
    def __init__(self, job: Job, sequencer: Sequencer, pacer: Pacer) -> None:
        self._job, self.sequencer = job, sequencer
        self.mailbox, self.pacer = Mailbox(sequencer), pacer
        self.rejected, self._errors = Rejections(sequencer), Report(sequencer)
        self.chutes: dict[Origin, Chute] = {}
        self.drivers: dict[Node, Driver] = {}
        self.ready = self.stopping = self.done = False
        self.error: BaseException | None = None
        self._feeds: dict[Origin, Feed] = {}
        self._pumps: list[Pump] = []
        self._stations: list[Station] = []
        self._watches: list[Watch] = []
        self._tasks: set[asyncio.Task[Any] | None] = set()
        self._released = False
        self._scope, self._loop = anyio.CancelScope(), asyncio.get_running_loop()

    async def run(self) -> None:
        """Ends when every source and input has, or else with `error` set, or cancelled."""
        try:
            async with own_threads() as self.rejected.pool:
                with self._scope:
                    self._assemble(*await in_thread(self._prepare))
                    ledgers = [pump.ledger for pump in self._pumps]
                    async with open_sources(ledgers), self._open_sinks():
                        await self._flow()
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # A test's `fail`, for one, raises no Exception.
            self.error = _first(error)
        finally:
            self.done = True
            for watch in self._watches:
                watch.stop()
            for chute in self.chutes.values():
                chute.closed = True
            self.sequencer.changed.notify()

    def release(self) -> None:
        """Let the sources flow. Until now, a subscriber could miss nothing."""
        self._released = True
        self.sequencer.changed.notify()

    def close_inputs(self) -> None:
        for chute in self.chutes.values():
            chute.close()

    async def wind_down(self) -> None:
        """Take no more from outside. Inputs close once the sinks have nothing more to send."""
        self.stopping = True
        for pump in self._pumps:
            pump.stop()
        for link in filter(None, (sink.link for _, sink in self._job.sinks)):
            link.stop()
        sent = None
        while self.chutes and not (self.is_caller or self.done):
            before, sent = sent, sum(each.feed.stats.read for each in self.chutes.values())
            if sent == before:
                break
            await self.sync()
        self.close_inputs()

    def refuse_other_loops(self) -> None:
        if not self.done and asyncio.get_running_loop() is not self._loop:
            raise FlowStateError(
                "The flow runs on another event loop. From another thread, call it with "
                "asyncio.run_coroutine_threadsafe(call, the_loop_of_the_flow)."
            )

    def cancel(self) -> None:
        self._scope.cancel()

    @property
    def origins(self) -> list[Origin]:
        return list(self._feeds)

    @property
    def cancelled(self) -> bool:
        return self._scope.cancel_called

    @property
    def is_caller(self) -> bool:
        """Whether the running task is one of the graph's, such as a sink's."""
        return asyncio.current_task() in self._tasks

    @property
    def may_await_caller(self) -> bool:
        """Whether the running task is one of the graph's, or was made by a sink that is at work."""
        sink = current_sink.get()
        return self.is_caller or bool(sink and sink.writing and sink.sequencer is self.sequencer)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait, on behalf of the app, for a condition or for the end of the run."""
        sequencer, task = self.sequencer, asyncio.current_task()
        self.refuse_other_loops()
        if self.is_caller:
            raise FlowStateError(
                "A sink or a function of the flow cannot wait for the flow, which waits for it. "
                "Do this in a task of its own."
            )
        sequencer.waiting[task] = None
        try:
            while not (self.done or condition()):
                await sequencer.changed.wait()
                if problem := sequencer.waiting[task]:
                    raise SubscriptionError(problem)
        finally:
            del sequencer.waiting[task]

    async def sync(self) -> None:
        """Wait for what was sent and for the sources that end, and then for their errors."""
        mailbox, sequencer, posted = self.mailbox, self.sequencer, self.mailbox.posted
        ending = [each for each in self._pumps if each.ends_soon or self.stopping]
        await self.until(
            lambda: (
                mailbox.delivered >= posted
                and all(each.feed.ended or (each.paused and each.feed.far_ahead) for each in ending)
            )
        )
        for _ in range(2):
            if sequencer.retired < (issued := sequencer.issued):
                await self.until(partial(sequencer.has_retired, issued))

    def _prepare(self) -> tuple[list[Intake], dict[Node, Operator]]:
        graph, wall = self._job.graph, self._job.wall
        intakes = [
            Intake(node.origin, node.origin in graph.ordered, wiring.tracked(graph, node), wall)
            for node in graph.nodes
            if isinstance(node, Scan)
        ]
        load_kernels(graph)
        return intakes, {node: build(node) for node in graph.nodes if node.inputs}

    def _assemble(self, intakes: Sequence[Intake], operators: Mapping[Node, Operator]) -> None:
        job, graph, budget = self._job, self._job.graph, Budget(self._job.memory)
        for intake in intakes:
            origin = intake.origin
            feed = Feed(intake, self.sequencer, job.stats.get(origin) or SourceStats())
            self._feeds[origin] = feed
            if origin in job.inputs:
                self.chutes[origin] = Chute(feed, self.mailbox, job.inputs[origin])
            elif origin.source:
                retention = Retention(graph, origin)
                ledger = Ledger(feed, origin.source, retention, self.sequencer, self._errors)
                kind = ReplayPump if origin.replay else Pump
                self._pumps.append(kind(feed, ledger, self.sequencer, self.rejected, job.wall))
        outlets: dict[Node, Outlet] = {}
        for node in graph.nodes:
            if isinstance(node, Scan):
                outlets[node] = self._feeds[node.origin].outlet
                continue
            name = f"{node.kind} {node.detail:.200} (of {', '.join(graph.owners[node][:3])})"
            inputs, report = [outlets[each] for each in node.inputs], partial(self._report, node)
            if (regions := wiring.regions(node)) and regions.source:
                feeds = [self._feeds[origin] for origin in node.origins]
                self._watches.append(
                    Watch(regions.source.geoset, feeds, self.mailbox, self.sequencer)
                )
                inputs.append(self._watches[-1].outlet)
            drive: Callable[..., Driver] = Driver
            if isinstance(node, MapAsync):
                drive = partial(AsyncDriver, concurrency=node.concurrency, own=self._own)
            self.drivers[node] = drive(name, inputs, operators[node], budget, report)
            outlets[node] = self.drivers[node].outlet
        ends = {view: outlets[graph.ends[query]] for query, view in job.views.items()}
        ends |= {job.rejected: self.rejected.outlet, job.errors: self._errors.outlet}
        self._stations = [
            *self.drivers.values(),
            *(ViewStation(view, outlet, budget) for view, outlet in ends.items()),
            *(SinkStation(v, ends[v], sink) for v, sink in job.sinks if not _takes_table(v, sink)),
        ]
        starts: list[Feed | Report] = [*self._feeds.values(), self.rejected, self._errors]
        for start in (*starts, *self._watches):
            start.route = wiring.route([start.outlet], self._stations)
        for pump in self._pumps:
            unread = {v for q, v in job.views.items() if pump.feed.origin not in q.node.origins}
            sinks = [sink for view, sink in job.sinks if view not in unread]
            pump.ledger.watch(self.drivers, self._feeds, sinks)
        for origin, fences in wiring.fenced(graph):
            self._feeds[origin].intake.checks.append(fences.bad_rows)
        for one, other in wiring.partners(graph):
            self._feeds[one].partners.append(self._feeds[other])
        for table, stream in wiring.look_ups(graph):
            for a in filter(None, map(self.chutes.get, table.origins)):
                for b in filter(None, map(self.chutes.get, stream.origins - table.origins)):
                    a.rivals.append(b)
                    b.rivals.append(a)

    def _report(self, node: Node, failures: Sequence[Failure]) -> None:
        views = self._job.graph.owners[node]
        self._errors.add(failed_rows(views, node.inputs[0].schema.names, failures))

    @contextlib.asynccontextmanager
    async def _open_sinks(self) -> AsyncIterator[None]:
        opened: list[Sink] = []
        read = {view: query.node.origins for query, view in self._job.views.items()}
        try:
            for view, sink in self._job.sinks:
                resumes = any(each.resumes for each in read.get(view, self._feeds))
                sink.expect(grows=not isinstance(view.content, Table), resumes=resumes)
                await sink.open(view.schema)
                opened.append(sink)
            yield
            while opened:
                await opened.pop(0).close(complete=True)
        finally:
            with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                for sink in opened:
                    with contextlib.suppress(Exception):  # The first error is the one to raise.
                        await sink.close(complete=False)

    async def _flow(self) -> None:
        sequencer, feeds = self.sequencer, self._feeds.values()
        async with anyio.create_task_group() as tasks:
            for station in self._stations:
                tasks.start_soon(self._own, station.run, sequencer, self.pacer, name=station.name)
            await self._first_step()
            for watch in self._watches:
                watch.start()
            self.ready = True
            sequencer.changed.notify()
            await sequencer.until(lambda: self._released)
            looked_up = (table for table, _ in wiring.look_ups(self._job.graph) if _loads(table))
            tables = {self._feeds[origin] for table in looked_up for origin in table.origins}
            for pump in self._pumps:
                if pump.feed in tables:
                    pump.feed.partners.clear()
                    tasks.start_soon(self._pump, pump)
            await sequencer.until(lambda: all(each.loaded for each in tables))
            for pump in self._pumps:
                if pump.feed not in tables:
                    tasks.start_soon(self._pump, pump)
            async with anyio.create_task_group() as ticking:
                for chute in self.chutes.values():
                    ticking.start_soon(chute.tick, self._job.wall, lambda: self.mailbox.full)
                await self.mailbox.run(len(self.chutes))
                ticking.cancel_scope.cancel()
            for feed in feeds:
                await feed.finished.wait()
            await sequencer.until(
                lambda: sequencer.retired == sequencer.issued and not self.rejected.pending
            )
            self.rejected.end()
            self._errors.end()
        for view, sink in self._job.sinks:
            if _takes_table(view, sink) and isinstance(view.content, Table):
                await write_final_table(view, view.content, sink)

    async def _first_step(self) -> None:
        """It reaches every task, so that all views show the answer for no rows at one moment."""
        feeds = self._feeds.values()
        watched = [each.outlet for each in self._watches]
        outlets = [*(each.outlet for each in feeds), *watched]
        self.sequencer.issue(wiring.route(outlets, self._stations), 0)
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

    async def _pump(self, pump: Pump) -> None:
        try:
            await abandonable(self._own, pump.run, self.pacer)
        except Exception as error:
            _first(error).add_note(f"in source {pump.feed.origin.name}")
            raise

    async def _own(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        self._tasks.add(asyncio.current_task())
        try:
            await work(*arguments)
        except asyncio.CancelledError as error:
            if anyio.current_effective_deadline() > -float("inf"):  # Else others would wait on.
                raise FlowStateError("A sink, a source or a function was cancelled.") from error
            raise


def _loads(table: Node) -> bool:
    return all(each.finite or (each.source and each.source.loads_first) for each in table.origins)


def _takes_table(view: Published, sink: Sink) -> bool:
    return isinstance(view.content, Table) and not sink.takes_changes


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and "TaskGroup" in error.message:
        error = error.exceptions[0]
    return error
