"""Whole flows that follow regions, or run a user's process, over a restart."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
import pytest
import shapely
from shapely import box

import flowgraph as fg
from flowgraph.core.errors import CheckpointError
from tests.support import at

TOWNS = {"A": box(0, 0, 1, 1), "B": box(1, 0, 2, 1)}
EVENTS = "SELECT event, region_id FROM crossings(pings, towns, key => truck)"
JOIN = "SELECT 'in', t.id FROM pings JOIN towns t ON ST_Contains(t.geometry, ST_Point(lon, lat))"


class Ping(msgspec.Struct):
    ts: datetime
    truck: str
    lon: float
    lat: float = 0.5


class App:
    def __init__(self, folder, regions=None, query=EVENTS):
        self.flow, self._seen = fg.Flow(checkpoint=folder), 0
        self.pings = self.flow.input("pings", Ping, in_order_per="truck")
        if regions is None:
            columns = {"id": str, "geometry": shapely.Geometry}
            self.towns = self.flow.input("towns", columns, primary_key="id")
        else:
            self.towns = fg.GeoSet(regions)
            self.flow.source("towns", self.towns)
        self._view = self.flow.sql(query)

    async def __aenter__(self):
        await self.flow.start()
        return self

    async def __aexit__(self, *error):
        await self.flow.stop()

    async def story(self, second=None, lon=None):
        """All the rows so far, those of earlier runs too, after this ping."""
        if second is not None:
            await self.pings.send(Ping(at(second), "t", lon))
        await self.flow.sync()
        return ", ".join(" ".join(row.values()) for row in self._view.to_dicts())


async def test_a_truck_is_still_in_its_town_after_a_restart(tmp_path):
    async with App(tmp_path, TOWNS) as app:
        await app.story(0, -0.5)
        assert await app.story(1, 0.5) == "enter A"
    async with App(tmp_path, TOWNS) as app:
        assert await app.story(2, 0.6) == "enter A"
        assert await app.story(3, 1.5) == "enter A, exit A, enter B"


async def test_a_region_that_was_added_to_a_set_survives(tmp_path):
    async with App(tmp_path, TOWNS) as app:
        await app.story(0, 2.5)
        app.towns.add("yard", box(2, 0, 3, 1))
        app.towns.remove("B")
    for _ in range(2):
        async with App(tmp_path, TOWNS) as app:
            assert app.towns.ids.to_pylist() == ["A", "yard"]
            app.towns.add("yard", box(2, 0, 3, 1))
            assert await app.story() == "start yard"
    async with App(tmp_path, TOWNS) as app:
        assert await app.story(1, 0.5) == "start yard, exit yard, enter A"


async def test_a_region_of_a_keyed_input_survives(tmp_path):
    async with App(tmp_path) as app:
        await app.towns.upsert({"id": "yard", "geometry": box(2, 0, 3, 1)})
        assert await app.story(0, 2.5) == "start yard"
    async with App(tmp_path) as app:
        await app.story(1, 2.6)
        await app.towns.delete("yard")
        assert await app.story() == "start yard, lost yard"


@pytest.mark.parametrize(
    ("query", "story"), [(EVENTS, "start A, lost A, start Z"), (JOIN, "in A, in Z")]
)
async def test_edited_regions_count_from_the_restart(tmp_path, query, story):
    async with App(tmp_path, TOWNS, query) as app:
        await app.story(0, 0.5)
    async with App(tmp_path, {"Z": box(0, 0, 1, 1)}, query) as app:
        assert await app.story(1, 0.6) == story


async def test_edited_regions_under_a_plain_query_are_refused(tmp_path):
    for _ in range(2):
        async with App(tmp_path, TOWNS, "SELECT id FROM towns") as app:
            pass
        assert [row.id for row in app._view.rows()] == ["A", "B"]
    with pytest.raises(CheckpointError, match="not those that were read"):
        async with App(tmp_path, {"Z": box(0, 0, 1, 1)}, "SELECT id FROM towns"):
            pass


async def test_edited_regions_that_are_both_followed_and_read_are_refused(tmp_path):
    query = f"{JOIN} JOIN towns u ON u.id = t.id"
    async with App(tmp_path, TOWNS, query) as app:
        assert await app.story(0, 0.5) == "in A"
    with pytest.raises(CheckpointError, match="not those that were read"):
        async with App(tmp_path, {"Z": box(0, 0, 1, 1)}, query):
            pass


class Parked(msgspec.Struct):
    lon: float


class Silence(fg.Process):
    def on_row(self, ping: Ping) -> None:
        self.last = ping
        self.set_timer("10s")

    def on_timer(self, name: str) -> Iterator[Parked]:
        yield Parked(self.last.lon)


async def test_a_timer_fires_after_a_restart(tmp_path):
    for second, expected in [(0, []), (60, [0.5])]:
        flow = fg.Flow(checkpoint=tmp_path)
        pings = flow.input("pings", Ping, in_order_per="truck")
        parked = pings.process(Silence).view("parked")
        async with flow:
            await pings.send(Ping(at(second), "t", second + 0.5))
        assert [row.lon for row in parked.rows()] == expected
