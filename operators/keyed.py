"""A user's object for each key, with timers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from sortedcontainers import SortedList

from flowgraph.core import arrays
from flowgraph.core.attributes import Attributes
from flowgraph.core.batch import Batch
from flowgraph.core.calling import Results, UserCode, row_maker
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import SortKey, comparable, sort, total_order
from flowgraph.core.pyvalues import python_values
from flowgraph.core.rows import RowWriter
from flowgraph.core.saved import Saved
from flowgraph.core.state.journal import Journal
from flowgraph.core.state.pile import Pile
from flowgraph.core.threads import until_stopped
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import FLOAT

_ROWS_AT_ONCE = 1024
_BYTES_A_KEY = 800


class _Seat:
    __slots__ = ("agenda", "firing", "forgotten", "id", "key", "now", "number", "process", "timers")

    def __init__(self, id: Any, key: Any, number: int, process: Any, agenda: "_Agenda") -> None:
        self.id, self.key, self.number, self.process, self.agenda = id, key, number, process, agenda
        self.now, self.firing, self.forgotten = BEGINNING, False, False
        self.timers: dict[str, int] = {}
        process._seat = self

    def set_timer(self, name: str, time: int | None) -> None:
        if time is not None and time <= self.now and self.firing:
            raise ValueError("on_timer must set a timer later than now, or time would stand still.")
        if (old := self.timers.pop(name, None)) is not None:
            self.agenda.remove((old, self.number, name, self))
        if time is not None:
            self.timers[name] = max(time, self.now)
            self.agenda.add((self.timers[name], self.number, name, self))


_Agenda: TypeAlias = "SortedList[tuple[int, int, str, _Seat]]"


class _Seats(dict[Any, _Seat]):
    @property
    def nbytes(self) -> int:
        """A guess, since the objects are the user's."""
        return _BYTES_A_KEY * len(self)


