"""Spatial operators carry on from what they save, and so do the regions that were changed."""

from collections import Counter
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import shapely
from shapely import box

from flowgraph.core.batch import Batch
from flowgraph.core.connector import Terms
from flowgraph.core.errors import CheckpointError, PlanError
from flowgraph.core.expr import Column
from flowgraph.core.operator import Failure
from flowgraph.core.time import BEGINNING, END, SECOND
from flowgraph.core.types import BYTES, FLOAT, TEXT
from flowgraph.functions import call
from flowgraph.spatial import GeoSet, shapes
from flowgraph.spatial.crossings import plan_crossings
from flowgraph.spatial.joining import JoinSpec
from flowgraph.spatial.passing import PassesSpec
from flowgraph.spatial.regions import Regions, Revision
from flowgraph.spatial.source import GeoSource
from flowgraph.spatial.visits import Visits
from tests.spatial.support import ping_table
from tests.support import round_trip, stored

TOWNS = {"A": box(0, 0, 1, 1), "B": box(1, 0, 2, 1)}
PINGS = ping_table([(1, 0, 0.0, 0.0)]).schema
FENCES = pa.schema({"id": TEXT, "geometry": BYTES})
TABLE = Regions(FENCES, (0,), Column(1, BYTES, "geometry"))


def rows_of(output):
    found = Counter()
    for each in output:
        batch = each.rows if isinstance(each, Failure) else each
        rows = zip(*(column.to_pylist() for column in batch.columns()), strict=True)
        for row, count in zip(rows, batch.counts().tolist(), strict=True):
            found[row] += count
    return {row: count for row, count in found.items() if count}


def crossings(regions, in_order=True, **options):
    return plan_crossings(PINGS, 0, 1, regions, in_order, options)


def joining(regions, revises=True, table_ends=False):
    point = call("st_point", Column(2, FLOAT, "lon"), Column(3, FLOAT, "lat"))
    columns = (Column(0, TEXT, "id"),)
    names, rest = (*PINGS.names, "id"), (None, None, None, table_ends, revises)
    return JoinSpec("left", 1, names, PINGS, point, regions, columns, (), "contains", *rest)


def with_routes(pings):
    lines = [shapely.LineString([(x, y), (y, x + 1)]).wkb for _, _, x, y in pings]
    return Batch.of([pa.array(lines, BYTES)])


SPECS = {
    "at once": crossings,
    "waiting": lambda regions: crossings(regions, False, max_gap="20s"),
    "dwell": lambda regions: crossings(regions, dwell="8s", max_gap="30s", max_speed=150_000),
    "visits": lambda regions: replace(crossings(regions, False, max_gap="20s"), measured=True),
    "join": joining,
    "look-up": lambda regions: joining(regions, False, regions.source is None),
    "passes": lambda regions: PassesSpec(
        pa.schema({"route": BYTES}), Column(0, BYTES, "route"), regions
    ),
}


class App:
    """One run of a program, which makes its regions anew."""

    def __init__(self, kind, followed, first):
        self.geoset = GeoSet(first) if followed else None
        regions = Regions.of(GeoSource(self.geoset)) if followed else TABLE
        spec = SPECS[kind](regions)
        self.operators = [spec.operator(), *([Visits(spec)] if kind == "visits" else [])]

    def change(self, id, old, new):
        if self.geoset is None:
            rows = [(shape.wkb, count) for shape, count in ((old, -1), (new, 1)) if shape]
            wkbs, counts = zip(*rows, strict=True)
            columns = [pa.array([id] * len(rows), TEXT), pa.array(wkbs, BYTES)]
            return Batch.of(columns, np.array(counts))
        if new:
            (self.geoset.replace if old else self.geoset.add)(id, new)
        else:
            self.geoset.remove(id)
        return Revision(self.geoset.snapshot())

    def step(self, port, batch, watermarks):
        first, *others = self.operators
        output = [*(first.on_batch(port, batch) if batch else ()), *first.on_step(watermarks)]
        for visits in others:
            output = [each for events in output for each in visits.on_batch(0, events)]
        return rows_of(output)


