"""The operator behind `crossings`."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import FloatGrid, IntGrid
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.core.sharding import Heirs
from flowgraph.core.state.encoding import RowCodec
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import BEGINNING, END, shift
from flowgraph.core.types import FLOAT, TEXT, TIMESTAMP
from flowgraph.spatial import tracks
from flowgraph.spatial.borders import Borders
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.crossings import CrossingsSpec
from flowgraph.spatial.recent import RecentPings
from flowgraph.spatial.silence import Silence
from flowgraph.spatial.stays import Stays
from flowgraph.spatial.tiles import INSIDE, OUTSIDE
from flowgraph.spatial.trace import MEMBER, MOVE, SIDE, trace

_PIECE = 16_384
_SLOW_ROWS = 16_384
_LOOSE_BATCHES = 32
_SPARE_PINGS = 2**15
_NOT_MEASURED = np.zeros(0)
_EVENT_NAMES = Batch.of([pa.array(tracks.EVENTS, TEXT)])


class Crossings(Operator):
    """Join each key's pings by straight segments, and emit where they pass regions' borders.

    Invariant: for a key and a region, start or enter alternates with exit or lost.
    State: each key's last ping and the regions it is in, until `max_gap` frees it; and, unless the
    pings come in order, those that the watermark has not passed.
    """

    kept = (
        *("_roster", "_keys", "_tracks", "_places", "_stays"),
        *("_held", "_recent", "_watermark", "clock"),
    )

    def __init__(self, spec: CrossingsSpec) -> None:
        self._spec, self._roster = spec, spec.regions.roster()
        self._read_regions()
        self._remembered = [spec.key, *([spec.time] if spec.measured else spec.carried)]
        self._keys = KeyTable([spec.pings.field(spec.key).type])
        self._tracks = self._keys.column(np.int64, width=tracks.TRACK_WIDTH)
        self._places = self._keys.column(np.float64, width=tracks.PLACE_WIDTH)
        self._stays, self._held, self._recent = Stays(), Pile(), RecentPings()
        self._list_state()
        self._arrived: list[Batch] = []
        self._moves = np.empty((2 * _PIECE, tracks.MOVE_WIDTH), np.int64)
        self._ways = np.empty((2 * _PIECE, 4))
        self._refused = np.empty(_PIECE, np.uint8)
        self._limits = spec.max_gap or END, spec.max_speed or 0.0, spec.dwell
        self._silence = Silence(self._keys, spec.max_gap) if spec.max_gap else None
        self._watermark = self.clock = BEGINNING
        self._most_pings = _SPARE_PINGS

    def save(self) -> Saved:
        self._hold()
        if (since := self._recent.first_to_thin()) < len(self._recent):
            self._forget_pings(since)
        return super().save()

    def rebuild(self) -> None:
        self._stays.renumber(self._roster.renumbered)
        self._most_pings = 2 * len(self._recent) + _SPARE_PINGS
        self._read_regions()

    def is_slow(self, rows: int) -> bool:
        return rows > _SLOW_ROWS or self._roster.is_stale

    def watermark(self, watermarks: Sequence[int]) -> int:
        if self._spec.max_gap is None:
            return END if watermarks[0] == END else BEGINNING
        return max(shift(watermarks[0], -self._spec.max_gap - self._spec.dwell), BEGINNING)

    def on_batch(self, port: int, batch: Batch) -> Output:
        if port:
            yield from self._roster.take(batch)
            return
        lon, lat = self._spec.positions(batch)
        if batch.column(self._spec.key).null_count or not tracks.are_on_earth(lon, lat):
            bad = self._spec.bad_pings(batch)
            for row, reason in bad:
                yield Failure(batch.take(np.array([row])), reason)
            good = np.delete(np.arange(batch.size), [row for row, _ in bad])
            if not len(good):
                return
            batch, lon, lat = batch.take(good), lon[good], lat[good]
        if self._spec.max_gap:
            self.clock = max(self.clock, int(self._times(batch).max()))
        if self._spec.in_order:
            yield from self._advance(batch, self._slots(batch), self._times(batch), lon, lat)
            return
        if self._spec.crs:
            batch = batch.beside([arrays.column(lon, FLOAT), arrays.column(lat, FLOAT)])
        self._arrived.append(batch)
        if batch.size * len(self._arrived) >= 2 * _PIECE or len(self._arrived) == _LOOSE_BATCHES:
            self._hold()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        if self._roster.is_stale:
            yield from self._revise()
        if (watermark := watermarks[0]) == BEGINNING:
            return
        self._hold()
        for batch, times in self._held.release(watermark):
            width = len(self._spec.pings)
            if self._spec.crs:
                lon, lat = (arrays.values(batch.column(width + axis)) for axis in (0, 1))
            else:
                lon, lat = self._spec.coordinates(batch)
            batch, slots = batch.select(range(width)), self._slots(batch)
            if (order := self._break_ties(batch, slots, times, lon, lat)) is not None:
                batch, slots, lon, lat = batch.take(order), slots[order], lon[order], lat[order]
            yield from self._advance(batch, slots, times, lon, lat)
        if watermark == END:
            yield from self._end_tracks(self._keys.slots())
        elif self._silence:
            self._watermark, self.clock = watermark, max(self.clock, watermark)
            if len(silent := self._silence.due(self._tracks.values[:, tracks.HEARD], watermark)):
                yield from self._end_tracks(silent)

    def divide(self, heirs: Heirs[Self]) -> None:
        self._hold()
        self._forget_pings()
        for heir in heirs.all:
            heir._roster, heir._recent = deepcopy((self._roster, self._recent))
            heir._watermark, heir.clock = self._watermark, self.clock
            heir._read_regions()
            heir._list_state()
        slots = self._keys.slots()
        for heir, rows in heirs.of(keys := self._keys.keys(slots)):
            old, new = slots[rows], heir._keys.intern(keys.take(rows))
            heir._tracks.values[new] = self._tracks.values[old]
            heir._places.values[new] = self._places.values[old]
            owners = np.full(len(self._tracks.values), -1)
            owners[old] = new
            heir._stays.inherit(self._stays, owners)
        for batch, times in self._held.release(END):
            for heir, rows in heirs.of(batch.select([self._spec.key])):
                heir._held.add(batch.take(rows), times[rows])

    def _list_state(self) -> None:
        self.state = (self._keys, self._stays, self._held, self._recent, *self._roster.state)

    def whereabouts(self, most: int) -> tuple[pa.Array, FloatGrid, int, Indices]:
        """Some keys and their last places, how many there are, and the region of every stay."""
        slots = self._open_slots()
        keys, places = self._keys.keys(slots[:most]), self._places.values[slots[:most], :2]
        return keys.column(0), places, len(slots), self._stays.regions()

    def _read_regions(self) -> None:
        self._borders = self._newest_borders()
        self._regions = self._roster.rows.select(self._spec.regions.shown).weighted(None)
        self.regions = self._roster.snapshot, self._regions  # As one, for a map to read.

    def _newest_borders(self) -> Borders:
        now, geoset = self._roster.snapshot, self._spec.regions.geoset
        if geoset is None or geoset.held is None:
            return Borders(now.index)
        from flowgraph.spatial.shard_hits import SplitBorders

        return SplitBorders(now, geoset.held)

    def _revise(self) -> Iterator[Batch]:
        """Judge each key's last ping by the new regions. On a border it keeps its side."""
        self._roster.settle()
        now, slots = self._roster.snapshot, self._open_slots()
        marks, _ = self._newest_borders().marks(*self._standing(slots, tracks.REVISE))
        holding = marks[:, [MOVE, MEMBER]].T
        stays = self._stays.in_use()
        stays = np.array([slots.searchsorted(stays[:, tracks.OWNER]), stays[:, tracks.REGION]])
        # A removed region is lost also by a key whose exit has yet to be confirmed.
        yield from self._mark(slots, stays[:, shapely.is_missing(now.geometries[stays[1]])], INSIDE)
        numbers = np.array([len(now.ids), 1])
        covered = np.isin(numbers @ stays, numbers @ holding)
        yield from self._mark(slots, stays[:, ~covered], OUTSIDE)
        self._read_regions()
        yield from self._mark(slots, holding[:, marks[:, SIDE] == INSIDE], INSIDE)

    def _mark(self, slots: Indices, pairs: Indices, side: int) -> Iterator[Batch]:
        """Put keys, given by their places in `slots`, on a side of regions."""
        keys, members = pairs[:, np.lexsort(pairs[::-1])]
        moves, ways = self._standing(slots[keys], tracks.REVISE)
        marks = np.column_stack([np.arange(len(keys)), members, np.full(len(keys), side)])
        where = np.column_stack([np.ones(len(keys)), ways[:, :2]])
        return self._follow(moves, ways, marks, where)

    def _standing(self, slots: Indices, kind: int) -> tuple[IntGrid, FloatGrid]:
        """Moves and ways that stay at the keys' last pings."""
        moves = np.empty((len(slots), tracks.MOVE_WIDTH), np.int64)
        moves[:, tracks.KIND], moves[:, tracks.SLOT] = kind, slots
        last = self._tracks.values[slots, tracks.LAST_TIME]
        moves[:, tracks.SINCE] = moves[:, tracks.UNTIL] = last
        moves[:, tracks.PING] = self._tracks.values[slots, tracks.LAST_PING]
        return moves, np.tile(self._places.values[slots, :2], 2)

    def _open_slots(self) -> Indices:
        slots = self._keys.slots()
        return slots.compress(self._tracks.values[slots, tracks.IS_OPEN] != 0)

    def _hold(self) -> None:
        """Small batches are sorted together, which spares the pile its merges."""
        if self._arrived:
            batch, self._arrived = Batch.concat(self._arrived), []
            self._held.add(batch, self._times(batch))

    def _times(self, batch: Batch) -> Indices:
        return arrays.buffer(batch.column(self._spec.time), np.int64)

    def _slots(self, batch: Batch) -> Indices:
        return self._keys.intern(batch.select([self._spec.key]))

    def _break_ties(
        self, batch: Batch, slots: Indices, times: Indices, lon: Degrees, lat: Degrees
    ) -> Indices | None:
        """An order in which a key's pings of one time go by lon, lat and then the other columns."""
        tied = np.zeros(batch.size, np.uint8)
        if not tracks.find_ties(slots, times, self._tracks.values, tied):
            return None
        rows = tied.nonzero()[0]
        keys = [pa.array(each[rows]) for each in (times, slots, lon, lat)]
        for column in batch.select(self._spec.carried).take(rows).columns():
            if pa.types.is_nested(column.type):
                column = RowCodec([column.type]).pack([column], len(column))
            keys.append(column)
        table = pa.table(keys, names=list(map(str, range(len(keys)))))
        by_all = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
        order = np.arange(batch.size)
        order[rows] = rows[by_all.to_numpy()]
        return order

    def _advance(
        self, batch: Batch, slots: Indices, times: Indices, lon: Degrees, lat: Degrees
    ) -> Output:
        """Take pings that are in order for each key."""
        spec = self._spec
        if len(self._recent) > self._most_pings:
            self._forget_pings()
        remembered, driven = batch.select(self._remembered), _NOT_MEASURED
        if spec.measured:
            driven = np.zeros(batch.size)  # Each piece is filled before its events are made.
            remembered = remembered.beside([arrays.column(e, FLOAT) for e in (lon, lat, driven)])
        first_ping = self._recent.add(remembered)
        index, state = self._borders.screen, (self._tracks.values, self._places.values)
        for start in range(0, batch.size, _PIECE):
            part = slice(start, start + _PIECE)
            pings = slots[part], times[part], lon[part], lat[part], first_ping + start
            given = *pings, self._watermark, *self._limits, *state
            count, refusals = tracks.link(
                index, *given, self._moves, self._ways, self._refused, driven[part]
            )
            if refusals:
                yield from self._failures(batch.slice(start, part.stop))
            if count:
                yield from self._events(self._moves[:count], self._ways)

    def _failures(self, batch: Batch) -> Iterator[Failure]:
        key = self._spec.pings.names[self._spec.key]
        reasons = {
            tracks.TOO_FAST: f"the ping is a jump: its {key} would have gone faster than max_speed "
            f"({self._spec.max_speed or 0:.4g} m/s). If that is real, raise max_speed.",
            tracks.OUT_OF_ORDER: f"the ping is older than the last of its {key}. "
            "If pings may come out of order, use lateness instead of in_order_per.",
        }
        for code, reason in reasons.items():
            if (rows := batch.filter(self._refused[: batch.size] == code)).size:
                yield Failure(rows, reason)

    def _end_tracks(self, slots: Indices) -> Iterator[Batch]:
        """Free keys that no ping can join any more. Only those silent for long are lost."""
        moves, ways = self._standing(slots, tracks.CUT if self._spec.measured else tracks.FINISH)
        gap = self._spec.max_gap or END // 2
        lost = moves[:, tracks.SINCE] + gap < self.clock
        moves[lost, tracks.KIND] = tracks.LOSE
        moves[lost, tracks.UNTIL] += gap
        yield from self._events(moves, ways)
        self._keys.free(slots)
        if not len(self._keys):
            self._forget_pings()

    def _forget_pings(self, since: int = 0) -> None:
        """Those from this number on that no track and no pending crossing needs."""
        own, stays = self._tracks.values, self._stays.table
        last, crossing = own[:, tracks.LAST_PING], stays[:, tracks.CROSSING_PING]
        slots = ((own[:, tracks.IS_OPEN] != 0) & (last >= since)).nonzero()[0]
        pending = ((stays[:, tracks.IS_PENDING] != 0) & (crossing >= since)).nonzero()[0]
        self._recent.keep(np.concatenate([last[slots], crossing[pending]]), since)
        last[slots] = since + np.arange(len(slots))
        crossing[pending] = since + len(slots) + np.arange(len(pending))
        if not since:
            self._most_pings = 2 * len(self._recent) + _SPARE_PINGS

    def _events(self, moves: IntGrid, ways: FloatGrid) -> Iterator[Batch]:
        while len(moves):
            done, hits = self._borders.find_hits(moves, ways)
            yield from self._follow(moves[:done], ways, *trace(moves, ways, hits))
            moves, ways = moves[done:], ways[done:]

    def _follow(
        self, moves: IntGrid, ways: FloatGrid, marks: IntGrid, at: FloatGrid
    ) -> Iterator[Batch]:
        stays = self._stays
        room = 2 * len(marks) + stays.reserve(len(marks))
        events, spots = np.empty((tracks.EVENT_WIDTH, room), np.int64), np.empty((2, room))
        state = self._spec.dwell, self._tracks.values, stays.table, stays.places
        size = tracks.follow(moves, ways, marks, at, *state, events, spots)
        for start in range(0, size, BATCH_ROWS):
            part = slice(start, min(start + BATCH_ROWS, size))
            yield self._assemble(events[:, part].copy(), spots[:, part].copy())

    def _assemble(self, events: Indices, spots: Degrees) -> Batch:
        times, kinds, members, numbers = events
        pings = self._recent.take(numbers)
        made = [arrays.column(times, TIMESTAMP), pings.column(0)]
        made += _EVENT_NAMES.take(kinds).columns()
        made += [arrays.column(spots[0], FLOAT), arrays.column(spots[1], FLOAT)]
        rows = Batch(made, len(times)).beside(self._regions.take(members))
        return rows.beside(pings.select(range(1, pings.width))) if pings.width > 1 else rows