class Keyed(Operator):
    """Each key meets its rows and timers in the same order, however the rows are batched.

    Rows wait for the watermark, unless they come `at_once`, in order for each key. A timer fires
    when the watermark or a row of its key passes it.
    State: the rows that wait, and an object for each key until it asks to be forgotten.
    A checkpoint has each object as bytes, made again only if it has been called since the last.
    """

    kept = ("_pile", "_count", "_newest", "_attributes", "_journal")

    def __init__(
        self,
        code: UserCode,
        columns: pa.Schema,
        time: int,
        key: Sequence[int],
        at_once: bool,
        time_out: int | None,
    ) -> None:
        self._make, self._time, self._key, self._at_once = code.function, time, key, at_once
        self._rows, self._results = row_maker(code, columns), Results(code, time_out)
        self._order = total_order([SortKey(time)], len(columns))
        types = [columns.types[each] for each in key]
        self._plain_key = not any(each == FLOAT or pa.types.is_nested(each) for each in types)
        self._pile, self._seats, self._count = Pile(), _Seats(), 0
        self._agenda: _Agenda = SortedList()
        self._newest = BEGINNING
        self._made: list[Any] = []
        self._made_at: list[int] = []
        self._attributes = Attributes(self._make, (code.takes, RowWriter(columns).type))
        self._journal = Journal()
        self._called: dict[int, _Seat] | None = None  # Nothing is noted until the first checkpoint.
        self._saved_count = 0
        self.state = (self._pile, self._seats, self._journal)

    def save(self) -> Saved:
        seats = list((self._seats if self._called is None else self._called).values())
        packed = pa.array([self._pack(seat) for seat in seats], pa.large_binary())
        rows = Batch([packed], len(seats), np.array([not s.forgotten for s in seats], np.int64))
        self._journal.put(np.array([seat.number for seat in seats], np.int64), rows)
        self._called, self._saved_count = {}, self._count
        return super().save()

    def _pack(self, seat: _Seat) -> bytes:
        if seat.forgotten:
            return b""
        return self._attributes.pack(seat.process, (seat.key, seat.now, *seat.timers.items()))

    def rebuild(self) -> None:
        self._called, self._saved_count = {}, self._count
        if not (found := self._journal.read()):
            return
        for number, content in zip(found[0].tolist(), found[1].column(0).to_pylist(), strict=True):
            seat = _Seat(None, None, number, self._make(), self._agenda)
            self._attributes.unpack(content, seat.process, partial(self._reseat, seat))

    def _reseat(self, seat: _Seat, place: tuple[Any, ...]) -> None:
        seat.key, seat.now, *timers = place
        seat.id = self._id_of((seat.key,) if len(self._key) == 1 else seat.key)
        self._seats[seat.id] = seat
        for name, time in timers:
            seat.set_timer(name, time)

    def on_batch(self, port: int, batch: Batch) -> Output:
        if self._at_once:
            return self._take(batch.expanded())
        self._pile.add(batch, arrays.values(batch.column(self._time)))
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        [watermark] = watermarks
        for rows, _ in self._pile.release(watermark):
            yield from self._take(sort(rows, self._order).expanded())
        yield from self._fire_before(self._newest + 1 if watermark == END else watermark)
        if watermark == END:
            for seat in until_stopped(list(self._seats.values())):
                seat.now = self._newest
                self._call(seat, seat.process.on_end)
            self._seats.clear()
            self._journal.restore([])
            self._called = None
            self._agenda.clear()
        else:
            self._newest = max(self._newest, watermark)
        yield from self._flush()

    def _take(self, batch: Batch) -> Iterator[Batch]:
        for piece in batch.compact().pieces(_ROWS_AT_ONCE):
            times = arrays.values(piece.column(self._time)).tolist()
            self._newest = max(self._newest, *times)
            rows = zip(self._rows(piece), times, self._keys(piece), strict=True)
            for row, time, key in until_stopped(rows):
                id = self._id_of(key)
                if not self._at_once:
                    yield from self._fire_before(time)
                while (seat := self._seats.get(id)) and seat.timers:
                    due, name = min((due, name) for name, due in seat.timers.items())
                    if due >= time:
                        break
                    yield from self._fire(seat, name)
                if seat is None:
                    shown = key[0] if len(key) == 1 else key
                    seat = _Seat(id, shown, self._count, self._make(), self._agenda)
                    self._seats[id], self._count = seat, self._count + 1
                seat.now = time
                self._call(seat, seat.process.on_row, row)
            yield from self._flush()

    def _id_of(self, key: tuple[Any, ...]) -> Any:
        return key if self._plain_key else comparable(list(key))

    def _keys(self, batch: Batch) -> list[tuple[Any, ...]]:
        columns = [python_values(each.type)(each) for each in batch.select(self._key).columns()]
        return list(zip(*columns, strict=True)) if columns else [()] * batch.size

    def _fire_before(self, time: int) -> Iterator[Batch]:
        while self._agenda and (first := self._agenda[0])[0] < time:
            yield from self._fire(first[3], first[2])

    def _fire(self, seat: _Seat, name: str) -> Iterator[Batch]:
        for method in until_stopped([seat.process.on_timer]):
            seat.now = seat.timers[name]
            seat.set_timer(name, None)
            seat.firing = True
            self._call(seat, method, name)
            seat.firing = False
        if len(self._made) > _ROWS_AT_ONCE:
            yield from self._flush()

    def _call(self, seat: _Seat, method: Any, *arguments: Any) -> None:
        if rows := self._results.check(method(*arguments)):
            self._made += rows
            self._made_at += [seat.now] * len(rows)
        if self._called is not None:
            self._called[seat.number] = seat
            if seat.forgotten and seat.number >= self._saved_count:
                del self._called[seat.number]  # No checkpoint has it.
        if seat.forgotten:
            for name in list(seat.timers):
                seat.set_timer(name, None)
            del self._seats[seat.id]
            seat.process = None

    def _flush(self) -> Iterator[Batch]:
        if self._made:
            made, times, self._made, self._made_at = self._made, self._made_at, [], []
            yield from self._results.batch(made, np.array(times)).pieces()
