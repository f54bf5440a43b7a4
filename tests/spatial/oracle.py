"""The events of `crossings` by brute force: every segment against every region, in rationals.

Geometry is planar here: nothing may cross the antimeridian.
"""

from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pytest
import shapely


class Event(NamedTuple):
    time: int
    event: str
    lon: float
    lat: float
    region: Any
    ping: int
    """The position, among the pings given, of the one whose columns the event carries."""


def expected_events(pings, regions, max_gap=None, dwell=0, in_order=False):
    """Each key's events, in order.

    `pings` are (key, microseconds, lon, lat), and `regions` maps ids to shapely geometries.
    """
    shapes = [_Region(id_, shape) for id_, shape in regions.items()]
    borders = shapely.STRtree([each.border for each in shapes])
    by_key = defaultdict(list)
    for number, (key, time, lon, lat) in enumerate(pings):
        by_key[key].append((time, lon, lat, number))
    newest = max((ping[1] for ping in pings), default=0)
    answer = {}
    for key, track in by_key.items():
        track, events = track if in_order else sorted(track), []
        gaps = [
            i for i in range(1, len(track)) if max_gap and track[i][0] - track[i - 1][0] > max_gap
        ]
        for start, stop in pairwise([0, *gaps, len(track)]):
            stretch = _track_events(track[start:stop], shapes, borders)
            time, lon, lat, number = track[stop - 1]
            stretch = _without_jitter(stretch, dwell, time) if dwell else stretch
            events += stretch
            if max_gap and newest - time > max_gap:
                last = {each.region: each.event for each in stretch if each.event != "touch"}
                inside = [id_ for id_ in regions if last.get(id_, "exit") != "exit"]
                events += [Event(time + max_gap, "lost", lon, lat, id_, number) for id_ in inside]
        if events:
            answer[key] = events
    return answer


def assert_same_events(found, expected):
    """One by one. Times may differ by a rounding, and places by a hundredth of a millimetre."""
    assert found.keys() == expected.keys()
    for key, events in expected.items():
        names = [[(e.event, e.region, e.ping) for e in each] for each in (found[key], events)]
        assert names[0] == names[1], f"key {key}"
        assert [e.time for e in found[key]] == pytest.approx([e.time for e in events], abs=1, rel=0)
        places = [[(e.lon, e.lat) for e in each] for each in (found[key], events)]
        np.testing.assert_allclose(*places, rtol=0, atol=1e-10)


def _track_events(track, shapes, borders):
    def at_ping(ping, event, predicate):
        time, lon, lat, number = ping
        return [
            Event(time, event, lon, lat, r.id, number) for r in shapes if predicate(r, lon, lat)
        ]

    events = at_ping(track[0], "start", lambda r, *at: shapely.contains_xy(r.shape, *at))
    inside, departures = {event.region for event in events}, []
    moves = [(p, q) for p, q in pairwise(track) if p[1:3] != q[1:3]]
    lines = shapely.linestrings(np.reshape([(p[1:3], q[1:3]) for p, q in moves], (-1, 2, 2)))
    for move, region in borders.query(lines).T.tolist():
        if shapes[region].border.intersects(lines[move]):
            p, q = moves[move]
            departures += [
                (move, *each, region) for each in shapes[region].departures(p[1:3], q[1:3])
            ]
    for move, fraction, goes_in, region in sorted(departures):
        (p, q), id_ = moves[move], shapes[region].id
        event = "touch" if goes_in == (id_ in inside) else "enter" if goes_in else "exit"
        (inside.add if goes_in else inside.discard)(id_)
        time, lon, lat = _between(p[:3], q[:3], fraction)
        events.append(Event(int(time + Fraction(1, 2)), event, float(lon), float(lat), id_, q[3]))
    return events + at_ping(track[-1], "touch", lambda r, *at: shapely.intersects_xy(r.border, *at))


def _without_jitter(events, dwell, end):
    kept, pending = [], {}
    for event in (event for event in events if event.event != "touch"):
        before = pending.pop(event.region, None)
        if before is not None and event.time - kept[before].time < dwell:
            kept[before] = None
            continue
        if event.event != "start":
            pending[event.region] = len(kept)
        kept.append(event)
    return [e for e in kept if e and (e.event == "start" or end - e.time >= dwell)]


def _between(p, q, fraction):
    return [Fraction(a) + fraction * (Fraction(b) - Fraction(a)) for a, b in zip(p, q, strict=True)]


def _turn(a, b, p):
    return (b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0])


def _exact(*points):
    return [tuple(map(Fraction, point)) for point in points]


class _Region:
    def __init__(self, id_, shape):
        self.id, self.shape, self.border = id_, shape, shape.boundary
        shapely.prepare([shape, self.border])
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        self.edges = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
        (self.west, self.south), (self.east, self.north) = self.edges.min(1).T, self.edges.max(1).T

    def _edges_near(self, west, south, east, north):
        near = (
            (self.west <= east)
            & (self.east >= west)
            & (self.south <= north)
            & (self.north >= south)
        )
        return [_exact(*edge) for edge in self.edges[near].tolist()]

    def departures(self, p, q):
        """(fraction, goes inside) for each point at which p -> q leaves the border."""
        edges = self._edges_near(*np.minimum(p, q), *np.maximum(p, q))
        p, q = _exact(p, q)
        cuts = set()
        for a, b in edges:
            to_p, to_q = _turn(a, b, p), _turn(a, b, q)
            if to_p != to_q and to_p * to_q <= 0 and _turn(p, q, a) * _turn(p, q, b) <= 0:
                cuts.add(to_p / (to_p - to_q))
        for cut, following in pairwise(sorted({*cuts, 1})):
            side = self._side(_between(p, q, (cut + following) / 2))
            if side != "border":
                yield cut, side == "inside"

    def _side(self, point):
        x, y = point
        crossed = 0
        for a, b in self._edges_near(float(x), float(y), np.inf, float(y)):
            turn = _turn(a, b, point)
            if turn == 0 and min(a, b) <= (x, y) <= max(a, b):
                return "border"
            crossed += (a[1] > y) != (b[1] > y) and (turn > 0) == (b[1] > y)
        return "inside" if crossed % 2 else "outside"
