"""Ways to do slow work without holding the host's event loop."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from time import perf_counter
from typing import Any, TypeVar

import anyio

from flowgraph.core.threads import in_thread

_Item = TypeVar("_Item")

TURN = 0.001
"""The seconds that work on the loop may take before it lets other tasks run."""
PATIENCE = 2.0
"""The seconds for which a stopped flow waits for a source or a sink to let go."""


class Turns:
    """For work that needs the GIL, and so gains nothing from a thread."""

    def __init__(self) -> None:
        self._until = perf_counter() + TURN

    @property
    def over(self) -> bool:
        return perf_counter() > self._until

    async def share(self) -> None:
        if self.over:
            await asyncio.sleep(0)
            self._until = perf_counter() + TURN


async def ahead(items: Iterator[_Item]) -> AsyncGenerator[_Item, None]:
    """The items, none of them None, each made in a thread while the one before it is in use."""
    coming = asyncio.create_task(in_thread(next, items, None))
    try:
        while (item := await coming) is not None:
            coming = asyncio.create_task(in_thread(next, items, None))
            yield item
    finally:
        await cancel(coming)


async def cancel(task: asyncio.Task[Any]) -> None:
    """End a task whose result nobody wants now, nor its error."""
    task.cancel()
    with anyio.move_on_after(PATIENCE, shield=True):
        await asyncio.gather(task, return_exceptions=True)
