"""Ways to do slow work without holding the host's event loop."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

import anyio

T = TypeVar("T")

TURN = 0.0015
"""The seconds that work on the loop may take before it lets other tasks run."""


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


class Worker:
    """One thread that runs calls in order. Unlike a shared pool, it is gone once closed."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "flowgraph-io")

    def run(self, call: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._pool.submit(call, *arguments))

    async def close(self, last: Callable[[], object], patience: float | None = 2) -> None:
        """Run `last` after the other calls, even in a cancelled task. A stuck thread is left."""
        done = self._pool.submit(last)
        try:
            with anyio.move_on_after(patience, shield=patience is not None):
                await asyncio.shield(asyncio.wrap_future(done))
        finally:
            self._pool.shutdown(wait=done.done())


async def ahead(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """The items, each made in a thread while the one before it is in use."""
    worker = Worker()

    def step() -> list[T]:
        return next(([item] for item in items), [])

    coming = worker.run(step)
    try:
        while made := await coming:
            coming = worker.run(step)
            yield made.pop()
    finally:
        if not coming.cancel() and not coming.cancelled():
            coming.exception()  # Nobody wants that item now, nor its error.
        await worker.close(items.close)
