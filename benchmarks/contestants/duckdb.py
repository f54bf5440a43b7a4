"""DuckDB in batch, on all cores: the right answer, and the limit for a streaming engine."""

from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks.trial import Trial, timed

QUERIES = {
    "W1": """
        SELECT ts // 1000 * 1000, regionId, AVG(speed) FROM agent WHERE on_road_flag GROUP BY ALL
    """,
    "W2": """
        SELECT ts, longest, unnest(farthest) FROM (
            SELECT ts, unnest(max_by(id, traveledTime, 3)) AS longest,
                   max_by(id, traveledDistance, 3) AS farthest
            FROM agent WHERE on_road_flag GROUP BY ts
        )
    """,
}


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    with duckdb.connect() as database:
        if in_memory:
            database.register("agent", pq.read_table(path.with_suffix(".parquet")))
        else:
            database.read_json(str(path)).create_view("agent")
        trial = timed(lambda: [database.sql(QUERIES[query]).to_arrow_table().columns])
    [columns] = trial.answer
    return Trial(trial.cost, list(zip(*(column.to_pylist() for column in columns), strict=True)))
