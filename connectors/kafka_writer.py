"""Writes to a Kafka topic. The client itself tries again, in order and with no repeats."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from flowgraph.connectors.broker import Writer
from flowgraph.connectors.kafka_client import PATIENCE, Topic
from flowgraph.connectors.options import Options
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

_SETTINGS = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # A key goes where Java's client would put it.
    "delivery.report.only.error": True,
}
_Pairs = Iterator[tuple[bytes | None, bytes | None]]
_BATCH = 16_384
_WAIT = 0.1
_ABORTED = {
    KafkaError._MSG_TIMED_OUT,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._PURGE_QUEUE,
    KafkaError._STATE,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.INVALID_TXN_STATE,
}
"""What befalls a message through no fault of its own, in a transaction that cannot go on."""


class KafkaWriter(Writer):
    """A transaction's number is stored as an offset of a group that is named like the producer."""

    keyed = True

    def __init__(self, location: str, options: Options) -> None:
        self._topic = Topic(location, options, ["transactional.id"])
        self._undelivered: KafkaError | None = None
        self._producer: Producer | None = None

    async def open(self) -> None:
        own = {"transactional.id": self._id} if self.transactional_id else {"message.timeout.ms": 0}
        settings = self._topic.settings({**_SETTINGS, **own, "on_delivery": self._on_failure})
        self._producer = producer = await in_thread(Producer, settings)
        await in_thread(self._topic.partitions, producer, True)
        if self.transactional_id:
            await self._patiently(producer.init_transactions)
            self._group, self._number = await in_thread(self._look_up)

    async def committed(self) -> int | None:
        return self._number

    async def commit(
        self, number: int, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        producer = self._producer
        assert producer is not None
        marker = [TopicPartition(self._topic.name, 0, number)]
        await self._patiently(lambda _: producer.begin_transaction())
        await self.write(payloads, keys)
        await self._patiently(producer.send_offsets_to_transaction, marker, self._group)
        await self._patiently(producer.commit_transaction)

    async def write(
        self, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        assert self._producer is not None
        left: _Pairs | None = zip(payloads, keys or repeat(None), strict=False)
        while left is not None:
            left, unsent = await in_thread(self._produce, self._producer, left)
            while unsent:
                if trouble := self._topic.trouble:
                    self._topic.trouble, failure = None, self._topic.failure(trouble)
                    if not isinstance(failure, ConnectionError):
                        raise failure
                    self.link.down(failure)
                unsent = await in_thread(self._producer.flush, _WAIT)
            if error := self._undelivered:
                if self.transactional_id and error.code() in _ABORTED:
                    raise ConnectionError(error.str())
                raise ConnectorError(f"{self.link.where}: a message was refused: {error.str()}")
            self._topic.trouble = None
            self.link.up()

    async def close(self) -> None:
        if (producer := self._producer) is not None:
            self._producer = None
            producer.purge(blocking=False)  # Only what no `write` has promised is left.
            producer.poll(0)
            self._undelivered = None

    @property
    def _id(self) -> str:
        return f"flowgraph-{self.transactional_id}"

    async def _patiently(self, call: Callable[..., object], *arguments: Any) -> None:
        """A call of the transactional API that has run out of time goes on when it is repeated."""
        while True:
            try:
                await in_thread(call, *arguments, PATIENCE)
                return self.link.up()
            except KafkaException as failure:
                if not (error := failure.args[0]).retriable():
                    raise self._topic.failure(error) from None
            await in_thread(self._topic.partitions, self._producer)  # An outage, or only slow?

    def _look_up(self) -> tuple[Any, int | None]:
        own = {"group.id": self._id, "enable.auto.commit": False}
        consumer = Consumer(self._topic.settings({}) | own | {"isolation.level": "read_committed"})
        try:
            [found] = consumer.committed([TopicPartition(self._topic.name, 0)], 2 * PATIENCE)
            if found.error:
                raise self._topic.failure(found.error)
            return consumer.consumer_group_metadata(), None if found.offset < 0 else found.offset
        except KafkaException as failure:
            raise self._topic.failure(failure.args[0]) from None
        finally:
            consumer.close()

    def _produce(self, producer: Producer, pairs: _Pairs) -> tuple[_Pairs | None, int]:
        """Sends a batch. Returns the pairs that are left, and how many still await the broker."""
        name, count = self._topic.name, 0
        for payload, key in islice(pairs, _BATCH):
            try:
                producer.produce(name, payload, key)
            except BufferError:
                if not len(producer):
                    raise
                return chain([(payload, key)], pairs), producer.flush(_WAIT)
            except KafkaException as failure:
                self._on_failure(failure.args[0], None)
                return None, 0
            count += 1
        return pairs if count == _BATCH else None, producer.flush(_WAIT)

    def _on_failure(self, error: KafkaError | None, _: Message | None) -> None:
        self._undelivered = self._undelivered or error
