"""Sharing the loop with the host application."""

import asyncio
from time import perf_counter

from flowgraph.core.threads import TURN


class Pacer:
    """Once a flow's tasks have together had their share of one turn of the loop, the rest of
    them wait for the next turn. So the host waits for one operator, however many there are.
    """

    def __init__(self) -> None:
        self.until = 0.0

    @property
    def overdue(self) -> bool:
        if self.until:
            return perf_counter() > self.until
        self.until = perf_counter() + TURN
        asyncio.get_running_loop().call_soon(self._new_turn)
        return False

    async def take_turn(self) -> None:
        while self.overdue:
            await asyncio.sleep(0)

    def _new_turn(self) -> None:
        self.until = 0.0
