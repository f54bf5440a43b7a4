from pathlib import Path

import pytest

from flowgraph.testing import Rig
from tests.support import assert_same, at

# Pings as (second, truck), the second to which time then goes on, and the alerts.
SILENCES = {
    "not yet": ([(0, "a")], 599, []),
    "once, however long": ([(0, "a")], 9000, [(600, "a")]),
    "a ping just in time": ([(0, "a"), (600, "a")], 1100, []),
    "a ping just too late": ([(0, "a"), (601, "a")], 1100, [(600, "a")]),
    "twice": ([(0, "a"), (1000, "a")], 2000, [(600, "a"), (1600, "a")]),
    "another truck's pings": ([(0, "a"), (300, "b"), (800, "b")], 900, [(600, "a")]),
    "out of order": ([(0, "a"), (610, "b"), (590, "a")], 1100, []),
    "a repeated ping": ([(0, "a"), (0, "a")], 700, [(600, "a")]),
}

# Pings as (second, truck, speed), and the alerts as (second, truck, since).
SPELLS = {
    "exactly two minutes": ([(0, "a", 91), (60, "a", 99), (120, "a", 91)], [(120, "a", 0)]),
    "a second short": ([(0, "a", 99), (119, "a", 99), (120, "a", 80)], []),
    "exactly 90": ([(0, "a", 90), (60, "a", 90), (120, "a", 90)], []),
    "once a spell": ([(60 * minute, "a", 99) for minute in range(9)], [(120, "a", 0)]),
    "a slow ping between": ([(0, "a", 99), (60, "a", 50), (61, "a", 99), (150, "a", 99)], []),
    "two spells": (
        [(0, "a", 99), (130, "a", 99), (140, "a", 9), (150, "a", 99), (270, "a", 99)],
        [(130, "a", 0), (270, "a", 150)],
    ),
    "trucks apart": ([(0, "a", 99), (60, "b", 9), (130, "b", 99), (120, "a", 99)], [(120, "a", 0)]),
    "one fast ping": ([(0, "a", 99), (500, "b", 50)], []),
    "a long silence between": ([(0, "a", 99), (301, "a", 99), (421, "a", 99)], [(421, "a", 301)]),
    "a repeated ping": ([(0, "a", 99), (120, "a", 99), (120, "a", 99)], [(120, "a", 0)]),
}


@pytest.mark.parametrize("name", ["silent_truck", "speeding_truck"])
def test_an_alert_takes_under_20_lines(name, load):
    assert len(Path(load(name).__file__).read_text().splitlines()) < 20


@pytest.mark.parametrize(("pings", "until", "alerts"), SILENCES.values(), ids=SILENCES)
async def test_silence(pings, until, alerts, load):
    example = load("silent_truck")
    async with example.flow:
        for second, truck in pings:
            await example.pings.send((at(second), truck))
        await example.pings.advance(at(until + 30))  # The watermark trails by the lateness.
        await example.flow.sync()
        assert_same(example.alerts, [(at(second), truck) for second, truck in alerts])


@pytest.mark.parametrize("at_a_time", [1, 100])
@pytest.mark.parametrize(("pings", "alerts"), SPELLS.values(), ids=SPELLS)
async def test_speeding_is_reported_at_once(pings, alerts, at_a_time, load):
    example, rows = load("speeding_truck"), [(at(second), *rest) for second, *rest in pings]
    async with example.flow:
        for first in range(0, len(rows), at_a_time):
            await example.pings.send_many(rows[first : first + at_a_time])
            await example.flow.sync()
        assert_same(example.alerts, [(at(ts), truck, at(since)) for ts, truck, since in alerts])
        assert not example.flow.rejected.count


async def test_a_ping_with_no_speed_is_rejected_and_the_spell_goes_on(load):
    example = load("speeding_truck")
    async with example.flow:
        await example.pings.send_many([(at(0), "a", 99), (at(60), "a", None), (at(120), "a", 99)])
    assert_same(example.alerts, [(at(120), "a", at(0))])
    assert "speed" in example.flow.rejected.rows()[0].reason


async def test_silence_is_noticed_when_the_whole_fleet_is_quiet(load):
    with Rig() as rig:
        example = load("silent_truck")
    async with example.flow:
        await example.pings.send((at(0), "a"))
        for wait, alerts in [("9m", []), ("2m", [(at(600), "a")])]:
            await example.flow.sync()
            await rig.clock.advance(wait)
            await example.flow.sync()
            assert_same(example.alerts, alerts)
