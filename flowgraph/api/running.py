"""Starting a flow, waiting for it, and ending it."""

import asyncio
from types import TracebackType
from typing import TYPE_CHECKING, Self, cast

from flowgraph.core.errors import FlowStateError
from flowgraph.live import notebook_cells
from flowgraph.runtime.run import Definition, Run

if TYPE_CHECKING:
    from flowgraph.api.flow import Flow


class Runnable:
    _run: Run

    @property
    def _definition(self) -> Definition:
        raise NotImplementedError

    async def start(self) -> None:
        """Run in the background, on the caller's loop, until `stop`. In a notebook it replaces
        the flow that the cell started before.
        """
        if (cells := notebook_cells()) and not self._run.is_over:
            if self._run.engine:
                return
            await cells.make_way_for(cast("Flow", self))
        await self._run.start(self._definition, attended=False)

    async def sync(self) -> None:
        """Wait until all that was sent, and all of every finite source, has been processed, and
        is in the checkpoint if there is one.
        """
        await self._run.started()
        if not self._run.is_over:
            await self._run.running("sync").sync()
        if self._run.is_over:
            await self._run.wait()

    async def wait(self) -> None:
        """Wait until every source has ended and every input has been closed."""
        await self._run.wait()

    async def stop(self) -> None:
        """Process what was sent, read finite sources to their end, and flush the sinks. Open
        windows stay in the checkpoint if there is one, and otherwise close.
        """
        await self._run.stop()

    async def suspend(self) -> None:
        """End now with a checkpoint, from which the next run reads on."""
        await self._run.suspend()

    async def run(self) -> None:
        """Start, and go on until every source has ended and every input has been closed."""
        await self._run.start(self._definition, attended=True)
        await self._run.finish()

    def run_sync(self) -> None:
        """Run on a loop of its own until every source has ended. Nothing can send to inputs."""

        async def run() -> None:
            await self._run.start(self._definition, attended=True)
            self._run.running("run").close_inputs()
            await self._run.finish()

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise FlowStateError("run_sync would block the running loop. Use `await flow.run()`.")
        asyncio.run(run())

    async def __aenter__(self) -> Self:
        await self._run.enter(self._definition)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._run.exit(error)
