import base64
import os
import re
import threading
from datetime import datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
import shapely

import flowgraph as fg
from flowgraph.live import feed, reading
from flowgraph.live.graph import graph
from flowgraph.live.map import geoset_map
from flowgraph.live.scene import MOST_EVENTS, EventTap, Scene
from flowgraph.live.still import still
from flowgraph.live.table import table
from tests.flow_settings import flow_settings
from tests.live.support import HOSTILE, NOON, ping, states, trucks_flow


async def view_of(query, **columns):
    flow = fg.Flow()
    flow.source("t", pa.table(columns))
    view = flow.sql(query)
    await flow.run()
    return view


@pytest.mark.parametrize("order", ["n DESC, k", "name", "x NULLS FIRST"])
async def test_a_large_table_shows_its_first_rows_and_is_read_off_the_loop(order, monkeypatch):
    random, threads = np.random.default_rng(0), set()
    k = random.integers(20_000, size=50_000)
    columns = "k, count(*) n, 'town ' || k AS name, nullif(k % 7, 0) x"
    query = f"SELECT {columns} FROM t GROUP BY k ORDER BY {order}"
    view, real = await view_of(query, k=k), reading.consolidated
    monkeypatch.setattr(
        reading,
        "consolidated",
        lambda parts: threads.add(threading.current_thread()) or real(parts),
    )

    shown = (await states(table(view)))["table"]
    assert shown["columns"][0]["cells"] == [str(row.k) for row in view.head(30)]
    assert shown["note"] == f"first 30 of {len(set(k)):,} rows"
    assert threads and threading.current_thread() not in threads


async def test_a_growing_table_shows_its_newest_values_exactly():
    values = {"big": [1, 2**62 + 1], "x": [float("nan"), 0.25], "tags": [["a"], None]}
    shown = (await states(table(await view_of("FROM t", **values))))["table"]
    cells = [column["cells"] for column in shown["columns"]]
    assert cells == [["4611686018427387905", "1"], [0.25, "nan"], [None, "[a]"]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [[], [None, None], [np.nan, np.inf], [1e308, -1e308]], ids=str)
@pytest.mark.parametrize("query", ["FROM t", "FROM t ORDER BY n"])
async def test_odd_values_can_be_shown(query, n):
    ts = pa.array([NOON, NOON + timedelta(seconds=1)][: len(n)], pa.timestamp("us", "UTC"))
    nested = pa.array([[{"a": 1}], None][: len(n)], pa.list_(pa.struct({"a": pa.int64()})))
    view = await view_of(query, ts=ts, nested=nested, n=pa.array(n, pa.float64()))
    panels = {"table": table(view), "lines": view.plot(by="nested"), "bars": view.plot(kind="bar")}
    for kind, panel in (*panels.items(), ("lines", view.plot(kind="line"))):
        assert list(await states(panel)) == [kind]
        assert view.name in still(panel)


async def test_a_wide_table_is_made_off_the_loop():
    view = await view_of("FROM t", **{f"c{each}": np.arange(30) for each in range(600)})
    assert reading.look_at(view, 30, dict).is_slow


async def test_a_terminal_shows_the_repr(monkeypatch):
    shown = []
    monkeypatch.setattr("flowgraph.live.notebook._display", shown.append)
    (await view_of("FROM t", n=[1, 2]))._ipython_display_()
    assert shown[0]["text/plain"] == "<view q1 (n): 2 rows>"
    assert "<td>2</td>" in shown[0]["text/html"] and "notebook extra" in shown[0]["text/html"]


async def test_repeated_rows_show_as_often_as_they_are_there():
    shown = (await states(table(await view_of("FROM t ORDER BY k", k=[2, 1, 2]))))["table"]
    assert shown["columns"][0]["cells"] == ["1", "2", "2"]


async def test_rows_that_share_a_time_become_a_line_each():
    ts = [NOON + timedelta(seconds=each) for each in (1, 0, 0)]
    view = await view_of("FROM t", ts=ts, region=["b", "b", "a"], speed=[3.0, 2.0, 1.0])
    shown = (await states(view.plot()))["lines"]
    assert shown["x"] == [NOON.timestamp(), NOON.timestamp() + 1]
    assert shown["series"] == [{"name": "a", "values": [1, None]}, {"name": "b", "values": [2, 3]}]


async def test_a_ranking_becomes_bars():
    view = await view_of("SELECT k, count(*) n FROM t GROUP BY k ORDER BY n DESC", k=[5, 9, 9])
    shown = (await states(view.plot()))["bars"]
    assert (shown["labels"], shown["values"]) == (["9", "5"], [2, 1])


