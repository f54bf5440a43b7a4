"""Running the nodes that hold a user's Python."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

import anyio

from flowgraph.core.batch import Batch
from flowgraph.core.errors import FlowStateError
from flowgraph.core.operator import Operator, Output
from flowgraph.core.threads import in_thread
from flowgraph.operators.map import Keep, Map, MapBatches
from flowgraph.plan import python
from flowgraph.runtime.driver import Driver
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.sequencer import Sequencer, Step

_ROWS_AT_ONCE = 128
_LEAST_AHEAD = 1024


def build_python(node: python.Python) -> Operator:
    source, code = node.inputs[0], node.code
    times = (source.times[0], node.times[0]) if source.times and node.times else None
    match node:
        case python.Keep():
            return Keep(code, source.schema, None, not source.grows)
        case python.Map():
            return Map(code, source.schema, times, not source.grows)
        case python.Keyed():
            from flowgraph.operators.keyed import Keyed

            time_out = times[1] if times else None
            return Keyed(code, source.schema, source.times[0], node.key, node.at_once, time_out)
        case python.Applied():
            from flowgraph.operators.applied import Applied

            return Applied(code, node.schema, node.grows)
    return MapBatches(code, source.schema, times)


class Uncalled(Operator):
    """Stands in for a user's code in a preview, which must have no effects."""

    def __init__(self, node: python.Python) -> None:
        self._name = node.code.name

    def on_batch(self, port: int, batch: Batch) -> Output:
        raise FlowStateError(
            f"partial() would have to call {self._name} on rows that are not final. Give the step "
            "before it a name with .view(name), and call partial() on that view."
        )


class AsyncDriver(Driver):
    """Starts calls for later rows and steps while earlier ones run, and emits in order.

    A fixed number of workers make the calls. Only so many rows lie between the one that is read
    and the one that is emitted, so a slow call or a slow reader soon holds the input back.
    """

    operator: Map

    def __init__(
        self, *arguments: Any, concurrency: int, own: Callable[..., Coroutine[Any, Any, None]]
    ) -> None:
        """`own` runs a task as one of the flow's."""
        super().__init__(*arguments)
        self._concurrency, self._own = concurrency, own
        self._most_ahead, self._ahead = max(_LEAST_AHEAD, 4 * concurrency), 0
        self._room = asyncio.Event()
        self._calls: asyncio.Queue[tuple[Any, asyncio.Future[Any]]] = asyncio.Queue()
        self._due: asyncio.Queue[tuple[Batch, list[Any]] | tuple[Step, int]] = asyncio.Queue()

    async def run(self, sequencer: Sequencer, pacer: Pacer) -> None:
        self.sequencer, self.pacer = sequencer, pacer
        async with anyio.create_task_group() as tasks:
            for work in (self._emit_in_order, *[self._work] * self._concurrency):
                tasks.start_soon(self._own, self._named, work, name=self.name)
            await super().run(sequencer, pacer)
            await self._due.join()
            tasks.cancel_scope.cancel()

    async def on_batch(self, port: int, batch: Batch) -> None:
        self._meter.rows_in += batch.size
        if self.operator.retracts:
            self.operator.changes.append(batch)
        else:
            await self._start(batch.expanded())

    async def on_step(self, step: Step) -> None:
        if self.stand_in:
            await super().on_step(step)
            return
        self.running.is_saved = False
        if self.operator.changes:
            await self._start(await in_thread(self.operator.net_change))
            self._weigh()
        self._due.put_nowait((step, self.watermarks[0]))

    async def _start(self, batch: Batch) -> None:
        for piece in batch.compact().pieces(_ROWS_AT_ONCE):
            while self._ahead >= self._most_ahead:
                self._room.clear()
                await self._room.wait()
            await self.pacer.take_turn()
            self._ahead += piece.size
            self._due.put_nowait((piece, self.operator.recall(piece, self._call)))

    def _call(self, row: Any) -> "asyncio.Future[Any]":
        result = asyncio.get_running_loop().create_future()
        self._calls.put_nowait((row, result))
        return result

    async def _work(self) -> None:
        while True:
            row, result = await self._calls.get()
            await self.pacer.take_turn()
            rows = self.operator.results.check(await self.operator.function(row))
            if not result.done():
                result.set_result(rows)

    async def _emit_in_order(self) -> None:
        while True:
            match await self._due.get():
                case Step() as step, int(watermark):
                    self.running.watermark = watermark
                    self.outlet.end_step(watermark)
                    self.sequencer.finish(step, False)
                case Batch() as piece, list(calls):
                    await self._send(piece, [await each for each in calls])
            self._due.task_done()

    async def _send(self, piece: Batch, results: Sequence[Any]) -> None:
        for batch in self.operator.output(piece, results).pieces():
            self._meter.rows_out += batch.size
            await self.outlet.send(batch)
        self._ahead -= piece.size
        self._room.set()

    async def _named(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            error.add_note(f"in {self.name}")
            raise
