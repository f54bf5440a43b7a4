"""A set in shards gives the rows of the whole one, bit for bit and in order."""

import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import shapely
from shapely import LineString, box

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.time import BEGINNING, END
from flowgraph.spatial import GeoSet, shards
from flowgraph.spatial.crossings import plan_crossings
from flowgraph.spatial.homes import Homes
from flowgraph.spatial.regions import Regions, Revision
from flowgraph.spatial.source import GeoSource
from flowgraph.spatial.stand_in import StandIn
from tests.spatial.support import (
    AWKWARD_PLACES,
    Run,
    lattice_regions,
    mixed_regions,
    ping_table,
    places_about,
)
from tests.spatial.test_crossings_exact import LATTICES, athens_pings, lattice_pings
from tests.spatial.topology import PLACES, compass_shapes, placed

COUNTS = (2, 3, 4)


def sent(value):
    """As from another process: a copy, whose arrays are read-only."""
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(each) for each in buffers])


def ask(shard, question, *arguments):
    return lambda: sent(question(shard, *sent(arguments)))


def held(shapes, count):
    parts, router = shards.split(shapes, count)
    parts = sent([*parts])
    return shards.Held(sent(router), lambda shard, *asked: ask(parts[shard], *asked))


def stand_in_for(geoset, count):
    stand_in = StandIn(geoset.snapshot())
    return GeoSet.of_snapshot(stand_in.snapshot, held(stand_in.whole.geometries, count))


def assert_same_meetings(geoset, curves):
    now, report, met = geoset.snapshot(), geoset.report(), geoset.intersect(curves)
    for count in COUNTS:
        assert shards.report(now, count, ask) == report
        tables = shards.intersect(now.ids, curves, held(now.geometries, count), 2)
        assert pa.concat_tables(tables) == met
    return len(report), len(met)


def assert_same_crossings(pings, regions, **options):
    geoset = regions if isinstance(regions, GeoSet) else GeoSet(regions)
    expected = Run(pings, geoset, **options).table
    assert len(expected)
    for count in COUNTS:
        assert Run(pings, stand_in_for(geoset, count), **options).table == expected


def tiles(side, scale=1.0, origin=(0, 0)):
    """They share all their borders, so each seam is one."""
    corners = np.indices((side, side)).reshape(2, -1)
    return shapely.transform(shapely.box(*corners, *corners + 1), lambda xy: xy * scale + origin)


@pytest.mark.parametrize(("scale", "origin"), PLACES)
def test_shapes_that_meet_in_every_way(scale, origin):
    random = np.random.default_rng(1)
    for _ in range(2):
        _, shapes = placed(np.append(compass_shapes(random, 14), tiles(4, 2)), scale, origin)
        assert all(assert_same_meetings(GeoSet(shapes), shapes[:8]))


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_tiny_and_huge_regions_anywhere(place):
    random = np.random.default_rng(2)
    regions = mixed_regions(random, *place)
    places = places_about(random, regions, *place, 200)
    curves = shapely.linestrings(places.reshape(-1, 10, 2))
    assert all(assert_same_meetings(GeoSet(regions), curves))
    pings = [(i % 3, i * 10**7, lon, lat) for i, (lon, lat) in enumerate(places.tolist())]
    assert_same_crossings(pings, regions)


@pytest.mark.parametrize(("scale", "origin"), LATTICES)
@pytest.mark.parametrize(
    "options", [{}, {"max_gap": "15s", "live": True, "size": 40}, {"dwell": "4s", "in_order": True}]
)
def test_tracks_through_corners_and_along_seams(scale, origin, options):
    random = np.random.default_rng(3)
    regions = [*lattice_regions(random, scale, origin).values(), *tiles(8, scale, origin)]
    assert_same_crossings(lattice_pings(random, scale, origin, 300), regions, **options)


