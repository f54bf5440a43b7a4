from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
import shapely
from shapely import box

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.time import BEGINNING, END, HOUR, SECOND
from flowgraph.core.types import FLOAT, INTEGER, TEXT, TIMESTAMP
from flowgraph.spatial import GeoSet
from flowgraph.spatial.crossings import plan_crossings
from tests.spatial.support import Run, ping_table

TOWNS = {"A": box(0, 0, 1, 1), "B": box(1, 0, 2, 1)}
METRE = 1 / 111_195
PINGS = pa.schema({"ts": TIMESTAMP, "truck": INTEGER, "lon": FLOAT, "lat": FLOAT, "note": TEXT})


def track(*places, every=10):
    return [(1, i * every * SECOND, lon, lat) for i, (lon, lat) in enumerate(places)]


def plan(schema=PINGS, regions=TOWNS, **options):
    return plan_crossings(schema, 0, 1, GeoSet(regions), False, options)


@pytest.mark.parametrize(
    ("places", "story"),
    [
        ([(0.5, 0.5), (0.6, 0.5), (1.5, 0.5)], "start A, exit A, enter B"),
        ([(1.5, 0.5), (0.5, 0.5)], "start B, exit B, enter A"),
        ([(-1, 0.5), (0, 0.5), (0, 0.5), (0.5, 0.5)], "enter A"),
        ([(-1, 0.5), (0, 0.5), (0, 0.5), (-1, 0.5)], "touch A"),
        ([(-1, 0), (1, 2)], "touch A"),
        ([(-1, 1), (3, 1)], "touch A, touch B"),
        ([(0.5, 0.5), (1, 0.5), (1, 0.7), (0.5, 0.5)], "start A, touch B, touch A"),
        ([(0, 0.5), (0.5, 0.5)], "enter A"),
        ([(0.5, 0.5), (0, 0.5)], "start A, touch A"),
        ([(0.5, 0.5)] * 3, "start A"),
    ],
)
def test_a_track_keeps_its_side_while_on_a_border(places, story):
    assert Run(track(*places), TOWNS).story == story


def test_a_town_between_two_pings_is_entered_and_left_at_interpolated_times():
    pings = track((-1000 * METRE, 0), (1200 * METRE, 0), every=220)
    [enter, leave] = Run(pings, [box(0, -1, 200 * METRE, 1)]).events[1]
    assert enter[:4] == (100 * SECOND, "enter", 0, 0)
    assert leave[:4] == (120 * SECOND, "exit", 200 * METRE, 0)


def test_pings_are_joined_in_order_of_time_not_of_arrival():
    one, two, three, four = track((-1, 0.5), (0.2, 0.5), (0.4, 0.5), (0.5, 2))
    assert Run([one, two, four, three], TOWNS, size=1).story == "enter A, exit A"


@pytest.mark.parametrize("notes", [["a", "b", "c", "d"], [[1], [2], [3], [4]]])
def test_pings_of_one_time_have_one_order_whatever_their_arrival(notes):
    table = ping_table([(1, 0, -1, 0.5), (1, 5, 1.5, 0.5), (1, 5, 0.5, 0.5), (1, 5, 0.5, 0.5)])
    table = table.set_column(4, "note", pa.array(notes))
    runs = [Run(table.take(order), TOWNS) for order in ([0, 1, 2, 3], [3, 1, 0, 2])]
    assert runs[0].table == runs[1].table
    assert runs[0].story == "enter A, exit A, enter B"
    assert runs[0].table["note"][0].as_py() == notes[2]


def test_pings_in_order_give_their_events_at_once():
    table = ping_table(track((-1, 0.5), (0.5, 0.5)))
    operator = plan_crossings(table.schema, 0, 1, GeoSet(TOWNS), True, {}).operator()
    [events] = operator.on_batch(0, Batch.from_arrow(table))
    assert events.column(2).to_pylist() == ["enter"]


def test_a_ping_that_breaks_the_promised_order_is_reported():
    run = Run([(1, 9, 0.5, 0.5), (1, 3, 1.5, 0.5)], TOWNS, in_order=True)
    assert run.story == "start A"
    assert [(n, "older than" in reason) for n, reason in run.failures] == [(1, True)]


def test_an_empty_set_gives_no_events():
    assert Run(track((0, 0), (1, 1)), GeoSet()).table.num_rows == 0


def test_keys_may_be_text():
    pings = [("x", 0, 0.5, 0.5), ("yy", 1, 1.5, 0.5), ("x", 2, 0.5, 2)]
    events = Run(pings, TOWNS, size=1).events
    assert {key: len(each) for key, each in events.items()} == {"x": 2, "yy": 1}


