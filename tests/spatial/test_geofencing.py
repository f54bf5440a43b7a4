"""Crossings and the tables made from them, through the public API."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
import shapely
from shapely import box

import flowgraph as fg
from tests.spatial.support import lattice_regions
from tests.support import T0, at, tuples

TOWNS = {"A": box(0, 0, 1, 1), "B": box(1, 0, 2, 1)}
METRE = 1 / 111_195.08
both_ways = pytest.mark.parametrize("live", [False, True], ids=["finite", "live"])


@dataclass
class Ping:
    ts: datetime
    truck: int
    lon: float
    lat: float


@dataclass
class Fence:
    id: str
    geometry: shapely.Geometry
    owner: str | None = None


def ping(seconds, lon, lat=0.5, truck=1):
    return Ping(at(seconds), truck, float(lon), float(lat))


async def follow(query, pings, live, regions=TOWNS, lateness="1d"):
    flow = fg.Flow()
    flow.source("towns", fg.GeoSet(regions))
    if live:
        sent = flow.input("pings", Ping, lateness=lateness)
    else:
        flow.source("pings", pings, Ping)
    flow.sql(f"CREATE VIEW v AS {query}")
    async with flow:
        for each in pings if live else ():
            await sent.send_many([each])
            await flow.sync()
    return flow


async def events(pings, live, options="", regions=TOWNS):
    query = f"SELECT event, region_id, ts FROM crossings(pings, towns, key => truck {options})"
    rows = tuples((await follow(query, pings, live, regions))["v"].to_arrow())
    return [(f"{event} {id_}", round((ts - T0).total_seconds(), 3)) for event, id_, ts in rows]


def story(view):
    return ", ".join(f"{row['event']} {row['region_id']}" for row in view.to_dicts())


@both_ways
async def test_a_region_of_50_metres_holds_a_point_and_not_one_10_metres_outside(live):
    yard = {"yard": box(12, 0, 12 + 50 * METRE, 50 * METRE)}
    pings = [ping(0, 12 + 25 * METRE, 25 * METRE), ping(1, 12 + 60 * METRE, 25 * METRE, truck=2)]
    assert await events(pings, live, regions=yard) == [("start yard", 0)]


@both_ways
async def test_a_region_across_the_antimeridian_holds_180_and_not_0(live):
    pings = [ping(n, lon, truck=n) for n, lon in enumerate([179.95, -179.95, 180, 0])]
    found = await events(pings, live, regions={"R": box(179.9, 0, -179.9, 1)})
    assert found == [("start R", n) for n in range(3)]


@both_ways
async def test_swapped_coordinates_are_rejected_with_a_hint(live):
    query = "SELECT * FROM crossings(pings, towns, key => truck)"
    flow = await follow(query, [ping(0, 37.8, -122.4), ping(1, 0.5)], live)
    assert ["swapped" in row["reason"] for row in flow.rejected.to_dicts()] == [True]
    assert story(flow["v"]) == "start A"


@both_ways
async def test_a_minute_of_jitter_and_then_a_stay_is_one_entry(live):
    pings = [ping(s, 5 * METRE * (1 if s % 2 or s > 60 else -1)) for s in range(77)]
    assert await events(pings, live, ", dwell => '10s'") == [("enter A", 60.5)]


@both_ways
async def test_a_town_between_two_fixes_is_entered_and_left(live):
    pings = [ping(0, -1000 * METRE), ping(220, 1200 * METRE)]
    found = await events(pings, live, regions={"T": box(0, 0, 200 * METRE, 1)})
    assert found == [("enter T", 100), ("exit T", 120)]


@both_ways
async def test_fixes_that_come_out_of_order_give_one_entry_and_one_exit(live):
    pings = [ping(0, -0.25), ping(10, 0.25), ping(30, -0.5), ping(20, 0.5)]
    assert await events(pings, live) == [("enter A", 5), ("exit A", 25)]


@both_ways
@pytest.mark.parametrize("lons", [(0.5, 1.5, 1.5), (1.5, 0.5, 1.5)])
async def test_fixes_of_one_time_have_a_fixed_order(live, lons):
    found = await events([ping(0, lon) for lon in lons], live, ", max_speed => 1e6")
    assert found == [("start A", 0), ("exit A", 0), ("enter B", 0)]


@both_ways
async def test_a_silence_of_hours_visits_no_town_between(live):
    towns = TOWNS | {"C": box(2, 0, 3, 1)}
    found = await events([ping(0, 0.5), ping(21_600, 2.5)], live, ", max_gap => '10m'", towns)
    assert found == [("start A", 0), ("lost A", 600), ("start C", 21_600)]


@both_ways
async def test_the_first_minute_counts_an_entry_that_is_revealed_at_300_seconds(live):
    pings = [ping(0, -0.01), ping(300, 0.29), *(ping(s, 5, truck=2) for s in range(0, 900, 20))]
    query = """SELECT window_start, region_id, inflow
               FROM flows(pings, towns, key => truck, size => '1m', max_gap => '6m')"""
    flow = await follow(query, sorted(pings, key=lambda each: each.ts), live, lateness="0s")
    assert tuples(flow["v"].to_arrow()) == [(T0, "A", 1)]


TOUR = [ping(0, -0.5), ping(10, 0.5), ping(20, 0.5, 0.9), ping(30, 1.5, 0.9), ping(40, 1.5, 1)]
TOUR += [ping(50, 1.5, 0.5), ping(0, 0.5, truck=2), ping(200, -0.5, truck=2)]


def test_flows_are_counted_overall_per_window_and_for_one_region():
    tracks, towns = pa.Table.from_pylist(list(map(vars, TOUR))), fg.GeoSet(TOWNS)
    found = fg.flows(tracks, towns, "truck", size="1m")
    assert found.events["event"].to_pylist() == ["enter", "exit", "enter", "touch", "exit"]
    assert found.totals.column_names == ["region_id", "inflow", "outflow", "touches", "net"]
    assert tuples(found.totals) == [("A", 1, 2, 0, -1), ("B", 1, 0, 1, 1)]
    assert tuples(found.windows) == [
        (at(0), at(60), "A", 1, 1, 0, 0),
        (at(0), at(60), "B", 1, 0, 1, 1),
        (at(60), at(120), "A", 0, 1, 0, -1),
    ]
    assert tuples(fg.flows(tracks, towns, "truck", region="B").totals) == [("B", 1, 0, 1, 1)]
    with pytest.raises(fg.PlanError, match="no member 'C'"):
        fg.flows(tracks, towns, "truck", region="C")


@both_ways
async def test_a_visit_has_its_times_and_the_distance_driven_inside(live):
    flow = await follow("SELECT * FROM visits(pings, towns, truck)", TOUR, live)
    rows = sorted(tuples(flow["v"].to_arrow()), key=lambda row: row[1:3])
    assert [(*row[1:6], round(row[6] * METRE, 3), *row[7:]) for row in rows] == [
        (1, "A", at(5), at(25), timedelta(seconds=20), 1.4, "enter", "exit"),
        (1, "B", at(25), at(50), timedelta(seconds=25), 1.1, "enter", "end"),
        (2, "A", at(0), at(100), timedelta(seconds=100), 0.5, "start", "exit"),
    ]


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_visits_are_the_passes_of_the_whole_tracks(size):
    random = np.random.default_rng(size)
    towns = fg.GeoSet(lattice_regions(random, 1e-3, (12, 42)))
    tracks = random.uniform(0, 8e-3, (3, 30, 2)) + np.array([12, 42])
    pings = [ping(s, *tracks[truck, s], truck) for s in range(30) for truck in range(3)]
    flow = fg.Flow()
    sent = flow.source("pings", pings, Ping, in_order_per="truck", batch_size=size)
    visits = sent.visits(flow.source("towns", towns)).view("visits")
    await flow.run()
    passes = towns.route(shapely.linestrings(tracks)).select(["curve", "id", "metres"])
    found = sorted(tuples(visits.to_arrow().select(["truck", "region_id", "distance"])))
    assert found == [(*row[:2], pytest.approx(row[2], abs=1e-3)) for row in sorted(tuples(passes))]


async def test_views_of_a_live_fleet_follow_each_ping():
    flow = fg.Flow()
    pings, towns = flow.input("pings", Ping, in_order_per="truck"), fg.GeoSet(TOWNS)
    towns = flow.source("towns", towns)
    inside = pings.occupancy(towns, max_gap="1m").view("inside")
    visits, totals = pings.visits(towns, max_gap="1m").view("v"), pings.flows(towns).view("f")
    async with flow:
        await pings.send_many([ping(0, -0.5), ping(10, 0.5)])
        await flow.sync()
        assert inside.to_dicts() == [{"truck": 1, "region_id": "A", "since": at(5)}]
        assert tuples(totals.to_arrow()) == [("A", 1, 0, 0, 1)]
        await pings.send(ping(20, 1.5))
        await flow.sync()
        assert tuples(inside.to_arrow()) == [(1, "B", at(15))]
        await pings.advance(at(100))
        await flow.sync()
        assert inside.to_dicts() == []
        ends = [(row["exited"], row["ended"]) for row in visits.to_dicts()]
        assert ends == [(at(15), "exit"), (at(20), "lost")]


class Fenced:
    """A flow whose regions are a keyed input, or a GeoSet that changes."""

    def __init__(self, keyed, options="", schema=Fence):
        self.flow, self.set = fg.Flow(), None if keyed else fg.GeoSet()
        self.pings = self.flow.input("pings", Ping, in_order_per="truck")
        if keyed:
            self.fences = self.flow.input("fences", schema, primary_key="id")
        else:
            self.flow.source("fences", self.set)
        self.events = self.flow.sql(f"SELECT * FROM crossings(pings, fences {options})")
        self.inside = self.flow.sql(f"SELECT * FROM occupancy(pings, fences {options})")

    async def put(self, id_, shape):
        if self.set is None:
            await self.fences.upsert({"id": id_, "geometry": shape})
        else:
            (self.set.replace if id_ in self.set else self.set.add)(id_, shape)

    async def remove(self, id_):
        await self.fences.delete(id_) if self.set is None else self.set.remove(id_)


either_kind = pytest.mark.parametrize("keyed", [True, False], ids=["input", "set"])


@either_kind
async def test_regions_change_in_the_order_of_the_sends(keyed):
    app = Fenced(keyed)
    async with app.flow:
        await app.pings.send(ping(0, 0.5))
        await app.put("A", TOWNS["A"])
        await app.pings.send(ping(1, 1.5))
        await app.put("A", box(0, 0, 2, 1))
        await app.pings.send(ping(2, 1.6))
        await app.put("A", box(0, 0, 3, 1))
        await app.pings.send(ping(3, 1.7))
        await app.remove("A")
        await app.pings.send(ping(4, 5))
    assert story(app.events) == "start A, exit A, start A, lost A"


@either_kind
@pytest.mark.parametrize("dwell", [0, 3])
async def test_beginnings_and_ends_alternate_whatever_changes(keyed, dwell):
    random, app = np.random.default_rng(dwell), Fenced(keyed, f", dwell => '{dwell}s'")
    shapes, now, places = list(lattice_regions(random, 1, (0, 0), 8).values()), {}, {}
    async with app.flow:
        for second in range(150):
            truck, id_ = int(random.integers(4)), str(random.integers(3))
            places[truck] = random.integers(0, 17, 2) / 2
            await app.pings.send(ping(second, *places[truck], truck))
            if (roll := random.random()) < 0.15:
                now[id_] = shapes[random.integers(len(shapes))]
                await app.put(id_, now[id_])
            elif roll < 0.25 and now.pop(id_, None):
                await app.remove(id_)
        await app.pings.send_many([ping(200, *place, truck) for truck, place in places.items()])
    depth = Counter()
    for row in app.events.to_dicts():
        stay = row["truck"], row["region_id"]
        depth[stay] += {"start": 1, "enter": 1, "touch": 0}.get(row["event"], -1)
        assert depth[stay] in (0, 1)
    inside = {row[:2] for row in tuples(app.inside.to_arrow())}
    assert inside == set(+depth) and "lost" in story(app.events)
    pairs = [
        (truck, id_, now[id_], shapely.Point(places[truck])) for truck in places for id_ in now
    ]
    assert {each[:2] for each in pairs if each[2].contains(each[3])} <= inside
    assert inside <= {each[:2] for each in pairs if each[2].covers(each[3])}


@pytest.mark.parametrize("declared", [shapely.Geometry, bytes, str])
async def test_a_fence_may_come_in_any_form_and_a_bad_one_changes_nothing(declared):
    app, yard = Fenced(True, schema={"id": str, "geometry": declared}), TOWNS["A"]
    forms = [yard, yard.wkt, yard.wkb, shapely.to_geojson(yard), yard.__geo_interface__]
    async with app.flow:
        await app.pings.send(ping(0, 0.5))
        for number, form in enumerate(forms):
            await app.put(str(number), form)
        for bad, hint in [("POLYGON ((0 0", "geometry"), (box(0, 0, 9e5, 9e5), "projected")]:
            with pytest.raises(fg.SchemaError, match=hint):
                await app.put("0", bad)
    assert story(app.events) == ", ".join(f"start {number}" for number in range(5))


async def test_a_set_may_be_changed_from_a_thread_and_after_the_flow():
    app = Fenced(False)
    async with app.flow:
        await app.pings.send(ping(0, 0.5))
        await asyncio.to_thread(app.set.add, "A", TOWNS["A"])
        await app.flow.sync()
        assert story(app.events) == "start A"
    app.set.remove("A")
    assert story(app.events) == "start A"


async def test_a_region_that_gets_other_attributes_keeps_one_row_of_flows():
    app = Fenced(True, schema={"id": str, "geometry": bytes, "tags": list[str], "owner": str})
    totals = app.flow.sql("SELECT * FROM flows(pings, fences)")
    async with app.flow:
        await app.pings.send(ping(0, -0.5))
        for second, owner, lon in [(10, "old", 0.5), (20, "new", -0.5)]:
            await app.fences.upsert(("A", TOWNS["A"], [owner], owner))
            await app.pings.send(ping(second, lon))
    assert tuples(totals.to_arrow()) == [("A", ["new"], "new", 1, 1, 0, 0)]


async def test_windows_close_while_the_fences_are_quiet():
    app = Fenced(True)
    counts = app.flow.sql("SELECT inflow FROM flows(pings, fences, size => '1m', max_gap => '1m')")
    async with app.flow:
        await app.put("A", TOWNS["A"])
        await app.pings.send_many([ping(0, -0.5), ping(10, 0.5), ping(200, 0.5)])
        await app.flow.sync()
        assert counts.to_dicts() == [{"inflow": 1}]
