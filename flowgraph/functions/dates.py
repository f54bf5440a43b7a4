"""The parts of dates and times, their truncation and differences, and ways to make them."""

from functools import partial

import numpy as np

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Expr
from flowgraph.core.time import DAY, HOUR, MILLISECOND, MINUTE, SECOND, UNITS
from flowgraph.core.types import DATE, FLOAT, INTEGER, INTERVAL, TEXT, TIME, TIMESTAMP
from flowgraph.functions import civil
from flowgraph.functions.casts import cast
from flowgraph.functions.civil import MONDAY, PARTS, WEEK, in_range, month_start, months
from flowgraph.functions.coercion import MONTHS, literal
from flowgraph.functions.intervals import month_parts
from flowgraph.functions.kernels import Numbers, require, vectorised
from flowgraph.functions.maths import half_away
from flowgraph.functions.parsing import MONTHS_IN
from flowgraph.functions.registry import applied, builder, call, constant_of, define

_LENGTHS = {
    "week": WEEK,
    "day": DAY,
    "hour": HOUR,
    "minute": MINUTE,
    "second": SECOND,
    "millisecond": MILLISECOND,
    "microsecond": 1,
}
_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200}
_FUNCTION_ALIASES = {"dayofmonth": "day", "weekday": "dayofweek", "weekofyear": "week"}
_SPELLINGS = {
    **{name: name for name in (*PARTS, "epoch")},
    **{word: name for name, size in _LENGTHS.items() for word in UNITS if UNITS[word] == size},
    **{word: name for name, n in _MONTHS.items() for word in MONTHS_IN if MONTHS_IN[word] == n},
    **_FUNCTION_ALIASES,
    "dow": "dayofweek",
    "doy": "dayofyear",
}
_BUCKET_ORIGIN = 10_959 * DAY  # Monday 3 January 2000.
_timestamp = partial(cast, type_=TIMESTAMP)


def _unit(unit_name: Expr, function: str, *known: str) -> str:
    word = constant_of(unit_name, TEXT, f"The unit of {function}")
    if (unit := _SPELLINGS.get(word.lower())) not in known:
        raise PlanError(f"{function} has no unit {word}. {suggest(word, known)}")
    return str(unit)


def _of_span(part: civil.Part, us: Numbers) -> Numbers:
    result: Numbers = np.sign(us) * part(np.abs(us))
    return result


for _name, _part in PARTS.items():
    _names = " ".join([_name, *(a for a, name in _FUNCTION_ALIASES.items() if name == _name)])
    define(_names, [TIMESTAMP], INTEGER, vectorised(_part, INTEGER))
    if _LENGTHS.get(_name, DAY) < DAY:
        define(_name, [TIME], INTEGER, vectorised(_part, INTEGER))
        define(_name, [INTERVAL], INTEGER, vectorised(partial(_of_span, _part), INTEGER))
