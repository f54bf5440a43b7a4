"""State of ten times the memory budget: the process's size, and the rate against that in memory."""

import re
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks import workloads
from benchmarks.harness import OURS, Bench, Goal, Results, figure, report
from benchmarks.trial import Case, Trial

BUDGET_MB = 100
QUERIES = {
    "windows": "SELECT ts, k % 100000 AS k, sum(v) AS n FROM stream(events, 60000) GROUP BY 2",
    "groups": "SELECT k, count(*) AS times, sum(v) AS n FROM events GROUP BY k",
    "join": "SELECT a.k, a.v + b.v AS n FROM lefts a JOIN rights b ON a.k = b.k",
    "crossings": "SELECT ts, event, truck AS n FROM crossings(pings, towns, key => truck)",
}
_MILLIONS = {"events": 12, "lefts": 4, "rights": 4, "pings": 26}
_GROUP_ROWS = 131_072


def save(folder: Path, scale: float, queries: str) -> Path:
    """The files that the queries read, each in random order."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for name in (each for each in _MILLIONS if each in queries):
        size = int(_MILLIONS[name] * 1e6 * scale)
        if name == "pings":
            (towns := workloads.towns()).to_parquet(folder / "towns.parquet")
            rows = workloads.trucks(towns, size // workloads.TRUCKS)
            rows = rows.take(random.permutation(len(rows)))
        else:
            rows = pa.table({"k": random.integers(2 * size, size=size)})
            rows = rows.append_column("v", pa.array(random.integers(100, size=size)))
        if name == "events":
            times = workloads.START_MS + random.integers(86_400_000, size=size)
            rows = rows.append_column("ts", pa.array(times))
        pq.write_table(rows, folder / f"{name}.parquet", _GROUP_ROWS, use_dictionary=False)
    return folder


def run(bench: Bench) -> None:
    if OURS not in bench.only:
        return
    budget, names = bench.scale(BUDGET_MB), bench.chosen(QUERIES)
    queries = ";".join(QUERIES[name] for name in names)
    folder = save(bench.folder / "spill", budget / BUDGET_MB, queries)
    few = save(bench.folder / "few", 0.01, queries)
    results: Results = {"in memory": {}, OURS: {}}
    for name in names:  # A process each, or one would start with what another had freed.
        for row, memory in zip(results, (None, budget), strict=True):
            case = Case(f"{__name__}:measure", {"name": name, "memory": memory})
            case.arguments.update(folder=folder, few=few)
            results[row] |= bench.measure(OURS, {name: case}, runs=1)
    answers = {n: t.answer if isinstance(t, Trial) else () for n, t in results["in memory"].items()}
    bench.check(results, answers)
    goals = []
    for name in names:
        free, bound = (figure(results, row, name, "growth") for row in results)
        fast, slow = (figure(results, row, name) for row in results)
        goals += [
            Goal(f"{name}: growth in memory, over the budget", free and free / budget, at_least=10),
            Goal(f"{name}: growth within it, over the budget", bound and bound / budget, at_most=2),
            Goal(f"{name}: rate, over that in memory", fast and slow and fast / slow, at_least=0.2),
        ]
    report(
        f"With a budget of {budget} MB: seconds / CPU seconds / peak MB above the idle size",
        results,
        lambda trial: (
            f"{trial.cost:.1f} / {trial.figures['cpu']:.1f} / {trial.figures['growth']:.0f}"
        ),
        goals,
    )


def measure(name: str, memory: int | None, folder: Path, few: Path) -> Trial:
    """The idle size is that after a run on few rows, which loads the libraries and kernels."""
    _run(name, memory and 1, few)
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    idle, started, cpu = _peak_mb(), time.perf_counter(), time.process_time()
    out = _run(name, memory, folder)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    figures = {"growth": _peak_mb() - idle, "cpu": cpu}
    numbers = pq.read_table(out, columns=["n"])["n"]
    return Trial(seconds, [(len(numbers), pc.sum(numbers).as_py())], figures)


def _run(name: str, memory: int | None, folder: Path) -> Path:
    flow = fg.Flow(memory=f"{memory or 10**6}MB")
    for source in (each for each in (*_MILLIONS, "towns") if each in QUERIES[name]):
        flow.source(source, str(folder / f"{source}.parquet"))
    flow.sink(flow.sql(QUERIES[name]), str(out := folder / "out.parquet"))
    flow.run_sync()
    return out


def _peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
