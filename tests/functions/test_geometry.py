"""The ST_ and H3 functions. DuckDB has these only as extensions, so the answers are written out."""

import subprocess
import sys

import h3
import numpy as np
import pyarrow as pa
import pytest
import shapely

from tests.support import run, tuples

DEGREE = 111_195.08
CELL = h3.latlng_to_cell(0.5, 1.0, 7)
TABLE = pa.table(
    {
        "lon": [1.0, None],
        "lat": [0.5, None],
        "square": ["POLYGON ((0 0, 1 0, 1 1, 0 1, 0 0))", None],
        "line": ['{"type": "LineString", "coordinates": [[-1, 0.5], [2, 0.5]]}', None],
        "strait": [shapely.box(179.9, 0, -179.9, 1).wkb, None],
        "cell": [CELL, None],
    }
)
POINT = "ST_Point(lon, lat)"
CASES = {
    f"ST_X({POINT})": 1,
    "ST_Y(ST_MakePoint(lon, lat))": 0.5,
    "ST_AsText(ST_Centroid(ST_GeomFromText(square)))": "POINT (0.5 0.5)",
    "abs(ST_X(ST_Centroid(ST_GeomFromWKB(strait))))": 180,
    "ST_GeometryType(ST_GeomFromGeoJSON(line))": "LINESTRING",
    f"ST_AsGeoJSON({POINT})": '{"type":"Point","coordinates":[1.0,0.5]}',
    f"ST_AsWKB({POINT})": shapely.Point(1, 0.5).wkb,
    "ST_NPoints(ST_AsBinary(square))": 5,
    "ST_IsEmpty(square)": False,
    f"ST_Contains(square, {POINT})": False,
    f"ST_Covers(square, {POINT})": True,
    f"ST_CoveredBy({POINT}, square)": True,
    f"ST_Touches({POINT}, square)": True,
    "ST_Within('POINT (0.5 0.5)', square)": True,
    "ST_Crosses(line, square)": True,
    "ST_Overlaps(square, 'POLYGON ((0.5 0, 2 0, 2 1, 0.5 0))')": True,
    "ST_Equals(strait, strait)": True,
    "ST_Disjoint(strait, square)": True,
    "ST_Contains(strait, ST_Point(180, lat))": True,
    "ST_Intersects('LINESTRING (179 0.5, -179 0.5)', square)": False,
    f"ST_Distance_Sphere({POINT}, ST_Point(1, 2.5))": 2 * DEGREE,
    "ST_Distance(square, 'POINT (0.37 3)')": 2 * DEGREE,
    "ST_DistanceSphere(strait, 'LINESTRING (-179.4 0, -178 0)')": 0.5 * DEGREE,
    "ST_Distance(square, 'POINT (0.5 0.5)')": 0,
    "ST_Distance(square, 'POINT EMPTY')": None,
    "ST_DWithin(square, 'POINT (0.5 2)', 111200)": True,
    "ST_DWithin(square, 'POINT (0.5 2)', 111190)": False,
    f"ST_Length(ST_MakeLine({POINT}, 'POINT (1 3.5)'))": 3 * DEGREE,
    "ST_Perimeter(square)": (3 + np.cos(np.radians(1))) * DEGREE,
    "h3_latlng_to_cell(lat, lon, 7)": h3.str_to_int(CELL),
    "h3_latlng_to_cell_string(lat, lon, 7)": CELL,
    "h3_h3_to_string(h3_cell_to_parent(h3_string_to_h3(cell), 3))": h3.cell_to_parent(CELL, 3),
    "h3_cell_to_lat(cell)": h3.cell_to_latlng(CELL)[0],
    "h3_cell_to_lng(cell)": h3.cell_to_latlng(CELL)[1],
    "h3_get_resolution(cell)": 7,
    "h3_is_valid_cell(square)": False,
    f"ST_Contains(h3_cell_to_boundary_wkt(cell), {POINT})": True,
}


@pytest.mark.parametrize(("case", "answer"), CASES.items())
async def test_a_function_gives_its_answer_and_null_for_null(case, answer):
    flow = await run(f"SELECT {case} FROM t", {"t": TABLE})
    expected = pytest.approx(answer, rel=1e-7) if isinstance(answer, float) else answer
    assert tuples(flow["q1"].to_arrow()) == [(expected,), (None,)]


@pytest.mark.parametrize(
    ("case", "hint"),
    [
        ("ST_Point(37.8, -122.4 * lon)", "swapped"),
        ("ST_Point(5e5 * lon, 4e6)", "projected"),
        ("ST_Point('nan'::DOUBLE, lat)", "no position"),
        ("ST_GeomFromText(square[:20])", "no geometry"),
        ("ST_GeomFromText(replace(square, '1', '1000'))", "out of range"),
        ("ST_X(square)", "no point"),
        ("h3_latlng_to_cell(122.4, lon, 7)", "latitude first"),
        ("h3_latlng_to_cell(lat, lon, 16)", "0 to 15"),
        ("h3_cell_to_lat(square)", "no H3 cell"),
    ],
)
async def test_bad_input_costs_its_row(case, hint):
    flow = await run(f"SELECT {case} FROM t", {"t": TABLE})
    assert flow["q1"].to_arrow().num_rows == 1
    assert [hint in row["reason"] for row in flow.errors.to_dicts()] == [True]


def test_planning_loads_no_geometry():
    program = """
import sys, flowgraph as fg
flow = fg.Flow()
flow.input("t", {"x": float, "g": bytes})
flow.sql("SELECT h3_latlng_to_cell(x, x, 7), ST_Contains(g, ST_Point(x, x)) FROM t")
print({"shapely", "h3", "numba"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
