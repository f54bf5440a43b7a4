"""Which rows a source or an input accepts, and how far its time has come."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.errors import LateRowError, SchemaError
from flowgraph.core.saved import Saved
from flowgraph.core.time import BEGINNING, DAY, END
from flowgraph.core.types import is_number
from flowgraph.plan.node import listed
from flowgraph.plan.origin import Origin
from flowgraph.runtime.clock import SourceClock, Wall, show
from flowgraph.runtime.event_time import EventTime
from flowgraph.spatial.crossings import CrossingsSpec

if TYPE_CHECKING:
    from flowgraph.runtime.key_clocks import KeyClocks

Refusal = SchemaError | LateRowError
Check = Callable[[Batch], list[tuple[int, str]]]
"""Gives the rows to refuse, with the reasons."""
_WILD_YEARS = 10


@dataclass(frozen=True)
class _Refused:
    rows: Indices
    error: type[Refusal]
    why: Callable[[int], str]
    """Takes a place in `rows`."""


class Sieve:
    """A batch from which rows are taken out, for reasons that are spelled out only on demand."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.refused = batch, 0
        self._groups: list[_Refused] = []
        self._rows: Indices | None = None

    @property
    def rows(self) -> Indices:
        """The place in the first batch of each row that is left."""
        return np.arange(self.batch.size) if self._rows is None else self._rows

    def keep(self, good: Mask | None, error: type[Refusal], why: Callable[[int], str]) -> None:
        """`why` takes a row's place in the batch as it is now."""
        if good is None or np.count_nonzero(good) == len(good):  # Quicker than `all`.
            return
        rows, bad = self.rows, (~good).nonzero()[0]
        self._groups.append(_Refused(rows[bad], error, lambda place: why(int(bad[place]))))
        self.batch, self._rows = self.batch.filter(good), rows[good]
        self.refused += len(bad)

    def refusals(self) -> list[tuple[int, Refusal]]:
        """Each row that was taken out, by its place in the first batch."""
        return sorted(self._spelled_out(), key=lambda each: each[0])

    def _spelled_out(self) -> Iterator[tuple[int, Refusal]]:
        for group in self._groups:
            for place, row in enumerate(group.rows.tolist()):
                yield row, group.error(group.why(place))


