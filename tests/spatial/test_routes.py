"""`route` gives the stays that clipping a route by each region gives."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import shapely
from shapely import LineString, Polygon, box

from flowgraph.core.errors import SchemaError
from flowgraph.spatial import GeoSet
from flowgraph.spatial.points import metres_between
from tests.spatial.support import AWKWARD_PLACES, Run, lattice_regions, mixed_regions
from tests.spatial.topology import rows

TOWNS = GeoSet({"a": box(0, 0, 1, 1), "b": box(1, 0, 2, 1), "c": box(0, 1, 2, 2)})


def metres(line):
    xy = shapely.get_coordinates(line)
    return metres_between(*xy[:-1].T, *xy[1:].T).sum()


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_metres_and_times_are_those_of_the_clipped_steps(place):
    random = np.random.default_rng(1)
    regions = mixed_regions(random, *place)
    walks = [place + size * random.uniform(-1, 1, (20, 2)) for size in (3, 0.1, 1e-3, 1e-4)]
    found, expected = Counter(), Counter()
    for curve, walk in enumerate(walks):
        for step in shapely.linestrings(np.stack([walk[:-1], walk[1:]], axis=1)):
            for id_, region in regions.items():
                for part in shapely.get_parts(step.intersection(region)):
                    if part.length:
                        expected[curve, id_, "metres"] += metres(part)
                        expected[curve, id_, "seconds"] += 10 * part.length / step.length
    table = GeoSet(regions).route(walks, [np.arange(20) * 10] * 4)
    for row in table.to_pylist():
        for what in ("metres", "seconds"):
            found[row["curve"], row["id"], what] += row[what]
    assert found == pytest.approx(expected, rel=1e-6)
    assert rows(table, "curve", "entry") == sorted(rows(table, "curve", "entry"))


def test_on_borders_and_corners_it_agrees_with_crossings():
    random = np.random.default_rng(2)
    for _ in range(10):
        regions = GeoSet(lattice_regions(random, 0.25, (10, 60)))
        walk = random.integers(0, 9, (60, 2)) * 0.25 + (10, 60)
        events = Run([(1, 10**6 * n, *xy) for n, xy in enumerate(walk)], regions).table
        events = rows(events, "event", "region_id", "lon", "lat")
        found = rows(regions.route(walk), "id", "entry_lon", "entry_lat")
        assert found == [event[1:] for event in events if event[0] in ("start", "enter")]


def test_a_route_with_dates():
    noon = datetime(2024, 5, 1, 12, tzinfo=UTC)
    times = [noon + timedelta(minutes=each) for each in (0, 20, 80, 90)]
    found = TOWNS.route([(-0.5, 0.5), (1.5, 0.5), (1.5, 0.5), (0.5, 0.5)], times)
    assert rows(found, "id", "seconds") == [("a", 600), ("b", 4200), ("a", 300)]
    assert found["entry"][0].as_py() == noon + timedelta(minutes=5)
    assert found["metres"][0].as_py() == pytest.approx(111_191, abs=1)


@pytest.mark.parametrize(
    ("route", "passed"),
    [
        ("LINESTRING (0.5 0.5, 1.5 1.5)", "ac"),
        ("LINESTRING (1 -1, 1 0.5, 1.5 0.5)", "b"),
        ("LINESTRING (0.5 0.5, 1 0.5)", "a"),
        ("LINESTRING (-1 1, 1 -1)", ""),
        ("MULTILINESTRING ((0.2 0.2, 0.3 0.3), (1.5 1.5, 1.5 0.5))", "acb"),
        ("POINT (0.5 0.5)", "a"),
        ("LINESTRING EMPTY", ""),
    ],
)
def test_corners_borders_and_parts(route, passed):
    assert TOWNS.route(route)["id"].to_pylist() == list(passed)


def test_a_route_takes_the_short_way_over_the_antimeridian():
    island = Polygon([(179.5, -1), (-179.5, -1), (-179.5, 1), (179.5, 1)])
    found = GeoSet([box(-1, -1, 1, 1), island]).route([(179, 0), (-179, 0)], [0, 100])
    assert rows(found, "id", "seconds", "entry_lon", "exit_lon") == [(1, 50, 179.5, -179.5)]
    assert found["metres"][0].as_py() == pytest.approx(111_195, abs=1)


def test_one_step_through_thousands_of_regions():
    strips = GeoSet([box(n / 64, 0, (n + 1) / 64, 1) for n in range(3000)])
    assert strips.route([(-1, 0.5), (50, 0.5)])["id"].to_pylist() == list(range(3000))


@pytest.mark.parametrize(
    ("route", "times", "message"),
    [
        ([(0, 0), (500_000, 4_000_000)], None, "geometry 0: .* projected"),
        (box(0, 0, 1, 1), None, "must be a line"),
        (LineString([(0, 0), (1, 1)]), [0], "1 for 2 points"),
        (LineString([(0, 0), (1, 1)]), [5, 4], "Sort the points"),
        (LineString([(0, 0), (1, 1)]), [5, None], "missing"),
        (LineString([(0, 0), (1, 1)]), ["noon", "later"], "datetimes"),
    ],
)
def test_bad_input_is_explained(route, times, message):
    with pytest.raises(SchemaError, match=message):
        TOWNS.route(route, times)


def test_passes_are_the_same_as_arrays_and_follow_changes():
    towns = GeoSet({"a": box(0, 0, 1, 1), "b": box(1, 0, 2, 1)})
    routes = [LineString([(3, 0.5), (-1, 0.5)]).wkb, None, [(0.5, 0.5), (0.5, 0.75)]]
    found = towns.passes(routes)
    assert (found.curves.tolist(), found.members.tolist()) == ([0, 0, 2], [1, 0, 0])
    assert found.metres.tolist() == towns.route(routes)["metres"].to_pylist()
    towns.remove("a")
    assert rows(towns.route(routes), "id") == rows(towns.relate(routes), "id") == [("b",)]
    assert rows(towns.relate((1.5, 1)), "relation") == [("touches",)]