DATE_LINE = [
    box(179.9, -1, -179.9, 1),
    box(179.9, -1, 180.1, 1),
    shapely.MultiPolygon([box(179.9, -1, 180, 1), box(-180, -1, -179.9, 1)]),
]


@pytest.mark.parametrize("region", DATE_LINE)
@pytest.mark.parametrize(
    "lons", [(179.8, -179.8), (179.8, 180, -180, -179.8), (-179.8, 180, 179.8)]
)
def test_the_antimeridian_is_crossed_the_short_way_and_is_no_border(region, lons):
    run = Run(track(*((lon, 0) for lon in lons)), {"fiji": region, "far": box(-1, -1, 1, 1)})
    assert run.story == "enter fiji, exit fiji"
    enter, leave = run.events[1]
    assert (enter.lon, leave.lon) == pytest.approx((179.9, -179.9)[:: 1 if lons[0] > 0 else -1])
    assert enter.time + leave.time == pytest.approx((len(lons) - 1) * 10 * SECOND, abs=1)


def test_jitter_at_a_border_is_one_entry():
    jitter = [((-5, 5)[i % 2] * METRE, 0.5) for i in range(61)]
    pings = track(*jitter, *[(5 * METRE, 0.5)] * 16, every=1)
    assert [e[:2] for e in Run(pings, TOWNS, dwell="10s").events[1]] == [(60_500_000, "enter")]


def test_a_long_silence_is_not_bridged():
    pings = [(1, 0, 0.5, 0.5), (1, 6 * HOUR, 2.5, 0.5)]
    run = Run(pings, {**TOWNS, "C": box(2, 0, 3, 1)}, max_gap=timedelta(minutes=10))
    assert run.story == "start A, lost A, start C"
    assert run.events[1][1][:4] == (600 * SECOND, "lost", 0.5, 0.5)


def test_silent_keys_are_freed():
    pings = [(key, key * SECOND, 0.5, 0.5) for key in range(1000)]
    operator = plan_crossings(
        ping_table(pings).schema, 0, 1, GeoSet(TOWNS), False, {"max_gap": "5s"}
    ).operator()
    list(operator.on_batch(0, Batch.from_arrow(ping_table(pings))))
    assert sum(batch.size for batch in operator.on_step([HOUR])) == 2000
    assert [len(each) for each in operator.state] == [0, 0, 0, 0]


def test_an_upload_from_behind_the_watermark_is_one_track():
    table = ping_table(track((0.5, 0.5), (0.6, 0.5), (1.5, 0.5)))
    spec = plan_crossings(table.schema, 0, 1, GeoSet(TOWNS), True, {"max_gap": "1m"})
    operator = spec.operator()
    output = list(operator.on_step([HOUR]))
    for row in range(3):
        output += operator.on_batch(0, Batch.from_arrow(table.slice(row, 1)))
        output += operator.on_step([HOUR + row * SECOND])
    assert Batch.concat(output).column(2).to_pylist() == ["start", "exit", "enter"]
    [lost] = operator.on_step([2 * HOUR])
    assert lost.column(0).cast(INTEGER).to_pylist() == [80 * SECOND]


def test_each_silent_key_is_lost_in_the_step_that_passes_its_gap():
    table = ping_table([(key, key * SECOND, 0.5, 0.5) for key in range(40)])
    spec = plan_crossings(table.schema, 0, 1, GeoSet(TOWNS), True, {"max_gap": "5s"})
    operator = spec.operator()
    for key in range(40):
        list(operator.on_batch(0, Batch.from_arrow(table.slice(key, 1))))
        lost = [each.column(1).to_pylist() for each in operator.on_step([key * SECOND])]
        assert lost == [[key - 6]] * (key >= 6)


def test_an_entry_that_is_revealed_late_is_not_behind_the_watermark():
    others = [(2, second * SECOND, 5, 5) for second in range(1, 300)]
    pings = [(1, 0, -0.01, 0.5), *others, (1, 300 * SECOND, 0.29, 0.5)]
    run = Run(pings, TOWNS, size=1, live=True, max_gap="5m")  # It checks each event's time.
    assert [event[:2] for event in run.events[1]] == [(10 * SECOND, "enter")]


def test_the_watermark_trails_by_max_gap_and_dwell():
    bounded, unbounded = plan(max_gap="5m", dwell="10s"), plan()
    assert (bounded.bounded, unbounded.bounded) == (True, False)
    assert bounded.operator().watermark([HOUR]) == HOUR - 310 * SECOND
    assert [unbounded.operator().watermark([each]) for each in (HOUR, END)] == [BEGINNING, END]