define("day", [INTERVAL], INTEGER, vectorised(partial(_of_span, lambda us: us // DAY), INTEGER))
_nearest_ms = partial(_of_span, lambda us: (us + 500) // MILLISECOND)
for _type in (TIMESTAMP, INTERVAL, TIME):
    _ms = _nearest_ms if _type == TIMESTAMP else partial(_of_span, lambda us: us // MILLISECOND)
    define("epoch", [_type], FLOAT, vectorised(lambda us: us / SECOND, FLOAT))
    define("epoch_ms", [_type], INTEGER, vectorised(_ms, INTEGER))
    define("epoch_us", [_type], INTEGER, vectorised(lambda us: us, INTEGER))
builder("epoch_ns")(lambda time: call("*", call("epoch_us", time), literal(1000)))


@builder("date_part datepart")
def _date_part(unit: Expr, time: Expr) -> Expr:
    return call(_unit(unit, "date_part", *PARTS, "epoch"), time)


def _floor(us: Numbers, size: Numbers | int, origin: Numbers | int) -> Numbers:
    return np.asarray((us - origin) // size * size + origin)


def _truncated(unit: str, us: Numbers) -> Numbers:
    if unit in _MONTHS:
        return in_range(month_start(_floor(months(us), _MONTHS[unit], 0)))
    return _floor(us, _LENGTHS[unit], MONDAY)


@builder("date_trunc datetrunc")
def _date_trunc(unit_name: Expr, time: Expr) -> Expr | None:
    unit = _unit(unit_name, "date_trunc", *_MONTHS, *_LENGTHS)
    if time.type == INTERVAL and _LENGTHS.get(unit, WEEK) < WEEK:
        kernel = vectorised(lambda us: us - np.fmod(us, _LENGTHS[unit]), INTERVAL)
    else:
        time, kernel = _timestamp(time), vectorised(partial(_truncated, unit), TIMESTAMP)
    args, fallible = (literal(unit), time), unit in ("decade", "century")  # There is no year 0.
    return applied("date_trunc", args, time.type, lambda _, us: kernel(us), fallible)


def _borders(unit: str, start: Numbers, end: Numbers) -> Numbers:
    if unit in _MONTHS:
        return np.asarray(months(end) // _MONTHS[unit] - months(start) // _MONTHS[unit])
    if unit == "week":
        return _of_span(lambda days: days // 7, _borders("day", start, end))
    return np.asarray(end // _LENGTHS[unit] - start // _LENGTHS[unit])


def _whole_units(unit: str, start: Numbers, end: Numbers) -> Numbers:
    early, late = np.minimum(start, end), np.maximum(start, end)
    if unit in _MONTHS:
        count = months(late) - months(early)
        whole = (count - (civil.add_months(early, count) > late)) // _MONTHS[unit]
    else:
        whole = (late - early) // _LENGTHS[unit]
    return np.asarray(np.where(end < start, -whole, whole))


def _difference(name: str, unit_name: Expr, start: Expr, end: Expr) -> Expr:
    unit = _unit(unit_name, name, *_MONTHS, *_LENGTHS)
    clocks = start.type == end.type == TIME and _LENGTHS.get(unit, DAY) < DAY
    args = literal(unit), *((start, end) if clocks else map(_timestamp, (start, end)))
    kernel = vectorised(partial(_borders if name == "date_diff" else _whole_units, unit), INTEGER)
    return applied(name, args, INTEGER, lambda _, *times: kernel(*times))


builder("date_diff datediff")(partial(_difference, "date_diff"))
builder("date_sub datesub")(partial(_difference, "date_sub"))


@builder("time_bucket")
def _time_bucket(width: Expr, time: Expr, third: Expr | None = None) -> Expr:
    if third and third.type == INTERVAL:
        return call("+", _time_bucket(width, call("-", time, third)), third)
    if third and third.type == TEXT and constant_of(third, TEXT, "The zone")[:1].isalpha():
        return call("from_timezone", third, _time_bucket(width, call("timezone", third, time)))
    if width.type == TEXT:
        width = call("interval", width)
    constant_of(width, MONTHS if width.type == MONTHS else INTERVAL, "The width of time_bucket")
    count, size = (int(each[0]) for each in month_parts(width.evaluate(Batch([], 1))))
    if min(count, size) != 0 or not 0 < max(count * 31 * DAY, size) < civil.END:
        raise PlanError("The width of time_bucket must be positive, and in months or in days.")

    def bucket(us: Numbers, origin: Numbers | None = None) -> Numbers:
        if not count:
            return _floor(us, size, _BUCKET_ORIGIN if origin is None else origin)
        return month_start(_floor(months(us), count, 24_000 if origin is None else months(origin)))

    kernel = vectorised(lambda *times: in_range(bucket(*times)), TIMESTAMP)
    args = width, *map(_timestamp, filter(None, (time, third)))
    start = applied("time_bucket", args, TIMESTAMP, lambda _, *times: kernel(*times), True)
    return cast(start, DATE) if time.type == DATE else start


def _from_epoch(unit: int, count: Numbers) -> Numbers:
    in_range(count, unit, ". Check the epoch's unit: to_timestamp takes s, and epoch_ms takes ms")
    return np.rint(count * unit) if count.dtype.kind == "f" else count * unit


def _make_date(year: Numbers, month: Numbers, day: Numbers) -> Numbers:
    us, exists = civil.from_date(year, month, day)
    require(exists, "there is no such date")
    return us // DAY


def _make_time(hour: Numbers, minute: Numbers, second: Numbers) -> Numbers:
    fits = (hour >= 0) & (hour < 24) & (minute >= 0) & (minute < 60) & (second >= 0)
    us: Numbers = hour * HOUR + minute * MINUTE + half_away(second * SECOND).astype(np.int64)
    require(fits & (second <= 60) & (us < DAY), "there is no such time of day")
    return us


def _make_timestamp(*parts: Numbers) -> Numbers:
    return np.asarray(_make_date(*parts[:3]) * DAY + _make_time(*parts[3:]))


for _names, _type, _size in (
    ("to_timestamp", FLOAT, SECOND),
    ("epoch_ms make_timestamp_ms", INTEGER, MILLISECOND),
    ("make_timestamp", INTEGER, 1),
):
    define(_names, [_type], TIMESTAMP, vectorised(partial(_from_epoch, _size), TIMESTAMP), True)
define("make_date", [INTEGER], DATE, vectorised(lambda days: in_range(days, DAY), DATE), True)
define("make_date", [INTEGER] * 3, DATE, vectorised(_make_date, DATE), True)
define("make_time", [INTEGER, INTEGER, FLOAT], TIME, vectorised(_make_time, TIME), True)
_kernel = vectorised(_make_timestamp, TIMESTAMP)
define("make_timestamp", [*[INTEGER] * 5, FLOAT], TIMESTAMP, _kernel, True)
_kernel = vectorised(lambda us: month_start(months(us) + 1) // DAY - 1, DATE)
define("last_day", [TIMESTAMP], DATE, _kernel)
builder("date")(lambda value: cast(value, DATE))
