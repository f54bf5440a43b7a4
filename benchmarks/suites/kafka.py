"""W1 from a Kafka topic, against the bare client and two peers, on librdkafka's mock cluster."""

import sys
import time
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

import flowgraph as fg
from benchmarks import workloads
from benchmarks.contestants import duckdb
from benchmarks.contestants.broker import address_of
from benchmarks.contestants.flowgraph import TRAFFIC, traffic_trial
from benchmarks.contestants.rows import Agent
from benchmarks.harness import OURS, Bench, lead, report
from benchmarks.kafka_cluster import PARTITIONS, TOPIC, TUNED
from benchmarks.suites.traffic import save_agents
from benchmarks.trial import Case, Trial

BARE, PEERS = "confluent_kafka", ("bytewax_kafka", "quixstreams")


def ours(path: Path, python: str, rows: int) -> Trial:
    flow = fg.Flow()
    flow.source(
        "agent", f"kafka://{address_of(path, python)}/{TOPIC}?stop=latest&lateness=0s", Agent
    )
    flow.sql(TRAFFIC["W1"])
    return traffic_trial(flow, "W1")


def bare(path: Path, python: str, rows: int) -> Trial:
    """It only reads and decodes, so all that it can answer is a count."""
    settings = {**TUNED, "group.id": "bare"}
    consumer = Consumer({**settings, "bootstrap.servers": address_of(path, python)})
    consumer.list_topics(TOPIC)
    decode: Any = msgspec.json.Decoder(Agent).decode
    count, start = 0, time.perf_counter()
    consumer.assign([TopicPartition(TOPIC, each, OFFSET_BEGINNING) for each in range(PARTITIONS)])
    while count < rows:
        messages = consumer.consume(min(10_000, rows - count), 1)
        count += len([decode(each.value()) for each in messages])
    seconds = time.perf_counter() - start
    consumer.close()
    return Trial(seconds, [(count,)])


def run(bench: Bench) -> None:
    seconds = bench.scale(60)
    path, rows = save_agents(bench, seconds), seconds * workloads.AGENTS
    arguments = {"path": path, "python": sys.executable, "rows": rows}

    def case(function: str, warm_up: bool = False) -> dict[str, Case]:
        return {"W1": Case(function, arguments, {} if warm_up else None)}

    results = bench.race([OURS], case(f"{__name__}:ours", True))
    results |= bench.race(PEERS, case("kafka_w1"))
    bench.check(results, {"W1": duckdb.traffic("W1", path, False).answer})
    limit = bench.race([BARE], case(f"{__name__}:bare", True))
    bench.check(limit, {"W1": [(rows,)]})
    results |= limit
    goals = [lead(results, "W1", [BARE], 0.7), *(lead(results, "W1", [p], 2) for p in PEERS)]
    title = f"W1 over {rows:,} Kafka messages, in million/s ({BARE} only reads and decodes)"
    report(title, results, lambda trial: f"{rows / trial.cost / 1e6:.3f}", goals)
