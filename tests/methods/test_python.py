import asyncio
import enum
import itertools
import random
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
import pytest

import flowgraph as fg
from tests.support import assert_same, at


class Reading(msgspec.Struct):
    ts: datetime
    n: int


class Square(msgspec.Struct):
    n: int
    square: int


READINGS = [Reading(at(n), n) for n in range(30)]


def readings(**options):
    flow = fg.Flow()
    return flow, flow.source("readings", READINGS, Reading, **options)


@pytest.mark.parametrize("batch_size", [1, 7, 100])
async def test_the_event_time_is_carried_through_to_a_window(batch_size):
    def doubled(row: Reading) -> Reading | None:
        return Reading(row.ts, 2 * row.n) if row.n else None

    def twice(row) -> Iterator[Reading]:
        yield from (row, row)

    async def same(row: Reading) -> Reading:
        return row

    def plus_one(rows):
        return {"ts": rows["ts"], "n": pc.add(rows["n"], 1)}

    flow, rows = readings(batch_size=batch_size, lateness="0s")
    rows = rows.filter(lambda row: row.n % 3 == 0).map(doubled).flat_map(twice).map_async(same)
    view = rows.map_batches(plus_one, Reading).window("10s").aggregate("sum(n)").view("v")
    await flow.run()
    assert_same(view, [(at(0), 78), (at(10), 186), (at(20), 294)])


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Car:
    ts: int
    colour: Colour


class Model(pydantic.BaseModel):
    colour: str


async def test_a_function_gets_rows_as_the_class_that_it_asks_for():
    seen = []

    def cars(car: "Car") -> "Car":
        seen.append(car)
        return car

    def models(model: Model):
        seen.append(model)
        return True

    def dicts(row: dict):
        seen.append(row)

    flow = fg.Flow()
    source = flow.source("cars", [Car(1704067200, Colour.RED)], Car)
    source.map(cars).filter(models).filter(dicts).view("v")
    await flow.run()
    assert seen == [Car(at(0), Colour.RED), Model(colour="red"), {"ts": at(0), "colour": "red"}]


@pytest.mark.parametrize("method", ["map", "flat_map", "map_async", "filter", "map_batches"])
async def test_a_retraction_takes_back_what_the_row_gave_even_if_the_function_is_fickle(method):
    numbers, rng, schema = itertools.count(), random.Random(0), {"v": int, "call": int}

    async def later(row):
        return row.v, next(numbers)

    flow = fg.Flow()
    rows = flow.input("rows", {"id": int, "v": int}, primary_key="id")
    values = rows.select("v")
    view = {
        "map": lambda: values.map(lambda row: (row.v, next(numbers)), schema),
        "flat_map": lambda: values.flat_map(lambda row: [(row.v, next(numbers))], schema),
        "map_async": lambda: values.map_async(later, schema),
        "filter": lambda: values.filter(lambda row: next(numbers) % 2),
        "map_batches": lambda: values.map_batches(lambda rows: rows, {"v": int}),
    }[method]().view("v")
    held = {}
    async with flow:
        for _ in range(60):
            for _ in range(rng.randrange(1, 4)):
                held[key := rng.randrange(6)] = rng.randrange(3)
                await rows.upsert({"id": key, "v": held[key]})
            await flow.sync()
            found = [row.v for row in view.rows()]
            expected = [each for each in held.values() if method != "filter" or each in found]
            assert sorted(found) == sorted(expected)
        for key in held:
            await rows.delete(key)
        await flow.sync()
        assert (view.rows(), view.count, flow.stats().state_rows) == ([], 0, 0)