class Intake:
    """Slow to make: it may load kernels."""

    def __init__(self, origin: Origin, wall: Wall) -> None:
        self.origin, self._wall = origin, wall
        self.event_time = None if origin.time is None else EventTime(origin, origin.time)
        self.clock: SourceClock | None = None
        self._by_hand = True
        self._keys: KeyClocks | None = None
        if origin.in_order_per:
            from flowgraph.runtime import key_clocks

            self._keys = key_clocks.KeyClocks([origin.schema.types[i] for i in origin.in_order_per])
        self.floor, self._far_off = BEGINNING, 0
        self.serve(False, [], [])

    def serve(
        self, ordered: bool, tracked: Sequence[CrossingsSpec], checks: Sequence[Check]
    ) -> None:
        """`ordered` says that a query needs time order, and `tracked` which read it as pings."""
        origin, lateness = self.origin, self.origin.lateness
        self._ordered, self.tracked, self._other_checks = ordered, tracked, checks
        self.checks = [*(spec.bad_pings for spec in tracked), *checks]
        if lateness is None and not origin.finite and (ordered or origin.idle is not None):
            lateness = 0
        if self._by_hand and lateness is not None and origin.time is not None:
            reached, self._by_hand = self.watermark, False
            live_wall = None if origin.finite else self._wall
            self.clock = SourceClock(lateness, origin.max_jump, origin.idle, live_wall)
            self.clock.close_before(reached)
        self._needs_time = not origin.primary_key and bool(
            origin.time_is_named or ordered or not self._by_hand or origin.in_order_per
        )

    def afresh(self) -> "Intake":
        """One that takes the same rows, were they to come again."""
        twin = Intake(self.origin, self._wall)
        twin.serve(self._ordered, self.tracked, self._other_checks)
        return twin

    @property
    def remembers(self) -> bool:
        """Whether what it makes of a row can depend on the rows before."""
        time = self.event_time
        seeks_unit = time and not time.nanos and is_number(self.origin.columns.types[time.column])
        return bool(self.clock or self._keys is not None or seeks_unit)

    def save(self) -> Saved:
        return {
            "clock": self.clock and self.clock.save(),
            "keys": self._keys and self._keys.save(),
            "keyed_by": self._key_names,
            "floor": int(self.floor),
            "unit": self.event_time and self.event_time.nanos,
        }

    def restore(self, saved: Saved) -> None:
        self.floor = saved["floor"]
        if saved["clock"]:
            self._own_clock().restore(saved["clock"])
        if self._keys and saved["keyed_by"] == self._key_names:
            self._keys.restore(saved["keys"])
        if self.event_time:
            self.event_time.nanos = self.event_time.nanos or saved["unit"] or 0

    @property
    def _key_names(self) -> list[str]:
        keys = map(self.origin.schema.field, self.origin.in_order_per)
        return [f"{each.name.casefold()} {each.type}" for each in keys]

    def _own_clock(self) -> SourceClock:
        """If it has none, one that only a hand moves."""
        self.clock = self.clock or SourceClock(END // 2, END // 2, None, None)
        return self.clock

    @property
    def watermark(self) -> int:
        watermark = max(self.floor, self.clock.watermark) if self.clock else self.floor
        if self._keys is not None:
            self._keys.forget_before(watermark)
        return watermark

    def admit(self, batch: Batch, partition: str = "", backlog: bool = False) -> Sieve:
        sieve, origin = Sieve(batch), self.origin
        clock = self.clock and self.clock.of(partition, batch.size > 0, backlog)
        for column in origin.primary_key:
            reason = f"{origin.columns.names[column]} is NULL, but it is in the primary key."
            valid = arrays.validity(sieve.batch.column(column))
            sieve.keep(valid, SchemaError, lambda _, reason=reason: reason)  # type: ignore[misc]
        for check in self.checks:
            if sieve.batch.size and (bad := dict(check(sieve.batch))):
                good = np.ones(sieve.batch.size, np.bool_)
                good[list(bad)] = False
                sieve.keep(good, SchemaError, bad.__getitem__)
        if origin.time is None or not sieve.batch.size:
            return sieve
        self._stamp(sieve, origin.time)
        if self._keys is not None and sieve.batch.size:
            stamps = arrays.values(sieve.batch.column(origin.time))
            plausible = stamps <= self._horizon(int(stamps[0]))
            sieve.keep(plausible, SchemaError, lambda row: self._too_far(int(stamps[row])))
        if clock and sieve.batch.size:
            times = arrays.values(sieve.batch.column(origin.time))
            on_time, met = clock.admit_all(times)
            sieve.keep(on_time, LateRowError, lambda i: clock.why_late(int(times[i]), int(met[i])))
        if self._keys is not None and sieve.batch.size:
            self._order_keys(sieve, self._keys, arrays.values(sieve.batch.column(origin.time)))
        return sieve

    def admit_one(self, time: int, key: Hashable) -> None:
        """What `admit` does with a row that is known to have a time and, if tracked, a place."""
        if self._keys is not None and time > (self._far_off or self._horizon(time)):
            raise SchemaError(self._too_far(time))
        if self.clock and not (clock := self.clock.sole or self.clock.of("")).admit(time):
            raise LateRowError(clock.why_late(time, clock.time))
        if self._keys is not None and (newest := self._keys.move(key, time)) > time:
            raise LateRowError(self._out_of_order([key], time, newest))

    def advance(self, to: int) -> None:
        """With no lateness, only rows that come after this call and lie before `to` are late."""
        if self._by_hand:
            self._own_clock().close_before(to)
        else:
            self._own_clock().advance(to)

    def stamped(self, batch: Batch) -> Batch:
        """The batch with its event time as a timestamp."""
        if self.origin.time is None or self.event_time is None:
            return batch
        picks = list(range(batch.width))
        picks[self.origin.time] = batch.width
        times = self.event_time.of_column(batch.column(self.origin.time))
        return batch.beside([times]).select(picks)

    def _stamp(self, sieve: Sieve, time: int) -> None:
        given, name = sieve.batch.column(time), self.origin.columns.names[time]
        sieve.batch = self.stamped(sieve.batch)
        valid = arrays.validity(sieve.batch.column(time))
        if valid is not None and not self._needs_time:
            valid |= arrays.truth(given.is_null())

        def why(row: int) -> str:
            if not given[row].is_valid:
                return f"the event time {name} is missing. Give it a value, or say time=none."
            shown = given[row : row + 1].cast("string")[0]
            return f"the event time {name} is {shown!s:.80}, which is no date. Correct it."

        sieve.keep(valid, SchemaError, why)

    def _order_keys(self, sieve: Sieve, clocks: "KeyClocks", times: Indices) -> None:
        keys = sieve.batch.select(self.origin.in_order_per)
        met = clocks.move_all(keys, times)
        sieve.keep(
            times == met,
            LateRowError,
            lambda row: self._out_of_order(keys.row(row), int(times[row]), int(met[row])),
        )

    def _horizon(self, first: int) -> int:
        """A key's rows must come in order, so accepting a wild one would lose all the rest."""
        self._far_off = self._far_off or max(first, self._wall.now()) + _WILD_YEARS * 365 * DAY
        return self._far_off

    def _too_far(self, at: int) -> str:
        return (
            f"its time {show(at)} is over {_WILD_YEARS} years ahead, and with in_order_per "
            "it would make all further rows of its key late. Correct the clock that stamped it."
        )

    def _out_of_order(self, key: Sequence[object], at: int, newest: int) -> str:
        name = listed(self.origin.columns.names[each] for each in self.origin.in_order_per)
        return (
            f"late: its time {show(at)} is before {show(newest)}, which {name} "
            f"{listed(map(repr, key))} has already sent. in_order_per={name} needs each one's rows "
            "in order; without it, lateness lets them be sorted."
        )
