"""Opens and closes a broker's client, as often as outages make that necessary."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from flowgraph.connectors.broker import Client
from flowgraph.core.threads import let_go

_OPENING_SECONDS = 5.0


class Connection:
    def __init__(self, client: Client, open_: Callable[[], Awaitable[None]]) -> None:
        self._client, self._open = client, open_
        self.is_open = self._must_close = False

    async def try_once(self) -> None:
        """So that a mistake shows as the flow starts. An outage does not keep it from starting."""
        link = self._client.link
        try:
            with link.explained(), anyio.move_on_after(_OPENING_SECONDS):
                try:
                    await self.open()
                except link.outages as error:
                    link.down(error)
        finally:
            if not self.is_open:
                await self.close()

    async def open(self) -> None:
        if not self.is_open:
            self._must_close = True
            await self._open()
            self.is_open = True
            self._client.link.up()

    async def close(self) -> None:
        if self._must_close:
            self.is_open = self._must_close = False
            link = self._client.link
            with link.explained(), suppress(*link.outages):
                await let_go(self._client.close)
