"""Bytewax on one worker, with its Kafka source, msgspec rows and a window for each region."""

import functools
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import bytewax.operators as op
import msgspec
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, collect_window
from bytewax.testing import run_main

from benchmarks.contestants.broker import address_of
from benchmarks.contestants.rows import Agent, mean_speeds
from benchmarks.kafka_cluster import TOPIC, TUNED
from benchmarks.trial import Trial


def kafka_w1(path: Path, python: str, rows: int) -> Trial:
    flow, answer, started = Dataflow("w1"), list[Any](), list[float]()
    source = KafkaSource([address_of(path, python)], [TOPIC], tail=False, add_config=TUNED)
    decode = msgspec.json.Decoder(Agent).decode

    def on_road(messages: list[Any]) -> list[tuple[str, Agent]]:
        started.append(time.perf_counter())
        agents = (decode(each.value) for each in messages)
        return [(str(row.regionId), row) for row in agents if row.on_road_flag]

    agents = op.flat_map_batch("on_road", op.input("agents", flow, source), on_road)
    epoch = datetime.fromtimestamp(0, UTC)
    time_of = functools.lru_cache(lambda ts: datetime.fromtimestamp(ts / 1000, UTC))
    clock = EventClock(lambda row: time_of(row.ts), timedelta(), now_getter=lambda: epoch)
    windower = TumblingWindower(timedelta(seconds=1), epoch)
    seconds = collect_window("seconds", agents, clock, windower, ordered=False).down
    op.inspect("collect", seconds, lambda _, keyed: answer.extend(mean_speeds(keyed[1][1])))
    run_main(flow)
    return Trial(started[-1] - started[0], answer)  # From its first batch to its last.
