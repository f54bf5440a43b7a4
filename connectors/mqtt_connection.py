"""A connection to an MQTT 5 broker, on paho-mqtt."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from flowgraph.connectors.address import address_of
from flowgraph.connectors.broker import Client
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

TAKEN_OVER = ReasonCode(PacketTypes.DISCONNECT, "Session taken over")
_KEEPALIVE = 30
_PASSING = (0x80, 0x88, 0x89, 0x8B, 0x8D, 0x96, 0x97, 0x9F)
"""The reasons that mean a server which is gone, busy or over a quota."""


class Connection(Client):
    """paho, driven by the event loop. In a thread it would wait for the GIL at every packet."""

    def __init__(self, location: str, options: Options) -> None:
        self._address = address_of(location, options, "TOPIC")
        self._topic = self._address.path
        self._socket: Any = None
        self._failure: Exception | None = None
        self._packets = 0

    async def _connect(self, client_id: str = "", **settings: int) -> None:
        address, self._loop = self._address, asyncio.get_running_loop()
        self._news, self._answers, self._failure = asyncio.Event(), set[int](), None
        client: Any = paho.Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5, manual_ack=True
        )
        self._paho = client
        client.connect_timeout = 2  # The process cannot end while a thread is connecting.
        client.username_pw_set(address.user, address.password)
        if is_secure := address.scheme == "mqtts":
            client.tls_set_context(await in_thread(ssl.create_default_context))
        properties = _properties(PacketTypes.CONNECT, **settings)
        port = address.port or (8883 if is_secure else 1883)
        await in_thread(
            lambda: client.connect(
                address.host, port, _KEEPALIVE, clean_start=not client_id, properties=properties
            )
        )
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe = client.on_publish = self._on_answer
        client.on_message, client.on_socket_close = self._on_message, self._on_close
        client.on_socket_register_write = lambda _, __, wire: self._loop.add_writer(
            wire, client.loop_write
        )
        client.on_socket_unregister_write = lambda _, __, wire: self._loop.remove_writer(wire)
        self._socket = client.socket()
        self._require_connection()
        self._tick()
        await self._until(client.is_connected)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(_KEEPALIVE / 4, self._tick)
        self._paho.loop_misc()

    def _read(self) -> None:
        """paho reads one packet a call, and does not tell whether there was one."""
        turns, before = Turns(), None
        while (wire := self._socket) and not turns.over and before != self._packets:
            before = self._packets
            self._paho.loop_read()
        if wire and self._is_full():
            self._loop.remove_reader(wire)
        elif isinstance(wire, ssl.SSLSocket) and wire.pending():
            self._loop.call_soon(self._read)
        self._news.set()

    def _is_full(self) -> bool:
        """Whether to read no more until something is waited for."""
        return False

    def _require_connection(self) -> None:
        if self._failure or not self._socket:
            raise self._failure or ConnectionError("the connection was lost")

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._require_connection()
            self._loop.add_reader(self._socket, self._read)
            self._news.clear()
            await self._news.wait()

    async def _answered(self, *ids: int | None) -> None:
        await self._until(lambda: not self._failure and self._answers.issuperset(ids))
        self._answers.difference_update(ids)

    def _check(self, reason: Any) -> None:
        if self._failure or not reason.is_failure:
            return
        if reason.value in _PASSING:
            self._failure = ConnectionError(f"the broker closed the connection ({reason})")
        else:
            taken = reason.value == TAKEN_OVER.value
            advice = (
                "Give each flow its own group." if taken else "Check the credentials and the topic."
            )
            self._failure = ConnectorError(
                f"{self.link.where}: the broker says: {reason}. {advice}"
            )

    def _on_connect(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._check(reason)
        if not reason.is_failure:
            self._on_session(is_new=not flags.session_present)

    def _on_session(self, *, is_new: bool) -> None:
        pass

    def _on_disconnect(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._check(reason)

    def _on_answer(self, _: Any, __: Any, id_: int, reasons: Any, properties: Any) -> None:
        for reason in reasons if isinstance(reasons, list) else [reasons]:
            self._check(reason)
        self._answers.add(id_)
        self._packets += 1

    def _on_message(self, _: Any, __: Any, message: Any) -> None:
        pass

    def _on_close(self, _: Any, __: Any, wire: Any) -> None:
        self._loop.remove_reader(wire)
        self._timer.cancel()
        self._socket = None
        self._news.set()

    async def close(self) -> None:
        self._disconnect()

    def _disconnect(self, **settings: int) -> None:
        if self._socket:
            self._paho.disconnect(properties=_properties(PacketTypes.DISCONNECT, **settings))
            self._paho.loop_write()
            self._paho._sock_close()  # It is still open if the broker takes nothing more.


def _properties(packet: int, **settings: int) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in settings.items():
        setattr(properties, name, value)
    return properties
