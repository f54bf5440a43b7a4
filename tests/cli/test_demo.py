import json
import re
from collections import Counter

import numpy as np
import pytest
import shapely

from flowgraph.cli import demo
from flowgraph.cli.demo.fleet import Fleet

FEATURES = json.loads(demo.TOWNS.read_text("utf-8"))["features"]
TOWNS = np.array([shapely.geometry.shape(feature["geometry"]) for feature in FEATURES])


def test_the_bundled_towns_are_valid_and_do_not_overlap():
    assert shapely.is_valid(TOWNS).all()
    assert shapely.coverage_is_valid(TOWNS)


def test_the_demo_shows_the_entries_that_shapely_finds(flowgraph):
    fleet = Fleet(TOWNS, demo.TRUCKS)
    pings = [fleet.advance() for _ in range(demo.PINGS_EACH)]
    places = np.array([np.column_stack([each["lon"], each["lat"]]) for each in pings])
    steps = np.stack([places[:-1], places[1:]], axis=2).reshape(-1, 2, 2)
    segments = shapely.linestrings(steps)
    town, step = shapely.STRtree(segments).query(shapely.boundary(TOWNS), "intersects")
    # Each piece of a segment within a town is an entry, unless the truck was there already.
    pieces = shapely.get_num_geometries(shapely.intersection(segments[step], TOWNS[town]))
    counts = np.bincount(town, pieces - shapely.contains_xy(TOWNS[town], *steps[step, 0].T))
    entries = Counter({FEATURES[i]["properties"]["name"]: int(n) for i, n in enumerate(counts)})

    result = flowgraph("demo")
    assert (result.status, result.err) == (0, "")
    assert f"{entries.total():,} entries" in result.out
    for name, count in entries.most_common(3):
        assert re.search(rf"(?m)^{name} +{count}\b", result.out)
    assert "CC BY 4.0" in result.out


@pytest.mark.parametrize(
    ("columns", "lines", "tables", "has_map"),
    [(50, 20, 4, False), (80, 24, 4, True), (116, 24, 6, True), (250, 70, 6, True)],
)
def test_the_demo_fits_its_terminal(flowgraph, monkeypatch, columns, lines, tables, has_map):
    terminal = {"FORCE_COLOR": 1, "TERM": "xterm", "COLUMNS": columns, "LINES": lines}
    for name, value in terminal.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(demo, "PINGS_EACH", 20)
    monkeypatch.setattr(demo, "SECONDS_ON_A_TERMINAL", 0)

    last_picture = flowgraph("demo").out.rpartition("\x1b[?25h")[2]
    shown = re.sub(r"\x1b\[[\d;]*\w|\r", "", last_picture)
    assert len(shown.splitlines()) < lines and max(map(len, shown.splitlines())) <= columns
    assert len(re.findall(" ─+ ", shown)) == tables
    assert ("driving" in shown) == has_map
