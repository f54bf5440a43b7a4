import random
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
import pytest

import flowgraph as fg
from tests.support import assert_same, at


class Ping(msgspec.Struct):
    ts: datetime
    truck: str
    speed: int = 0


class Alert(msgspec.Struct):
    ts: datetime
    truck: str


class Silence(fg.Process):
    def on_row(self, ping: Ping) -> None:
        self.set_timer("10m")

    def on_timer(self, name: str) -> Iterator[Alert]:
        yield Alert(self.now, self.key)
        self.forget()


class Speeding(fg.Process):
    fast = False

    def on_row(self, ping: Ping) -> None:
        if ping.speed <= 90:
            self.forget()
        elif not self.fast:
            self.fast = True
            self.set_timer("2m")

    def on_timer(self, name: str) -> Iterator[Alert]:
        yield Alert(self.now, self.key)


def random_pings(seed):
    rng = random.Random(seed)
    times = sorted(rng.randrange(400) * 60 for _ in range(300))
    return [Ping(at(each), f"t{rng.randrange(8)}", rng.randrange(60, 130)) for each in times]


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
@pytest.mark.parametrize("how", ["shuffled", "lateness", "in_order_per"])
async def test_silences_are_the_gaps_between_pings_however_they_arrive(how, batch_size):
    pings = random_pings(batch_size)
    times, end, ten = defaultdict(list), pings[-1].ts, timedelta(minutes=10)
    for ping in pings:
        times[ping.truck].append(ping.ts)
    expected = [
        (last + ten, truck)
        for truck, own in times.items()
        for last, following in zip(own, [*own[1:], end + timedelta(seconds=1)], strict=True)
        if following > last + ten
    ]
    options = {"lateness": {"lateness": "3m"}, "in_order_per": {"in_order_per": "truck"}}
    if how == "shuffled":
        random.Random(1).shuffle(pings)
    elif how == "in_order_per":
        pings.sort(key=lambda ping: ping.truck)
    flow = fg.Flow()
    source = flow.source("pings", pings, Ping, batch_size=batch_size, **options.get(how, {}))
    alerts = source.process(Silence, key="truck")
    silent, hourly = alerts.view("silent"), alerts.window("1h").aggregate(n=fg.count()).view("n")
    await flow.run()
    assert len(expected) > 50
    assert_same(silent, expected)
    assert_same(
        hourly, flow.query("SELECT date_trunc('hour', ts), count(*) FROM silent GROUP BY 1")
    )


async def test_a_timer_fires_when_time_passes_it_and_the_key_is_freed():
    flow = fg.Flow()
    pings = flow.input("pings", Ping, in_order_per="truck")
    silent = pings.process(Silence).view("silent")
    async with flow:
        await pings.send_many([Ping(at(0), "a"), Ping(at(60), "b")])
        await pings.advance(at(630))
        await flow.sync()
        assert_same(silent, [(at(600), "a")])
        await pings.advance(at(700))
        await flow.sync()
        assert flow.stats().state_rows == 0
        await pings.send(Ping(at(710), "a"))
    assert_same(silent, [(at(600), "a"), (at(660), "b")])


async def test_with_rows_in_order_per_key_nothing_waits_for_the_watermark():
    flow = fg.Flow()
    pings = flow.input("pings", Ping, in_order_per="truck", lateness="1h")
    fast = pings.process(Speeding).view("fast")
    async with flow:
        for seconds, speed in [(0, 95), (60, 80), (90, 99), (150, 99), (211, 100), (400, 100)]:
            await pings.send(Ping(at(seconds), "a", speed))
        await flow.sync()
        assert_same(fast, [(at(210), "a")])


async def test_named_timers_can_be_cancelled_and_the_end_is_announced():
    class Ticks(fg.Process):
        def on_row(self, row):
            self.set_timer("2s", "tick")
            self.set_timer(at(1), "never")
            self.cancel_timer("never")

        def on_timer(self, name):
            self.set_timer("2s", name)
            yield name, self.now

        def on_end(self):
            return [("end", self.now)]

    flow = fg.Flow()
    pings = flow.source("pings", [Ping(at(0), "a"), Ping(at(5), "b")])
    ticks = pings.process(Ticks, key=[], schema={"what": str, "ts": datetime}).view("ticks")
    await flow.run()
    assert_same(ticks, [("tick", at(2)), ("tick", at(4)), ("end", at(5))], ordered=True)


async def test_a_timer_that_would_fire_for_ever_is_an_error():
    class Stuck(Silence):
        def on_timer(self, name):
            self.set_timer(self.now)

    flow = fg.Flow()
    pings = flow.source("pings", [Ping(at(0), "a"), Ping(at(9999), "b")])
    pings.process(Stuck, "truck", Alert).view("v")
    with pytest.raises(ValueError, match="later than now") as raised:
        await flow.run()
    assert "in process Stuck (of v)" in raised.value.__notes__


async def test_partial_leaves_the_processes_alone():
    flow = fg.Flow()
    pings = flow.input("pings", Ping)
    counts = pings.process(Silence, "truck").window("1h").aggregate(n=fg.count()).view("counts")
    async with flow:
        await pings.send_many([Ping(at(0), "a"), Ping(at(700), "b"), Ping(at(701), "b")])
        await flow.sync()
        assert_same(counts.partial(), [(at(0), 1)])
        await pings.advance(at(2000))
    assert_same(counts, [(at(0), 2)])


def test_mistakes_are_raised_by_the_call():
    class NoName(Silence):
        def on_timer(self):
            pass

    pings = fg.Flow().input("pings", Ping)
    for call, message in [
        (lambda: pings.process(Silence), "key='truck'"),
        (lambda: pings.process(Silence, "truk"), "Did you mean truck"),
        (lambda: pings.process(Silence(), "truck"), "subclass of Process"),
        (lambda: pings.process(NoName, "truck"), r"on_timer\(self, name\)"),
        (lambda: pings.top_k(1, "speed").process(Silence, "truck"), "no stream"),
    ]:
        with pytest.raises(fg.PlanError, match=message):
            call()
