"""Writes to a Kafka topic. The client itself tries again, in order and with no repeats."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

from confluent_kafka import KafkaError, Message, Producer

from flowgraph.connectors.broker import Writer
from flowgraph.connectors.kafka_client import Topic
from flowgraph.connectors.options import Options
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

_SETTINGS = {
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    "partitioner": "murmur2_random",  # A key goes where Java's client would put it.
    "delivery.report.only.error": True,
}
_Pairs = Iterator[tuple[bytes | None, bytes | None]]
_BATCH = 16_384
_WAIT = 0.1


class KafkaWriter(Writer):
    keyed = True

    def __init__(self, location: str, options: Options) -> None:
        self._topic = Topic(location, options, ["transactional.id"])
        self._undelivered: KafkaError | None = None
        self._producer: Producer | None = None

    async def open(self) -> None:
        settings = self._topic.settings({**_SETTINGS, "on_delivery": self._on_failure})
        self._producer = producer = await in_thread(Producer, settings)
        await in_thread(self._topic.partitions, producer, True)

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
                raise ConnectorError(f"{self.link.where}: a message was refused: {error.str()}")
            self._topic.trouble = None
            self.link.up()

    async def close(self) -> None:
        if (producer := self._producer) is not None:
            self._producer = None
            producer.purge(blocking=False)  # Only what no `write` has promised is left.
            producer.poll(0)
            self._undelivered = None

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
            count += 1
        return pairs if count == _BATCH else None, producer.flush(_WAIT)

    def _on_failure(self, error: KafkaError | None, _: Message) -> None:
        self._undelivered = self._undelivered or error
