"""`mqtt://HOST:PORT/TOPIC`: MQTT 5 at QoS 1, on paho-mqtt."""

import asyncio
import logging
import ssl
import uuid
import zlib
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import takewhile
from typing import Any

import anyio
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from flowgraph.connectors.address import address_of
from flowgraph.connectors.broker import Client, Messages, Reader, Writer
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

_log = logging.getLogger("flowgraph")
_KEEPALIVE = 30
_MOST_UNACKNOWLEDGED = 65_535
_MOST_WAITING_BYTES = 64 << 20
_BATCH = 4096
_AN_HOUR, _FOR_EVER = 3600, 2**32 - 1
_TAKEN_OVER = 0x8E
_PASSING = (0x80, 0x88, 0x89, 0x8B, 0x8D, 0x96, 0x97, 0x9F)
"""The reasons that mean a server which is gone, busy or over a quota."""


class _Connection(Client):
    """paho, driven by the event loop. In a thread it would wait for the GIL at every packet."""

    def __init__(self, location: str, options: Options) -> None:
        self._address = address_of(location, options, "TOPIC")
        self._topic, self._socket = self._address.path, None
        self._packets = 0
        self._is_full = False

    async def _connect(self, client_id: str = "", **settings: int) -> None:
        address, self._loop = self._address, asyncio.get_running_loop()
        self._news, self._answers, self._failure = asyncio.Event(), set[int](), None
        self._paho = client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5, manual_ack=True
        )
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
        client.on_subscribe = client.on_unsubscribe = client.on_publish = self._on_answer
        client.on_message, client.on_socket_close = self._on_message, self._on_close
        client.on_socket_register_write = lambda _, __, wire: self._loop.add_writer(
            wire, client.loop_write
        )
        client.on_socket_unregister_write = lambda _, __, wire: self._loop.remove_writer(wire)
        self._socket = client.socket()
        if not self._socket:
            raise ConnectionError("the connection was lost")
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
        if wire and self._is_full:
            self._loop.remove_reader(wire)
        elif isinstance(wire, ssl.SSLSocket) and wire.pending():
            self._loop.call_soon(self._read)
        self._news.set()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure or not self._socket:
                raise self._failure or ConnectionError("the connection was lost")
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
            self._failure = ConnectionError(f"the connection was lost ({reason})")
        else:
            taken = reason.value == _TAKEN_OVER
            advice = (
                "Give each flow its own group." if taken else "Check the credentials and the topic."
            )
            self._failure = ConnectorError(
                f"{self.link.where}: the broker says: {reason}. {advice}"
            )

    def _on_connect(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._check(reason)

    def _on_disconnect(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._check(reason)

    def _on_answer(self, _: Any, __: Any, id_: int, reasons: Any, properties: Any) -> None:
        for reason in reasons if isinstance(reasons, list) else [reasons]:
            self._check(reason)
        self._answers.add(id_)
        self._packets += 1

    def _on_message(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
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


class MqttReader(_Connection, Reader):
    """Its session outlasts the connection, so the broker keeps what comes meanwhile, and sends
    again what was not acknowledged. Those repeats are known by their packet IDs, and dropped.
    """

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        self._group = options.text("group")
        self._client_id = (
            f"{self._group or uuid.uuid4().hex}-{zlib.crc32(self._topic.encode()):08x}"
        )
        self._limit = min(
            options.count("max_unacknowledged") or _MOST_UNACKNOWLEDGED, _MOST_UNACKNOWLEDGED
        )
        self._waiting: list[tuple[bytes, bytes, Any]] = []
        self._waiting_bytes = self._count = 0
        self._held: dict[int, tuple[int, int]] = {}
        """By packet ID, oldest first: the position and hash of each message not acknowledged."""
        self._repeats: dict[int, tuple[int, int]] = {}
        self._releasing = anyio.Lock()
        self._has_subscribed = self._has_warned = False

    async def open(self, terms: Terms) -> None:
        self._holds_rows = terms.stateful or terms.acknowledges_at_end
        expiry = _FOR_EVER if self._group else _AN_HOUR
        await self._connect(
            self._client_id, SessionExpiryInterval=expiry, ReceiveMaximum=self._limit
        )
        once = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        await self._answered(self._paho.subscribe(self._topic, options=once)[1])
        self._has_subscribed = True

    def _on_connect(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._check(reason)
        if not (reason.is_failure or flags.session_present):
            self._held.clear()
            if self._has_subscribed:
                _log.warning("%s has lost its session, and any messages in it.", self.link.where)
        self._repeats = dict(self._held)

    def _on_message(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
        self._packets += 1
        payload, id_ = message.payload, message.mid
        if message.qos:
            if self._repeats:
                if id_ in self._repeats and self._repeats.pop(id_)[1] == hash(payload):
                    return
                self._repeats.clear()  # They come before any new message.
            self._held.pop(id_, None)
            self._held[id_] = self._count, hash(payload)
        self._count += 1
        self._waiting.append(
            (payload, message._topic, getattr(message.properties, "UserProperty", None))
        )
        self._waiting_bytes += len(payload) + 256
        self._is_full = self._waiting_bytes > _MOST_WAITING_BYTES

    async def read(self) -> AsyncGenerator[Messages, None]:
        while True:
            await self._until(lambda: self._waiting)
            start, taken = self._count - len(self._waiting), self._waiting[:_BATCH]
            payloads, topics, headers = zip(*taken, strict=True)
            del self._waiting[:_BATCH]
            self._waiting_bytes -= sum(map(len, payloads)) + 256 * len(taken)
            positions = range(start, start + len(taken))
            yield Messages(
                "", positions, payloads, bool(self._waiting), keys=topics, headers=headers
            )
            if not self._group:  # No later run could ask for them again.
                await self._release(positions[-1])
            elif self._holds_rows and len(self._held) >= self._limit and not self._waiting:
                await self._make_room()

    async def _make_room(self) -> None:
        """The broker sends no more, and yet only more can close the windows that hold these."""
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s: the flow holds over %d messages, which is all that MQTT leaves "
                "unacknowledged. The older ones will not come again after a crash.",
                *(self.link.where, self._limit),
            )
        await self._release(list(self._held.values())[self._limit // 4][0])

    async def acknowledge(self, partition: str, position: int, receipts: Sequence[Any]) -> None:
        if self._group:
            await self._release(position)

    async def _release(self, position: int) -> None:
        async with self._releasing:
            done = dict(takewhile(lambda each: each[1][0] <= position, self._held.items()))
            if not done:
                return
            for number, id_ in enumerate(done, 1):
                self._paho.ack(id_, 1)
                if not number % 128:
                    await asyncio.sleep(0)
            # Nothing answers an acknowledgement, but a request after it proves that it arrived.
            await self._answered(self._paho.unsubscribe(f"{self._client_id}/nothing")[1])
            for id_, message in done.items():
                if self._held.get(id_) is message:
                    del self._held[id_]

    async def close(self) -> None:
        is_over = not self._group and not self._failure
        self._disconnect(**{"SessionExpiryInterval": 0} if is_over else {})


class MqttWriter(_Connection, Writer):
    most_at_once = 128

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        if {"+", "#"} & set(self._topic):
            raise options.error("a topic with wildcards cannot be written to.")
        self._retain = bool(options.flag("retain"))

    async def open(self) -> None:
        await self._connect()

    async def write(
        self, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        sent = [self._paho.publish(self._topic, each, 1, self._retain) for each in payloads]
        await self._answered(*(each.mid for each in sent))


def _properties(packet: int, **settings: int) -> Properties:
    properties = Properties(packet)
    for name, value in settings.items():
        setattr(properties, name, value)
    return properties
