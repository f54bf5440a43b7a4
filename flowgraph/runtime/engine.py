"""One run of a flow, as the app can wait for it and act on it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from weakref import WeakSet

import anyio

from flowgraph.core.errors import FlowStateError, SubscriptionError
from flowgraph.core.threads import own_threads
from flowgraph.core.workers import own_workers
from flowgraph.runtime.changes import Changes
from flowgraph.runtime.conductor import Conductor
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.outputs import current_sink
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.sequencer import Sequencer
from flowgraph.runtime.stage import first_of


class Engine:
    def __init__(
        self,
        make_job: Callable[[], Awaitable[Job]],
        settings: Settings,
        sequencer: Sequencer,
        pacer: Pacer,
    ) -> None:
        self.sequencer, self._workers = sequencer, settings.workers
        self.conductor = Conductor(settings, sequencer, pacer, self._own)
        self.changes = Changes(self.conductor, make_job)
        self.sources = sources = self.conductor.sources
        self.mailbox, self.chutes, self.rejected = sources.mailbox, sources.chutes, sources.rejected
        self.done = False
        self.error: BaseException | None = None
        self._tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._scope, self._loop = anyio.CancelScope(), asyncio.get_running_loop()
        sequencer.holds.add(self)

    async def run(self) -> None:
        """Ends when every source and input has, or else with `error` set, or cancelled."""
        try:
            async with own_threads() as self.rejected.pool, own_workers(self._workers):
                with self._scope:
                    await self.conductor.run(self.changes)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # A test's `fail`, for one, raises no Exception.
            self.error = first_of(error)
        finally:
            self.done = True
            for chute in self.chutes.values():
                chute.closed = True
            self.sequencer.changed.notify()

    @property
    def ready(self) -> bool:
        return self.changes.made > 0

    @property
    def is_changing(self) -> bool:
        return self.changes.are_pending

    @property
    def stopping(self) -> bool:
        return self.conductor.stopping or self.conductor.is_ending

    def release(self) -> None:
        """Let the sources flow. Until now, a subscriber could miss nothing."""
        self.sequencer.let_go(self)

    def close_inputs(self, for_good: bool = True) -> None:
        """What earlier runs were sent stays open, for later ones to add to."""
        for chute in self.chutes.values():
            chute.close(for_good and not chute.feed.has_flowed)

    async def changed(self) -> None:
        """Wait until the flow runs as it has been defined. Its own tasks cannot."""
        if self.is_changing and not self.may_await_caller:
            await self.until(lambda: not self.is_changing)

    async def wind_down(self) -> None:
        """Take no more from outside. Inputs close once the sinks have nothing more to send."""
        await self.changed()
        self.conductor.stopping = True
        for pump in self.sources.pumps.values():
            if not pump.feed.ended:
                pump.stop()
        self._stop_links()
        sent = None
        while self.chutes and not (self.is_caller or self.done):
            before, sent = sent, sum(each.feed.stats.read for each in self.chutes.values())
            if sent == before:
                break
            await self._settle()
        self.close_inputs(for_good=False)
        self.conductor.poke()

    def suspend(self) -> None:
        """End with a checkpoint as soon as the steps in flight have."""
        self.conductor.stopping = self.conductor.suspended = True
        self._stop_links()
        self.conductor.poke()

    def refuse_other_loops(self) -> None:
        if not self.done and asyncio._get_running_loop() is not self._loop:
            raise FlowStateError(
                "The flow runs on another event loop. From another thread, call it with "
                "asyncio.run_coroutine_threadsafe(call, the_loop_of_the_flow)."
            )

    def cancel(self) -> None:
        self._scope.cancel()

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
        """Wait until what was sent is processed and, where there are checkpoints, in one."""
        await self._settle()
        if checkpoints := self.conductor.checkpoints:
            wanted = checkpoints.begun + checkpoints.is_behind
            if checkpoints.is_behind:
                self.conductor.ask_for_checkpoint()
            await self.until(lambda: checkpoints.stats.count >= wanted)

    async def _settle(self) -> None:
        """Wait for what was sent and for the sources that end, and then for their errors."""
        asked = self.changes.asked
        await self.until(lambda: self.changes.tidied >= asked)
        mailbox, sequencer, posted = self.mailbox, self.sequencer, self.mailbox.posted
        ending = [each for each in self.sources.pumps.values() if each.ends_soon or self.stopping]
        await self.until(
            lambda: (
                mailbox.delivered >= posted
                and not sequencer.postponed
                and all(each.has_given_all for each in ending)
            )
        )
        for _ in range(2):
            if sequencer.retired < (issued := sequencer.issued):
                await self.until(partial(sequencer.has_retired, issued))

    def _stop_links(self) -> None:
        network = self.conductor.network
        for each in network.job.deliveries if network else ():
            if each.sink.link:
                each.sink.link.stop()

    async def _own(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        if task := asyncio.current_task():
            self._tasks.add(task)
        try:
            await work(*arguments)
        except asyncio.CancelledError as error:
            if anyio.current_effective_deadline() > -float("inf"):  # Else others would wait on.
                raise FlowStateError("A sink, a source or a function was cancelled.") from error
            raise