def test_the_antimeridian_the_poles_and_steps_round_the_world():
    random = np.random.default_rng(4)
    _, wrapped = placed(tiles(6), 1.5, (176, -4))
    cap = shapely.Polygon([(-120, 80), (0, 80), (120, 80)])
    regions = [
        *wrapped,
        *tiles(3, 2, (200, 0)),
        *tiles(2, 2, (-180, 0)),
        box(-180, 20, 180, 30),
        cap,
    ]
    near = random.integers(-12, 60, (300, 2)) / [2, 8] + [176, -3]
    near[:, 0] -= 360 * (near[:, 0] > 180)
    places = np.vstack([near, random.uniform([-180, -90], [180, 90], (100, 2)), [(9, 89), (9, 88)]])
    pings = [(i // 2, i, lon, lat) for i, (lon, lat) in enumerate(places.tolist())]
    assert_same_crossings(pings, regions)
    assert all(assert_same_meetings(GeoSet(regions), shapely.linestrings(places.reshape(-1, 3, 2))))


def test_segments_that_each_cross_more_borders_than_there_is_room_for():
    strips = [box(i / 1024, 0, (i + 1) / 1024, 1) for i in range(1000)]
    assert_same_crossings([(1, i, (-1, 1.5, 0.1)[i % 3], i / 9) for i in range(9)], strips)


def test_members_without_a_geometry_and_more_shards_than_members():
    geoset = GeoSet([None, box(0, 0, 2, 2), LineString(), box(1, 1, 3, 3), box(0, 0, 9, 9)])
    geoset.remove(4)
    assert assert_same_meetings(geoset, [(0, 1.5), (4, 1.5)]) == (2, 4)
    assert assert_same_meetings(GeoSet(), []) == (0, 0)
    assert_same_crossings([(1, 0, 0.5, 0.5), (1, 9, 50, 50)], geoset)


class Tracker:
    """Crossings over a set that changes, whole or as a worker has it."""

    def __init__(self, regions, count=0):
        self.geoset = GeoSet(regions)
        self.stand_in = StandIn(self.geoset.snapshot()) if count else None
        self.geoset = stand_in_for(self.geoset, count) if count else self.geoset
        self.spec = plan_crossings(
            ping_table([(0, 0, 0, 0)]).schema, 0, 1, GeoSet(regions), True, {}
        )
        regions = Regions.of(GeoSource(self.geoset))
        self.operator = replace(self.spec, regions=regions).operator()

    def step(self, port, batch, watermark=BEGINNING):
        made = [*self.operator.on_batch(port, batch), *self.operator.on_step([watermark])]
        return [row for each in made for row in each.to_arrow(self.spec.schema).to_pylist()]

    def change(self, how, *arguments):
        getattr(self.geoset, how)(*arguments)
        return self.step(1, Revision(self.geoset.snapshot()))

    def save(self):
        saved = self.operator.save()
        return self.stand_in.to_checkpoint(saved) if self.stand_in else saved

    def restore(self, saved):
        self.operator.restore(self.stand_in.from_checkpoint(saved) if self.stand_in else saved)


def test_changes_and_restarts_with_other_shards_and_an_edited_set():
    pings = ping_table(lattice_pings(np.random.default_rng(5), 1, (0, 0), 600, keys=40))
    regions = dict(enumerate(tiles(4, 2)))
    edited = regions | {5: box(0, 0, 7, 7), 99: box(3, 3, 5, 5)}
    del edited[6]

    def story(counts):
        batches, rows, saved = iter(Batch.from_arrow(pings).pieces(100)), [], None
        for run, (count, members) in enumerate(zip(counts, (regions, edited, edited), strict=True)):
            tracker = Tracker(members, count)
            if saved:
                tracker.restore(saved)
            rows += tracker.step(0, next(batches))
            rows += tracker.change("replace", run, box(run, 1, 6, 5))
            rows += tracker.change("remove", 9 + run)
            rows += tracker.change("add", 20 + run, box(1, run, 4, 8))
            rows += tracker.step(0, next(batches), END if run == 2 else BEGINNING)
            saved = tracker.save()
        return rows

    expected = story((0, 0, 0))
    assert {"lost", "start", "enter"} <= {row["event"] for row in expected}
    for counts in (2, 3, 4), (0, 2, 0), (4, 0, 3):
        assert story(counts) == expected


def test_a_long_member_visits_the_shards_and_draws_none_to_its_own():
    shapes = np.append(tiles(40, 0.1, (10, 40)), LineString([(10, 40), (14, 44)]))
    members, _ = Homes(shapes, 4).with_guests()
    assert all(len(shapes) - 1 in each and len(each) < 0.45 * len(shapes) for each in members)


def test_a_short_segment_goes_to_few_shards():
    router = Homes(tiles(40, 0.1, (10, 40)), 4).router()
    starts = np.random.default_rng(6).uniform((10, 40), (14, 44), (1000, 2))
    ways = np.hstack([starts, starts + 0.001])
    assert 1000 <= sum(len(rows) for _, rows in router.reached(ways)) < 1100
    assert not [*router.reached(ways - 5)]


def test_workers_and_an_address_need_ray():
    for options in {"workers": 2}, {"address": "127.0.0.1:1"}:
        with pytest.raises(PlanError, match="--engine ray"):
            GeoSet().report(**options)
    with pytest.raises(PlanError, match="engine='rey' is unknown"):
        GeoSet().intersect([], engine="rey")


def test_none_of_four_shards_holds_over_35_percent_of_italy(real_data):
    shapes = GeoSet.read(real_data / "italy_towns.parquet").geometries
    sizes, homes = np.array([*map(len, shapely.to_wkb(shapes))]), Homes(shapes, 4)
    for members in *map(homes.members, range(4)), *homes.with_guests()[0]:
        assert len(members) < 0.35 * len(shapes)
        assert sizes[members].sum() < 0.35 * sizes.sum()


def test_the_athens_trucks_and_towns(real_data):
    towns = GeoSet.read(real_data / "athens/towns.geojson")
    pings = athens_pings(real_data / "athens/trucks.csv")
    assert_same_crossings(pings, towns)
    places = np.column_stack([pings["lon"], pings["lat"]])[:20_000]
    assert all(assert_same_meetings(towns, shapely.linestrings(places.reshape(-1, 50, 2))))