@pytest.mark.parametrize("followed", [True, False])
@pytest.mark.parametrize("kind", SPECS)
@pytest.mark.parametrize("seed", range(2))
def test_a_restart_after_any_step_changes_nothing(seed, kind, followed):
    random = np.random.default_rng(seed)

    def region():
        corner = random.uniform(0, 3, 2)
        return box(*corner, *corner + random.uniform(0.5, 2, 2))

    first = {f"r{n}": region() for n in range(3)} if followed else {}
    steady, restarted = App(kind, followed, first), App(kind, followed, first)
    present, now, emitted = dict(first), 0, 0
    for step in range(30):
        marks = [(now - 5) * SECOND if step > 4 else BEGINNING, END if step > 12 else BEGINNING]
        if step == 29:
            port, batches, marks = 0, [None, None], [END, END]
        elif step < 2 or random.random() < 0.35:
            old = present.pop(id := f"r{random.integers(6)}", None)
            if new := None if old and random.random() < 0.5 else region():
                present[id] = new
            port, batches = 1, [app.change(id, old, new) for app in (steady, restarted)]
        else:
            times = range(now, now + random.integers(1, 8))
            pings = [(random.integers(5), t * SECOND, *random.uniform(0, 5, 2)) for t in times]
            batch = with_routes(pings) if kind == "passes" else Batch.from_arrow(ping_table(pings))
            port, batches, now = 0, [batch, batch], int(times[-1] + random.integers(1, 9))
        expected = steady.step(port, batches[0], marks)
        assert restarted.step(port, batches[1], marks) == expected
        emitted += len(expected)
        if seed and step % 3:  # Several checkpoints of one run build on each other.
            restarted.operators[0].save()
            continue
        old, restarted = restarted, App(kind, followed, first)
        list(map(round_trip, old.operators, restarted.operators))
        if followed:
            geoset = restarted.geoset
            assert dict(zip(geoset.ids.to_pylist(), geoset.geometries, strict=True)) == present
            assert not restarted.step(1, Revision(geoset.snapshot()), marks)
    assert emitted > 5


def story(operator, *places, revision=None):
    pings = [(truck, 0, lon, 0.5) for truck, lon in places]
    output = [*operator.on_batch(0, Batch.from_arrow(ping_table(pings)))] if pings else []
    output += operator.on_batch(1, Revision(revision.snapshot())) if revision is not None else ()
    output += operator.on_step([BEGINNING])
    return [f"{row[1]} {row[2]} {row[5]}" for row in rows_of(output)]


def test_an_edited_file_is_a_change_at_the_restart(caplog):
    geoset = GeoSet(TOWNS | {"C": box(2, 0, 3, 1), "D": box(3, 0, 4, 1)})
    old = crossings(geoset).operator()
    geoset.replace("D", box(3, 0, 4.2, 1))
    geoset.add("E", box(6, 0, 7, 1))
    story(old, *enumerate([0.5, 1.5, 2.5, 3.5, 5.5, 6.5]), revision=geoset)
    edited = GeoSet({"N": box(5, 0, 6, 1), "D": box(8, 0, 9, 1), "C": box(2, 0, 2.9, 1)} | TOWNS)
    edited.remove("A")
    new = round_trip(old, crossings(edited).operator())
    assert story(new) == ["0 lost A", "3 lost D", "4 start N"]
    assert "4 regions were added, changed or removed" in caplog.text
    assert story(new, (1, 2.5), (5, 7.5)) == ["1 exit B", "1 enter C", "5 exit E"]
    assert sorted(edited.ids.to_pylist()) == ["B", "C", "D", "E", "N"]


def test_a_join_is_revised_for_an_edited_file():
    old, edited = (
        joining(Regions.of(GeoSource(GeoSet(each)))) for each in (TOWNS, {"Z": TOWNS["A"]})
    )
    old = old.operator()
    list(old.on_batch(0, Batch.from_arrow(ping_table([(1, 0, 0.5, 0.5)]))))
    changes = rows_of(round_trip(old, edited.operator()).on_step([0, END]))
    assert {row[-1]: count for row, count in changes.items()} == {"A": -1, "Z": 1}


def test_regions_with_other_columns_are_refused():
    wider = GeoSet(TOWNS, attributes={"name": ["a", "b"]})
    with pytest.raises(CheckpointError, match=r"now have id VARCHAR, name VARCHAR.*rename"):
        round_trip(crossings(GeoSet(TOWNS)).operator(), crossings(wider).operator())


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_operators_of_one_set_each_catch_up_from_where_they_stood(order):
    geoset = GeoSet(TOWNS)
    old = [crossings(geoset).operator() for _ in range(2)]
    assert [story(each, (1, 0.5)) for each in old] == [["1 start A"]] * 2
    geoset.add("C", box(0, 0, 3, 3))
    geoset.remove("A")
    assert story(old[0], revision=geoset) == ["1 lost A", "1 start C"]
    again = GeoSet(TOWNS)
    stale, new = again.snapshot(), [crossings(again).operator() for _ in range(2)]
    for each in order:
        round_trip(old[each], new[each])
        assert not list(new[each].on_batch(1, Revision(stale)))
    assert [story(each, revision=again) for each in new] == [[], ["1 lost A", "1 start C"]]
    assert again.ids.to_pylist() == ["B", "C"]


