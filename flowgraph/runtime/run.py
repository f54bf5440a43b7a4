"""A flow's one run as the app sees it: starting, ending and failing."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import anyio

from flowgraph.core.batch import Batch
from flowgraph.core.errors import FlowStateError
from flowgraph.core.operator import Operator
from flowgraph.plan.node import Node
from flowgraph.plan.python import Python
from flowgraph.runtime.content import Log, Table
from flowgraph.runtime.engine import Engine
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.network import Network
from flowgraph.runtime.offline import run_to_end
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.published import Published
from flowgraph.runtime.python import Uncalled
from flowgraph.runtime.sequencer import Sequencer

_log = logging.getLogger("flowgraph")
_CANCELLED = "The flow was cancelled, so what it had been sent may not have been processed."
_running: set[asyncio.Task[None]] = set()
"""The loop holds tasks only weakly, and a flow must go on even if the app drops it."""


class Definition(NamedTuple):
    """How a run asks a flow for what it is at the time."""

    settings: Callable[[], Settings]
    job: Callable[[], Awaitable[Job]]
    views: Callable[[], Iterable[Published]]


class Run:
    def __init__(self) -> None:
        self.sequencer, self.pacer = Sequencer(), Pacer()
        self.engine: Engine | None = None
        self._task: asyncio.Task[None] | None = None
        self._host: asyncio.Task[object] | None = None
        """The task in the body of `async with`, which a failure interrupts."""
        self._interrupted: asyncio.Task[object] | None = None
        self._told = self._attended = False

    @property
    def is_over(self) -> bool:
        return self.engine is not None and self.engine.done

    def running(self, action: str) -> Engine:
        if self.engine is None or not (self.engine.ready or self.engine.may_await_caller):
            self._raise_error()
            raise FlowStateError(
                f"Cannot {action}: the flow has not started. Use `async with flow:`, or first "
                "`await flow.start()`."
            )
        if self.engine.done:
            self._raise_error()
            raise FlowStateError(f"Cannot {action}: the flow has ended.")
        return self.engine

    async def started(self) -> None:
        """Allow for a task that has been made to run the flow, but has not come that far."""
        if self.engine is None:
            await asyncio.sleep(0)
        if (engine := self.engine) and not (engine.ready or engine.may_await_caller):
            await engine.until(lambda: engine.ready)

    def to_change(self) -> Engine | None:
        """The engine that is to be told of a change, if it has been started."""
        if (engine := self.engine) and (engine.done or engine.stopping):
            self._raise_error()
            raise FlowStateError(
                "The flow has ended, or is ending, so it cannot be changed. Make a new one; or, "
                "to ask its views a question, use flow.query."
            )
        if engine:
            engine.refuse_other_loops()
        return engine

    def raise_news(self) -> None:
        """Raise the error that ended the run, unless the app has had it."""
        if not self._told:
            self._raise_error()

    async def start(self, flow: Definition, attended: bool) -> None:
        """`attended` says that the caller will wait for the end, and so hear of any error."""
        if self.engine is not None:
            raise FlowStateError("A flow runs once, and this one has been started. Make a new one.")
        settings, self._attended = flow.settings(), True
        engine = self.engine = Engine(flow.job, settings, self.sequencer, self.pacer)
        self._task = asyncio.create_task(self._run(engine, flow), name="flowgraph")
        _running.add(self._task)
        self._task.add_done_callback(_running.discard)
        try:
            await engine.until(lambda: engine.ready)
        except BaseException:
            await self.abort()
            raise
        if not engine.ready:
            await self.wait()
        self._attended = attended
        engine.release()

    async def enter(self, flow: Definition) -> None:
        await self.start(flow, attended=True)
        self._host = asyncio.current_task()

    async def exit(self, error: BaseException | None) -> None:
        self._host = None
        task = self._interrupted
        only_by_us = task is asyncio.current_task() and task is not None and not task.uncancel()
        if error is None or (only_by_us and isinstance(error, asyncio.CancelledError)):
            await self.stop()
        else:
            await self.abort()

    async def wait(self) -> None:
        await self.started()
        if self.engine is None or self._task is None:
            self.running("wait")
            return
        self.engine.conductor.awaited = True
        self.engine.conductor.poke()
        await self.engine.until(lambda: False)
        if not self._task.done():  # If it is, its loop may be closed.
            await asyncio.wait([self._task])
        self._raise_error()
        if self.engine.cancelled or self._task.cancelled():
            raise FlowStateError(_CANCELLED)

    async def finish(self, stop: bool = False) -> None:
        """Wait for the end, and take the run down if the wait is cut short."""
        try:
            if stop and self.engine:
                await self.engine.wind_down()
            await self.wait()
        except BaseException:
            await self.abort()
            raise

    async def stop(self) -> None:
        await self.started()
        if (engine := self.engine) is None:
            return
        engine.refuse_other_loops()
        if engine.is_caller:  # The flow waits for this task, so it can only ask.
            await engine.wind_down()
        elif engine.done and engine.cancelled:
            self._raise_error()
        else:
            self._attended = True
            await self.finish(stop=True)

    async def suspend(self) -> None:
        await self.started()
        if (engine := self.engine) and not engine.done:
            if not engine.conductor.checkpoints:
                raise FlowStateError(
                    "suspend needs a checkpoint. Use Flow(checkpoint=DIR), or stop."
                )
            engine.refuse_other_loops()
            engine.suspend()
        if engine and not engine.is_caller:
            self._attended = True
            await self.finish()

    async def abort(self) -> None:
        if self.engine and self._task and not self._task.done():
            self.engine.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])

    def preview(self, view: Published) -> list[Batch]:
        """What a copy of the view's operators emits when it is told that all inputs have ended."""
        self.raise_news()
        engine, content = self.engine, view.content
        emitted: list[Batch] = []
        if engine and not engine.done and (network := engine.conductor.network):
            job = network.job
            ends = (job.graph.ends[query] for query, each in job.views.items() if each is view)
            for end in ends:
                emitted += run_to_end(end, lambda node: _copy_of(network, node), False)[0]
        if isinstance(content, Log):
            return [view.visible(each).expanded().weighted(None) for each in emitted]
        table: Table = copy.copy(content)
        table.parts = [*content.parts, *emitted]
        return [view.visible(table.read())]

    async def _run(self, engine: Engine, flow: Definition) -> None:
        ending: BaseException | None = FlowStateError(_CANCELLED)
        try:
            await engine.run()
            ending = engine.error or (ending if engine.cancelled else None)
        finally:
            for view in flow.views():
                view.end(ending)
        if engine.error and self._host and not self._host.done():
            self._interrupted = self._host
            self._host.cancel()
        elif engine.error and (self._host or not self._attended):
            _log.error("The flow has failed.", exc_info=engine.error)

    def _raise_error(self) -> None:
        if self.engine and self.engine.error:
            self._told = True
            raise self.engine.error


def _copy_of(network: Network, node: Node) -> Operator:
    if isinstance(node, Python):
        return Uncalled(node)
    if network.drivers[node].operator.is_remote:
        raise FlowStateError("preview needs operators that are on Ray. Read the view itself.")
    with network.drivers[node].lock:
        return copy.deepcopy(network.drivers[node].operator)
