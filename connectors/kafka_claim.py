"""Keeps a second copy of a stateful flow from reading under the same group."""

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from flowgraph.connectors.kafka_client import Topic
from flowgraph.core.errors import ConnectorError

_SETTINGS = {
    "enable.auto.commit": False,
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "max.poll.interval.ms": 86_400_000,
}


class Claim:
    """A member of a group of its own, which reads nothing. Under sticky assignment a newcomer gets
    nothing at first, so whoever is first given partition 0 is the only one.
    """

    def __init__(self, topic: Topic, group: str, where: str) -> None:
        self._topic, self._group, self._where = topic, group, where
        own = {**_SETTINGS, "group.id": f"{group}.{topic.name}.claim"}
        self.consumer = Consumer(topic.settings(own))
        self._held: bool | None = None
        self.consumer.subscribe([topic.name], on_assign=self._on_assign, on_lost=self._on_lost)

    def check(self, seconds: float = 0) -> bool:
        """Whether it is known to be held. Raises if another flow holds it."""
        if (event := self.consumer.poll(seconds)) is not None and (error := event.error()):
            self._topic.note(error)
        if self._held is False:
            raise ConnectorError(
                f"{self._where}: another flow already reads it as group {self._group}. This one "
                "has state, so it needs every partition and cannot share. Stop the other, or "
                "choose another group=."
            )
        return bool(self._held)

    def _on_assign(self, consumer: Consumer, given: list[TopicPartition]) -> None:
        if self._held is None:
            self._held = any(each.partition == 0 for each in given)
        consumer.incremental_assign(
            [TopicPartition(e.topic, e.partition, OFFSET_END) for e in given]
        )
        consumer.pause(given)

    def _on_lost(self, consumer: Consumer, lost: list[TopicPartition]) -> None:
        self._held = None
