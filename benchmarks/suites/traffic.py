"""W1, the mean speed by region and second, and W2, two top-3 queries and their join."""

from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks import workloads
from benchmarks.contestants.duckdb import traffic
from benchmarks.harness import OURS, Bench, lead, report
from benchmarks.trial import Case

ENGINES = ("bytewax", "pathway", "flink")
BY_HAND = ("bytewax_by_hand", "csp", "reactivex")


def save_agents(bench: Bench, seconds: int) -> Path:
    """Write the rows as Parquet, and beside that as JSON Lines, whose path is returned."""
    path = bench.folder / f"agents-{seconds}.jsonl"
    if not path.exists():
        agents = workloads.agents(seconds)
        pq.write_table(agents, path.with_suffix(".parquet"))
        duckdb.from_arrow(agents).query("agents", f"COPY agents TO '{path}' (FORMAT json)")
    return path


def run(bench: Bench) -> None:
    seconds = bench.scale(200)
    path, rows = save_agents(bench, seconds), seconds * workloads.AGENTS
    cases = {
        f"{query} {origin}": Case(
            "traffic",
            {"query": query, "path": path, "in_memory": origin == "memory"},
            warm_up={"path": save_agents(bench, 2)},
        )
        for origin in ("JSON Lines", "memory")
        for query in ("W1", "W2")
    }
    results = bench.race((OURS, *ENGINES, *BY_HAND, "duckdb"), cases)
    bench.check(results, {label: traffic(**case.arguments).answer for label, case in cases.items()})
    goals = [
        lead(results, f"{query} {origin}", peers, least)
        for origin, peers, least in (
            ("memory", ("csp",), 2),
            ("memory", ("duckdb",), 0.6),
            ("JSON Lines", BY_HAND, 2),
            ("JSON Lines", ENGINES, 5),
        )
        for query in ("W1", "W2")
    ]
    title = f"Traffic queries over {rows:,} rows, in million rows/s (duckdb is the batch limit)"
    report(title, results, lambda trial: f"{rows / trial.cost / 1e6:.2f}", goals)
