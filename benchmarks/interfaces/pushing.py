"""W1 over rows that the app pushes."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import flowgraph as fg
from benchmarks.contestants.flowgraph import TRAFFIC, answer_of
from benchmarks.contestants.rows import Agent, as_dicts, batches
from benchmarks.harness import Bench
from benchmarks.interfaces import Contest
from benchmarks.suites.traffic import save_agents
from benchmarks.trial import Case, Trial


def contests(bench: Bench) -> Iterator[tuple[str, Contest]]:
    path, small = save_agents(bench, bench.scale(50)), {"path": save_agents(bench, 2)}
    w1 = {"query": "W1", "path": path, "in_memory": True}

    def ours(function: str, **arguments: object) -> Case:
        return Case(f"{__name__}:{function}", {"path": path, **arguments}, small)

    queues, by_rows = Case("queues", {"path": path}), Case("traffic", w1, small)
    yield "W1 by send", Contest(ours("one_by_one"), queues, "asyncio queues", goal=2)
    for form, theirs in (("Structs", by_rows), ("dicts", Case("dicts", {"path": path}))):
        contest = Contest(ours("many", form=form), theirs, "reactivex", "reactivex", goal=2)
        yield f"W1 by send_many of {form}", contest
    yield (
        "W1 by send_many of ten Structs",
        Contest(ours("many", form="tens"), queues, "asyncio queues"),
    )
    for label, methods in (("send_many of Arrow", False), ("the method API", True)):
        case = ours("many", form="Arrow", methods=methods)
        yield f"W1 by {label}", Contest(case, by_rows, "duckdb", "duckdb")


async def seconds_running(flow: fg.Flow, work: Callable[[], Awaitable[object]]) -> float:
    await flow.start()
    gc.collect()
    gc.freeze()
    start = time.perf_counter()
    await work()
    await flow.stop()
    seconds = time.perf_counter() - start
    gc.unfreeze()
    return seconds


def _w1(push: Callable[[fg.Input[Agent]], Awaitable[None]], methods: bool = False) -> Trial:
    flow = fg.Flow()
    agents = flow.input("agent", Agent)
    if methods:
        regions = agents.filter("on_road_flag").window("1s").group_by("regionId")
        regions.aggregate(speed=fg.col("speed").avg()).view("W1")
    else:
        flow.sql(TRAFFIC["W1"])
    return Trial(asyncio.run(seconds_running(flow, lambda: push(agents))), answer_of(flow["W1"]))


def one_by_one(path: Path) -> Trial:
    rows = [*chain.from_iterable(batches(path, True))]

    async def push(agents: fg.Input[Agent]) -> None:
        for row in rows:
            await agents.send(row)

    return _w1(push)


def many(path: Path, form: str, methods: bool = False) -> Trial:
    """Structs and dicts come in the lists that reactivex gets, of about a thousand."""
    structs = batches(path, True)
    forms: dict[str, Callable[[], Any]] = {
        "Structs": lambda: structs,
        "tens": lambda: [each[at : at + 10] for each in structs for at in range(0, len(each), 10)],
        "dicts": lambda: as_dicts(path),
        "Arrow": lambda: pq.read_table(path.with_suffix(".parquet")).to_batches(10_000),
    }
    pieces = forms[form]()

    async def push(agents: fg.Input[Agent]) -> None:
        for piece in pieces:
            await agents.send_many(piece)

    return _w1(push, methods)
