"""Each broker's standard client alone: to store messages, and to read them as fast as it can."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import nats
import redis
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from benchmarks.servers import HOST, PASSWORD, Server

Take = Callable[[list[bytes]], object]
_BATCH = 2048


def publish(server: Server, topic: str, payloads: Sequence[bytes]) -> None:
    {"redis": _to_redis, "nats": _to_nats, "mqtt": _to_mqtt}[server.scheme](server, topic, payloads)


def read(server: Server, topic: str, count: int, take: Take) -> None:
    readers = {"redis": _from_redis, "nats": _from_nats, "mqtt": _from_mqtt}
    readers[server.scheme](server, topic, count, take)


def _to_redis(server: Server, topic: str, payloads: Sequence[bytes]) -> None:
    with redis.Redis.from_url(server.url) as client:
        pipeline = client.pipeline(transaction=False)
        for payload in payloads:
            pipeline.xadd(topic, {"data": payload})
        pipeline.execute()


def _from_redis(server: Server, topic: str, count: int, take: Take) -> None:
    client: Any = redis.Redis.from_url(server.url, protocol=2)
    with client:
        after = b"0"
        while count:
            [(_, entries)] = client.xread({topic: after}, _BATCH)
            take([fields[b"data"] for _, fields in entries])
            after, count = entries[-1][0], count - len(entries)


def _to_nats(server: Server, topic: str, payloads: Sequence[bytes]) -> None:
    async def store() -> None:
        async with await nats.connect(server.url) as client:
            stream = client.jetstream()
            await stream.add_stream(name=topic, subjects=[topic])
            for number, payload in enumerate(payloads, 1):
                is_confirmed = number == len(payloads) or not number % _BATCH
                await (stream.publish if is_confirmed else client.publish)(topic, payload)

    asyncio.run(store())


def _from_nats(server: Server, topic: str, count: int, take: Take) -> None:
    """An ordered push consumer, which is several times as fast as `fetch`."""

    async def receive() -> None:
        payloads, done = list[bytes](), asyncio.Event()

        async def on_message(message: Any) -> None:
            payloads.append(message.data)
            if len(payloads) == count:
                done.set()

        async with await nats.connect(server.url) as client:
            await client.jetstream().subscribe(topic, cb=on_message, ordered_consumer=True)
            await done.wait()
        take(payloads)

    asyncio.run(receive())


def _mqtt(server: Server, client_id: str = "") -> Any:
    client = paho.Client(CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5)
    client.username_pw_set(server.user, PASSWORD)
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval, properties.ReceiveMaximum = 3600 * bool(client_id), 65_535
    client.connect(HOST, server.port, clean_start=not client_id, properties=properties)
    return client


def subscribe(server: Server, topic: str, client_id: str) -> None:
    """An MQTT broker stores messages only for a session that has subscribed."""
    client = _mqtt(server, client_id)
    client.on_subscribe = lambda *_: client.disconnect()
    client.subscribe(topic, 1)
    client.loop_forever()


def _to_mqtt(server: Server, topic: str, payloads: Sequence[bytes]) -> None:
    client = _mqtt(server)
    for start in range(0, len(payloads), _BATCH):
        sent = [client.publish(topic, each, 1) for each in payloads[start : start + _BATCH]]
        while not sent[-1].is_published():
            if client.loop():
                raise ConnectionError("the broker has gone")
    client.disconnect()


def _from_mqtt(server: Server, topic: str, count: int, take: Take) -> None:
    """The session is named after the topic."""
    client, payloads = _mqtt(server, topic), list[bytes]()

    def on_message(_: Any, __: Any, message: Any) -> None:
        payloads.append(message.payload)
        if len(payloads) == count:
            client.disconnect()

    client.on_message = on_message
    client.loop_forever()
    take(payloads)