@pytest.mark.parametrize("kind", [KeyError, pa.ArrowInvalid])
@pytest.mark.parametrize("place", ["map", "filter", "map_async", "scalar", "case", "aggregate"])
async def test_an_error_in_a_function_is_raised_as_itself(place, kind):
    error = kind("no")

    def broken(value) -> int:
        raise error

    async def broken_later(row):
        await asyncio.sleep(0 if row.n == 3 else 1000)
        raise error

    flow, rows = readings()
    (flow.aggregate if place == "aggregate" else flow.function)(broken)
    {
        "map": lambda: rows.map(broken, Square),
        "filter": lambda: rows.filter(broken),
        "map_async": lambda: rows.map_async(broken_later, Square),
        "scalar": lambda: rows.select("broken(n)"),
        "case": lambda: rows.filter("n > 3 AND CASE WHEN n > 5 THEN broken(n) END = 1"),
        "aggregate": lambda: rows.aggregate("broken(n)"),
    }[place]().view("v")
    with pytest.raises(kind) as raised:
        await flow.run()
    assert raised.value is error
    assert any("broken" in note and "(of v)" in note for note in error.__notes__)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda row: None, "None is not a row"),
        (lambda row: {"ts": row.ts, "n": "x"}, "column n .* cannot hold 'x'"),
        (lambda row: Reading(row.ts - timedelta(seconds=1), 1), "keep_time=False"),
    ],
)
async def test_a_bad_result_is_an_error(function, message):
    flow, rows = readings()
    rows.map(function, Reading).view("v")
    with pytest.raises(fg.SchemaError, match=message):
        await flow.run()


@pytest.mark.parametrize("place", ["map", "scalar", "join"])
async def test_a_slow_function_runs_off_the_loop_and_stops_with_the_flow(place):
    threads, begun = [], threading.Event()

    def slow(value) -> int:
        threads.append(threading.current_thread())
        begun.set()
        time.sleep(0.01)
        return 1

    flow = fg.Flow()
    rows = flow.source("rows", pa.table({"n": range(400)}))
    flow.function(slow)
    {
        "map": lambda: rows.map(lambda row: [slow(row)], {"n": int}),
        "scalar": lambda: rows.select("slow(n)"),
        "join": lambda: rows.join(rows.alias("o"), "slow(rows.n) = o.n"),
    }[place]().view("v")
    running = asyncio.create_task(flow.run())
    while not begun.is_set():
        await asyncio.sleep(0.001)
    running.cancel()
    await asyncio.wait([running])
    assert len(threads) < 400
    assert not any(each.is_alive() for each in threads)


async def test_map_async_overlaps_steps_up_to_its_bound_and_keeps_the_order():
    gates, started = [asyncio.Event() for _ in range(6)], asyncio.Queue()

    async def square(row: Reading) -> Square:
        started.put_nowait(row.n)
        await gates[row.n].wait()
        return Square(row.n, row.n**2)

    flow = fg.Flow()
    rows = flow.input("rows", Reading)
    view = rows.map_async(square, concurrency=4).view("v")
    async with flow:
        for n in range(4):
            await rows.send(READINGS[n])
            assert await started.get() == n
        await rows.send_many(READINGS[4:6])
        await asyncio.sleep(0.02)
        assert started.empty()
        for gate in reversed(gates):
            assert view.count == 0
            gate.set()
            await asyncio.sleep(0.002)
    assert_same(view, [(n, n * n) for n in range(6)], ordered=True)


async def test_map_async_reads_only_so_far_past_a_stuck_call_and_is_cancelled():
    calls, cancelled = [], []

    async def first_hangs(row):
        calls.append(row.n)
        try:
            await asyncio.sleep(0 if row.n else 1000)
        except asyncio.CancelledError:
            cancelled.append(row.n)
            raise
        return row

    before, flow = asyncio.all_tasks(), fg.Flow()
    flow.source("rows", pa.table({"n": range(50_000)})).map_async(first_hangs, {"n": int}).view("v")
    running = asyncio.create_task(flow.run())
    while len(calls) < 1024:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    running.cancel()
    await asyncio.wait([running])
    assert (len(calls), cancelled, asyncio.all_tasks()) == (1024, [0], before)


async def test_a_function_that_waits_for_its_own_flow_gets_an_error():
    flow, rows = readings()
    rows.map_async(lambda row: flow.sync(), Square).view("v")
    with pytest.raises(fg.FlowStateError, match="cannot wait for the flow"):
        await flow.run()


