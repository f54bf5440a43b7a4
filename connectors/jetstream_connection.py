"""The connection to NATS that a JetStream reader and a writer each have."""

import asyncio
import re
import ssl
from contextlib import suppress
from pathlib import Path

import anyio
from nats import errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import api
from nats.js import errors as js_errors

from flowgraph.connectors.address import address_of
from flowgraph.connectors.broker import Client
from flowgraph.connectors.options import Options
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

_TIMEOUT = 15


class Connection(Client):
    """A connection with an inbox, in which messages gather until they are taken."""

    outages = (
        errors.ConnectionClosedError,
        errors.NoRespondersError,
        errors.StaleConnectionError,
        js_errors.NoStreamResponseError,
        js_errors.ServiceUnavailableError,
    )

    def __init__(self, location: str, options: Options) -> None:
        self._address = address_of(location, options, "SUBJECT")
        self._subject, self._new_stream = self._address.path, options.text("stream")
        if not re.fullmatch(r"[^\s.]+(\.[^\s.]+)*", self._subject):
            raise options.error("a subject is words without spaces, joined by dots.")
        self._tls, self._credentials = options.flag("tls"), options.text("credentials")
        if self._credentials and not Path(self._credentials).is_file():
            raise options.error("credentials= names no file. Give the path of a .creds file.")

    async def _connect(self) -> None:
        address, arrived, news = self._address, list[Msg](), asyncio.Event()
        self._nats, self._arrived, self._news = Nats(), arrived, news
        self._refusal: Exception | None = None

        async def on_message(message: Msg) -> None:
            arrived.append(message)
            news.set()

        async def on_close() -> None:
            news.set()

        async def on_error(error: Exception) -> None:
            if re.search("authorization|permissions", str(error), re.IGNORECASE):
                self._refusal = error
                news.set()

        host = f"[{address.host}]" if ":" in address.host else address.host
        try:
            await self._nats.connect(
                f"nats://{host}:{address.port or 4222}",
                error_cb=on_error,
                closed_cb=on_close,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                tls=await in_thread(ssl.create_default_context) if self._tls else None,
                user=address.user if address.password else None,
                password=address.password,
                token=None if address.password else address.user,
                user_credentials=self._credentials,
            )
        except errors.Error as error:
            self._check_refusal()
            raise ConnectionError(error) from None
        self._inbox, self._js = self._nats.new_inbox(), self._nats.jetstream()
        await self._nats.subscribe(self._inbox, cb=on_message)
        self._stream = await self._find_stream()

    async def _find_stream(self) -> str:
        with suppress(js_errors.NotFoundError):
            return await self._js.find_stream_name_by_subject(self._subject)
        if not self._new_stream:
            raise ConnectorError(
                f"{self.link.where}: no stream stores this subject. Add stream=NAME to make one."
            )
        await self._js.add_stream(name=self._new_stream, subjects=[self._subject])
        return self._new_stream

    def _check_refusal(self) -> None:
        if self._refusal:
            raise ConnectorError(f"{self.link.where}: {self._refusal}. Check the credentials.")

    async def _take(self) -> list[Msg]:
        """What has arrived, once anything has."""
        with anyio.fail_after(_TIMEOUT):
            while not self._arrived:
                self._check_refusal()
                if self._nats.is_closed:
                    raise ConnectionError("the connection was lost")
                self._news.clear()
                await self._news.wait()
        taken = self._arrived[:]
        self._arrived.clear()
        return taken

    async def close(self) -> None:
        if self._nats.is_connected:
            await self._nats.close()
        elif transport := self._nats._transport:  # nats-py cannot close what is half open.
            transport.close()  # type: ignore[no-untyped-call]


def check_status(message: Msg) -> None:
    headers = message.headers or {}
    status, why = headers.get(api.Header.STATUS), headers.get(api.Header.DESCRIPTION, "no stream")
    if status not in (None, api.StatusCode.REQUEST_TIMEOUT) and not re.search(
        "MaxBytes|Completed", why
    ):
        raise ConnectionError(f"JetStream answered {status}: {why}")
