"""Slow work off the host's loop, in threads that end with the flow."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

TURN = 0.0005
"""The seconds that work on the loop may take before it lets other tasks run. A timer of the host
waits for about three turns."""
_Result = TypeVar("_Result")
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
_PATIENCE = 1.0
_this_thread = threading.local()


async def in_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` in a worker thread. A cancelled caller does not wait for it."""
    return await asyncio.get_running_loop().run_in_executor(_pool.get(), function, *args)


async def abandonable(
    work: Callable[..., Awaitable[None]], *args: Any, patience: float = _PATIENCE
) -> None:
    """Await another's code in a task that is left behind if it does not heed a cancellation."""
    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            await work(*args)

    task = asyncio.create_task(run())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        scope.cancel()
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task], timeout=patience)
        finally:
            task.cancel()
        raise
    task.result()


async def let_go(close: Callable[[], Awaitable[None]]) -> None:
    """Give another's `close` a second, cancelled or not, and no more whatever it does."""
    with anyio.move_on_after(_PATIENCE, shield=True):
        await abandonable(close, patience=0)


def until_stopped(items: Iterable[_Result]) -> Iterator[_Result]:
    """The items, for slow work on each, unless this thread's flow ends meanwhile."""
    stopped: list[bool] = getattr(_this_thread, "stopped", [])
    for item in items:
        if stopped:
            raise CancelledError
        yield item


@contextlib.asynccontextmanager
async def own_threads() -> AsyncIterator[ThreadPoolExecutor]:
    """Give `in_thread` its own pool in this task and those it starts, and end the pool after."""
    async with pool_of(64) as pool:
        token = _pool.set(pool)
        try:
            yield pool
        finally:
            _pool.reset(token)


@contextlib.asynccontextmanager
async def pool_of(
    size: int, set_up: Callable[[], None] = lambda: None
) -> AsyncIterator[ThreadPoolExecutor]:
    stopped: list[bool] = []

    def begin() -> None:
        _this_thread.stopped = stopped
        set_up()

    pool = ThreadPoolExecutor(size, "flowgraph", begin)
    try:
        yield pool
    finally:
        stopped.append(True)
        pool.shutdown(wait=False, cancel_futures=True)
        with anyio.move_on_after(_PATIENCE, shield=True):  # A thread that is stuck is abandoned.
            while any(thread.is_alive() for thread in pool._threads):
                await asyncio.sleep(0.0005)
