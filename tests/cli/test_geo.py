"""`flowgraph geo`, as a user types it."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import shapely

MEMBERS = {
    "west": shapely.box(0, 0, 1, 1),
    "east": shapely.box(1, 0, 2, 1),
    "=road\t1\n": shapely.LineString([(0.5, 0.5), (0.5, 3)]),
}
PINGS = """truck,ts,lon,lat
a,2024-05-01 12:20:00,1.5,0.25
a,2024-05-01 12:00:00,-0.5,0.25
b,2024-05-01 12:00:00,1.5,0.5
"""


@pytest.fixture(autouse=True)
def files(folder):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in MEMBERS.items()
    ]
    Path("map.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    Path("bus.wkt").write_text("\ufeffLINESTRING (3 0.25, 0.75 0.25)\r\n")
    Path("pings.csv").write_text(PINGS)


def lines(text):
    return [line.split("\t") for line in text.splitlines()]


def test_report_writes_a_line_a_point_and_prints_their_number_last(flowgraph):
    expected = "west\teast\t1\t0\nwest\teast\t1\t1\nwest\t\\=road\\t1\\n\t0.5\t1\n"
    assert flowgraph("geo report map.geojson --id name").out == expected + "3\n"
    done = flowgraph("geo report map.geojson --id name --out intersection.txt")
    assert (done.status, done.out, Path("intersection.txt").read_text()) == (0, "3\n", expected)


def test_a_table_is_written_in_the_format_that_its_name_says(flowgraph):
    for name in ("met.csv", "met.parquet"):
        assert flowgraph(f"geo report map.geojson --id name --out {name}").out == "3\n"
    with Path("met.csv").open(newline="") as file:
        assert list(csv.reader(file))[3] == ["west", "'=road\t1\n", "0.5", "1"]
    assert pq.read_table("met.parquet")["other_id"][2].as_py() == "=road\t1\n"


def test_intersect_goes_on_past_bad_lines(flowgraph):
    with Path("bus.wkt").open("a") as file:
        file.write("LINESTRING (0 0\n\nPOINT (37.8 -122.4)\nPOINT (0.5 2)\n")
    done = flowgraph("geo intersect map.geojson bus.wkt")
    assert [" ".join(line) for line in lines(done.out)] == [
        *("0 1 2 0.25", "0 0 1 0.25", "0 1 1 0.25", "4 2 0.5 2", "4")
    ]
    assert done.status == 3
    assert all(part in done.err for part in ("line 2", "line 4", "swapped", "2 rows left out"))


def test_relate_takes_a_file_of_features(flowgraph):
    done = flowgraph("geo relate map.geojson map.geojson --id name --their-id name")
    assert lines(done.out)[:3] == [
        ["shape", "id", "relation", "matrix"],
        ["west", "west", "equals", "2FFF1FFF2"],
        ["west", "east", "touches", "FF2F11212"],
    ]


def test_route_of_lines_and_of_pings(flowgraph):
    passed = lines(flowgraph("geo route map.geojson bus.wkt --id name").out)
    assert [(line[1], round(float(line[2]))) for line in passed[1:]] == [
        ("east", 111_194),
        ("west", 27_799),
    ]
    Path("pings.csv").write_text(PINGS + "b,2024-05-01 12:01:00,37.8,-122.4\n")
    done = flowgraph("geo route map.geojson pings.csv --key truck --id name")
    found = [(*line[:2], line[3]) for line in lines(done.out)[1:]]
    assert found == [("a", "west", "600"), ("a", "east", "300"), ("b", "east", "0")]
    assert (done.status, "swapped" in done.err) == (3, True)


def test_flows_overall_by_window_and_one_by_one(flowgraph):
    command = "geo flows map.geojson pings.csv --key truck"
    assert flowgraph(f"{command} --out all.jsonl --events each.parquet").status == 0
    totals = map(json.loads, Path("all.jsonl").read_text().splitlines())
    assert [(row["name"], row["inflow"], row["outflow"]) for row in totals] == [
        ("west", 1, 1),
        ("east", 1, 0),
    ]
    assert pq.read_table("each.parquet")["event"].to_pylist() == ["enter", "exit", "enter"]
    header, *windows = lines(flowgraph(f"{command} --region 0 --window 10m").out)
    assert [line[header.index("inflow")] for line in windows] == ["1", "0"]


def test_save_get_and_locate(flowgraph):
    assert flowgraph("geo save map.geojson --id name --out map.geoset").status == 0
    assert flowgraph("geo locate map.geoset 1 0.5").out == "west\neast\n"
    assert flowgraph("geo locate map.geoset -1 -0.5").out == ""
    feature = json.loads(flowgraph("geo get map.geojson 1").out)
    assert (feature["id"], feature["properties"]) == (1, {"name": "east"})
    assert shapely.geometry.shape(feature["geometry"]) == MEMBERS["east"]
    assert feature["cells"]


@pytest.mark.parametrize(
    ("command", "legend"),
    [
        ("show map.geojson 0 --out", "cells inside"),
        ("intersect map.geojson bus.wkt --show", "points (3)"),
        ("flows map.geojson pings.csv --key truck --show", "related members (2)"),
    ],
)
def test_pictures(flowgraph, command, legend):
    assert flowgraph(f"geo {command} picture.svg").status == 0
    assert legend in Path("picture.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report none.geojson", "no such file"),
        ("report map.geojson --out map.geojson", "would overwrite"),
        ("intersect map.geojson bus.wkt --out bus.wkt", "would overwrite"),
        ("intersect map.geojson none.wkt", "no such file"),
        ("relate map.geojson POINT(1)", "is no geometry"),
        ("route map.geojson map.geojson", "must be a line"),
        ("flows map.geojson pings.csv", "--key"),
        ("report map.geojson --out map.png", "--show"),
        ("get map.geojson wset --id name", "Did you mean west"),
        ("locate map.geojson 37.8 -122.4", "swapped"),
    ],
)
def test_mistakes_are_explained(flowgraph, command, message):
    done = flowgraph(f"geo {command}")
    assert (done.status, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize("command", ["intersect", "relate", "route"])
def test_a_line_that_an_analysis_refuses_costs_no_other(flowgraph, command):
    Path("all.wkt").write_text(Path("bus.wkt").read_text() + "POLYGON ((0 0, 1 1, 2 2, 0 0))\n")
    done = flowgraph(f"geo {command} map.geojson all.wkt")
    assert (done.status, done.out) == (3, flowgraph(f"geo {command} map.geojson bus.wkt").out)
    assert "all.wkt, line 2" in done.err


def test_curves_may_be_in_utf16_in_geojson_or_projected(flowgraph):
    Path("wide.txt").write_text("LINESTRING (3 0.25, 0.75 0.25)\r\n", "utf-16")
    Path("metres.wkt").write_text("LINESTRING (333958 27830, 83490 27830)")
    typed = '{"type":"LineString","coordinates":[[3,0.25],[0.75,0.25]]}'
    expected = flowgraph("geo relate map.geojson bus.wkt").out
    for given in ("wide.txt", typed, "metres.wkt --their-crs EPSG:3857"):
        assert flowgraph(f"geo relate map.geojson {given}").out == expected
    assert "--their-crs" in flowgraph("geo relate map.geojson metres.wkt").err


@pytest.mark.parametrize(
    "body", ["<rte>{}</rte>", "<trk><trkseg>{}</trkseg></trk>"], ids=["rte", "trk"]
)
def test_route_of_a_gpx_file_without_times(flowgraph, body):
    points = "".join(f'<{body[1:4]}pt lon="{lon}" lat="0.25"/>' for lon in (3, 0.75))
    Path("plan.gpx").write_text(f'<gpx version="1.1">{body.format(points)}</gpx>')
    done = flowgraph("geo route map.geojson plan.gpx")
    assert (done.status, done.out) == (0, flowgraph("geo route map.geojson bus.wkt").out)


def test_route_leaves_out_a_ping_with_no_time(flowgraph):
    Path("more.csv").write_text(PINGS + "a,,0.5,0.5\n")
    done = flowgraph("geo route map.geojson more.csv --key truck")
    assert done.out == flowgraph("geo route map.geojson pings.csv --key truck").out
    assert (done.status, "1 row left out" in done.err) == (3, True)
