"""A GeoSet on the two nodes gives the answers of a local one."""

import os
import signal
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
import shapely

import flowgraph as fg
from flowgraph.spatial import GeoSet, index
from tests.cluster.inside.support import kill_worker, losing, on_ray, saved, small_spans
from tests.spatial.support import lattice_regions, ping_table
from tests.spatial.test_crossings_exact import lattice_pings
from tests.spatial.test_shards import tiles
from tests.spatial.topology import PLACES, compass_shapes, placed

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture
def keepers(monkeypatch):
    """Every set is large. It lists the actors of each, as they are made."""
    from flowgraph.cluster import geo

    made = []

    class Listed(geo.Keepers):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self.actors)

    monkeypatch.setattr(geo, "LARGE_VERTICES", 0)
    monkeypatch.setattr(geo, "Keepers", Listed)
    return made


def kill(actor):
    import ray

    os.kill(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)


@pytest.fixture(scope="module")
def shapes():
    made = np.append(compass_shapes(np.random.default_rng(1), 20), tiles(4, 2))
    return placed(made, *PLACES[-1])[1]


def test_report(shapes):
    geoset = GeoSet(shapes)
    for workers in (None, 4):
        assert geoset.report(engine="ray", workers=workers) == geoset.report()


def test_intersect_of_a_split_set(shapes, keepers):
    geoset, curves = GeoSet(shapes), [*shapes[:9], *[None] * 2000, *shapes[9:]]
    assert geoset.intersect(iter(curves), engine="ray", workers=2) == geoset.intersect(curves)
    assert [len(copies) for copies in keepers[0]] == [1, 1]


def test_the_command_copies_a_small_set(shapes, ray_cluster, tmp_path):
    geoset, lines = GeoSet(shapes), [*shapes[:9], *[None] * 2000, *shapes[9:]]
    geoset.save(tmp_path / "set.geoset")
    geoset.intersect(lines, out=tmp_path / "local.txt")
    (tmp_path / "lines.wkt").write_text("\n".join(each.wkt if each else "" for each in lines))
    command = (
        "-m flowgraph geo intersect set.geoset lines.wkt --out ray.txt --engine ray --workers 2"
    )
    arguments = [sys.executable, *command.split(), "--address", ray_cluster.address]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "ray.txt").read_text() == (tmp_path / "local.txt").read_text() != ""


def by_truck(view):
    return view.to_arrow().sort_by("truck").combine_chunks()


async def test_crossings_and_visits_with_a_worker_and_a_shard_lost(keepers, tmp_path):
    draw = np.random.default_rng(2)
    regions = [*lattice_regions(draw, 0.1, (12.3, 41.7)).values(), *tiles(8, 0.1, (12.3, 41.7))]
    pings = pa.table(ping_table(lattice_pings(draw, 0.1, (12.3, 41.7), 400, keys=6)))
    path = saved(pings, tmp_path / "pings.parquet", 40)

    async def answers(flow):
        flow.source("pings", path, in_order_per="truck")
        flow.source("regions", GeoSet(regions))
        events = flow.sql("SELECT * FROM crossings(pings, regions, key => truck, max_gap => '50s')")
        stays = flow.sql("SELECT * FROM visits(pings, regions, key => truck, dwell => '3s')")
        await flow.run()
        return by_truck(events), by_truck(stays)

    def lose_both(crew):
        kill(keepers[0][0][0])
        kill_worker(crew)

    expected = await answers(fg.Flow())
    assert all(expected)
    indexing = patch.object(index, "build_index", wraps=index.build_index)
    with indexing as built, small_spans(40), losing(6, lose=lose_both):
        assert await answers(on_ray()) == expected
    assert [len(each) for each in keepers] == [2]
    assert not any(shapely.area(call.args[0]).any() for call in built.call_args_list)


async def test_a_split_set_changes_and_restarts_on_either_engine(keepers, tmp_path):
    pings = ping_table(lattice_pings(np.random.default_rng(3), 1, (0, 0), 600, keys=20))
    regions = dict(enumerate(tiles(4, 2)))

    async def story(folder, engines):
        events = []
        for run, engine in enumerate(engines):
            flow = fg.Flow(checkpoint=tmp_path / folder, engine=engine, workers=2)
            geoset = GeoSet(regions | ({5: shapely.box(0, 0, 7, 7)} if run else {}))
            sent = flow.input("pings", pings.schema, in_order_per="truck")
            flow.source("regions", geoset)
            view = flow.sql(
                "CREATE VIEW v AS SELECT * FROM crossings(pings, regions, key => truck)"
            )
            async with flow:
                await sent.send_many(pings.slice(200 * run, 100))
                geoset.update(GeoSet({run: shapely.box(run, 1, 6, 5)}))
                await sent.send_many(pings.slice(200 * run + 100, 100))
            events.append((by_truck(view), geoset.geometries.tolist()))
        return events

    expected = await story("local", ["local"] * 3)
    assert "lost" in expected[-1][0]["event"].to_pylist()
    assert await story("mixed", ["local", "ray", "local"]) == expected
    assert len(keepers) == 1
