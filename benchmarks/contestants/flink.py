"""Flink SQL in streaming mode, run from PyFlink. Every row stays in the JVM."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import Schema, StreamTableEnvironment

from benchmarks.trial import Trial, timed

SECONDS = "TABLE(TUMBLE(TABLE agent, DESCRIPTOR(rowtime), INTERVAL '1' SECOND))"
TOP_3 = f"""(
    SELECT * FROM (
        SELECT window_start, window_end, ts, id, ROW_NUMBER() OVER (
            PARTITION BY window_start, window_end ORDER BY {{}} DESC) AS place
        FROM {SECONDS} WHERE on_road_flag
    ) WHERE place <= 3
)"""
QUERIES = {
    "W1": f"""
        SELECT MIN(ts), regionId, AVG(speed) FROM {SECONDS}
        WHERE on_road_flag GROUP BY window_start, window_end, regionId
    """,
    "W2": f"""
        SELECT a.ts, a.id, b.id AS other
        FROM {TOP_3.format("traveledTime")} a JOIN {TOP_3.format("traveledDistance")} b
        ON a.window_start = b.window_start AND a.window_end = b.window_end
    """,
}


def job(query: str, path: Path, in_memory: bool) -> Trial:
    stream = StreamExecutionEnvironment.get_execution_environment().set_parallelism(1)
    stream.get_config().enable_object_reuse()
    tables = StreamTableEnvironment.create(stream)
    if in_memory:
        rows = tables.from_pandas(pd.read_parquet(path.with_suffix(".parquet")))
        schema = Schema.new_builder().column_by_expression("rowtime", "TO_TIMESTAMP_LTZ(ts, 3)")
        schema.watermark("rowtime", "rowtime")
        agents = tables.from_data_stream(tables.to_data_stream(rows), schema.build())
        tables.create_temporary_view("agent", agents)
    else:
        tables.execute_sql(f"""
            CREATE TABLE agent (
                ts BIGINT, id BIGINT, regionId BIGINT, speed DOUBLE, on_road_flag BOOLEAN,
                traveledTime DOUBLE, traveledDistance DOUBLE,
                rowtime AS TO_TIMESTAMP_LTZ(ts, 3), WATERMARK FOR rowtime AS rowtime
            ) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'json')
        """)
    last = "DOUBLE" if query == "W1" else "BIGINT"
    with tempfile.TemporaryDirectory() as out:  # A file sink is far faster than `collect`.
        tables.execute_sql(f"""
            CREATE TABLE answer (a BIGINT, b BIGINT, c {last})
            WITH ('connector' = 'filesystem', 'path' = '{out}', 'format' = 'json')
        """)
        trial = timed(lambda: tables.execute_sql(f"INSERT INTO answer {QUERIES[query]}").wait())
        parts = [pd.read_json(part, lines=True) for part in Path(out).glob("part-*")]
    return replace(trial, answer=[row for part in parts for row in part.itertuples(False, None)])


@functools.cache
def start_up(query: str, path: Path, in_memory: bool) -> float:
    """The seconds that it takes to plan, deploy and end the job, found by running it on one row."""
    with tempfile.TemporaryDirectory() as folder, path.open() as lines:
        one = Path(folder) / path.name
        one.write_text(next(lines))
        pd.read_parquet(path.with_suffix(".parquet"))[:1].to_parquet(one.with_suffix(".parquet"))
        return job(query, one, in_memory).cost


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    trial = job(query, path, in_memory)
    net = trial.cost - start_up(query, path, in_memory)
    return replace(trial, cost=net) if net > 0 else trial
