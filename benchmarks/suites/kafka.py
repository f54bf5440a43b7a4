"""W1 from a Kafka topic, against the bare client and two peers, on librdkafka's mock cluster."""

import asyncio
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
from benchmarks.contestants.flowgraph import TRAFFIC, seconds_to_finish, traffic_trial
from benchmarks.contestants.rows import Agent
from benchmarks.harness import OURS, Bench, lead, report
from benchmarks.kafka_cluster import PARTITIONS, TOPIC, TUNED
from benchmarks.suites.traffic import save_agents
from benchmarks.trial import Case, Trial

BARE, PEERS = "confluent_kafka", ("bytewax_kafka", "quixstreams")


def flow_on(path: Path, python: str, query: str) -> fg.Flow:
    flow, url = fg.Flow(), f"kafka://{address_of(path, python)}/{TOPIC}"
    flow.source("agent", url, Agent, stop="latest", lateness="0s")
    flow.sql(query)
    return flow


def ours_reading(path: Path, python: str, rows: int) -> Trial:
    flow = flow_on(path, python, "CREATE VIEW n AS SELECT COUNT(*) FROM agent")
    seconds = asyncio.run(seconds_to_finish(flow, "agent"))
    return Trial(seconds, [tuple(row.values()) for row in flow["n"].to_dicts()])


def ours(path: Path, python: str, rows: int) -> Trial:
    return traffic_trial(flow_on(path, python, TRAFFIC["W1"]), "W1")


def bare(path: Path, python: str, rows: int) -> Trial:
    """It only reads and decodes, so all that it can answer is a count."""
    settings = {**TUNED, "group.id": "bare"}
    consumer = Consumer({**settings, "bootstrap.servers": address_of(path, python)})
    consumer.list_topics(TOPIC)
    decode: Any = msgspec.json.Decoder(Agent).decode
    count, start = 0, time.perf_counter()
    consumer.assign([TopicPartition(TOPIC, each, OFFSET_BEGINNING) for each in range(PARTITIONS)])
    while count < rows:
        messages = consumer.consume(min(500, rows - count), 1)  # More sets off the collector.
        count += len([decode(each.value()) for each in messages])
    seconds = time.perf_counter() - start
    consumer.close()
    return Trial(seconds, [(count,)])


def run(bench: Bench) -> None:
    seconds = bench.scale(60)
    path, rows = save_agents(bench, seconds), seconds * workloads.AGENTS
    arguments = {"path": path, "python": sys.executable, "rows": rows}

    def case(function: str) -> Case:
        return Case(f"{__name__}:{function}", arguments, warm_up={})

    def rate(trial: Trial) -> str:
        return f"{rows / trial.cost / 1e6:.3f}"

    read = bench.race([OURS], {"Read": case("ours_reading")})
    read |= bench.race([BARE], {"Read": case("bare")})
    bench.check(read, {"Read": [(rows,)]})
    title = f"{rows:,} Kafka messages, in million/s"
    report(f"Reading and decoding {title}", read, rate, [lead(read, "Read", [BARE], 0.7)])
    w1 = bench.race([OURS], {"W1": case("ours")})
    w1 |= bench.race(PEERS, {"W1": Case("kafka_w1", arguments)})
    bench.check(w1, {"W1": duckdb.traffic("W1", path, False).answer})
    report(f"W1 over {title}", w1, rate, [lead(w1, "W1", [each], 2) for each in PEERS])
