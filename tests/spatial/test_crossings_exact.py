from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest
import shapely

from flowgraph.core.types import INTEGER, TIMESTAMP
from flowgraph.spatial import GeoSet
from flowgraph.spatial.patches import SPOT_SHIFT
from flowgraph.spatial.tiles import UNITS
from tests.spatial.oracle import assert_same_events, expected_events
from tests.spatial.support import (
    AWKWARD_PLACES,
    Run,
    lattice_regions,
    mixed_regions,
    ping_table,
    places_about,
    star,
)

# On the first, corners lie exactly on edges and on tiles. On the others they miss by a rounding.
LATTICES = [(1.0, (-4.0, -4.0)), (0.1, (12.3, 41.7)), (1e-5, (-73.9, 40.7))]


def lattice_pings(random, scale, origin, count, keys=3, longest_pause=9):
    steps = random.integers(-3, 4, (count, 2)) * random.choice([0, 0.5, 1, 1], (count, 1))
    places = ((steps.cumsum(axis=0) % 10) - 1) * scale + origin
    times = random.integers(0, longest_pause, count).cumsum() * 1_000_003
    return list(
        zip(
            random.integers(0, keys, count).tolist(),
            times.tolist(),
            *places.T.tolist(),
            strict=True,
        )
    )


@pytest.mark.parametrize(("scale", "origin"), LATTICES)
@pytest.mark.parametrize("seed", range(6))
def test_tracks_through_corners_and_along_borders_give_the_exact_events(seed, scale, origin):
    random = np.random.default_rng(seed)
    regions = lattice_regions(random, scale, origin)
    pings = lattice_pings(random, scale, origin, 90)
    assert_same_events(Run(pings, regions).events, expected_events(pings, regions))


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_tiny_and_huge_regions_give_the_exact_events_anywhere(place):
    random = np.random.default_rng(1)
    regions = mixed_regions(random, *place)
    places = places_about(random, regions, *place, 40).tolist()
    pings = [(0, i * 10**7, lon, lat) for i, (lon, lat) in enumerate(places)]
    assert_same_events(Run(pings, regions).events, expected_events(pings, regions))


@pytest.mark.parametrize(("scale", "origin"), LATTICES)
def test_short_moves_beside_borders_give_the_exact_events(scale, origin):
    """Such moves are screened by the index's patches. Their ends lie on its spots' corners too."""
    random = np.random.default_rng(5)
    regions = lattice_regions(random, scale, origin, count=4)
    geoset = GeoSet(regions)
    spot = 2.0 ** (geoset.index.layout.frame[0] - SPOT_SHIFT) / UNITS
    corners = shapely.get_coordinates(shapely.segmentize(list(regions.values()), scale / 7))
    steps = random.integers(-6, 7, (100, 8, 2)) * random.choice([0.3, 0.5, 1], (100, 1, 1))
    walks = ((random.choice(corners, (100, 1)) / spot).round() + steps.cumsum(axis=1)) * spot
    pings = [
        (key, time * 10**6, *place)
        for key, walk in enumerate(walks.tolist())
        for time, place in enumerate(walk)
    ]
    assert_same_events(Run(pings, geoset).events, expected_events(pings, regions))


def test_no_short_move_over_a_border_is_screened_out():
    random = np.random.default_rng(6)
    region = star(random, 12.5, 42, 1, 300)
    starts = random.uniform(-1.1, 1.1, (200_000, 2)) + np.array([12.5, 42])
    moves = np.stack([starts, starts + random.normal(0, 0.003, starts.shape)], axis=1)
    columns = {
        "ts": pa.array(np.tile([0, 1], len(moves)), TIMESTAMP),
        "truck": np.arange(len(moves)).repeat(2),
        "lon": moves[..., 0].ravel(),
        "lat": moves[..., 1].ravel(),
    }
    events = Run(pa.record_batch(columns), region, in_order=True).table
    crossed = events.filter(pc.field("event") != "start")["truck"].unique()
    shapely.prepare(border := region.boundary)
    expected = shapely.intersects(border, shapely.linestrings(moves)).nonzero()[0]
    assert len(expected) > 1000
    np.testing.assert_array_equal(crossed, expected)


