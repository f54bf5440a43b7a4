import copy

import h3
import numpy as np
import pytest
import shapely
from shapely import LineString, Point, box

from flowgraph.core.errors import PlanError
from flowgraph.spatial import GeoSet, reindex
from tests.spatial.support import AWKWARD_PLACES, Run, mixed_regions, places_about, star
from tests.spatial.test_locate import assert_locates_as_geos

BOW_TIE = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])


@pytest.fixture
def rebuilds(monkeypatch):
    calls, build = [], reindex.build_index
    monkeypatch.setattr(reindex, "build_index", lambda shapes: calls.append(1) or build(shapes))
    return calls


def test_members_are_added_replaced_and_removed():
    geoset, road = GeoSet(), LineString([(0, 0), (1, 1)])
    geoset.add("yard", box(0, 0, 1, 1), {"owner": "Ada", "bays": 2})
    geoset.add("road", road, {"lanes": 2})
    geoset.add("gate", Point(1, 1))
    assert geoset.locate(0.5, 0.5) == ["yard"]
    geoset.replace("yard", box(2, 2, 3, 3), {"bays": 3})
    assert (geoset.locate(0.5, 0.5), geoset.locate(2.5, 2.5)) == ([], ["yard"])
    assert geoset.get("yard").attributes == {"owner": "Ada", "bays": 3, "lanes": None}
    geoset.remove("yard", "gate")
    assert (len(geoset), "yard" in geoset, geoset.locate(2.5, 2.5)) == (1, False, [])
    assert (geoset.ids.to_pylist(), list(geoset.geometries)) == (["road"], [road])
    geoset.add("yard", box(0, 0, 1, 1))
    assert geoset.get("yard").attributes == {"owner": None, "bays": None, "lanes": None}


def test_the_column_that_holds_the_ids_follows_them():
    geoset = GeoSet([box(0, 0, 1, 1)], attributes={"name": ["a"]}, id="name")
    geoset.add("b", box(0, 0, 2, 2))
    geoset.update(GeoSet({"a": box(5, 5, 6, 6), "c": Point(0, 0)}))
    assert geoset.attributes["name"].to_pylist() == geoset.ids.to_pylist() == ["a", "b", "c"]
    assert geoset.locate(5.5, 5.5) == ["a"]


