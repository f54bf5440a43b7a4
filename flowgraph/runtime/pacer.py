"""Sharing the loop with the host application."""

import asyncio
from time import perf_counter

_TURN = 0.001


class Pacer:
    """Once a flow's tasks have together had a millisecond of one turn of the loop, the rest of
    them wait for the next turn. So the host waits for one operator, however many there are.
    """

    def __init__(self) -> None:
        self._until = 0.0

    @property
    def overdue(self) -> bool:
        if self._until:
            return perf_counter() > self._until
        self._until = perf_counter() + _TURN
        asyncio.get_running_loop().call_soon(self._new_turn)
        return False

    async def take_turn(self) -> None:
        while self.overdue:
            await asyncio.sleep(0)

    def _new_turn(self) -> None:
        self._until = 0.0
