"""The transactional part of confluent-kafka's client, as Kafka's documentation describes it.

Records and offsets appear at commit and never after an abort. `init_transactions` ends what the
last producer of its id left open, and fences that producer.
"""

from collections import defaultdict
from types import SimpleNamespace

from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException, TopicPartition


def failure(code, **kind):
    return KafkaException(KafkaError(code, **kind))


class Cluster:
    def __init__(self):
        self.records, self.offsets, self.owners = [], {}, {}
        self.faults = defaultdict(list)
        """By the name of a call, with "after " before it for one whose answer is lost."""

    def strike(self, call):
        if self.faults[call]:
            raise self.faults[call].pop(0)

    def producer(self, settings):
        return Producer(self, settings)

    def consumer(self, settings):
        assert settings["isolation.level"] == "read_committed"
        group = settings["group.id"]

        def committed(partitions, timeout):
            self.strike("committed")
            found = [(each.topic, each.partition) for each in partitions]
            return [
                TopicPartition(*each, self.offsets.get((group, *each), OFFSET_INVALID))
                for each in found
            ]

        return SimpleNamespace(
            committed=committed, consumer_group_metadata=lambda: group, close=lambda: None
        )


class Producer:
    def __init__(self, cluster, settings):
        self._cluster, self._id = cluster, settings.get("transactional.id")
        self._state, self._records, self._offsets = "new", [], {}

    def _enter(self, call, *states):
        if self._state not in states:
            raise failure(KafkaError._STATE)
        if self._state != "new" and self._cluster.owners[self._id] is not self:
            raise failure(KafkaError._FENCED, reason="fenced by a newer instance", fatal=True)
        try:
            self._cluster.strike(call)
        except KafkaException as error:
            self._state = self._state if error.args[0].retriable() else "failed"
            raise

    def init_transactions(self, timeout):
        self._enter("init_transactions", "new")
        self._cluster.owners[self._id], self._state = self, "ready"

    def begin_transaction(self):
        self._enter("begin_transaction", "ready")
        self._state = "open"

    def produce(self, topic, value, key):
        if self._id:
            self._enter("produce", "open")
        (self._records if self._id else self._cluster.records).append((key, value))

    def send_offsets_to_transaction(self, offsets, group, timeout):
        self._enter("send_offsets_to_transaction", "open")
        self._offsets |= {(group, each.topic, each.partition): each.offset for each in offsets}

    def commit_transaction(self, timeout):
        self._enter("commit_transaction", "open")
        self._cluster.records += self._records
        self._cluster.offsets |= self._offsets
        self._records, self._offsets = [], {}
        self._cluster.strike("after commit_transaction")
        self._state = "ready"

    def list_topics(self, topic, timeout):
        self._cluster.strike("list_topics")
        return SimpleNamespace(topics={topic: SimpleNamespace(error=None, partitions={0: None})})

    def flush(self, timeout):
        return 0

    poll = flush

    def purge(self, blocking):
        pass
