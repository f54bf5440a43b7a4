"""A join by an index gives what a test of every pair does."""

import json

import numpy as np
import pyarrow as pa
import pytest
import shapely
from shapely import box

import flowgraph as fg
from flowgraph.spatial.column import Geometries, holds
from flowgraph.spatial.predicates import CONVERSE
from tests.spatial.support import lattice_regions
from tests.spatial.topology import compass_shapes, placed
from tests.support import assert_same, at, run, tuples

POINT = "ST_Point(p.lon, p.lat)"
CONDITIONS = [
    f"ST_Contains(t.geometry, {POINT})",
    f"ST_Within({POINT}, t.geometry) AND t.size > p.n % 4",
    f"ST_Covers(t.geometry, {POINT}) AND t.size > 1",
    f"ST_Intersects({POINT}, t.geometry) AND t.size = p.n % 6",
    f"ST_DWithin(t.geometry, {POINT}, 6000)",
    f"ST_DWithin({POINT}, ST_Centroid(t.geometry), t.size * 5000.0)",
    "ST_Intersects(t.geometry, p.route)",
    "ST_CoveredBy(ST_GeomFromText(p.route), t.geometry)",
]


def make(origin):
    random = np.random.default_rng(1)

    def on_earth(xy):
        return np.column_stack([xy[:, 0] - 360 * (xy[:, 0] > 180), xy[:, 1]])

    regions = lattice_regions(random, 1 / 8, origin)
    regions = {id_: shapely.transform(shape, on_earth) for id_, shape in regions.items()}
    places = on_earth(random.integers(-2, 19, (80, 2)) / 16 + origin)
    ends = on_earth(places + random.integers(1, 3, (80, 2)) / 16)
    routes = shapely.to_wkt(shapely.linestrings(np.stack([places, ends], axis=1))).tolist()
    pings = {"ts": list(map(at, range(80))), "n": range(80), "route": [None, *routes[1:]]}
    pings |= {"lon": [None, *places[1:, 0]], "lat": places[:, 1]}
    return pa.table(pings), fg.GeoSet(regions, attributes={"size": range(len(regions))})


def as_table(towns):
    return pa.table(
        {"id": towns.ids, **towns.attributes, "geometry": shapely.to_wkb(towns.geometries)}
    )


def kinds(flow):
    return [node["kind"] for node in json.loads(flow.explain("json"))["nodes"]]


@pytest.mark.parametrize("origin", [(12, 42), (179.5, -17)])
@pytest.mark.parametrize("condition", CONDITIONS)
async def test_an_indexed_join_equals_a_test_of_every_pair(condition, origin):
    pings, towns = make(origin)
    joins = [
        f"{left} p {kind} JOIN {right} t"
        for kind in ("", "LEFT")
        for left, right in [("pings", "towns"), ("stream(pings)", "plain")]
    ]
    queries = [f"SELECT p.n, t.id FROM {each} ON {condition}" for each in joins]
    queries.append(f"SELECT p.n, t.id FROM towns t, pings p WHERE {condition}")
    queries.append(f"SELECT p.n, t.id, {condition} FROM plain t, pings p")
    flow = await run(";".join(queries), {"pings": pings, "towns": towns, "plain": as_table(towns)})
    assert (kinds(flow).count("spatial_join"), kinds(flow).count("join")) == (5, 1)
    pairs = [(n, id_) for n, id_, met in tuples(flow["q6"].to_arrow()) if met]
    alone = [(n, None) for n in set(range(80)) - dict(pairs).keys()]
    assert pairs and alone and not flow.errors.to_dicts()
    for name in ("q1", "q2", "q5"):
        assert_same(flow[name], pairs)
    for name in ("q3", "q4"):
        assert_same(flow[name], pairs + alone)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT p.n, t.id FROM towns t RIGHT JOIN pings p ON {}",
        "SELECT p.n, t.id FROM towns t LEFT JOIN pings p ON {}",
        "SELECT p.n FROM pings p SEMI JOIN towns t ON {}",
        "SELECT p.n FROM pings p ANTI JOIN towns t ON {}",
        "SELECT p.n, EXISTS (SELECT 1 FROM towns t WHERE {}) FROM pings p",
    ],
)
async def test_other_kinds_of_join_use_the_index_too(query):
    pings, towns = make((12, 42))
    hidden = f"coalesce({CONDITIONS[0]}, false)"
    script = f"{query.format(CONDITIONS[0])}; {query.format(hidden)}"
    flow = await run(script, {"pings": pings, "towns": towns})
    assert kinds(flow).count("spatial_join") == 1
    assert_same(flow["q1"], flow["q2"])


async def test_a_plain_join_of_two_changing_tables_is_revised():
    random, flow = np.random.default_rng(0), fg.Flow()
    trucks = flow.input("trucks", {"n": int, "lon": float, "lat": float}, primary_key="n")
    fences = flow.input("fences", {"id": int, "geometry": shapely.Geometry}, primary_key="id")
    view = flow.sql(f"SELECT p.n, t.id FROM trucks p LEFT JOIN fences t ON {CONDITIONS[0]}")
    shapes, places, now = list(lattice_regions(random, 1, (0, 0)).values()), {}, {}
    async with flow:
        for _ in range(80):
            key, roll = int(random.integers(5)), random.random()
            if roll < 0.5:
                places[key] = lon, lat = random.integers(0, 17, 2) / 2
                await trucks.upsert({"n": key, "lon": lon, "lat": lat})
            elif roll < 0.85:
                now[key] = shapes[random.integers(len(shapes))]
                await fences.upsert({"id": key, "geometry": now[key]})
            else:
                now.pop(key, None)
                await fences.delete(key)
            await flow.sync()
            inside = {
                n: [i for i in now if shapely.contains_xy(now[i], *places[n])] for n in places
            }
            assert_same(view, [(n, id_) for n in inside for id_ in inside[n] or [None]])


