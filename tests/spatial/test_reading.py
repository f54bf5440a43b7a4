import json
import subprocess
import sys
import zipfile

import geopandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from shapely import box

from flowgraph.core.errors import PlanError
from flowgraph.spatial import GeoSet
from flowgraph.spatial.source import open_geo

SQUARES = [box(23, 38, 23.1, 38.1), box(23.1, 38, 23.2, 38.1), box(23.3, 38, 23.4, 38.1)]


@pytest.fixture
def frame():
    columns = {"code": pa.array([7, 8, 7], pa.int32()).to_numpy(), "name": ["Άλφα", "b", "c"]}
    return geopandas.GeoDataFrame(columns, geometry=SQUARES, crs=4326)


def save(frame, path, **options):
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_file)(path, **options)
    return path


def geojson(tmp_path, *features, encoding="utf-8"):
    features = [
        {"type": "Feature", "geometry": SQUARES[0].__geo_interface__, **f} for f in features
    ]
    path = tmp_path / "towns.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding)
    return path


def polygon(*corners):
    return {"geometry": {"type": "Polygon", "coordinates": [corners]}}


async def rows_of(source):
    batches = [chunk.batch.to_arrow(source.schema) async for chunk in source.read(None)]
    return pa.Table.from_batches(batches, source.schema).to_pylist()


@pytest.mark.parametrize("suffix", ["geojson", "parquet", "shp", "gpkg", None])
@pytest.mark.parametrize("crs", [4326, 2100])
async def test_every_format_and_crs_gives_the_same_members(frame, tmp_path, suffix, crs):
    frame = frame.to_crs(crs)
    source = open_geo(
        str(save(frame, tmp_path / f"t.{suffix}")) if suffix else frame, {"id": "code"}
    )
    assert source.schema == pa.schema({"code": "int64", "name": "string", "geometry": "binary"})
    first, second = await rows_of(source)
    assert (first["code"], first["name"], second["code"]) == (7, "Άλφα", 8)
    assert shapely.from_wkb(second["geometry"]).bounds == pytest.approx(SQUARES[1].bounds)
    assert source.geoset.locate([23.05, 23.15, 23.25, 23.35], [38.05] * 4).ids.tolist() == [7, 8, 7]


@pytest.mark.parametrize(
    ("ids", "expected"), [("ab", ["a", "b"]), ("aa", [0, 1]), ([1, "b"], ["1", "b"])]
)
def test_without_an_id_option_every_feature_is_a_member(tmp_path, ids, expected):
    path = geojson(tmp_path, *({"id": each} for each in ids))
    assert GeoSet.read(path).locate(23.05, 38.05) == expected


async def test_members_are_rows_whatever_their_properties(tmp_path):
    first = {"properties": {"size": 1, "mixed": 1}, **polygon([0, 0, 5], [1, 0, 5], [1, 1, 5])}
    second = {"properties": {"size": 2.5, "mixed": "x", "tags": ["a"]}, "geometry": None}
    source = open_geo(str(geojson(tmp_path, first, second, encoding="utf-8-sig")), {})
    rows = await rows_of(source)
    assert rows[1] == {"id": 1, "size": 2.5, "mixed": "x", "tags": ["a"], "geometry": None}
    assert (rows[0]["mixed"], source.geoset.locate(0.9, 0.1)) == ("1", [0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_geojson_is_read_as_python_and_windows_write_it(tmp_path, encoding):
    nan = float("nan")
    rows = [{"name": "Città", "area": nan, "mixed": nan}, {"area": 2, "mixed": 1}, {"mixed": "x"}]
    path = geojson(tmp_path, *({"properties": row} for row in rows), encoding=encoding)
    assert {name: each.to_pylist() for name, each in GeoSet.read(path).attributes.items()} == {
        "name": ["Città", None, None],
        "area": [None, 2, None],
        "mixed": [None, "1", "x"],
    }


FEATURE = {"type": "Feature", "geometry": SQUARES[0].__geo_interface__}
PROJECTED = {"type": "Feature", **polygon([2e6, 4e6], [4e6, 4e6], [2e6, 6e6], [2e6, 4e6])}


@pytest.mark.parametrize(
    "document",
    [
        FEATURE,
        FEATURE["geometry"],
        [FEATURE],
        {"features": [PROJECTED], "crs": {"properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}},
        {"features": [PROJECTED], "crs": {"type": "EPSG", "properties": {"code": 3857}}},
    ],
)
def test_every_shape_of_geojson_document_is_read(tmp_path, document):
    (path := tmp_path / "t.geojson").write_text(json.dumps(document))
    assert GeoSet.read(path).locate(23.05, 38.05) == [0]


def test_sorted_json_and_zipped_shapefiles_are_recognised(frame, tmp_path):
    document = {"type": "FeatureCollection", "features": [FEATURE] * 99}
    (tmp_path / "t.json").write_text(json.dumps(document, sort_keys=True))
    save(frame, tmp_path / "part.shp")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for path in tmp_path.glob("part.*"):
            archive.write(path, path.name)
    assert [len(open_geo(tmp_path / name, {}).geoset) for name in ("t.json", "t.zip")] == [99, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"features": [\n{},,]}', "line 2, column 4 is not JSON.*',]}'"),
        (b"// towns\n{}", "line 1, column 1 is not JSON.*'// towns'"),
        (b"", "the end of the file"),
        (b'{"a":\n"Citt\xe0"}', "line 2 is not in UTF-8"),
        (b'{"type": "Topology"}', "TopoJSON"),
        (b'{"type": "FeatureCollection"}', 'no list of "features"'),
        (b'{"features": [7]}', "feature 1 and its properties must be JSON objects"),
        (b'{"features": [{"type": "Feature", "geometry": "x"}]}', "feature 1 has no GeoJSON"),
        (b'{"features": [], "crs": "EPSG:0"}', "not a known reference system"),
    ],
)
def test_text_that_is_not_geojson_is_refused_with_place_and_cause(tmp_path, content, message):
    (path := tmp_path / "towns.geojson").write_bytes(content)
    with pytest.raises(PlanError, match=f"towns.geojson: .*{message}"):
        GeoSet.read(path)


