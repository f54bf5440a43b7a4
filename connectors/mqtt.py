"""`mqtt://HOST:PORT/TOPIC`: MQTT 5 at QoS 1."""

import asyncio
import logging
import math
import time
import uuid
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import chain
from typing import Any

import anyio
from paho.mqtt.subscribeoptions import SubscribeOptions

from flowgraph.connectors.broker import Messages, Reader, Writer
from flowgraph.connectors.mqtt_connection import TAKEN_OVER, Connection
from flowgraph.connectors.options import Options
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError, PlanError

_log = logging.getLogger("flowgraph")
_PACKET_IDS = 65_535
_MOST_WAITING_BYTES = 64 << 20
_BATCH, _ACKNOWLEDGED_AT_ONCE = 4096, 128
_AN_HOUR, _FOR_EVER = 3600, 2**32 - 1
_CLOSING_SECONDS, _STUCK_SECONDS = 0.5, 1
_MOST_EVICTIONS, _EVICTED_WITHIN = 5, 12

_Receipt = tuple[int, int, int]
"""A message's position, its packet ID and the hash of its payload."""


class MqttReader(Connection, Reader):
    """Its session outlasts the connection, so the broker keeps what comes meanwhile, and sends
    again, in order, what was not acknowledged. Those repeats are recognized and dropped.
    """

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        self._group = options.text("group")
        self._client_id = client_id_of(self._group or uuid.uuid4().hex, self._topic)
        self._limit = min(options.count("max_unacknowledged") or _PACKET_IDS, _PACKET_IDS)
        self._may_release = options.choice("when_full", ("fail", "acknowledge")) == "acknowledge"
        self._waiting: list[tuple[bytes, bytes, Any]] = []
        self._waiting_bytes, self._count, self._done = 0, 0, -1
        self._held: deque[_Receipt] = deque()
        """What has come over this connection, and is not acknowledged."""
        self._unconfirmed: dict[int | None, list[_Receipt]] = {}
        """Nothing answers an acknowledgement, so each batch is followed by a request: by its ID."""
        self._repeats: deque[_Receipt] = deque()
        self._connected_at, self._evictions = -math.inf, 0
        self._has_subscribed = self._has_warned = False

    async def open(self, terms: Terms) -> None:
        if terms.checkpointed and not self._group:
            raise PlanError(
                f"{self.link.where}: without a group, the broker keeps no message for a flow that "
                "restarts from its checkpoint. Add group=NAME."
            )
        # The next checkpoint frees whatever the flow holds, however long that takes.
        self._is_busy: Callable[[], bool] = (lambda: True) if terms.checkpointed else terms.is_busy
        self._holds_rows = terms.stateful or terms.acknowledges_at_end
        was_brief = time.monotonic() - self._connected_at < _EVICTED_WITHIN
        self._connected_at, self._evictions = -math.inf, self._evictions + 1 if was_brief else 0
        expiry = _FOR_EVER if self._group else _AN_HOUR
        await self._connect(
            self._client_id, SessionExpiryInterval=expiry, ReceiveMaximum=self._limit
        )
        self._paho.on_unsubscribe = self._on_confirmation
        once = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        await self._answered(self._paho.subscribe(self._topic, options=once)[1])
        self._has_subscribed = True

    def _on_session(self, *, is_new: bool) -> None:
        unsettled = chain(*self._unconfirmed.values(), self._held, self._repeats)
        self._repeats = deque([] if is_new else sorted(unsettled))
        self._held, self._unconfirmed = deque(), {}
        if is_new and self._has_subscribed:
            _log.warning("%s has lost its session, and any messages in it.", self.link.where)
        # Mosquitto gives no reason when it hands a session over, and two flows would take turns.
        # That shows as brief connections in a row, with no attempt between them that fails.
        self._connected_at = time.monotonic()
        if self._evictions >= _MOST_EVICTIONS:
            self._check(TAKEN_OVER)

    def _on_message(self, _: Any, __: Any, message: Any) -> None:
        self._packets += 1
        payload = message.payload
        if message.qos:
            id_, digest = message.mid, hash(payload)
            while self._repeats:
                if (receipt := self._repeats.popleft())[1:] == (id_, digest):
                    self._held.append(receipt)
                    self._settle()
                    return
            self._held.append((self._count, id_, digest))
        headers = getattr(message.properties, "UserProperty", None)
        self._waiting.append((payload, message._topic, headers))
        self._count += 1
        self._waiting_bytes += len(payload)

    def _is_full(self) -> bool:
        """The limit holds back neither QoS 0 nor, exactly, Mosquitto 2.0.11."""
        return len(self._waiting) > self._limit or self._waiting_bytes > _MOST_WAITING_BYTES

    async def read(self) -> AsyncGenerator[Messages, None]:
        while True:
            await self._until(lambda: self._waiting)
            start, taken = self._count - len(self._waiting), self._waiting[:_BATCH]
            payloads, topics, headers = zip(*taken, strict=True)
            del self._waiting[:_BATCH]
            self._waiting_bytes -= sum(map(len, payloads))
            positions, backlog = range(start, start + len(taken)), bool(self._waiting)
            is_held_back = self._is_at_limit()
            backlog |= is_held_back
            yield Messages("", positions, payloads, backlog, keys=topics, headers=headers)
            if not self._group:  # No later run could ask for them again.
                await self._release(positions[-1])
            elif is_held_back:
                await self._make_room()
                with anyio.move_on_after(_STUCK_SECONDS):
                    await self._until(lambda: self._waiting)
                if not self._waiting:
                    yield Messages("")

    def _is_at_limit(self) -> bool:
        is_full = len(self._held) >= self._limit and not self._waiting
        return bool(self._group) and self._holds_rows and is_full

    async def _make_room(self) -> None:
        """The broker sends no more, and yet only more can close the windows that hold these."""
        problem = (
            f"{self.link.where}: the flow holds {self._limit:,} messages, which is all that MQTT "
            "leaves unacknowledged."
        )
        while self._is_at_limit() and not self._may_release:
            was_busy, done = self._is_busy(), self._done
            with anyio.move_on_after(_STUCK_SECONDS):
                await self._until(lambda: not self._is_at_limit())
            if self._is_at_limit() and not was_busy and done == self._done:
                raise ConnectorError(
                    f"{problem} Use shorter windows or a sink that writes as it goes, or add "
                    "when_full=acknowledge, after which a restart lacks the older ones."
                )
        if not self._is_at_limit():
            return
        if not self._has_warned:
            self._has_warned = True
            _log.warning("%s The older ones will not come again after a crash.", problem)
        await self._release(self._held[-1 - self._limit * 3 // 4][0])

    async def acknowledge(self, partition: str, position: int, receipts: Sequence[Any]) -> None:
        self._require_connection()
        await self._release(position)
        self._news.set()

    async def _release(self, position: int) -> None:
        self._done = max(self._done, position)
        while self._is_owing():
            self._settle()
            await asyncio.sleep(0)

    def _is_owing(self) -> bool:
        return bool(self._socket and self._held and self._held[0][0] <= self._done)

    def _settle(self) -> None:
        """Acknowledge as many of the messages that are done as take about a millisecond."""
        receipts: list[_Receipt] = []
        while len(receipts) < _ACKNOWLEDGED_AT_ONCE and self._is_owing():
            receipts.append(self._held.popleft())
            self._paho.ack(receipts[-1][1], 1)
        if receipts:
            self._unconfirmed[self._paho.unsubscribe(f"{self._client_id}/nothing")[1]] = receipts

    def _on_confirmation(self, _: Any, __: Any, id_: int, reasons: Any, properties: Any) -> None:
        self._unconfirmed.pop(id_, None)

    async def close(self) -> None:
        is_last = bool(self._socket and not self._failure)
        try:
            if is_last:  # Closing a socket with unread data can discard what was last sent.
                self._paho.on_message = None
                self._waiting, self._waiting_bytes = [], 0
                with anyio.move_on_after(_CLOSING_SECONDS):
                    await self._until(lambda: not self._unconfirmed)
        finally:
            self._disconnect(**{"SessionExpiryInterval": 0} if is_last and not self._group else {})


class MqttWriter(Connection, Writer):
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


def client_id_of(group: str, topic: str) -> str:
    """Each topic of a group has a session of its own."""
    return f"{group}-{zlib.crc32(topic.encode()):08x}"