async def test_partial_calls_no_function_of_a_chain():
    calls, flow = [], fg.Flow()
    rows = flow.input("rows", Reading)
    sums = rows.filter(lambda row: not calls.append(row)).window("1m").aggregate(n="sum(n)")
    before, after = sums.view("before"), sums.filter(calls.append).view("after")
    async with flow:
        await rows.send_many(READINGS)
        await flow.sync()
        assert_same(before.partial(), [(at(0), 435)])
        with pytest.raises(fg.FlowStateError, match="not final"):
            after.partial()
        assert len(calls) == 30


async def test_registered_functions_and_aggregates():
    flow = fg.Flow()
    flow.source("t", pa.table({"k": [1, 1, 1, 2], "x": [1, None, 4, None]}))

    @flow.function
    def half(x: float) -> float:
        assert type(x) is float
        return x / 2

    @flow.function
    def or_zero(x: int | None, more: int = 0) -> int:
        return (x or 0) + more

    @flow.aggregate
    def spread(values: list[int]) -> int:
        return max(values) - min(values)

    flow.function(lambda x: pc.negate(x), "minus", returns=int, batches=True)
    rows = flow.sql("SELECT HALF(x), or_zero(x, 1), minus(x), half(3) FROM t")
    groups = flow.sql("SELECT k, spread(x) FROM t GROUP BY k")
    over = flow.sql("SELECT k, spread(x) OVER (PARTITION BY k) FROM t")
    for sql, message in [("half()", r"takes \(x\)"), ("half([x])", "CAST"), ("spread(x, k)", "2")]:
        with pytest.raises(fg.SqlError, match=message):
            flow.sql(f"SELECT {sql} FROM t")
    for name in ("half", "upper", "sum", "select", "a b"):
        with pytest.raises(fg.PlanError, match="name="):
            flow.function(half, name)
    await flow.run()
    assert_same(rows, [(0.5, 2, -1, 1.5), (2.0, 5, -4, 1.5), *[(None, 1, None, 1.5)] * 2])
    assert_same(groups, [(1, 3), (2, None)])
    assert_same(over, [(1, 3)] * 3 + [(2, None)])


class Total(fg.Operator):
    def __init__(self):
        self.total, self.shown = 0, None

    def on_batch(self, port, batch):
        self.total += int(batch.column(1).to_numpy() @ batch.counts()) * (1, -1)[port]
        return ()

    def on_step(self, watermarks):
        if self.shown is not None:
            yield fg.Batch.of([pa.array([self.shown])], np.array([-1]))
        self.shown = self.total
        yield fg.Batch.of([pa.array([self.total])])


async def test_an_operator_of_ones_own():
    flow, rows = readings(batch_size=4)
    view = rows.apply(Total, rows.filter("n < 5"), schema={"total": int}, retracts=True).view("v")
    await flow.run()
    assert_same(view, [(425,)])


@pytest.mark.parametrize(("type_", "message"), [(int, "retracts=True"), (str, "its schema has")])
async def test_an_operator_is_held_to_its_declaration(type_, message):
    flow, rows = readings()
    rows.apply(Total, schema={"total": type_}).view("v")
    with pytest.raises(fg.SchemaError, match=message):
        await flow.run()


def test_a_function_that_does_not_suit_its_method_is_refused():
    async def waits(row) -> Square: ...

    def plain(row) -> Square: ...

    def other(row: Square) -> Square: ...

    _, rows = readings()
    for call, message in [
        (lambda: rows.map(lambda row: row), "schema="),
        (lambda: rows.map(waits), "Use map_async"),
        (lambda: rows.map_async(plain), "Use map"),
        (lambda: rows.map_async(waits, concurrency=0), "from 1 to"),
        (lambda: rows.flat_map(plain), r"Iterator\[Row\]"),
        (lambda: rows.map(other), "no column square"),
        (lambda: rows.map(plain).window("1s"), "no event time"),
        (lambda: rows.map(waits.__name__), "takes a function"),
    ]:
        with pytest.raises(fg.PlanError, match=message):
            call()