def test_a_snapshot_keeps_its_version_and_watchers_hear_of_each():
    geoset, heard = GeoSet({"a": box(0, 0, 1, 1), "b": box(0, 0, 2, 2)}), []
    first, stop = geoset.snapshot(), geoset.watch(heard.append)
    geoset.remove("a")
    geoset.add("c", box(0, 0, 3, 3))
    stop()
    geoset.add("a", box(0, 0, 4, 4))
    assert [each.changed_since(first).tolist() for each in heard] == [[0], [0, 2]]
    assert geoset.snapshot().changed_since(heard[-1]).tolist() == [0]
    assert geoset.locate(3.5, 3.5) == ["a"]
    assert [each.locator.one(0.5, 0.5, True) for each in (first, *heard)] == [[0, 1], [1], [1, 2]]
    assert copy.deepcopy(first) is first


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.add("a", Point(0, 0)), "already has a member 'a'. Use replace"),
        (lambda s: s.replace("aa", Point(0, 0)), "no member 'aa'. Did you mean a?"),
        (lambda s: s.remove("a", "z"), "no member 'z'"),
        (lambda s: s.add(7, Point(0, 0)), "id is VARCHAR, but 7"),
        (lambda s: s.add(None, Point(0, 0)), "cannot be an id"),
        (lambda s: s.add(["b"], Point(0, 0)), "cannot be an id"),
        (lambda s: s.add("b", Point(0, 0), {"n": "many"}), "n is BIGINT, but 'many'"),
        (lambda s: s.add("b", "POINT (0 0)"), "not a shapely geometry"),
        (lambda s: s.add("b", Point(37.8, -122.4)), "member 'b'.* swapped"),
        (lambda s: s.add("b", Point(5e5, 4e6)), "member 'b'.* projected"),
        (lambda s: s.add("b", LineString([(0, 0), (np.nan, 1), (2, 2)])), "'b'.* no position"),
        (lambda s: s.replace("a", shapely.Polygon([(0, 0), (1, 1), (2, 2)])), "'a' is invalid"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_bad_change_is_refused_and_leaves_the_set_as_it_was(change, message):
    geoset = GeoSet({"a": box(0, 0, 1, 1)}, attributes={"n": [1]})
    before = geoset.snapshot()
    with pytest.raises(PlanError, match=message):
        change(geoset)
    assert geoset.snapshot() is before


def test_two_histories_of_one_snapshot_do_not_mix():
    first = GeoSet([box(x, 0, x + 1, 1) for x in range(9)]).snapshot()
    left, right = first.without(np.array([0])), first.without(np.array([8]))
    found = [
        each.locator.many(np.array([0.5, 8.5]), np.full(2, 0.5), True)[1].tolist()
        for each in (left, right, first)
    ]
    assert found == [[8], [0], [0, 8]]


def test_an_invalid_region_is_repaired_and_named_until_it_is_replaced(caplog):
    geoset = GeoSet()
    geoset.add("tie", BOW_TIE)
    assert "tie (Self-intersection" in caplog.text
    assert (list(geoset.repaired), geoset.get("tie").geometry.area) == (["tie"], 2)
    geoset.replace("tie", box(0, 0, 1, 1))
    assert not geoset.repaired


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_an_index_that_is_updated_stays_exact(place, rebuilds):
    random = np.random.default_rng(5)

    def region():
        radius = random.choice([0.0003, 0.05, 0.3, 1])
        return star(random, *random.uniform(-2.5, 2.5, 2) + place, radius, random.choice([4, 60]))

    geoset = GeoSet([*mixed_regions(random, *place).values(), *(region() for _ in range(150))])
    geoset.locate(*place)
    for step in range(24):
        id_, shape = random.choice(geoset.ids.to_pylist()), region()
        changed = {0: shape, 1: geoset.get(id_).geometry}
        if step == 12:
            geoset.add(999, box(-60, -40, -59, -39))
        elif step % 3 == 0:
            geoset.add(1000 + step, shape)
        elif step % 3 == 1:
            geoset.replace(id_, shape)
        else:
            geoset.remove(id_)
        if step % 5:
            around = places_about(random, changed, *shape.centroid.coords[0], 300)
            everywhere = random.uniform(-4, 4, (1000, 2)) + place
            assert_locates_as_geos(
                geoset, np.vstack([around, everywhere]).clip((-180, -90), (180, 90))
            )
    assert len(rebuilds) < 6
    track = np.cumsum(random.normal(0, 0.1, (400, 2)), axis=0).clip(-3, 3) + place
    pings = [(0, second * 10**6, *at) for second, at in enumerate(track)]
    anew = GeoSet(dict(zip(geoset.ids.to_pylist(), geoset.geometries, strict=True)))
    assert Run(pings, geoset).events == Run(pings, anew).events


def test_a_region_across_the_antimeridian_comes_and_goes(rebuilds):
    geoset = GeoSet([box(x, y, x + 1, y + 1) for x in (178, -179) for y in range(20)])
    geoset.locate(0, 0)
    geoset.add(99, box(179.9, 0, -179.9, 1))
    assert [geoset.locate(lon, 0.5) for lon in (179.95, -180, 0, 178.5)] == [[99], [99], [], [0]]
    geoset.remove(99)
    assert [geoset.locate(lon, 0.5) for lon in (179.95, -180, 178.5)] == [[], [], [0]]
    assert not rebuilds


def test_endless_changes_do_not_swell_the_index():
    geoset = GeoSet([Point(x, 0).buffer(0.4) for x in range(10)])
    size = geoset.index.nbytes
    for step in range(40):
        geoset.replace(3, Point(3, step / 1000).buffer(0.4))
        assert geoset.index.nbytes < 4 * size


def test_one_town_of_italy_changes_without_a_rebuild(real_data, rebuilds):
    towns, random = GeoSet.read(real_data / "italy_towns.parquet"), np.random.default_rng(0)
    [rome] = towns.locate(12.49, 41.89)
    towns.replace(rome, towns.get(rome).geometry.buffer(0.01))
    towns.locate(0, 0)
    towns.remove(*towns.locate(12.68, 41.81))
    towns.add(10**6, box(-74.1, 40.6, -73.9, 40.9))
    assert towns.locate(-74, 40.7) == [10**6]
    assert_locates_as_geos(towns, random.normal((12.49, 41.89), 0.3, (20_000, 2)))
    assert not rebuilds


@pytest.mark.parametrize(
    "shape",
    [
        Point(12, 42),
        box(12, 42, 12.0006, 42.00045),
        box(-20, 0, 60, 70),
        Point(AWKWARD_PLACES[2]).buffer(0.1),
        LineString([(-100, 89.9), (20, 88), (60, 90)]),
    ],
)
def test_the_cells_of_a_member_hold_all_of_it(shape):
    cells = GeoSet(shape).get(0).cells
    dense = shapely.segmentize(shape, (shape.length or 1) / 500)
    places = shapely.get_coordinates([dense, shape.point_on_surface()])
    [resolution] = set(map(h3.get_resolution, cells))
    assert {h3.latlng_to_cell(lat, lon, resolution) for lon, lat in places} <= set(cells)
    assert len(cells) < 1000


def test_the_cells_of_a_curve_take_the_short_way_round():
    cells = GeoSet(LineString([(179.9, 0), (-179.9, 0)])).get(0).cells
    lons = np.array([h3.cell_to_latlng(cell)[1] for cell in cells])
    assert abs(lons).min() > 179.89
    assert lons.min() < 0 < lons.max()


def test_a_curve_of_a_million_points_is_kept_and_saved(tmp_path):
    curve = LineString(np.random.default_rng(0).normal(0, 1e-3, (10**6, 2)).cumsum(axis=0))
    geoset = GeoSet({"land": box(-5, -5, 5, 5)})
    geoset.add("walk", curve)
    geoset.save(tmp_path / "long.geoset")
    opened = GeoSet.open(tmp_path / "long.geoset")
    assert opened.get("walk").geometry == curve
    assert (
        h3.latlng_to_cell(0, 0, h3.get_resolution((cells := opened.get("walk").cells)[0])) in cells
    )
    assert opened.locate(0, 0) == ["land"]
