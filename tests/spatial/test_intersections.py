"""`report` and `intersect` find the points that GEOS finds, each once."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from shapely import LineString, Point, box

from flowgraph.core.errors import PlanError, SchemaError
from flowgraph.spatial import GeoSet
from tests.spatial.support import AWKWARD_PLACES, mixed_regions, places_about
from tests.spatial.topology import PLACES, all_contacts, compass_shapes, placed, rows


@pytest.mark.parametrize(("scale", "origin"), PLACES)
def test_shapes_that_meet_in_every_way(scale, origin):
    random = np.random.default_rng(1)
    for _ in range(12):
        flat, shapes = placed(compass_shapes(random, 10), scale, origin)
        expected = all_contacts(flat)
        assert rows(GeoSet(shapes).report()) == expected
        found = rows(GeoSet(shapes[:5]).intersect(shapes[5:]), "id", "curve", "lon", "lat")
        assert sorted(found) == [(a, b - 5, *xy) for a, b, *xy in expected if a < 5 <= b]


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_regions_of_all_sizes_and_long_edges(place):
    random = np.random.default_rng(2)
    shapes = list(mixed_regions(random, *place).values())[:-1]
    shapes += [LineString(np.add(place, random.uniform(-4, 4, (30, 2)))) for _ in range(3)]
    found, expected = rows(GeoSet(shapes).report()), all_contacts(shapes)
    assert len(found) == len(expected) > 100
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def test_near_misses_are_decided_as_geos_does():
    random = np.random.default_rng(3)
    regions = mixed_regions(random, 12.5, 42)
    places = places_about(random, regions, 12.5, 42, 600)
    shapes = [*shapely.points(places[:300]), *shapely.linestrings(places[300:].reshape(-1, 2, 2))]
    borders = shapely.boundary(list(regions.values()))
    expected = np.argwhere(shapely.intersects(np.array(shapes)[:, None], borders)).tolist()
    assert set(rows(GeoSet(regions).intersect(shapes), "curve", "id")) == set(map(tuple, expected))


def test_a_crossing_is_the_nearest_float_even_at_a_shallow_angle():
    random = np.random.default_rng(4)
    for tilt in 10.0 ** random.uniform(-13, 0, 50):
        line = np.array([[-3, -1], [2, 4]]) + random.random((2, 2))
        other = line + np.array([[0, tilt], [0, -2 * tilt]])
        (a, b), (p, q) = np.vectorize(Fraction)([line, other])
        to_p, to_q = ((b - a)[0] * (v - a)[1] - (b - a)[1] * (v - a)[0] for v in (p, q))
        exact = tuple(map(float, p + (q - p) * to_p / (to_p - to_q)))
        assert rows(GeoSet([LineString(line)]).intersect(other), "lon", "lat") == [exact]


def test_a_stretch_gives_two_ends_and_an_enclave_one_point():
    hole = box(1, 1, 2, 2)
    land = box(0, 0, 4, 4).difference(hole).segmentize(0.01)
    found = GeoSet({"land": land, "enclave": hole, "east": box(4, 1, 5, 9)}).report()
    assert rows(found) == [
        ("land", "enclave", 1, 1),
        ("land", "east", 4, 1),
        ("land", "east", 4, 4),
    ]


def test_points_come_in_order_along_the_curve_and_follow_changes():
    towns = GeoSet({"a": box(0, 0, 1, 1), "b": box(1, 0, 2, 1), "mast": Point(0.5, 0.5)})
    curve = [(3, 0.5), (-1, 0.5)]
    expected = [("b", 2), ("a", 1), ("b", 1), ("mast", 0.5), ("a", 0)]
    assert rows(towns.intersect(curve), "id", "lon") == expected
    towns.remove("a", "mast")
    assert rows(towns.intersect({"bus": curve}), "curve", "lon") == [("bus", 2), ("bus", 1)]
    assert len(towns.report()) == len(GeoSet().report()) == len(GeoSet().intersect(curve)) == 0
    assert len(towns.intersect([])) == len(towns.intersect([None, LineString()])) == 0


def test_a_million_points_along_one_long_edge():
    x = np.arange(1_000_000) / 2**16
    track = LineString(np.column_stack([x, x * (x < 8) + 8 * (x >= 8)]))
    found = GeoSet([track, LineString([(-1, -1), (80, 80)]), box(10, 0, 11, 9)]).report()
    assert rows(found) == [(0, 1, 0, 0), (0, 1, 8, 8), (0, 2, 10, 8), (0, 2, 11, 8)]


@pytest.mark.timeout(60)
def test_long_edges_side_by_side_and_a_parked_truck_do_not_take_for_ever():
    steps = np.arange(100_000)
    zigzag = np.column_stack([steps * 1e-5 + 20 * (steps % 2), 20 * (steps % 2)])
    ring = shapely.Point(50, 50).buffer(0.01, 15_000).exterior
    parked = LineString(np.random.default_rng(5).normal(50, 1e-4, (400_000, 2)))
    beside = LineString(zigzag + np.array([1e-6, 1e-3]))
    hatches = [shapely.multilinestrings(zigzag.reshape(-1, 2, 2) + x) for x in ([0, 0], [5e-6, 0])]
    assert len(GeoSet(hatches).report()) == len(GeoSet([parked, ring]).report()) == 0
    assert len(GeoSet([beside]).intersect([(0, 10), (30, 10)])) == len(steps) - 1


def test_a_fleet_on_one_road_is_compared_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("flowgraph.spatial.meetings._SPARE_ROWS", 0)
    road = np.column_stack([np.arange(300) / 64, np.sin(np.arange(300))])
    fleet = GeoSet([LineString(road[n:]) for n in range(20)])
    GeoSet().report()  # Loads the kernels.
    tracemalloc.start()
    found = rows(fleet.report(), "id", "other_id", "lon")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == [(a, b, n / 64) for a in range(20) for b in range(a + 1, 20) for n in (b, 299)]
    assert peak < 8e6
    assert len(fleet.intersect(fleet)) == 2 * 20 * 20


def test_curves_stream_to_a_file_in_bounded_memory(tmp_path):
    fence = GeoSet({"=a\tb\n": LineString([(0, -1), (0, 1)])})
    fence.intersect([])  # Loads the kernels.
    tracemalloc.start()
    curves = (shapely.linestrings([[-1, n / 2**15], [1, n / 2**15]]) for n in range(20_000))
    assert fence.intersect(curves, out=tmp_path / "met.txt") == 20_000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    lines = (tmp_path / "met.txt").read_text().splitlines()
    assert (len(lines), lines[2**14]) == (20_000, "16384\t\\=a\\tb\\n\t0\t0.5")
    assert peak < 3e6
    assert fence.intersect(iter([]), out=tmp_path / "none.parquet") == 0
    assert pq.read_table(tmp_path / "none.parquet").column_names == ["curve", "id", "lon", "lat"]


def test_a_bad_curve_is_named_and_spoils_no_file(tmp_path):
    towns, kept = GeoSet([box(0, 0, 1, 1)]), tmp_path / "kept.txt"
    kept.write_text("before")
    with pytest.raises(SchemaError, match=r"geometry 'bus': .* swapped"):
        towns.intersect({"car": [(0, 0), (1, 1)], "bus": [(37.8, -122.4), (0, 0)]}, out=kept)
    with pytest.raises(SchemaError, match=r"geometry 0: .* is no geometry"):
        towns.intersect("LINESTRING (0 0, 1")
    with pytest.raises(PlanError, match=r"\.txt or a \.parquet"):
        towns.intersect(Point(0, 0), out=tmp_path / "met.csv")
    assert kept.read_text() == "before"


def test_real_towns(real_data):
    """Where corners are a rounding apart GEOS snaps them, and finds a stretch that is not there."""
    towns = GeoSet.read(real_data / "athens/towns.geojson").geometries
    found, expected = (
        {(a, b, round(x, 11), round(y, 11)) for a, b, x, y in each}
        for each in (rows(GeoSet(towns).report()), all_contacts(towns))
    )
    assert found >= expected
    assert len(found) < 1.01 * len(expected)
    for a, b, *point in found - expected:
        snapped = shapely.line_merge(towns[a].boundary.intersection(towns[b].boundary))
        assert snapped.distance(Point(point)) < 1e-11