def test_an_invalid_polygon_is_repaired_and_named(tmp_path, caplog):
    bow_tie = {"id": "knot", **polygon([0, 0], [2, 2], [2, 0], [0, 2], [0, 0])}
    geoset = GeoSet.read(geojson(tmp_path, {"id": "fine"}, bow_tie))
    assert list(geoset.repaired) == ["knot"]
    assert "knot (Self-intersection" in caplog.text
    assert geoset.locate([0.2, 1, 1.8], [1, 0.2, 1]).points.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("feature", "options", "message"),
    [
        ({"id": "flat", **polygon([0, 0], [1, 1], [2, 2], [0, 0])}, {}, "'flat' is invalid"),
        (polygon([37, -122], [38, -122], [38, -121], [37, -122]), {}, "swapped"),
        (polygon([4e5, 4e6], [5e5, 4e6], [5e5, 5e6], [4e5, 4e6]), {}, "projected"),
        (polygon([0, 0]), {}, "feature 1 has no GeoJSON geometry"),
        ({"geometry": {"type": "Circle"}}, {}, "feature 1 has no GeoJSON geometry"),
        ({"properties": {"code": 1}}, {"id": "cod"}, "Did you mean code"),
        ({"properties": {"code": None}}, {"id": "code"}, "feature 1 has no code"),
        ({}, {"csr": "EPSG:2100"}, "Did you mean crs"),
        ({}, {"layer": "x"}, "no layers"),
    ],
)
def test_a_bad_file_is_refused_with_place_and_cause(tmp_path, feature, options, message):
    with pytest.raises(PlanError, match=f"towns.geojson.*{message}"):
        open_geo(str(geojson(tmp_path, feature)), options)


@pytest.mark.parametrize("suffix", ["geojson", "geoparquet", "shp", "gpkg"])
def test_a_missing_or_damaged_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"towns.{suffix}"
    with pytest.raises(PlanError, match="no such file"):
        GeoSet.read(path)
    path.write_text('{"type": "Feat')
    with pytest.raises(PlanError, match="export it again"):
        GeoSet.read(path)


def test_one_of_several_layers_must_be_chosen(frame, tmp_path):
    path = save(frame, tmp_path / "t.gpkg", layer="towns")
    save(frame[:1], path, layer="depots")
    assert len(GeoSet.read(path, layer="depots")) == 1
    with pytest.raises(PlanError, match=r"layer=\. Choose from: towns, depots"):
        GeoSet.read(path)


def test_lon_lat_files_need_no_extra_and_the_others_say_what_to_install(
    frame, tmp_path, monkeypatch
):
    paths = [save(frame, tmp_path / f"t.{suffix}") for suffix in ("geojson", "parquet", "shp")]
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    monkeypatch.setitem(sys.modules, "pyproj", None)
    assert [GeoSet.read(path).locate(23.15, 38.05) for path in paths[:2]] == [[1], [1]]
    with pytest.raises(PlanError, match="geo extra"):
        GeoSet.read(paths[2])


def test_other_origins_are_passed_over_without_loading_geometry(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "plain.parquet")
    (tmp_path / "rows.json").write_text('{"a": 1}')
    script = """if True:
        import sys
        from flowgraph.spatial.source import open_geo
        for origin in ["plain.parquet", "*.parquet", "rows.json", "a.csv", "kafka://h/t", [1]]:
            assert open_geo(origin, {"time": "t"}) is None
        assert not {"shapely", "numba", "h3"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_taxi_zones_are_reprojected_and_their_repeated_ids_joined(real_data):
    path = real_data / "nyc_taxi/taxi_zones/taxi_zones.shp"
    zones = GeoSet.read(path, id="LocationID")
    assert (len(zones), len(GeoSet.read(path))) == (260, 263)
    assert zones.locate(-73.7781, 40.6413) == [132]  # JFK Airport.