@pytest.mark.parametrize("early", [True, False])
def test_an_app_may_repeat_its_own_changes_at_start_up(early):
    def start_up(geoset):
        geoset.add("yard", box(0, 0, 3, 3))
        geoset.remove("B")

    geoset, again = GeoSet(TOWNS), GeoSet(TOWNS)
    old = crossings(geoset).operator()
    start_up(geoset)
    story(old, (1, 1.5), revision=geoset)
    if early:
        start_up(again)
    new = round_trip(old, crossings(again).operator())
    if not early:
        start_up(again)
    assert story(new, revision=again) == []
    assert again.ids.to_pylist() == ["A", "yard"]
    with pytest.raises(PlanError, match="already has"):
        again.add("yard", box(0, 0, 1, 1))
    with pytest.raises(PlanError, match="no member"):
        again.remove("B")


def test_a_set_that_outlives_its_flow_keeps_what_was_done_in_between():
    geoset = GeoSet(TOWNS)
    old = crossings(geoset).operator()
    geoset.add("C", box(0, 0, 3, 3))
    geoset.add("D", box(0, 0, 4, 4))
    story(old, (1, 2.5), revision=geoset)
    saved = stored(old.save())
    geoset.remove("C")
    (new := crossings(geoset).operator()).restore(saved)
    assert story(new) == ["1 lost C"]
    round_trip(new, crossings(third := GeoSet(TOWNS)).operator())
    assert third.ids.to_pylist() == ["A", "B", "D"]


def test_attributes_come_back_with_their_types():
    def made():
        return GeoSet([box(0, 0, 1, 1)], attributes={"name": ["a"], "fee": [1.5]}, id="name")

    geoset, again = made(), made()
    old = crossings(geoset).operator()
    own = {"fee": 2, "since": datetime(2024, 1, 1, tzinfo=UTC), "toll": Decimal("1.50"), "n": [1]}
    geoset.add("b", box(0, 0, 2, 2), own)
    round_trip(old, crossings(again).operator())
    assert again.attributes == geoset.attributes


def batches_in(tree):
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return [tree] if isinstance(tree, Batch) else [e for part in parts for e in batches_in(part)]


@pytest.mark.parametrize("followed", [True, False])
def test_a_checkpoint_holds_anew_only_the_regions_and_pings_that_changed(followed):
    regions = {f"r{n}": box(n, 0, n + 1, 1) for n in range(100)}
    app = App("at once", followed, regions)
    [operator], marks = app.operators, [0, 0]
    for id, shape in () if followed else regions.items():
        list(operator.on_batch(1, app.change(id, None, shape)))
    app.step(0, Batch.from_arrow(ping_table([(n % 50, n, 0.5, 0.5) for n in range(500)])), marks)
    known = batches_in(operator.save())
    assert sorted(each.size for each in known) == [50, 100]
    assert batches_in(operator.save()) == known
    app.step(1, app.change("r7", regions["r7"], box(7, 0, 8, 2)), marks)
    app.step(0, Batch.from_arrow(ping_table([(1, 600 + n, 0.5, 0.5) for n in range(9)])), marks)
    assert [each.size for each in batches_in(operator.save()) if each not in known] == [1, 1]


async def chunks_of(source):
    await source.open(Terms(checkpointed=True))
    async with aclosing(source.read(None)) as chunks:
        return [(each.batch.column(0).to_pylist(), each.positions[-1]) async for each in chunks]


async def test_a_set_is_read_on_from_any_position(monkeypatch):
    monkeypatch.setattr(shapes, "_SLICE_POINTS", 60)
    regions = [box(n, 0, n + 1, 1) for n in range(9)]
    chunks = await chunks_of(GeoSource(GeoSet(regions)))
    assert len(chunks) > 2
    for ids, position in chunks:
        (source := GeoSource(GeoSet(regions))).seek({"": position})
        rest = [id for some, _ in await chunks_of(source) for id in some]
        assert rest == list(range(ids[-1] + 1, 9))
        assert await chunks_of(source.again()) == chunks


async def test_a_plain_table_of_regions_that_were_edited_is_refused():
    [(_, position)] = await chunks_of(GeoSource(GeoSet(TOWNS)))
    with pytest.raises(CheckpointError, match=r"not those that were read.*Put the old regions"):
        GeoSource(GeoSet(TOWNS | {"B": box(1, 0, 3, 1)})).seek({"": position})
    (changed := GeoSet(TOWNS)).add("C", box(0, 0, 1, 1))
    (source := GeoSource(changed)).seek({"": position})
    assert await chunks_of(source) == []
