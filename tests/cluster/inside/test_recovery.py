import asyncio
import json
from collections import Counter
from unittest.mock import patch

import pytest
import shapely

import flowgraph as fg
from flowgraph.spatial import GeoSet
from tests.checkpoint.test_store_remote import endpoint, uri  # noqa: F401
from tests.cluster.inside.support import crew_of, kill_worker, losing, on_ray, small_spans
from tests.cluster.inside.test_files import make_rows, write
from tests.support import TIMESTAMP, assert_same, at, tuples

pytestmark = pytest.mark.usefixtures("ray_cluster")
PINGS = {"ts": TIMESTAMP, "truck": int, "lon": float, "lat": float}
SCRIPT = """
    CREATE VIEW events AS SELECT * FROM crossings(pings, towns, key => truck);
    CREATE VIEW totals AS SELECT truck, count(*) AS n, max(lon) FROM pings GROUP BY truck;
    CREATE VIEW best AS SELECT * FROM totals ORDER BY n DESC, truck LIMIT 3;
    CREATE VIEW inside AS
    SELECT ts, truck, t.id FROM pings JOIN towns t ON ST_Contains(t.geometry, ST_Point(lon, lat));
    CREATE VIEW pairs AS SELECT a.truck, b.ts FROM totals a JOIN events b ON a.truck = b.truck
"""


class Fleet:
    """The same script of sends and changes of the towns, whoever runs it."""

    def __init__(self, flow):
        self.flow, self.towns = flow, GeoSet({n: shapely.box(n, 0, n + 1, 1) for n in range(4)})
        self.pings = flow.input("pings", PINGS, in_order_per="truck")
        flow.source("towns", self.towns)
        flow.sql(SCRIPT)

    async def play(self, *rounds):
        for number in rounds:
            if number == 2:
                self.towns.remove(1)
                self.towns.add(9, shapely.box(0, 0, 9, 0.5))
            places = [(truck, (number * 0.7 + truck * 0.31) % 4) for truck in range(20 - number)]
            await self.pings.send_many(
                [{"ts": at(number), "truck": t, "lon": lon, "lat": 0.25} for t, lon in places]
            )
            await self.flow.sync()


async def assert_as_local(flow, rounds, added=None):
    async with (local := Fleet(fg.Flow())).flow:
        await local.play(*range(rounds))
        if added:
            local.flow.sql(added)
    for name, view in local.flow.views.items():
        assert view.rows()
        assert_same(flow[name], view)


async def follow(subscription):
    net = Counter()
    async for change in subscription:
        for *row, diff in tuples(change.to_arrow()):
            net[tuple(row)] += diff
            assert net[tuple(row)] >= 0
    return [*net.elements()]


async def test_a_lost_machine_changes_nothing_for_views_subscribers_or_sinks(
    ray_cluster, tmp_path, caplog, capfd
):
    fleet = Fleet(flow := on_ray(checkpoint=tmp_path / "state"))
    flow.sink("events", tmp_path / "events.jsonl")
    followers = {name: asyncio.create_task(follow(flow[name].subscribe())) for name in flow.views}

    def lose_node(crew):
        ray_cluster.replace_node()
        kill_worker(crew)  # In case none was on it.

    async with flow:
        await fleet.play(0, 1, 2)
        assert crew_of(flow).log_bytes == 0
        with losing(3, lose=lose_node):
            await fleet.play(3, 4)
    await assert_as_local(flow, 5)
    for name, follower in followers.items():
        assert_same(await follower, flow[name])
    written = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert Counter((e["truck"], e["event"]) for e in written) == Counter(
        (e["truck"], e["event"]) for e in flow["events"].to_dicts()
    )
    assert "A worker was lost" in caplog.text
    assert capfd.readouterr().out == ""


async def test_with_no_checkpoint_the_log_stays_short_and_queries_can_be_added():
    fleet, added = (
        Fleet(flow := on_ray()),
        "CREATE VIEW late AS SELECT n, count(*) FROM totals GROUP BY n",
    )
    with patch("flowgraph.cluster.engine.LOG_BYTES", -(2**30)):
        async with flow:
            await fleet.play(0, 1, 2)
            flow.sql(added)
            await fleet.play(3)
            with pytest.raises(fg.FlowStateError, match="on Ray"):
                flow["totals"].partial()
            while flow._cluster.is_due:
                await asyncio.sleep(0.01)
            assert crew_of(flow).log_bytes == 0
            with losing(1):
                await fleet.play(4)
    await assert_as_local(flow, 5, added)


async def test_a_checkpoint_on_s3_restores_to_other_workers_and_other_engines(uri):  # noqa: F811
    settings = [{}, {"workers": 2}, {"workers": 3}, {}, {"workers": 1}]
    for number, each in enumerate(settings):
        fleet = Fleet((on_ray if each else fg.Flow)(checkpoint=uri, **each))
        async with fleet.flow:
            await fleet.play(number)
        assert (9 in fleet.towns) == (number >= 2)
    await assert_as_local(fleet.flow, 5)


async def test_shards_of_any_kind_restore_locally(tmp_path):
    for number, make in enumerate([on_ray, fg.Flow, on_ray]):
        async with (fleet := Fleet(make(checkpoint=tmp_path))).flow:
            await fleet.play(2 * number, 2 * number + 1)
    await assert_as_local(fleet.flow, 6)


async def test_files_are_read_on_from_a_checkpoint_by_either_engine(tmp_path):
    rows = make_rows(6000)
    path, seen = write(tmp_path / "t.parquet", rows), []

    def define(flow):
        flow.source("t", path, lateness="1s")
        return flow.sql("SELECT k, count(*), sum(v) FROM t GROUP BY k")

    for stop in (1000, 3000):
        view = define(flow := on_ray(checkpoint=tmp_path / "state"))
        with small_spans(300), patch.object(flow._run.sequencer, "most_rows", 1):
            await flow.start()
            async for _ in view.subscribe():
                if flow.stats().sources["t"].read > stop:
                    break
            await flow.suspend()
        seen.append(flow.stats().sources["t"].read)
    view, whole = define(flow := fg.Flow(checkpoint=tmp_path / "state")), define(local := fg.Flow())
    await flow.run()
    await local.run()
    assert seen[0] < seen[1] < 6000
    assert_same(view, whole)
    assert flow.rejected.rows() == local.rejected.rows() != []


async def test_workers_that_keep_dying_are_an_error():
    fleet = Fleet(on_ray(workers=1))
    with (
        patch("flowgraph.cluster.crew.MOST_LOSSES", 0),
        pytest.raises(fg.ClusterError, match="lost"),
    ):
        async with fleet.flow:
            kill_worker(crew_of(fleet.flow))
            await fleet.play(0)