async def test_a_keyed_table_follows_a_set_that_changes():
    flow, towns = fg.Flow(), fg.GeoSet({"A": box(0, 0, 1, 1)})
    trucks = flow.input("trucks", {"n": int, "lon": float, "lat": float}, primary_key="n")
    flow.source("towns", towns)
    view = flow.sql(f"SELECT p.n, t.id FROM trucks p JOIN towns t ON {CONDITIONS[0]}")
    async with flow:
        await trucks.send_many([(1, 0.5, 0.5), (2, 1.5, 0.5), (3, 0.5, 0.6)])
        towns.replace("A", box(1, 0, 2, 1))
        await trucks.delete(1)
    assert_same(view, [(2, "A")])


async def test_whole_routes_pass_regions_in_order():
    line = shapely.LineString([(2.5, 0), (0.5, 0)])
    forms = [line.wkt, None, "LINE", box(0, 0, 1, 1).wkt, shapely.to_geojson(line)]
    flow = fg.Flow()
    trips = flow.source("trips", pa.table({"n": range(5), "route": forms}))
    towns = flow.source("towns", fg.GeoSet({"A": box(0, -1, 1, 1), "B": box(1, -1, 2, 1)}))
    view = trips.passes(towns).view("v")
    await flow.run()
    found = [(r["n"], r["step"], r["region_id"], round(r["distance"])) for r in view.to_dicts()]
    assert found == [(n, *each) for n in (0, 4) for each in [(1, "B", 111_195), (2, "A", 55_598)]]
    assert len(flow.errors.to_dicts()) == 2


async def test_a_stream_sees_a_set_as_it_stands_and_its_windows_close():
    flow, towns = fg.Flow(), fg.GeoSet({"A": box(0, 0, 1, 1)})
    pings = flow.input("pings", {"ts": type(at(0)), "lon": float, "lat": float})
    flow.source("towns", towns)
    view = flow.sql(
        f"SELECT t.id, count(*) FROM stream(pings, 60000) p JOIN towns t ON {CONDITIONS[0]} "
        "GROUP BY t.id"
    )
    assert "H3 index" in flow.explain()
    async with flow:
        await pings.send({"ts": at(0), "lon": 0.5, "lat": 0.5})
        towns.add("B", box(0, 0, 2, 2))
        await pings.send({"ts": at(1), "lon": 0.5, "lat": 0.5})
        await pings.send({"ts": at(70), "lon": 37.8, "lat": -122.4})
        await flow.sync()
        assert_same(view, [("A", 2), ("B", 1)])
        assert ["swapped" in row["reason"] for row in flow.errors.to_dicts()] == [True]


async def test_a_stream_looks_up_fences_that_are_declared_in_sql():
    flow = fg.Flow()
    view = flow.sql(f"""
        CREATE TABLE pings (ts TIMESTAMP, lon DOUBLE, lat DOUBLE);
        CREATE TABLE fences (id VARCHAR PRIMARY KEY, geometry GEOMETRY);
        SELECT t.id, count(*) FROM stream(pings, 60000) p LEFT JOIN fences t ON {CONDITIONS[0]}
        GROUP BY t.id""")
    pings, fences = flow.input("pings"), flow.input("fences")
    async with flow:
        await pings.send((at(0), 0.5, 0.5))
        await fences.upsert(("A", box(0, 0, 1, 1).wkt))
        await pings.send((at(1), 0.5, 0.5))
        await fences.delete("A")
        await pings.send_many([(at(2), 0.5, 0.5), (at(70), 0.5, 0.5)])
        await flow.sync()
        assert_same(view, [("A", 1), (None, 2)])


async def test_a_bad_route_or_region_costs_only_its_row():
    line = shapely.LineString([(0.5, 0.5), (3, 3)])
    routes = pa.table({"route": [line.wkt, shapely.to_geojson(line), line.wkb_hex, "LINE"]})
    towns = pa.table({"shape": [box(0, 0, 1, 1).wkt, "POLYGON (("]})
    query = "SELECT count(*) FROM routes JOIN towns ON ST_Intersects(route, shape)"
    flow = await run(query, {"routes": routes, "towns": towns})
    assert_same(flow["q1"], [(3,)])
    assert ["no geometry" in row["reason"] for row in flow.errors.to_dicts()] == [True, True]


@pytest.mark.parametrize("predicate", sorted(CONVERSE.keys() - {"dwithin"}))
def test_a_predicate_at_the_antimeridian_is_as_it_is_elsewhere(predicate):
    point, both = shapely.Point(7, 1), shapely.MultiPoint([(1, 1), (7, 1)])
    shapes = [point, both, shapely.GeometryCollection([point, box(3, 0, 5, 2)]), shapely.Point()]
    shapes += [box(0, 0, 8, 8), *compass_shapes(np.random.default_rng(3), 14)]
    flat, on_map = placed(np.array(shapes), 0.5, (178, -20))
    pairs = np.ones((len(flat), len(flat)), bool)
    pairs[2, 2] = False  # GEOS misjudges a mixed collection whose point lies outside the other.
    ours, theirs = pairs.nonzero()
    found = holds(predicate, Geometries(on_map), ours, Geometries(on_map), theirs)
    assert found.tolist() == getattr(shapely, predicate)(flat[ours], flat[theirs]).tolist()
