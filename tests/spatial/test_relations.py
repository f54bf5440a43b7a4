"""`relate` gives the matrices that GEOS gives."""

from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
import shapely
from shapely import LineString, Point, Polygon, box

from flowgraph.core.errors import PlanError
from flowgraph.spatial import GeoSet
from tests.spatial.support import AWKWARD_PLACES, mixed_regions, places_about
from tests.spatial.topology import (
    PLACES,
    compass_shapes,
    compass_walk,
    contacts,
    placed,
    rows,
)

NAMES = ("equals", "within", "contains", "touches", "crosses", "overlaps")


def relations(shapes, members):
    return [
        (i, j, next(name for name in NAMES if getattr(shape, name)(member)), shape.relate(member))
        for i, shape in enumerate(shapes)
        for j, member in enumerate(members)
        if shape.intersects(member)
    ]


@pytest.mark.parametrize(("scale", "origin"), PLACES)
def test_shapes_that_meet_in_every_way(scale, origin):
    random = np.random.default_rng(1)
    for _ in range(2):
        flat, shapes = placed(compass_shapes(random, 12), scale, origin)
        assert rows(GeoSet(shapes).relate(shapes)) == relations(flat, flat)


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_near_misses_among_regions_of_all_sizes(place):
    random = np.random.default_rng(2)
    regions = mixed_regions(random, *place)
    places = places_about(random, regions, *place, 400)
    shapes = [*shapely.points(places[:200]), *shapely.linestrings(places[200:].reshape(-1, 2, 2))]
    shapes += [LineString([*each, each[0]]) for each in places[:60].reshape(-1, 3, 2)]
    assert rows(GeoSet(regions).relate(shapes)) == relations(shapes, regions.values())


def test_a_long_curve():
    random = np.random.default_rng(3)
    walks = [compass_walk(random, 40).segmentize(2.0**-5) for _ in range(2)]
    walks = [shapely.set_precision(walk, 2.0**-5, "pointwise") for walk in walks]
    walks += [shapely.MultiLineString(walks), box(0, 0, 8, 8).exterior.segmentize(2.0**-7)]
    members = [*compass_shapes(random, 25), box(-89, -89, 89, 89), box(0, 0, 8, 8)]
    assert rows(GeoSet(members).relate(walks)) == relations(walks, members)


def test_the_antimeridian_is_no_border():
    whole = Polygon([(179, 0), (-179, 0), (-179, 2), (179, 2)])
    halves = shapely.MultiPolygon([box(179, 0, 180, 2), box(-180, 0, -179, 2)])
    cap = Polygon([(0, 80), (120, 80), (-120, 80)])
    regions = GeoSet({"whole": whole, "halves": halves, "far": box(-1, 0, 1, 2), "cap": cap})
    ferry = LineString([(179.5, 1), (-179.5, 1)])
    for shape, relation in [(whole, "equals"), (halves, "equals"), (Point(-180, 1), "within")]:
        expected = [("whole", relation), ("halves", relation)]
        assert rows(regions.relate(shape), "id", "relation") == expected
    assert rows(regions.relate(ferry), "matrix") == [("1FF0FF212",)] * 2
    legs = shapely.MultiLineString([[(179, 5), (-179, 5)], [(-179, 5), (-178, 5)]])
    assert rows(GeoSet([legs]).relate(legs), "matrix") == [("1FFF0FFF2",)]
    assert rows(regions.relate(box(-10, 85, 10, 86)), "id", "matrix") == [("cap", "2FF1FF212")]


def test_an_invalid_polygon_is_repaired_and_named(caplog):
    towns = GeoSet([box(0, 0, 2, 2)])
    found = towns.relate({"bow": Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])})
    assert rows(found, "shape", "relation") == [("bow", "within")]
    assert "bow (Self-intersection" in caplog.text
    with pytest.raises(PlanError, match=r"'flat' .* cannot be repaired"):
        towns.relate({"flat": Polygon([(0, 0), (1, 1), (2, 2)])})


def test_the_jts_cases_in_both_orders(real_data):
    files = sorted((real_data / "jts").glob("*.xml"))
    cases = [case for file in files for case in ElementTree.parse(file).iter("case")]
    assert len(cases) == 76
    for case in cases:
        shapes = shapely.from_wkt([case.findtext(side).strip() for side in "ab"])
        largest = abs(shapely.get_coordinates(shapes)).max(initial=1)
        (a, b), _ = placed(shapes, 2.0 ** np.floor(np.log2(80 / largest)), (0, 0))
        matrix = case.find("test/op[@name='relate']").get("arg3")
        transposed = matrix[::3] + matrix[1::3] + matrix[2::3]
        for one, other, expected in ((a, b, matrix), (b, a, transposed)):
            members, meets = GeoSet([other]), expected[:2] + expected[3:5] != "FFFF"
            assert members.relate(one)["matrix"].to_pylist() == [expected] * meets
            points = sorted(contacts(one, other))
            for found in (members.intersect(one), GeoSet([one, other]).report()):
                np.testing.assert_allclose(sorted(rows(found, "lon", "lat")), points, 0, 1e-12)


def test_every_form_of_a_geometry_gives_the_same():
    road = LineString([(-1, 0.5), (3, 0.5)])
    towns, plain = GeoSet([box(0, 0, 1, 1)]), road.__geo_interface__
    feature = {"type": "Feature", "properties": {}, "geometry": plain}
    forms = [road.wkb_hex, f"SRID=4326;{road.wkt}", shapely.to_geojson(road), plain, [plain]]
    forms += [feature, {"type": "FeatureCollection", "features": [feature]}, GeoSet([road]).get(0)]
    for form in [*forms, pa.array([road.wkb])]:
        assert rows(towns.relate(form)) == [(0, 0, "crosses", "101FF0212")]
    assert rows(towns.relate([0.5, 0.5]), "relation") == [("within",)]
    assert rows(towns.relate(None)) == []
