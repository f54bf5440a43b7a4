"""Ways to do slow work without holding the host's event loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from time import perf_counter
from typing import Any, TypeVar

import anyio

from flowgraph.core.threads import TURN, in_thread
from flowgraph.core.workers import take_core, worker_count

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Aside = Callable[..., Awaitable[Any]]
"""`in_worker`, or `in_thread` for what may block."""

PATIENCE = 2.0
"""The seconds for which a stopped flow waits for a source or a sink to let go."""
_MOST_AHEAD = 12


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
            await take_core()
            self._until = perf_counter() + TURN


async def ahead(items: Iterator[_Item], aside: Aside = in_thread) -> AsyncGenerator[_Item, None]:
    """The items, none of them None, each made in a thread while the one before it is in use."""
    coming = asyncio.ensure_future(aside(next, items, None))
    try:
        while (item := await coming) is not None:
            coming = asyncio.ensure_future(aside(next, items, None))
            yield item
    finally:
        await cancel(coming)


async def all_ahead(
    items: Iterator[_Item],
    work: Callable[[_Item], Coroutine[Any, Any, _Result]],
    aside: Aside = in_thread,
) -> AsyncGenerator[_Result, None]:
    """The work's result for each item, in order, with enough under way to keep the workers busy."""
    room = asyncio.Semaphore(min(2 * worker_count() + 1, _MOST_AHEAD))
    begun: asyncio.Queue[asyncio.Task[_Result] | None] = asyncio.Queue()

    async def begin() -> None:
        try:
            while await room.acquire() and (item := await aside(next, items, None)) is not None:
                begun.put_nowait(asyncio.create_task(work(item)))
        finally:
            begun.put_nowait(None)

    beginning, task = asyncio.create_task(begin()), None
    try:
        while task := await begun.get():
            yield await task
            room.release()
        await beginning
    finally:
        await cancel(beginning)
        for each in filter(None, (task, *(begun.get_nowait() for _ in range(begun.qsize())))):
            await cancel(each)


async def cancel(task: asyncio.Future[Any]) -> None:
    """End a task whose result nobody wants now, nor its error."""
    task.cancel()
    with anyio.move_on_after(PATIENCE, shield=True):
        await asyncio.gather(task, return_exceptions=True)
