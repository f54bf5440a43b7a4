"""One run of a graph: its tasks, from the first step to the last."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import anyio

from flowgraph.core.connector import Sink
from flowgraph.core.errors import FlowStateError, SubscriptionError
from flowgraph.core.threads import abandonable, own_threads
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.runtime import wiring
from flowgraph.runtime.content import Table
from flowgraph.runtime.ledger import open_sources
from flowgraph.runtime.network import Job, Network, takes_table
from flowgraph.runtime.outputs import (
    current_sink,
    write_final_table,
)
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import CLOSING_SECONDS, Pump
from flowgraph.runtime.sequencer import Sequencer


class Engine:
    def __init__(self, job: Job, sequencer: Sequencer, pacer: Pacer) -> None:
        self._job, self.sequencer, self.pacer = job, sequencer, pacer
        self._network = network = Network(job, sequencer, self._own)
        self.mailbox, self.chutes = network.mailbox, network.chutes
        self.rejected, self.drivers = network.rejected, network.drivers
        self.ready = self.stopping = self.done = False
        self.error: BaseException | None = None
        self._tasks: set[asyncio.Task[Any] | None] = set()
        self._released = False
        self._scope, self._loop = anyio.CancelScope(), asyncio.get_running_loop()

    async def run(self) -> None:
        """Ends when every source and input has, or else with `error` set, or cancelled."""
        try:
            async with own_threads() as self.rejected.pool:
                with self._scope:
                    await self._network.build()
                    ledgers = [pump.ledger for pump in self._network.pumps]
                    async with open_sources(ledgers), self._open_sinks():
                        await self._flow()
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # A test's `fail`, for one, raises no Exception.
            self.error = _first(error)
        finally:
            self.done = True
            for watch in self._network.watches:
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
        for pump in self._network.pumps:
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
        return list(self._network.feeds)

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
        ending = [each for each in self._network.pumps if each.ends_soon or self.stopping]
        await self.until(
            lambda: (
                mailbox.delivered >= posted
                and all(each.feed.ended or (each.paused and each.feed.far_ahead) for each in ending)
            )
        )
        for _ in range(2):
            if sequencer.retired < (issued := sequencer.issued):
                await self.until(partial(sequencer.has_retired, issued))

    @contextlib.asynccontextmanager
    async def _open_sinks(self) -> AsyncIterator[None]:
        opened: list[Sink] = []
        read = {view: query.node.origins for query, view in self._job.views.items()}
        try:
            for view, sink in self._job.sinks:
                resumes = any(each.resumes for each in read.get(view, self._network.feeds))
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
        sequencer, feeds = self.sequencer, self._network.feeds.values()
        async with anyio.create_task_group() as tasks:
            for station in self._network.stations:
                tasks.start_soon(self._own, station.run, sequencer, self.pacer, name=station.name)
            await self._network.first_step()
            for watch in self._network.watches:
                watch.start()
            self.ready = True
            sequencer.changed.notify()
            await sequencer.until(lambda: self._released)
            looked_up = (table for table, _ in wiring.look_ups(self._job.graph) if _loads(table))
            tables = {
                self._network.feeds[origin] for table in looked_up for origin in table.origins
            }
            for pump in self._network.pumps:
                if pump.feed in tables:
                    pump.feed.partners.clear()
                    tasks.start_soon(self._pump, pump)
            await sequencer.until(lambda: all(each.loaded for each in tables))
            for pump in self._network.pumps:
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
            self._network.errors.end()
        for view, sink in self._job.sinks:
            if takes_table(view, sink) and isinstance(view.content, Table):
                await write_final_table(view, view.content, sink)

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


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and "TaskGroup" in error.message:
        error = error.exceptions[0]
    return error
