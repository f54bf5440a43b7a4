"""Slow work off the host's loop, in threads that end with the flow."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

_Result = TypeVar("_Result")
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
_PATIENCE = 1.0


async def in_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` in a worker thread. A cancelled caller does not wait for it."""
    return await asyncio.get_running_loop().run_in_executor(_pool.get(), function, *args)


@contextlib.asynccontextmanager
async def own_threads() -> AsyncIterator[ThreadPoolExecutor]:
    """Give `in_thread` its own pool in this task and those it starts, and end the pool after."""
    pool = ThreadPoolExecutor(64, "flowgraph")
    token = _pool.set(pool)
    try:
        yield pool
    finally:
        _pool.reset(token)
        pool.shutdown(wait=False, cancel_futures=True)
        with anyio.move_on_after(_PATIENCE, shield=True):  # A thread that is stuck is abandoned.
            while any(thread.is_alive() for thread in pool._threads):
                await asyncio.sleep(0.0005)