@pytest.mark.parametrize(("max_gap", "dwell"), [(None, 0), (15, 0), (None, 4), (25, 7)])
@pytest.mark.parametrize("in_order", [False, True])
def test_events_do_not_depend_on_batches_watermarks_or_arrival(in_order, max_gap, dwell):
    random = np.random.default_rng(7)
    regions = lattice_regions(random, *LATTICES[0], count=4)
    pings = lattice_pings(random, *LATTICES[0], 150)
    if not in_order:
        pings = [pings[i] for i in np.argsort(np.arange(150) + random.uniform(0, 20, 150))]
    expected = expected_events(pings, regions, max_gap and max_gap * 10**6, dwell * 10**6, in_order)
    options = {"max_gap": max_gap and f"{max_gap}s", "dwell": f"{dwell}s"}
    geoset = GeoSet(regions)
    for size in (1, 2, 7, 1000):
        for live in (False, True):
            assert_same_events(Run(pings, geoset, size, in_order, live, **options).events, expected)


def test_old_pings_are_forgotten_without_changing_an_event(monkeypatch):
    random = np.random.default_rng(3)
    regions = GeoSet(lattice_regions(random, *LATTICES[0]))
    pings = lattice_pings(random, *LATTICES[0], 3000, keys=5)
    options = {"in_order": True, "max_gap": "60s", "dwell": "20s"}
    whole = Run(pings, regions, **options)
    monkeypatch.setattr("flowgraph.spatial.tracker._SPARE_PINGS", 100)
    pieces = Run(pings, regions, size=9, **options)
    assert pieces.events == whole.events
    assert pieces.most_state < 300


def test_one_segment_may_cross_very_many_borders():
    strips = [shapely.box(i / 1024, 0, (i + 1) / 1024, 1) for i in range(10_000)]
    run = Run([(1, 0, -1, 0.2), (1, 10**9, 11, 0.7)], strips)
    assert run.story == ", ".join(f"enter {i}, exit {i}" for i in range(10_000))


def test_thousands_of_shuffled_pings_give_the_events_of_sorted_ones():
    random = np.random.default_rng(4)
    regions = GeoSet(lattice_regions(random, *LATTICES[0]))
    pings = ping_table(lattice_pings(random, *LATTICES[0], 10_000, keys=20))
    shuffled = pings.take(random.permutation(len(pings)))
    assert Run(shuffled, regions, size=6000).events == Run(pings, regions).events


def athens_pings(path):
    table = pyarrow.csv.read_csv(path).combine_chunks()
    table = table.append_column("n", pa.array(range(len(table))))
    table = table.drop_columns("t").add_column(0, "t", table["t"].cast(TIMESTAMP))
    return table.to_batches()[0]


@pytest.fixture(scope="module")
def athens(real_data):
    return GeoSet.read(real_data / "athens/towns.geojson")


def test_the_athens_trucks_give_the_exact_events(real_data, athens):
    table = athens_pings(real_data / "athens/trucks.csv")
    columns = table["traj_id"], table["t"].cast(INTEGER), table["lon"], table["lat"]
    pings = list(zip(*(column.to_pylist() for column in columns), strict=True))
    regions = dict(zip(athens.ids.to_pylist(), athens.geometries, strict=True))
    assert_same_events(Run(table, athens, size=5000).events, expected_events(pings, regions))


@pytest.mark.parametrize(("name", "crs"), [("trucks", None), ("trucks_epsg2100", "EPSG:2100")])
def test_the_athens_trucks_give_the_known_figures(real_data, athens, name, crs):
    rows = Run(athens_pings(real_data / f"athens/{name}.csv"), athens, crs=crs).table.to_pylist()
    assert Counter(row["event"] for row in rows) == {"start": 1100, "enter": 9269, "exit": 9269}
    assert len({row["region_id"] for row in rows}) == 44
    entries = Counter(row["NAME"] for row in rows if row["event"] == "enter")
    assert entries.most_common(3) == [("Παλλήνης", 2135), ("Παιανίας", 1941), ("Χαλανδρίου", 583)]
