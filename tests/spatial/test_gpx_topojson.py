import json

import pytest
import shapely
from shapely import box

from flowgraph.core.errors import PlanError
from flowgraph.spatial import GeoSet
from tests.support import run

GPX = """<?xml version="1.0" encoding="{encoding}"?>
<gpx version="1.1" creator="test" xmlns="http://www.topografix.com/GPX/1/1">
  <wpt lat="1" lon="2"><name>gate</name></wpt>
  <rte><name>plan</name><rtept lat="0" lon="0"/><rtept lat="1" lon="1"/></rte>
  <trk><name>Forlì</name><trkseg>
    <trkpt lat="0.5" lon="-1"><ele>3</ele><time>2024-01-01T10:00:00Z</time></trkpt>
    <trkpt lat="0.5" lon="2"><time>2024-01-01T06:30:30.000-03:30</time></trkpt>
  </trkseg></trk>
  <trk><trkseg>
    <trkpt lat="{lat}" lon="0.5"><time> 2024-01-01T10:00:00 </time></trkpt>
  </trkseg></trk>
</gpx>"""

TOPOLOGY = {
    "type": "Topology",
    "transform": {"scale": [0.5, 0.5], "translate": [10, 40]},
    "objects": {
        "towns": {
            "type": "GeometryCollection",
            "geometries": [
                {"type": "Polygon", "arcs": [[0, 1]], "properties": {"name": "Άλφα"}},
                {"type": "Polygon", "arcs": [[2, -1]], "properties": {"name": "b"}},
            ],
        }
    },
    "arcs": [
        [[2, 0], [0, 2]],
        [[2, 2], [-2, 0], [0, -2], [2, 0]],
        [[2, 0], [2, 0], [0, 2], [-2, 0]],
    ],
}


def gpx(path, encoding="UTF-8", lat="0.5"):
    path.write_text(GPX.format(encoding=encoding, lat=lat), encoding)
    return path


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_tracks_routes_and_waypoints_are_members(tmp_path, encoding):
    geoset = GeoSet.read(gpx(tmp_path / "ride.gpx", encoding))
    assert geoset.attributes["name"].to_pylist() == ["Forlì", None, "plan", "gate"]
    assert shapely.to_wkt(geoset.geometries).tolist() == [
        *("LINESTRING (-1 0.5, 2 0.5)", "POINT (0.5 0.5)", "LINESTRING (0 0, 1 1)", "POINT (2 1)")
    ]
    assert GeoSet.read(tmp_path / "ride.gpx", layer="routes", id="name").ids.to_pylist() == ["plan"]


async def test_gpx_files_are_pings_for_crossings(tmp_path):
    gpx(tmp_path / "a.gpx"), gpx(tmp_path / "b.gpx", lat="122")
    flow = await run(
        "CREATE VIEW v AS SELECT track, event, second(time) AS s "
        "FROM crossings(pings, towns, key => track)",
        {"pings": tmp_path / "*.gpx", "towns": GeoSet(box(0, 0, 1, 1))},
    )
    assert sorted(tuple(row.values()) for row in flow["v"].to_dicts()) == [
        *(("Forlì", "enter", 10), ("Forlì", "exit", 20)),
        *(("Forlì_1", "enter", 10), ("Forlì_1", "exit", 20)),
        ("a", "start", 0),
    ]
    [rejected] = flow.rejected.rows()
    assert rejected.position.endswith("b.gpx, track point 3")
    assert "swapped" in rejected.reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GPX.format(encoding="UTF-8", lat="0,5"), "0,5"),
        (GPX.format(encoding="UTF-8", lat="0")[:300], "line 6"),
        ("<html/>", "not GPX"),
    ],
)
def test_a_bad_gpx_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.gpx").write_text(text, "utf-8")
    with pytest.raises(PlanError, match=f"a.gpx: .*{message}"):
        GeoSet.read(tmp_path / "a.gpx")


@pytest.mark.parametrize(("name", "sort"), [("t.topojson", 0), ("t.json", 0), ("t.json", 1)])
async def test_topojson_is_read(tmp_path, name, sort):
    (tmp_path / name).write_text(json.dumps(TOPOLOGY, sort_keys=sort), "utf-8-sig")
    towns = GeoSet.read(tmp_path / name, id="name")
    assert shapely.equals(towns.geometries, [box(10, 40, 11, 41), box(11, 40, 12, 41)]).all()
    flow = await run("CREATE VIEW v AS SELECT id, name FROM t", {"t": tmp_path / name})
    assert flow["v"].to_dicts() == [{"id": 0, "name": "Άλφα"}, {"id": 1, "name": "b"}]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"Polygon"', '"polygon"', r"'polygon' - at .*geometries\[0\].type"),
        ("[[0, 1]]", '[["0", 1]]', r"got `str` - at .*geometries\[0\].arcs"),
        ("[[0, 1]]", "[[0, 3]]", "geometry 1 of towns has arc 3, but there are 3"),
        ("[0.5, 0.5]", "[null, 0.5]", "transform.scale"),
    ],
)
def test_topojson_that_would_lose_a_shape_is_refused(tmp_path, right, wrong, message):
    (tmp_path / "t.topojson").write_text(json.dumps(TOPOLOGY).replace(right, wrong))
    with pytest.raises(PlanError, match=message):
        GeoSet.read(tmp_path / "t.topojson")
