"""Between an instant and what the clocks of a time zone then show, both in microseconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.time import DAY

_TABLES_END = 24_837 * DAY  # 1 January 2038.


def to_clock(zone: str, instants: Indices) -> Indices:
    return instants + _offset(zone, instants)


def to_instant(zone: str, clock: Indices, second: bool = False) -> Indices:
    """A repeated hour is the first or the `second`, and a skipped one keeps the earlier offset."""
    before, after = _offset(zone, clock - DAY), _offset(zone, clock + DAY)
    later = _offset(zone, clock - after) == after
    if not second:
        later &= _offset(zone, clock - before) != before
    return clock - np.where(later, after, before)


def _offset(zone: str, instants: Indices) -> Indices:
    instants = _like_year(instants)
    clock = pc.local_timestamp(arrays.column(instants, pa.timestamp("us", zone)))
    return np.asarray(arrays.values(clock) - instants)


def _like_year(instants: Indices) -> Indices:
    """Arrow's tables end with 2037, so a later time is moved to a year with the same calendar."""
    if instants.max(initial=0) < _TABLES_END:
        return instants
    known, by_weekday = (
        _first_of_march(np.arange("2030", "2038", dtype="M8[Y]")),
        np.zeros(7, np.int64),
    )
    by_weekday[known % 7] = known
    march = _first_of_march(instants.astype("M8[us]").astype("M8[Y]"))
    return np.where(
        instants < _TABLES_END, instants, instants + (by_weekday[march % 7] - march) * DAY
    )


def _first_of_march(years: np.ndarray) -> Indices:
    """In days since the epoch."""
    days: Indices = (years + np.timedelta64(2, "M")).astype("M8[D]").astype(np.int64)
    return days
