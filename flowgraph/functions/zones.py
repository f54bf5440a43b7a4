"""Between an instant and what the clocks of a time zone then show."""

from functools import cache, partial
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.errors import suggest
from flowgraph.core.expr import Expr, RowError
from flowgraph.core.time import DAY
from flowgraph.core.types import TEXT, TIMESTAMP
from flowgraph.functions import civil
from flowgraph.functions.kernels import Kernel, Numbers, vectorised
from flowgraph.functions.registry import builder, define_configured, resolve

_TABLES_END = 24_837 * DAY  # 1 January 2038.


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in sorted(available_timezones() - {"localtime"})}


def _like_year(us: Numbers) -> Numbers:
    """Arrow's tables end with 2037, so a later time is moved to a year with the same calendar."""
    if us.max(initial=0) < _TABLES_END:
        return us
    known = civil.month_start(np.arange(2030, 2038) * 12 + 2)
    by_weekday = np.zeros(7, np.int64)
    by_weekday[civil.weekday(known)] = known
    march = civil.month_start(civil.year(us) * 12 + 2)
    moved = us - march + by_weekday[civil.weekday(march)]
    return np.where(us < _TABLES_END, us, moved)


def _offset(zone: str, us: Numbers) -> Numbers:
    us = _like_year(us)
    clock = pc.local_timestamp(arrays.column(us, pa.timestamp("us", zone)))
    return np.asarray(arrays.values(clock) - us)


def _to_clock(zone: str, us: Numbers) -> Numbers:
    return civil.in_range(us + _offset(zone, us))


def _to_instant(zone: str, clock: Numbers) -> Numbers:
    """A repeated hour is the second one, and a skipped hour keeps the earlier offset."""
    before, after = _offset(zone, clock - DAY), _offset(zone, clock + DAY)
    return civil.in_range(clock - np.where(_offset(zone, clock - after) == after, after, before))


def _converter(convert: Kernel, name: str) -> Kernel:
    if name.casefold() not in _zones():
        hint = suggest(name, _zones().values())
        hint = hint if hint.endswith("?") else "Write a name such as Europe/Rome or UTC"
        raise RowError(f"there is no time zone {name}. {hint}")
    return vectorised(partial(convert, _zones()[name.casefold()]), TIMESTAMP)


def _zone_first(name: str, zone: Expr, time: Expr) -> Expr:
    return resolve(name, time, zone)


for _name, _convert in (("timezone", _to_clock), ("from_timezone", _to_instant)):
    define_configured(_name, [TIMESTAMP, TEXT], TIMESTAMP, partial(_converter, _convert), True)
    builder(_name)(partial(_zone_first, _name))
