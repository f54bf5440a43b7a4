"""What a flow at full load costs the app around it: holds of its event loop, and memory."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from subprocess import PIPE, Popen

import msgspec
import psutil
import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks import kafka_cluster, workloads
from benchmarks.contestants.flowgraph import TRAFFIC, crossings_flow, traffic_flow
from benchmarks.contestants.rows import Agent
from benchmarks.harness import OURS, Bench, Goal, figure, report
from benchmarks.suites.crossings import save_trucks
from benchmarks.suites.traffic import save_agents
from benchmarks.trial import Case, Trial, percentile

BEAT, IDLE_SECONDS = 0.001, 2


def run(bench: Bench) -> None:
    if OURS in bench.only:
        report_holds(bench)
        report_memory(bench)
        report_idle(bench)


def report_holds(bench: Bench) -> None:
    path = save_agents(bench, bench.scale(200))
    cases = {
        "Arrow": Case(f"{__name__}:reading", {"path": path, "in_memory": True}),
        "JSON Lines": Case(f"{__name__}:reading", {"path": path, "in_memory": False}),
        "Tight send loop": Case(f"{__name__}:sending", {"path": path}),
        "Crossings": Case(f"{__name__}:crossing", {"folder": save_trucks(bench)}),
    }
    results = bench.race([OURS], cases, runs=1)  # The best of several would hide the worst hold.
    report(
        "How late a 1 ms heartbeat on the host's loop wakes, p99 / worst in ms",
        results,
        lambda trial: f"{trial.figures['p99']:.1f} / {trial.cost:.1f}",
        [
            Goal(f"{name}, {label}", figure(results, OURS, label, key), at_most=most, unit=" ms")
            for name, key, most in (("Hold at p99", "p99", 5), ("Worst hold", None, 20))
            for label in cases
        ],
    )


def report_memory(bench: Bench) -> None:
    cases = {
        "Blocked sink, after 1 s / 4 s": Case(f"{__name__}:blocked"),
        "With lateness, 1x / 10x the rows": Case(f"{__name__}:late", {"seconds": bench.scale(200)}),
    }
    # A process each, or one would start with the memory that the other had freed.
    results = {OURS: dict[str, Trial | str]()}
    for label, case in cases.items():
        results[OURS] |= bench.measure(OURS, {label: case}, runs=1)
    report(
        "Resident memory, in MB",
        results,
        lambda trial: f"{trial.figures['before']:.0f} / {trial.figures['after']:.0f}",
        [Goal(label, figure(results, OURS, label), at_most=1.05) for label in cases],
    )


def report_idle(bench: Bench) -> None:
    cases = {
        label: Case(f"{__name__}:idle", {"checkpoint": checkpoint, "broker": broker})
        for label, checkpoint, broker in (
            ("An input", None, False),
            ("With a checkpoint", bench.folder / "idle", False),
            ("Kafka", None, True),
        )
    }
    results = bench.race([OURS], cases, runs=1)
    report(
        "CPU time of an idle flow, in percent of a core",
        results,
        lambda trial: f"{trial.cost:.2f}",
        [Goal(f"Idle, {e}", figure(results, OURS, e), at_most=0.1, unit="%") for e in cases],
    )


async def holds_in(flow: fg.Flow, load: Callable[[], Awaitable[None]]) -> Trial:
    async def work() -> None:
        await load()
        await flow.stop()

    await flow.start()
    return await holds(work)


async def holds(work: Callable[[], Awaitable[None]]) -> Trial:
    working, late = asyncio.ensure_future(work()), []
    while not working.done():
        start = time.perf_counter()
        await asyncio.sleep(BEAT)
        late.append((time.perf_counter() - start - BEAT) * 1e3)
    await working
    return Trial(max(late), figures={"p99": percentile(late, 99)})


def reading(path: Path, in_memory: bool) -> Trial:
    flow = traffic_flow(";".join(TRAFFIC.values()), path, in_memory)
    return asyncio.run(holds_in(flow, flow.wait))


def crossing(folder: Path) -> Trial:
    flow = crossings_flow(folder, None)
    return asyncio.run(holds_in(flow, flow.wait))


def sending(path: Path) -> Trial:
    table = pq.read_table(path.with_suffix(".parquet"))[:500_000]
    rows = msgspec.convert(table.to_pylist(), list[Agent])
    flow = fed_flow()

    async def send() -> None:
        agents = flow.inputs["agent"]
        for row in rows:
            await agents.send(row)

    return asyncio.run(holds_in(flow, send))


def fed_flow(lateness: str = "0s") -> fg.Flow:
    flow = fg.Flow(keep="100kB")  # Kept results would grow up to this, whatever the operators do.
    flow.input("agent", Agent, lateness=lateness)
    flow.sql(";".join(TRAFFIC.values()))
    return flow


async def feed(flow: fg.Flow, seconds: range) -> float:
    """Send these seconds of the agents' reports, and return the most memory seen meanwhile."""
    peak = 0.0
    for second in seconds:
        await flow.inputs["agent"].send_many(workloads.agents(1, second))
        peak = max(peak, resident())
    return peak


def resident() -> float:
    return psutil.Process().memory_info().rss / 1e6


def growth(before: float, after: float) -> Trial:
    return Trial(after / before, figures={"before": before, "after": after})


def blocked() -> Trial:
    async def measure() -> Trial:
        flow, released = fed_flow(), asyncio.Event()

        async def sink(_rows: object) -> None:
            await released.wait()

        flow.sink(flow.sql("SELECT * FROM stream(agent) WHERE on_road_flag"), sink)
        async with flow:
            feeding = asyncio.create_task(feed(flow, range(10**9)))
            await asyncio.sleep(1)
            before = resident()
            await asyncio.sleep(3)
            after = resident()
            if not feeding.cancel():
                await feeding  # It failed, so there was no load: raise its error.
            released.set()
        return growth(before, after)

    return asyncio.run(measure())


def late(seconds: int) -> Trial:
    async def measure() -> Trial:
        flow = fed_flow(lateness="5s")
        async with flow:
            before = await feed(flow, range(seconds))
            return growth(before, max(before, await feed(flow, range(seconds, 10 * seconds))))

    return asyncio.run(measure())


def idle(checkpoint: Path | None, broker: bool) -> Trial:
    """The broker is a process of its own, so that its time is not counted."""

    async def measure(flow: fg.Flow) -> Trial:
        flow.input("agent", Agent)
        flow.sql(TRAFFIC["W1"])
        async with flow:
            await feed(flow, range(2))
            await flow.sync()
            await asyncio.sleep(1)
            start = time.process_time()
            await asyncio.sleep(IDLE_SECONDS)
            return Trial(100 * (time.process_time() - start) / IDLE_SECONDS)

    flow = fg.Flow(checkpoint=checkpoint)
    if not broker:
        return asyncio.run(measure(flow))
    command = [sys.executable, "-m", kafka_cluster.__name__, os.devnull]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as cluster:
        assert cluster.stdout
        url = f"kafka://{cluster.stdout.readline().strip()}/{kafka_cluster.TOPIC}"
        flow.source("quiet", url, Agent, lateness="1s").view("heard")
        return asyncio.run(measure(flow))
