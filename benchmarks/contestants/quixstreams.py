"""Quix Streams, with its own windows for each message key, and no changelog topics."""

import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

from quixstreams import Application
from quixstreams.dataframe.windows import Mean
from quixstreams.models.topics import TopicAdmin, TopicConfig

from benchmarks.contestants.broker import address_of
from benchmarks.kafka_cluster import PARTITIONS, QUIET, TOPIC, TUNED
from benchmarks.trial import Trial


def kafka_w1(path: Path, python: str, rows: int) -> Trial:
    means, times, left = dict[tuple[int, int], float](), list[float](), rows

    def count(*_: object) -> None:
        nonlocal left
        left -= 1
        if left in (0, rows - 1):
            times.append(time.perf_counter())
        if not left:
            app.stop()

    def keep(window: Any, key: bytes, *_: object) -> None:
        means[window["start"], int(key)] = window["speed"]

    # The mock cluster cannot describe a topic's settings.
    kept = TopicConfig(PARTITIONS, 1, {"retention.ms": "-1", "retention.bytes": "-1"})
    TopicAdmin.inspect_topics = lambda *_, **__: {TOPIC: kept}
    with tempfile.TemporaryDirectory() as state:
        app = Application(
            address_of(path, python),
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            state_dir=state,
            use_changelog_topics=False,
            auto_create_topics=False,
            consumer_extra_config=TUNED,
            producer_extra_config=QUIET,
            on_message_processed=count,
            loglevel="ERROR",
        )
        agents = app.dataframe(app.topic(TOPIC, timestamp_extractor=lambda row, *_: row["ts"]))
        seconds = agents.filter(lambda row: row["on_road_flag"]).tumbling_window(1000)
        # Its last windows would never close, so the newest value of each is kept instead.
        seconds.agg(speed=Mean("speed")).current().update(keep, metadata=True)
        app.run()
    return Trial(times[-1] - times[0], [(*window, mean) for window, mean in means.items()])
