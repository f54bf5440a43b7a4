"""The few threads among which a flow divides its computing. Nothing that may block runs in them."""

import asyncio
import contextlib
import math
import os
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from pathlib import Path
from time import thread_time
from typing import Any, TypeVar

from flowgraph.core.errors import PlanError
from flowgraph.core.threads import in_thread, pool_of

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST = 1024
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


class _Workers:
    pool: Executor

    def __init__(self, count: int) -> None:
        self.count, self.tasks = count, set[Future[Any]]()

    def submit(self, function: Callable[..., _Result], *args: Any) -> Future[_Result]:
        self.tasks.add(task := self.pool.submit(function, *args))
        task.add_done_callback(self.tasks.discard)
        return task


class _Thread(threading.local):
    workers: _Workers | None = None
    borrowed = 0.0
    """The seconds that other workers have computed for it."""


_workers: ContextVar[_Workers | None] = ContextVar("workers", default=None)
_thread = _Thread()


def parse_workers(value: object) -> int:
    if value is None:
        return cores()
    if type(value) is not int or not 1 <= value <= _MOST:
        raise PlanError(f"workers={value!r} must be a whole number from 1 to {_MOST}.")
    return value


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / e).read_text() for e in files).split())
            if quota > 0:
                return min(count or 1, math.ceil(quota / period))
    return count or 1


@contextlib.asynccontextmanager
async def own_workers(count: int) -> AsyncIterator[None]:
    """Give this task, and those that it starts, so many workers. They start as they are needed."""
    workers = _Workers(count)
    token = _workers.set(workers)
    try:
        async with pool_of(count, lambda: setattr(_thread, "workers", workers)) as workers.pool:
            yield
    finally:
        _workers.reset(token)


def worker_count() -> int:
    workers = _thread.workers or _workers.get()
    return workers.count if workers else 1


async def in_worker(function: Callable[..., _Result], *args: Any) -> _Result:
    """As `in_thread`, for work that only computes."""
    if workers := _workers.get():
        return await asyncio.wrap_future(workers.submit(function, *args))
    return await in_thread(function, *args)


async def take_core() -> None:
    """Await this before computing on the loop: a flow of one worker has one core in all."""
    workers = _workers.get()
    while workers and workers.count == 1 and (tasks := list(workers.tasks)):
        ended, loop = asyncio.Event(), asyncio.get_running_loop()
        tasks[0].add_done_callback(lambda _, e=ended, on=loop: _wake(on, e))  # type: ignore[misc]
        await ended.wait()


def _wake(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(event.set)


def share_out(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The result for each item. In a worker, others take some; anywhere else it is a plain loop.

    It does itself what no other has begun, so it never waits for a worker to be free.
    """
    workers = _thread.workers
    if not workers or workers.count == 1 or len(items) < 2:
        return [function(each) for each in items]

    def timed(item: _Item) -> tuple[_Result, float]:
        started = cpu_seconds()
        return function(item), cpu_seconds() - started

    tasks = {place: workers.submit(timed, items[place]) for place in range(1, len(items))}
    results = {0: function(items[0])}
    for place in reversed(range(1, len(items))):
        if tasks[place].cancel():
            results[place] = function(items[place])
    for place in tasks.keys() - results.keys():
        results[place], seconds = tasks[place].result()
        _thread.borrowed += seconds
    return [results[place] for place in range(len(items))]


def cpu_seconds() -> float:
    """This thread's, with those of the work that it has shared out."""
    return thread_time() + _thread.borrowed