@pytest.mark.parametrize(
    ("show", "message"),
    [
        (lambda flow: flow["entries"].plot(y="m"), "y: entries has no column m"),
        (lambda flow: flow["entries"].plot(y="region_id"), "holds no numbers"),
        (lambda flow: flow["entries"].plot(kind="line"), "a line needs times or numbers"),
        (lambda flow: flow["entries"].plot(kind="bars"), "Did you mean bar"),
        (lambda flow: flow.show_map(shade="entries", by="m"), "by: entries has no column m"),
        (lambda flow: flow.show_map(trucks="entries"), "entries has no column lon"),
        (lambda flow: flow.show_map("pings"), "pings cannot be drawn"),
        (lambda flow: flow.show_map(basemap="osm"), "basemap is a URL"),
        (lambda flow: fg.Flow().show_map(), "no regions to draw"),
    ],
)
def test_a_mistake_is_named_at_the_call(show, message):
    with pytest.raises(fg.PlanError, match=message):
        show(trucks_flow()[0])


async def test_the_map_has_the_trucks_their_events_and_the_shades():
    flow, pings = trucks_flow()
    panel = flow.show_map(shade="entries")
    async with flow:
        await states(panel)
        await pings.send_many([ping(0), ping(1), ping(2), ping(3), ping(0, "8")])
        await flow.sync()
        shown = await states(panel)
    traffic = shown["traffic"]
    assert shown["outline"]["names"] == [HOSTILE, "East"]
    assert shown["shade"]["values"] == [1, 2]
    assert (traffic["keys"], traffic["places"]) == (["7", "8"], [1.5, 0.2, 0.8, 0.2])
    assert traffic["inside"] == [[0, 1], [1, 1]]
    members = {HOSTILE: 0, "East": 1}
    assert traffic["events"] == [
        [row.ts.timestamp(), row.truck, row.event, members[row.region_id], row.lon, row.lat]
        for row in flow["events"].rows()
    ]


@pytest.mark.parametrize(
    ("settings", "form"), [("workers=2", "Sharded"), ("memory=1kB", "Diverted")]
)
async def test_the_map_is_whole_when_crossings_is_shared_out_or_on_disk(settings, form):
    with flow_settings(settings):
        flow, pings = trucks_flow(lateness="0s")
        panel = flow.show_map(shade="entries")
        async with flow:
            await states(panel)
            for second in range(4):
                await pings.send_many([ping(second, str(n)) for n in range(20)])
                await flow.sync()
            await pings.send(ping(9, "held back"))
            await flow.sync()
            shown, operator = await states(panel), Scene.find(flow).crossings()[1].operator
            events = [[e.ts.timestamp(), e.truck, e.event] for e in flow["events"].rows()]
    traffic = shown["traffic"]
    assert type(operator).__name__ == form
    assert sorted(map(int, traffic["keys"])) == list(range(20))
    assert (traffic["places"], traffic["inside"]) == ([1.5, 0.2] * 20, [[1], [20]])
    assert shown["shade"]["values"] == [20, 40]
    assert traffic["eventCount"] == len(events) == 140
    assert [each[:3] for each in traffic["events"]] == events[-MOST_EVENTS:]


async def test_a_view_on_disk_is_read_in_pieces(monkeypatch):
    with flow_settings("memory=64kB"):
        flow, sizes, real = fg.Flow(), [], reading.first
        keys = flow.input("t", {"k": int})
        view = flow.sql("SELECT k, count(*) n FROM t GROUP BY k ORDER BY k DESC")
        async with flow:
            for part in np.arange(4000).reshape(8, -1):
                await keys.send_many(pa.table({"k": part}))
                await flow.sync()
        monkeypatch.setattr(
            reading, "first", lambda rows, *a, **k: sizes.append(rows.size) or real(rows, *a, **k)
        )
        shown = (await states(table(view)))["table"]
    assert shown["columns"][0]["cells"] == [str(3999 - each) for each in range(30)]
    assert max(sizes) < 2000


async def test_a_picture_says_why_it_stands_still():
    async def fail(row):
        raise ValueError("no room")

    flow, pings = trucks_flow()
    dropped, bars = table(flow.sql("CREATE VIEW v AS FROM pings")), flow["entries"].plot()
    flow.sink("events", fail)
    await flow.start()
    await states(dropped), await states(bars)
    flow.drop("v")
    assert (await states(dropped))["table"]["note"] == "0 rows · dropped"
    await pings.send(ping(0))
    with pytest.raises(ValueError, match="no room"):
        await flow.wait()
    assert (await states(bars))["bars"]["note"] == "n by region_id · the flow has failed"


async def test_a_map_that_nobody_reads_holds_nothing_back_and_keeps_few_events():
    flow, pings = trucks_flow()
    async with flow:
        await states(flow.show_map())
        for second in range(400):
            await pings.send(ping(second))
            await flow.sync()
        tap = EventTap.on(Scene.find(flow).crossings()[1])
    assert tap.count == flow["events"].count == 799
    assert sum(each.size for each in tap.batches) == MOST_EVENTS


