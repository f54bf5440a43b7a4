import sys
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest
from shapely import LineString, Point, Polygon, box

from flowgraph.core.errors import PlanError
from flowgraph.spatial import GeoSet


def texts(path):
    return {each.text for each in ElementTree.parse(path).iterfind(".//{*}text")}


def colour_at(figure, path, lon, lat):
    figure.savefig(path, dpi=figure.dpi)
    x, y = figure.axes[0].transData.transform((lon, lat))
    return matplotlib.colors.to_hex(matplotlib.image.imread(path)[-int(y), int(x)])


def test_names_stay_text_in_an_svg(tmp_path):
    names = ["Παλλήνης", "<script>&", "$5 or $6", "bell\x07"]
    geoset = GeoSet([box(x, 0, x + 1, 1) for x in range(4)], attributes={"NAME": names})
    geoset.show(tmp_path / "a.svg", title="$a$ <b>")
    assert {*names[:3], "bell ", "$a$ <b>"} <= texts(tmp_path / "a.svg")


def test_an_analysis_is_marked_in_its_place(tmp_path):
    ring = box(0, 0, 4, 4).difference(box(0.5, 0.5, 1.5, 1.5))
    geoset = GeoSet({"ring": ring, "other": box(4, 0, 8, 4)})
    marks = {"highlight": ["ring"], "geometries": [LineString([(3, 3), (6, 3)])]}
    figure = geoset.show(points=[(4, 3)], **marks)
    places = [(1, 1), (3.5, 0.5), (4.5, 0.5), (4, 3)]
    colours = [colour_at(figure, tmp_path / "a.png", *place) for place in places]
    assert colours == ["#ffffff", "#fbe0b0", "#edf0ea", "#d62839"]


def test_a_member_across_the_antimeridian_is_drawn_in_one_piece_with_its_cells(tmp_path):
    geoset = GeoSet({"Fiji": box(179, -17, -179, -16)})
    figure = geoset.show(tmp_path / "a.svg", member="Fiji")
    np.testing.assert_allclose(figure.axes[0].get_xlim(), (179, 181), atol=0.4)
    counts = [text.split("(")[1] for text in texts(tmp_path / "a.svg") if text.startswith("cells")]
    assert sum(int(count.strip(")")) for count in counts) == len(geoset.get("Fiji").cells)


@pytest.mark.parametrize(
    "shapes", [[], [None, Polygon()], [Point(0, 90)], [box(-180, -90, 180, 90)]]
)
def test_any_set_has_a_picture(shapes, tmp_path):
    GeoSet(shapes).show(tmp_path / "a.svg", member=0 if shapes else None)
    assert any("°" in text for text in texts(tmp_path / "a.svg"))


def test_a_picture_that_cannot_be_made_says_why(tmp_path, monkeypatch):
    geoset = GeoSet({"a": Point(0, 0)})
    for name, marks, message in (
        ("a.gif", {}, "PNG or SVG"),
        ("a.png", {"member": "b"}, "no member 'b'"),
        ("no/a.svg", {}, "cannot be written"),
    ):
        with pytest.raises(PlanError, match=message):
            geoset.show(tmp_path / name, **marks)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(PlanError, match="plot extra"):
        geoset.show()


def test_geometries_are_drawn_from_any_form(tmp_path):
    GeoSet([box(0, 0, 1, 1)]).show(tmp_path / "a.svg", geometries=[[(0, 0), (2, 2)], "POINT (1 1)"])
    assert "given geometry" in texts(tmp_path / "a.svg")
