import h3.api.basic_int as h3
import numpy as np
import pytest
import shapely
from shapely import box

from flowgraph.core.errors import SchemaError
from flowgraph.spatial import GeoSet
from tests.spatial.support import AWKWARD_PLACES, lattice_regions, mixed_regions, places_about


def assert_locates_as_geos(geoset, places):
    tree = shapely.STRtree(shapely.points(places))
    for border, predicate in ((True, "intersects"), (False, "contains")):
        members, points = tree.query(geoset.geometries, predicate)
        order = np.lexsort([members, points])
        found = geoset.locate(*places.T, border=border)
        assert len(points)
        np.testing.assert_array_equal(found.points, points[order])
        assert found.ids == geoset.ids.take(members[order])


@pytest.mark.parametrize(("scale", "origin"), [(1, -4), (0.1, 12.3), (2**-17, 0), (1e-7, 45)])
@pytest.mark.parametrize("seed", range(4))
def test_points_on_a_lattice_of_borders_are_located_exactly(seed, scale, origin):
    regions = lattice_regions(np.random.default_rng(seed), scale, origin, count=20)
    places = np.mgrid[-1:9:0.25, -1:9:0.25].reshape(2, -1).T * scale + origin
    assert_locates_as_geos(GeoSet(regions), places)


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_points_among_tiny_and_huge_regions_are_located_exactly(place):
    random = np.random.default_rng(2)
    regions = mixed_regions(random, *place)
    assert_locates_as_geos(GeoSet(regions), places_about(random, regions, *place, 5000))


def test_the_towns_of_italy_are_located_exactly(real_data):
    towns, random = GeoSet.read(real_data / "italy_towns.parquet"), np.random.default_rng(0)
    corners = random.choice(shapely.get_coordinates(towns.geometries), 20_000)
    assert_locates_as_geos(
        towns, np.vstack([corners, corners + random.normal(0, 0.01, corners.shape)])
    )
    assert towns.index.nbytes < 100e6


def test_borders_are_filed_under_the_h3_cells_that_they_pass():
    circle = shapely.Point(12, 42).buffer(0.1, quad_segs=200)
    cells = GeoSet(circle).index.cells[1:].tolist()
    lat, lon = np.transpose([h3.cell_to_latlng(cell) for cell in cells])
    assert len(cells) > 100
    assert shapely.distance(circle.boundary, shapely.points(lon, lat)).max() < 0.01


def test_many_copies_of_long_edges_do_not_swell_the_index():
    geoset = GeoSet([shapely.Polygon([(0, 0), (80, 1), (40, 70)])] * 500)
    assert geoset.locate(40, 30) == list(range(500))
    assert len(geoset.locate([40] * 9, [30] * 9).points) == 4500
    assert geoset.index.nbytes < 5e6


def test_a_region_of_50_m_holds_its_points_and_no_others():
    geoset = GeoSet({"yard": box(12, 42, 12.0006, 42.00045), "land": box(-20, 0, 60, 70)})
    assert geoset.locate(12.0003, 42.0002) == ["yard", "land"]
    assert geoset.locate(12.0003, 41.99991) == ["land"]
    assert geoset.locate(12, 42, border=False) == ["land"]
    assert geoset.locate([12.0003, 99], [42.0002, 0]).ids.to_pylist() == ["yard", "land"]


def test_a_region_may_lie_across_the_antimeridian():
    hole = box(-179.98, 0.5, -179.96, 0.6).exterior
    geoset = GeoSet(shapely.Polygon(box(179.9, 0, -179.9, 1).exterior, [hole]))
    lons = [179.95, -179.95, 180, -180, 0, 179.8, -179.97]
    assert geoset.locate(lons, [0.55] * 7, border=False).points.tolist() == [0, 1, 2, 3]
    assert not geoset.repaired


def test_regions_may_go_round_the_world():
    cap = shapely.Polygon([(0, 80), (120, 80), (-120, 80)])
    geoset = GeoSet({"cap": cap, "band": box(-180, -10, 180, 10), "all": box(-180, -90, 180, 90)})
    for lon in (-180, -130, 0, 60, 180):
        found = [geoset.locate(lon, lat, border=False) for lat in (85, 0, -50)]
        assert found == [["cap", "all"], ["band", "all"], ["all"]]


def test_only_regions_hold_points():
    line, square = shapely.LineString([(0, 0), (1, 1)]), box(0, 0, 1, 1)
    both = shapely.GeometryCollection([line, square, box(0.2, 0.2, 2, 2)])
    assert GeoSet([line, None, shapely.Polygon(), square, both]).locate(0.5, 0.5) == [3, 4]
    assert GeoSet().locate(0, 0) == []
    assert len(GeoSet(square).locate([], []).points) == 0


def test_a_point_that_is_not_on_earth_is_refused_with_a_hint():
    geoset = GeoSet(box(0, 0, 1, 1))
    with pytest.raises(SchemaError, match="swapped"):
        geoset.locate(37.8, -122.4)
    with pytest.raises(SchemaError, match=r"point 1: .* no position"):
        geoset.locate([0, np.nan], [0, 0])
