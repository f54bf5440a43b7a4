"""The bounded queue between two tasks of the graph."""

import asyncio
from collections import deque

from flowgraph.core.batch import Batch

_MOST_BATCHES = 4
_MOST_BYTES = 8 * 2**20
_SMALL_ROWS = 16


class Signal:
    """Wakes every task that is waiting. Those wait in a loop, and look at their own condition."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        if (count := len(self._waiters)) > 8 and count.bit_count() == 1:  # Some may have given up.
            self._waiters = [each for each in self._waiters if not each.done()]
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def notify(self) -> None:
        if self._waiters:
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
            self._waiters.clear()


class Channel:
    """Carries each step's batches, and then the watermark that ends the step.

    It is bounded in batches and in bytes. Watermarks are bounded by the steps in flight.
    """

    __slots__ = ("_arrived", "_batches", "_bytes", "_messages", "room")

    def __init__(self, arrived: Signal) -> None:
        self._messages: deque[tuple[Batch | int, int]] = deque()
        self._batches = self._bytes = 0
        self._arrived, self.room = arrived, Signal()

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def fill(self) -> float:
        return min(1, max(self._batches / _MOST_BATCHES, self._bytes / _MOST_BYTES))

    @property
    def full(self) -> bool:
        return self._batches >= _MOST_BATCHES or self._bytes >= _MOST_BYTES

    def put(self, message: Batch | int, nbytes: int = 0) -> None:
        self._messages.append((message, nbytes))
        self._batches += not isinstance(message, int)
        self._bytes += nbytes
        self._arrived.notify()

    def get(self) -> Batch | int:
        message, nbytes = self._messages.popleft()
        if not isinstance(message, int):
            self._batches -= 1
            self._bytes -= nbytes
            self.room.notify()
        return message


class Outlet:
    """The channels to all who read one node.

    In a network's first step the node tells its past, which goes only to those who lack it.
    """

    __slots__ = ("channels", "listening")

    def __init__(self) -> None:
        self.channels: list[Channel] = []
        self.listening: list[Channel] = []

    async def send(self, batch: Batch) -> None:
        """Waits for as long as any reader's channel is full."""
        nbytes = batch.nbytes if batch.size > _SMALL_ROWS else 0
        for channel in self.listening:
            while channel.full:
                await channel.room.wait()
            channel.put(batch, nbytes)

    def end_step(self, watermark: int) -> None:
        self.listening = self.channels
        for channel in self.channels:
            channel.put(watermark)
