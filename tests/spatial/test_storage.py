import datetime
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely import LineString, Point, box

from flowgraph.core.errors import PlanError
from flowgraph.spatial import GeoSet, index, reindex
from tests.spatial.support import AWKWARD_PLACES, mixed_regions, places_about
from tests.spatial.test_locate import assert_locates_as_geos
from tests.support import run

FORMAT_1 = Path(__file__).parent / "saved" / "format-1.geoset"
"""`sample()` as format 1 holds it. Never write it again: every later version must open it."""


def sample():
    shapes = [
        box(23, 38, 23.001, 38.001),
        shapely.Polygon([(23, 38), (23.002, 38.002), (23.002, 38), (23, 38.002)]),
        LineString([(179, 0), (-179, 1)]),
        Point(1, 2),
    ]
    attributes = {
        "name": ["Άλφα", "tie", "ferry", "buoy"],
        "geometry": [1.5, None, 3, 4],
        "since": [datetime.date(2024, 2, 29)] * 4,
    }
    return GeoSet(shapes, attributes=attributes, id="name")


def assert_same_members(found, wanted):
    ids = wanted.ids.to_pylist()
    assert [found.get(each) for each in found.ids.to_pylist()] == [wanted.get(each) for each in ids]
    assert (found.id_column, found.repaired) == (wanted.id_column, wanted.repaired)


def with_manifest(path, **changes):
    with zipfile.ZipFile(FORMAT_1) as old, zipfile.ZipFile(path, "w") as new:
        manifest, *others = old.namelist()
        new.writestr(manifest, json.dumps(json.loads(old.read(manifest)) | changes))
        for name in others:
            new.writestr(name, old.read(name))
    return path


def test_a_file_of_format_1_opens():
    opened = GeoSet.open(FORMAT_1)
    assert opened.ids.to_pylist() == ["Άλφα", "tie", "ferry", "buoy"]
    assert opened.get("buoy") == sample().get("buoy")
    assert list(opened.repaired) == ["tie"]
    assert opened.locate(23.0001, 38.0005) == ["Άλφα", "tie"]


@pytest.mark.parametrize("make", [sample, GeoSet])
def test_a_set_opens_as_it_was_saved_under_any_name(make, tmp_path):
    make().save(tmp_path / "towns.index")
    assert_same_members(GeoSet.open(tmp_path / "towns.index"), make())
    assert_same_members(GeoSet.read(tmp_path / "towns.index"), make())
    assert [each.name for each in tmp_path.iterdir()] == ["towns.index"]


@pytest.mark.parametrize("place", AWKWARD_PLACES)
def test_an_opened_set_is_exact_without_building_and_can_change(place, tmp_path, monkeypatch):
    random = np.random.default_rng(3)
    regions = mixed_regions(random, *place)
    GeoSet(regions).save(tmp_path / "a.geoset")
    with monkeypatch.context() as patch:
        patch.setattr(index, "grow", None)
        patch.setattr(reindex, "grow", None)
        opened = GeoSet.open(tmp_path / "a.geoset")
        assert_locates_as_geos(opened, places := places_about(random, regions, *place, 2000))
    opened.add(99, box(50, 50, 51, 51))
    opened.save(tmp_path / "a.geoset")
    assert_locates_as_geos(GeoSet.open(tmp_path / "a.geoset"), np.vstack([places, (50.5, 50.5)]))


def test_opening_loads_no_kernel():
    script = f"""if True:
        import sys, flowgraph
        assert len(flowgraph.GeoSet.open({str(FORMAT_1)!r})) == 4
        assert not {{"numba", "pandas"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_nothing_of_a_removed_member_is_saved(tmp_path):
    geoset = sample()
    geoset.remove("Άλφα")
    geoset.save(tmp_path / "a.geoset")
    assert "Άλφα".encode() not in (tmp_path / "a.geoset").read_bytes()
    assert GeoSet.open(tmp_path / "a.geoset").locate(23.0001, 38.0005) == ["tie"]


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    content, path, refused = FORMAT_1.read_bytes(), tmp_path / "a.geoset", 0
    wanted = GeoSet.open(FORMAT_1)
    for at in range(0, len(content), 41):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            opened = GeoSet.open(path)
        except PlanError as error:
            refused += "a.geoset: it is damaged" in str(error)
        else:
            assert_same_members(opened, wanted)
            assert all(map(np.array_equal, opened.index.layout, wanted.index.layout))
    assert refused > 0.8 * len(content) / 41
    for cut in (0, 10, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:cut])
        with pytest.raises(PlanError, match="damaged"):
            GeoSet.read(path)


@pytest.mark.parametrize(
    "name", ["grid", "tiles", "patches", "covers", "starts", "edges", "owners"]
)
def test_an_index_that_was_edited_to_point_outside_itself_is_refused(name, tmp_path):
    with zipfile.ZipFile(FORMAT_1) as old, zipfile.ZipFile(tmp_path / "a.geoset", "w") as new:
        for entry in old.namelist():
            content = old.read(entry)
            new.writestr(entry, content[:-4] + b"\0\0\0\1" if name in entry else content)
    with pytest.raises(PlanError, match="damaged"):
        GeoSet.open(tmp_path / "a.geoset")


def test_a_newer_file_is_refused_and_another_index_is_built_anew(tmp_path):
    with pytest.raises(PlanError, match=r"in format 99.* Upgrade flowgraph"):
        GeoSet.open(with_manifest(tmp_path / "a.geoset", format=99))
    opened = GeoSet.open(with_manifest(tmp_path / "a.geoset", index={"format": 99}))
    assert opened.locate(23.0001, 38.0005) == ["Άλφα", "tie"]


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    sample().save(path := tmp_path / "a.geoset")
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(PlanError, match="No space left"):
        GeoSet().save(path)
    assert (len(GeoSet.open(path)), list(tmp_path.iterdir())) == (4, [path])


async def test_a_saved_set_is_a_source():
    flow = await run("CREATE VIEW v AS SELECT name FROM towns", {"towns": FORMAT_1})
    assert [row.name for row in flow["v"].rows()] == ["Άλφα", "tie", "ferry", "buoy"]
