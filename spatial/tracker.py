"""The operator behind `crossings`."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import FloatGrid, IntGrid
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.state.encoding import RowCodec
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import BEGINNING, END, shift
from flowgraph.core.types import FLOAT, TEXT, TIMESTAMP
from flowgraph.spatial import tracks
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.crossings import CrossingsSpec
from flowgraph.spatial.recent import RecentPings
from flowgraph.spatial.silence import Silence
from flowgraph.spatial.trace import Marks, trace

_PIECE = 16_384
_SLOW_ROWS = 16_384
_LOOSE_BATCHES = 32
_SPARE_PINGS = 2**15
_EVENT_NAMES = Batch.of([pa.array(tracks.EVENTS, TEXT)])


class Crossings(Operator):
    """Join each key's pings by straight segments, and emit where they pass regions' borders.

    Invariant: for a key and a region, start or enter alternates with exit or lost.
    State: each key's last ping and the regions it is in, until `max_gap` frees it; and, unless the
    pings come in order, those that the watermark has not passed.
    """

    def __init__(self, spec: CrossingsSpec) -> None:
        self._spec, self._index = spec, spec.regions.index
        self._regions = Batch.of([spec.regions.ids, *spec.regions.attributes.values()])
        self._remembered = [spec.key, *spec.carried]
        self._keys = KeyTable([spec.pings.field(spec.key).type])
        self._tracks = self._keys.column(np.int64, width=tracks.TRACK_WIDTH)
        self._places = self._keys.column(np.float64, width=4)
        self._stays, self._held, self._recent = tracks.Stays(), Pile(), RecentPings()
        self.state = (self._keys, self._stays, self._held, self._recent)
        self._arrived: list[Batch] = []
        self._marks = Marks(self._index.depth)
        self._moves = np.empty((2 * _PIECE, tracks.MOVE_WIDTH), np.int64)
        self._ways = np.empty((2 * _PIECE, 4))
        self._refused = np.empty(_PIECE, np.uint8)
        self._limits = spec.max_gap or END, spec.max_speed or 0.0, spec.dwell
        self._silence = Silence(self._keys, spec.max_gap) if spec.max_gap else None
        self._watermark = self._clock = BEGINNING
        self._most_pings = _SPARE_PINGS

    def is_slow(self, rows: int) -> bool:
        return rows > _SLOW_ROWS

    def watermark(self, watermarks: Sequence[int]) -> int:
        if self._spec.max_gap is None:
            return END if watermarks[0] == END else BEGINNING
        return max(shift(watermarks[0], -self._spec.max_gap - self._spec.dwell), BEGINNING)

    def on_batch(self, port: int, batch: Batch) -> Output:
        lon, lat = self._spec.positions(batch)
        if batch.column(self._spec.key).null_count or not tracks.are_on_earth(lon, lat):
            bad = self._spec.bad_pings(batch)
            for row, reason in bad:
                yield Failure(batch.take(np.array([row])), reason)
            good = np.delete(np.arange(batch.size), [row for row, _ in bad])
            if not len(good):
                return
            batch, lon, lat = batch.take(good), lon[good], lat[good]
        if self._spec.in_order:
            yield from self._advance(batch, self._slots(batch), self._times(batch), lon, lat)
            return
        if self._spec.crs:
            batch = batch.beside([arrays.column(lon, FLOAT), arrays.column(lat, FLOAT)])
        self._arrived.append(batch)
        if batch.size * len(self._arrived) >= 2 * _PIECE or len(self._arrived) == _LOOSE_BATCHES:
            self._hold()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        [watermark] = watermarks
        if watermark == BEGINNING:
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
            self._watermark, self._clock = watermark, max(self._clock, watermark)
            if len(silent := self._silence.due(self._tracks.values[:, tracks.HEARD], watermark)):
                yield from self._end_tracks(silent)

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
        if spec.max_gap:
            self._clock = max(self._clock, int(times.max()))
        first_ping = self._recent.add(batch.select(self._remembered))
        index, state = self._index.layout, (self._tracks.values, self._places.values)
        for start in range(0, batch.size, _PIECE):
            part = slice(start, start + _PIECE)
            pings = (
                slots[part],
                times[part],
                lon[part],
                lat[part],
                first_ping + start,
                self._watermark,
            )
            count, refusals = tracks.link(
                index, *pings, *self._limits, *state, self._moves, self._ways, self._refused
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
        last, gap = self._tracks.values[slots, tracks.LAST_TIME], self._spec.max_gap or END // 2
        moves = np.empty((len(slots), tracks.MOVE_WIDTH), np.int64)
        moves[:, tracks.KIND] = np.where(last + gap < self._clock, tracks.LOSE, tracks.FINISH)
        moves[:, tracks.SLOT], moves[:, tracks.SINCE], moves[:, tracks.UNTIL] = slots, last, last
        moves[:, tracks.UNTIL] += gap
        moves[:, tracks.PING] = self._tracks.values[slots, tracks.LAST_PING]
        yield from self._events(moves, np.tile(self._places.values[slots, :2], 2))
        self._keys.free(slots)
        if not len(self._keys):
            self._forget_pings()

    def _forget_pings(self) -> None:
        slots, stays = self._keys.slots(), self._stays.table
        slots = slots[self._tracks.values[slots, tracks.IS_OPEN] != 0]
        pending = stays[:, tracks.IS_PENDING].nonzero()[0]
        last = self._tracks.values[slots, tracks.LAST_PING]
        self._recent.keep(np.concatenate([last, stays[pending, tracks.CROSSING_PING]]))
        self._tracks.values[slots, tracks.LAST_PING] = np.arange(len(slots))
        stays[pending, tracks.CROSSING_PING] = len(slots) + np.arange(len(pending))
        self._most_pings = 2 * len(self._recent) + _SPARE_PINGS

    def _events(self, moves: IntGrid, ways: FloatGrid) -> Iterator[Batch]:
        first = 0
        while first < len(moves):
            marks, stays = self._marks, self._stays
            scratch = marks.stack, marks.hits, marks.fractions, marks.ints, marks.floats
            stop, count = trace(self._index.layout, moves, ways, first, *scratch)
            if stop == first:
                self._marks = Marks(self._index.depth, 2 * len(marks.ints))
                continue
            room = 2 * count + stays.reserve(count)
            events, spots = np.empty((tracks.EVENT_WIDTH, room), np.int64), np.empty((2, room))
            marked = moves, ways, first, stop, marks.ints[:count], marks.floats
            state = self._tracks.values, stays.table, stays.places
            size = tracks.follow(*marked, self._spec.dwell, *state, events, spots)
            for start in range(0, size, BATCH_ROWS):
                part = slice(start, min(start + BATCH_ROWS, size))
                yield self._assemble(events[:, part].copy(), spots[:, part].copy())
            first = stop

    def _assemble(self, events: Indices, spots: Degrees) -> Batch:
        times, kinds, members, numbers = events
        pings = self._recent.take(numbers)
        return (
            Batch([arrays.column(times, TIMESTAMP)], len(times))
            .beside(pings.select([0]))
            .beside(_EVENT_NAMES.take(kinds))
            .beside([arrays.column(spots[0], FLOAT), arrays.column(spots[1], FLOAT)])
            .beside(self._regions.take(members))
            .beside(pings.select(range(1, pings.width)))
        )