def test_a_jump_is_left_out_and_reported():
    run = Run(track((0.5, 0.5), (1.5, 0.5), (0.501, 0.5)), TOWNS, max_speed="200 km/h")
    assert run.story == "start A"
    assert [(n, "max_speed" in reason) for n, reason in run.failures] == [(1, True)]


@pytest.mark.parametrize(("speed", "jumps"), [(49.9, 0), (50.1, 1)])
@pytest.mark.parametrize(("east", "north"), [(2, 0), (0, 1), (1.2, 0.8)])
def test_speed_is_measured_on_the_sphere(speed, jumps, east, north):
    reach = 10 * speed * METRE  # At 60 degrees north, a degree of longitude is half as long.
    pings = track((0, 60), (east * reach, 60 + north * reach))
    assert len(Run(pings, TOWNS, max_speed="180 km/h").failures) == jumps


def test_a_wild_first_ping_does_not_make_all_the_others_jumps():
    run = Run(track((0.5, 0.5), *[(1.5, 0.5)] * 9), TOWNS, max_speed=50)
    assert run.story == "start A, lost A, start B"
    assert [n for n, _ in run.failures] == [1, 2]


@pytest.mark.parametrize(
    ("ping", "hint"),
    [
        ((1, 5, 37.8, -122.4), "swapped"),
        ((1, 5, 486253.8, 4207588.1), "projected"),
        ((1, 5, 200.0, 10.0), "from -180 to 180"),
        ((1, 5, float("nan"), 0.5), "no position"),
        ((1, 5, 0.5, None), "no position"),
        ((None, 5, 0.5, 0.5), "truck is NULL"),
    ],
)
@pytest.mark.parametrize("size", [1, 3])
def test_a_bad_ping_is_reported_with_a_hint_and_the_track_goes_on(ping, hint, size):
    pings = [(1, 0, -1, 0.5), ping, (1, 9, 0.5, 0.5)]
    run = Run(pings, TOWNS, size)
    assert run.story == "enter A"
    assert [(n, hint in reason) for n, reason in run.failures] == [(1, True)]
    assert list(run.spec.bad_pings(Batch.from_arrow(ping_table(pings)))) == run.failures


@pytest.mark.parametrize("size", [1, 2])
def test_projected_pings_give_events_in_degrees(size):
    run = Run(track((50_000, 50_000), (150_000, 50_000)), TOWNS, size, crs="EPSG:3857")
    assert [event.lon for event in run.events[1]] == pytest.approx([0.449158, 1, 1], abs=1e-6)


def test_positions_may_be_integers_or_decimals():
    table = ping_table(track((0, 0), (0, 0))).set_column(2, "lon", pa.array([-1, 3]))
    table = table.set_column(3, "lat", pa.array([Decimal("0.3")] * 2))
    assert [event.lat for event in Run(table, TOWNS).events[1]] == [0.3] * 4


def test_columns_come_in_the_documented_order_and_repeats_are_numbered():
    regions = GeoSet(TOWNS.values(), attributes={"code": [7, 8], "Note": ["a", "b"]}, id="code")
    pings = pa.schema({"Latitude": FLOAT, "note": TEXT, "at": TIMESTAMP, "lng": FLOAT, "id": TEXT})
    spec = plan_crossings(pings, 2, 4, regions, False, {})
    assert " ".join(spec.schema.names) == "at id event lon lat region_id code Note note_1"
    assert spec.position == (3, 0)
    assert len({spec, plan_crossings(pings, 2, 4, regions, False, {})}) == 1
    assert spec.describe().startswith("lng, Latitude per id, against 2 regions")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maxgap": "1m"}, "Did you mean max_gap"),
        ({"max_gap": 10}, "not a length of time"),
        ({"max_gap": "0s"}, "would join no pings"),
        ({"max_speed": "fast"}, "not a speed"),
        ({"max_speed": -1}, "not a speed"),
        ({"lon": "lonn"}, "Did you mean lon"),
        ({"lon": "note"}, "must be a number"),
        ({"lon": "lat"}, "Name two columns"),
        ({"crs": "EPSG:0"}, "not a known reference system"),
        ({"schema": PINGS.remove(2)}, "lon => column"),
        ({"regions": [shapely.Point(0, 0)]}, "needs polygons"),
    ],
)
def test_a_wrong_option_is_refused_with_its_fix(options, message):
    with pytest.raises(PlanError, match=message):
        plan(**options)
