"""W1 from Arrow memory, on data that is not as tidy as the agents'."""

import asyncio
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

import flowgraph as fg
from benchmarks import workloads
from benchmarks.contestants.duckdb import QUERIES
from benchmarks.contestants.flowgraph import TRAFFIC, seconds_to_finish
from benchmarks.harness import Bench
from benchmarks.interfaces import Contest, select
from benchmarks.trial import Case, Rows, Trial, timed

Columns = dict[str, object]
_random = np.random.default_rng
SHAPES: dict[str, Callable[[pa.Table], Columns]] = {
    "as they are": lambda rows: {},
    "text keys": lambda rows: {"regionId": _texts(rows["regionId"].to_numpy())},
    "a key a row": lambda rows: {"regionId": _random(0).permutation(len(rows))},
    "one row an instant": lambda rows: {"ts": workloads.START_MS + 1000 * np.arange(len(rows))},
    "skew": lambda rows: {"regionId": _random(0).zipf(1.5, len(rows))},
    "NULLs": lambda rows: {
        name: pa.array(rows[name].to_numpy(), mask=_random(seed).random(len(rows)) < 0.2)
        for seed, name in enumerate(("regionId", "speed", "on_road_flag"))
    },
    "shuffled time": lambda rows: {"ts": _random(0).permutation(rows["ts"].to_numpy())},
    "wide rows": lambda rows: {
        f"extra{n}": rows["speed"] if n % 2 else text
        for text in [_texts(rows["id"].to_numpy())]
        for n in range(100)
    },
}
_TOTALS = """
    SELECT hash(key) % 100, count(*), count(speed), sum(hash(time, key)), avg(speed)
    FROM found AS _(time, key, speed) GROUP BY ALL
"""


def contests(bench: Bench) -> Iterator[tuple[str, Contest]]:
    for shape in SHAPES:
        given = {"shape": shape, "seconds": bench.scale(100)}
        ours, theirs = (Case(f"{__name__}:{each}", given) for each in ("streamed", "batch"))
        yield f"Shape: {shape}", Contest(ours, theirs, "duckdb")


def _texts(numbers: np.ndarray) -> pa.Array:
    return pa.array([f"the region of {n}" for n in range(numbers.max() + 1)]).take(numbers)


def _agents(shape: str, seconds: int) -> pa.Table:
    rows = workloads.agents(seconds)
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | SHAPES[shape](rows))


def _totals(found: pa.Table) -> Rows:
    return select(_TOTALS, found=found).fetchall()


def streamed(shape: str, seconds: int) -> Trial:
    flow, options = fg.Flow(), {} if shape == "shuffled time" else {"lateness": "0s"}
    flow.source("agent", _agents(shape, seconds), **options)
    view = flow.sql(TRAFFIC["W1"])
    cost, found = asyncio.run(seconds_to_finish(flow, "agent")), view.to_arrow()
    milliseconds = found["ts"].cast(pa.int64()).to_numpy() // 1000
    return Trial(cost, _totals(found.set_column(0, "ts", [milliseconds])))


def batch(shape: str, seconds: int) -> Trial:
    agents = pa.Table.from_batches(_agents(shape, seconds).to_batches(1 << 17))  # For its threads.
    query = select(QUERIES["W1"], agent=agents)
    trial = timed(lambda: [[query.to_arrow_table()]])
    return Trial(trial.cost, _totals(trial.answer[0][0]))
