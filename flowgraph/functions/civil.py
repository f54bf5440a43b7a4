"""The calendar, on NumPy arrays of microseconds since the epoch."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.time import DAY, HOUR, MILLISECOND, MINUTE, SECOND
from flowgraph.functions.kernels import Numbers, require

NAIVE = pa.timestamp("us")
WEEK = 7 * DAY
MONDAY = 4 * DAY
FIRST, END = -719_162 * DAY, 2_932_897 * DAY
"""The years 1 to 9999, which are all that Python's datetime and ISO 8601 can hold."""
OUT_OF_RANGE = "the result is outside the years 1 to 9999"

Part = Callable[[Numbers], Numbers]


def in_range(values: Numbers, unit: int = 1, hint: str = "") -> Numbers:
    require((values >= FIRST // unit) & (values < END // unit), OUT_OF_RANGE + hint)
    return values


def _arrow(name: str) -> Part:
    run = pc.get_function(name).call
    return lambda us: arrays.values(run([arrays.column(us, NAIVE)]))


year, month, day = _arrow("year"), _arrow("month"), _arrow("day")
iso_year, iso_week, day_of_year = _arrow("iso_year"), _arrow("iso_week"), _arrow("day_of_year")


def months(us: Numbers) -> Numbers:
    """Whole months since the start of year 0."""
    return np.asarray(year(us) * 12 + month(us) - 1)


def month_start(count: Numbers) -> Numbers:
    """The inverse of `months`."""
    return (count - 1970 * 12).astype("M8[M]").astype("M8[D]").view(np.int64) * DAY


def month_length(count: Numbers) -> Numbers:
    return np.asarray((month_start(count + 1) - month_start(count)) // DAY)


def add_months(us: Numbers, count: Numbers) -> Numbers:
    """A day that the new month lacks becomes its last."""
    target = months(us) + count
    require((target >= 12) & (target < 120_000), OUT_OF_RANGE)
    days = np.minimum(day(us), month_length(target)) - 1
    result: Numbers = month_start(target) + days * DAY + us % DAY
    return result


def from_date(years: Numbers, month: Numbers, day: Numbers) -> tuple[Numbers, Numbers]:
    """The start of each day, and whether there is such a day."""
    exists = (years >= 1) & (years <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    count = (years * 12 + month - 1) * exists
    return month_start(count) + (day - 1) * DAY, exists & (day <= month_length(count))


def weekday(us: Numbers) -> Numbers:
    """From 0 on Sunday."""
    return np.asarray((us // DAY + 4) % 7)


PARTS: dict[str, Part] = {
    "year": year,
    "quarter": lambda us: (month(us) + 2) // 3,
    "month": month,
    "week": iso_week,
    "day": day,
    "hour": lambda us: us // HOUR % 24,
    "minute": lambda us: us // MINUTE % 60,
    "second": lambda us: us // SECOND % 60,
    "millisecond": lambda us: us % MINUTE // MILLISECOND,
    "microsecond": lambda us: us % MINUTE,
    "dayofweek": weekday,
    "isodow": lambda us: (us // DAY + 3) % 7 + 1,
    "dayofyear": day_of_year,
    "isoyear": iso_year,
    "yearweek": lambda us: iso_year(us) * 100 + iso_week(us),
    "decade": lambda us: year(us) // 10,
    "century": lambda us: (year(us) + 99) // 100,
    "millennium": lambda us: (year(us) + 999) // 1000,
}
