"""What checkpoints cost with a million keys: throughput, size, restoring, and the host's loop."""

import asyncio
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import flowgraph as fg
from benchmarks.harness import OURS, Bench, Goal, figure, report
from benchmarks.suites.host import holds
from benchmarks.trial import Case, Trial

QUERIES = {
    "Window": "SELECT key, sum(value) AS total FROM stream(t, 86400000) GROUP BY key",
    "Group by": "SELECT key, sum(value) AS total FROM t GROUP BY key",
}
PIECE = 100_000
SECONDS = 4


def run(bench: Bench) -> None:
    if OURS not in bench.only:
        return
    given = {"keys": bench.scale(1_000_000), "seconds": SECONDS / (10 if bench.quick else 1)}
    for label, query in QUERIES.items():
        cases = {
            name: Case(f"{__name__}:stream", {"query": query, "folder": folder, **given})
            for name, folder in {"Without": None, "With": bench.folder / "state"}.items()
        }
        results = bench.race([OURS], cases, runs=1)
        without, with_ = (figure(results, OURS, name) for name in cases)
        whole, few = (figure(results, OURS, "With", name) for name in ("whole", "few"))
        report(
            f"{label}, a million keys: million rows/s, and holds of the loop, p99 / worst in ms",
            results,
            lambda t: f"{1e-6 / t.cost:.1f}, {t.figures['p99']:.1f} / {t.figures['worst']:.1f}",
            [
                Goal("Share of throughput kept", without and with_ and without / with_, 0.9),
                Goal("Restore", figure(results, OURS, "With", "restore"), at_most=1, unit=" s"),
                Goal("Size after 1,000 changes", whole and few and 100 * few / whole, 0, 1, "%"),
            ],
        )


def stream(query: str, folder: Path | None, keys: int, seconds: float) -> Trial:
    """Its cost is the seconds a row, once every key is there."""
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(keys), rng.integers(keys, size=3 * keys)])
    table = pa.table({"ts": np.full(len(order), 1_700_000_000), "key": order, "value": order % 97})
    pieces = table.to_batches(PIECE)
    figures: dict[str, float] = {}

    def define() -> fg.Flow:
        flow = fg.Flow(checkpoint=folder)
        flow.input("t", {"ts": int, "key": int, "value": int})
        flow.sql(query)
        return flow

    async def load(flow: fg.Flow) -> None:
        started, sent = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            sent += (await flow.inputs["t"].send_many(pieces[sent // PIECE % len(pieces)])).accepted
        figures["cost"] = (time.perf_counter() - started) / sent

    async def written(flow: fg.Flow, rows: pa.Table) -> float:
        await flow.inputs["t"].send_many(rows)
        await flow.sync()
        return taken.bytes if (taken := flow.stats().checkpoint) else 0

    async def measure() -> None:
        async with (flow := define()):
            await written(flow, table)
            late = await holds(lambda: load(flow))
            figures.update(p99=late.figures["p99"], worst=late.cost)
            await written(flow, table[:1000])
            figures["few"] = await written(flow, table[1000:2000])
        if folder:
            flow, started = define(), time.perf_counter()
            async with flow:
                figures["restore"] = time.perf_counter() - started
                assert flow.stats().state_rows >= keys
                figures["whole"] = flow.stats().state_bytes
            shutil.rmtree(folder)

    asyncio.run(measure())
    return Trial(figures.pop("cost"), figures={"whole": 0, "restore": 0} | figures)