async def test_regions_from_an_input_and_trucks_from_a_view_are_drawn():
    flow, columns = fg.Flow(), {"ts": datetime, "truck": str, "lon": float, "lat": float}
    pings = flow.input("pings", columns, in_order_per="truck")
    fences = flow.input("fences", {"id": str, "geometry": shapely.Geometry}, primary_key="id")
    flow.sql("FROM crossings(pings, fences, key => truck); CREATE VIEW places AS FROM pings")
    panel = flow.show_map("fences", trucks="places")
    async with flow:
        await fences.upsert({"id": "yard", "geometry": shapely.box(0, 0, 1, 1)})
        await pings.send_many([ping(0), ping(1)])
        await flow.sync()
        shown = await states(panel)
    assert shown["outline"]["names"] == ["yard"]
    assert (shown["traffic"]["keys"], shown["traffic"]["places"]) == (["7"], [1.5, 0.2])


async def test_outlines_decode_to_the_shapes():
    ring = shapely.box(0, 0, 3, 3).difference(shapely.box(1, 1, 2, 2))
    shapes = [ring, shapely.LineString([(0, 0), (-1.23456, 5)]), shapely.Point(9, 9)]
    geoset = fg.GeoSet([*shapes, shapely.box(5, 5, 6, 6)])
    geoset.remove(3)
    members = (await states(geoset_map(geoset)))["outline"]["members"]
    for shape, [(dimension, *lines)] in zip(shapes, members[:3], strict=True):
        points = np.concatenate([np.reshape(each, (-1, 2)).cumsum(axis=0) for each in lines])
        assert dimension == shapely.get_dimensions(shape)
        assert (points / 1e5).tolist() == shapely.get_coordinates(shape).tolist()
    assert members[3] == []


async def test_a_picture_follows_a_view_that_is_replaced():
    flow = fg.Flow()
    numbers = flow.input("numbers", {"n": int})
    panel, operators = table(flow.sql("CREATE VIEW v AS SELECT n FROM numbers")), graph(flow)
    async with flow:
        await states(operators)
        flow.sql("CREATE OR REPLACE VIEW v AS SELECT n * 2 AS twice FROM numbers")
        await numbers.send((4,))
        await flow.sync()
        [column] = (await states(panel))["table"]["columns"]
        nodes = (await states(operators))["graph"]["nodes"]
    assert (column["name"], column["cells"]) == ("twice", ["8"])
    assert [each["kind"] for each in nodes] == ["source", "project", "view"]


async def test_a_flow_shows_its_graph_before_it_starts():
    flow, _ = trucks_flow()
    planned = (await states(graph(flow)))["graph"]["nodes"]
    async with flow:
        assert [e["detail"] for e in planned] == [e.detail for e in flow.stats().operators]


async def test_stills_keep_text_as_text():
    flow, pings = trucks_flow()
    flow.sql("CREATE VIEW \"<b>\" AS SELECT ts, region_id, lon FROM events WHERE truck <> '<i>'")
    async with flow:
        await pings.send_many(map(ping, range(4)))
    lines = flow["<b>"].plot(by="region_id")
    for panel in (table(flow["<b>"]), lines, flow["entries"].plot(), graph(flow), flow.show_map()):
        await states(panel)
        html = still(panel)
        tags = set(re.findall(r"<(\w+)", html.replace("<p><b>", "")))
        assert tags in ({"img"}, {"table", "thead", "tbody", "tr", "th", "td"})
        for picture in re.findall('base64,([^"]+)', html):
            drawn = ElementTree.fromstring(base64.b64decode(picture))
            kinds = {each.tag.partition("}")[2] for each in drawn.iter()}
            assert {"svg"} < kinds <= {"svg", "g", "text", "path", "rect"}


@pytest.mark.parametrize(
    ("seconds_each", "feeds", "crowd"), [(0.0001, 1, 1), (0.2, 1, 1), (0.002, 40, 1), (0.002, 9, 8)]
)
def test_feeds_refresh_ten_times_a_second_or_within_their_share(
    seconds_each, feeds, crowd, monkeypatch
):
    monkeypatch.setattr(feed.psutil, "getloadavg", lambda: [crowd * os.cpu_count()] * 3)
    clock = {"wall": 1e9, "cpu": 0.0}
    monkeypatch.setattr(feed, "monotonic", lambda: clock["wall"])
    monkeypatch.setattr(feed, "thread_time", lambda: clock["cpu"])
    monkeypatch.setattr(feed.Feed, "_all", set())

    def make():
        clock["cpu"] += seconds_each
        return {}

    watched = [feed.Feed(lambda: feed.Look(object(), make)) for _ in range(feeds)]
    for _ in range(1000):
        clock["wall"] += 0.1
        for each in watched:
            each.poll()
    expected = min(1000 * seconds_each * feeds, (2 if feeds == 1 else 4) / crowd)
    assert clock["cpu"] == pytest.approx(expected, rel=0.15)
