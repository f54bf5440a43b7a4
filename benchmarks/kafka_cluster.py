"""librdkafka's mock cluster, on loopback. Its C interface can do more than the client exposes.

`python -m benchmarks.kafka_cluster AGENTS.jsonl` prints the address of one that holds those rows,
and keeps it until standard input is closed.
"""

import ctypes
import sys
from ctypes import c_char_p, c_void_p
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import Producer, cimpl

TOPIC, PARTITIONS = "agents", 25
"""A partition of the mock keeps only about 5 MB."""
QUIET = {"enable.metrics.push": False, "log_level": 2}
TUNED = {**QUIET, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 50}
"""What flowgraph's consumer has by default, and so every contestant's."""
_LIBRARY = ctypes.CDLL(cimpl.__file__)


def _call(name: str, *arguments: object, gives: Any = c_void_p) -> Any:
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = gives
    return function(*arguments)


class MockCluster:
    def __init__(self) -> None:
        settings = c_void_p(_call("conf_new"))
        _call("conf_set", settings, b"log_level", b"2", None, 0)
        self._owner = c_void_p(_call("new", 0, settings, None, 0))
        self._cluster = c_void_p(_call("mock_cluster_new", self._owner, 1))
        _call("mock_group_initial_rebalance_delay_ms", self._cluster, 0)
        self.address = _call("mock_cluster_bootstraps", self._cluster, gives=c_char_p).decode()

    def create(self, topic: str, partitions: int) -> None:
        _call("mock_topic_create", self._cluster, topic.encode(), partitions, 1)

    def set_available(self, available: bool) -> None:
        _call(f"mock_broker_set_{'up' if available else 'down'}", self._cluster, 1)

    def close(self) -> None:
        _call("mock_cluster_destroy", self._cluster)
        _call("destroy", self._owner)


def _serve(path: Path) -> None:
    cluster = MockCluster()
    cluster.create(TOPIC, PARTITIONS)
    producer = Producer(
        {
            **QUIET,
            "bootstrap.servers": cluster.address,
            "queue.buffering.max.messages": 0,
            "linger.ms": 1000,  # The mock answers a fetch with one batch for each partition.
        }
    )
    for line in path.read_bytes().splitlines():
        region = msgspec.json.decode(line)["regionId"]
        producer.produce(TOPIC, line, str(region), region % PARTITIONS)
    producer.flush()
    print(cluster.address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
