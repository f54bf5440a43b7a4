"""Intervals, and arithmetic on dates and times."""

from functools import partial

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr, Literal
from flowgraph.core.time import DAY
from flowgraph.core.types import DATE, FLOAT, INTEGER, INTERVAL, TEXT, TIME, TIMESTAMP
from flowgraph.functions import civil
from flowgraph.functions.casts import cast
from flowgraph.functions.coercion import MONTHS, is_quoted, literal
from flowgraph.functions.kernels import Kernel, Numbers, on_valid, require, vectorised
from flowgraph.functions.parsing import read_interval
from flowgraph.functions.registry import builder, call, constant_of, define

_LAYOUT = np.dtype([("months", np.int32), ("days", np.int32), ("nanos", np.int64)])
_TOO_LONG = "the interval is too long"
_LONGEST = 2.0**63 - 2048
_UNITS = "years quarters months weeks days hours minutes seconds milliseconds microseconds"


def month_parts(spans: pa.Array) -> tuple[Numbers, Numbers]:
    """The months and the microseconds of either kind of interval."""
    if spans.type == INTERVAL:
        return np.zeros(len(spans), np.int64), arrays.values(spans)
    parts = arrays.buffer(spans, _LAYOUT)
    us = parts["days"].astype(np.int64) * DAY + parts["nanos"] // 1000
    return parts["months"].astype(np.int64), us


def _with_months(months: Numbers, us: Numbers) -> pa.Array:
    require(np.abs(months) < 2**31, _TOO_LONG)
    parts = np.zeros(len(months), _LAYOUT)
    parts["months"], parts["days"], parts["nanos"] = months, us // DAY, us % DAY * 1000
    return arrays.column(parts, MONTHS)


@builder("interval")
def _interval(given: Expr) -> Expr:
    text = constant_of(given, TEXT, "The text of an interval")
    if (parts := read_interval(text)) is None:
        usage = "Write INTERVAL 5 MINUTE or INTERVAL '1 day 2 hours'."
        raise PlanError(f"'{text}' is not an interval. {usage}")
    months, us = (np.array([part]) for part in parts)
    span = _with_months(months, us) if parts[0] else arrays.column(us, INTERVAL)
    return Literal(span[0], span.type)


def _sum(sign: int, a: Numbers, b: Numbers) -> Numbers:
    require(np.abs(a + float(sign) * b) < _LONGEST, _TOO_LONG)
    return np.asarray(a + sign * b)


def _scaled(us: Numbers, factor: Numbers) -> Numbers:
    rough = us * factor.astype(np.float64)
    require(np.abs(rough) < _LONGEST, _TOO_LONG)
    whole = factor.astype(np.int64)
    return np.where(whole == factor, us * whole, np.rint(rough).astype(np.int64))


def _divided(us: Numbers, divisor: Numbers) -> Numbers:
    require(divisor != 0, "division by zero")
    require(np.abs(result := us / divisor) < _LONGEST, _TOO_LONG)
    return np.rint(result)


def _scaled_months(spans: pa.Array, factor: Numbers) -> pa.Array:
    months, us = month_parts(spans)
    require((months := months * factor) % 1 == 0, "months can only be counted whole")
    return _with_months(months, _scaled(us, factor))


def _summed_months(sign: int, a: pa.Array | Numbers, b: pa.Array | Numbers) -> pa.Array:
    (months, us), (more, extra) = (
        month_parts(each) if isinstance(each, pa.Array) else (0 * each, each) for each in (a, b)
    )
    return _with_months(months + sign * more, _sum(sign, us, extra))


def _moved(sign: int, us: Numbers, span: Numbers) -> Numbers:
    return civil.in_range(us + sign * span)  # A sum that wraps ends far out of range.


def _moved_by_months(sign: int, us: Numbers, spans: pa.Array) -> pa.Array:
    months, rest = month_parts(spans)
    return arrays.column(_moved(sign, civil.add_months(us, sign * months), rest), TIMESTAMP)


def _moved_by_days(sign: int, days: Numbers, count: Numbers) -> Numbers:
    return civil.in_range(days + sign * count, DAY)


def _moved_clock(sign: int, us: Numbers, span: Numbers) -> Numbers:
    return np.asarray((us + sign * (span % DAY)) % DAY)


def _operator(sign: str, a: pa.DataType, b: pa.DataType, result: pa.DataType, run: Kernel) -> None:
    define(sign, [a, b], result, run, True)
    if sign in "+*" and a != b:
        define(sign, [b, a], result, lambda x, y: run(y, x), True)


for _sign, _by in (("+", 1), ("-", -1)):
    for _a, _b, _function in (
        (TIMESTAMP, INTERVAL, _moved),
        (INTERVAL, INTERVAL, _sum),
        (DATE, INTEGER, _moved_by_days),
        (TIME, INTERVAL, _moved_clock),
    ):
        _operator(_sign, _a, _b, _a, vectorised(partial(_function, _by), _a))
    _kernel = on_valid(partial(_moved_by_months, _by), TIMESTAMP)
    _operator(_sign, TIMESTAMP, MONTHS, TIMESTAMP, _kernel)
    for _pair in ((MONTHS, MONTHS), (MONTHS, INTERVAL), (INTERVAL, MONTHS)):
        define(_sign, _pair, MONTHS, on_valid(partial(_summed_months, _by), MONTHS), True)
define("-", [TIMESTAMP, TIMESTAMP], INTERVAL, vectorised(np.subtract, INTERVAL))
define("-", [DATE, DATE], INTEGER, vectorised(np.subtract, INTEGER))
define("-", [INTERVAL], INTERVAL, vectorised(np.negative, INTERVAL))
define("-", [MONTHS], MONTHS, on_valid(lambda a: _scaled_months(a, np.full(len(a), -1)), MONTHS))
_kernel = vectorised(lambda days, us: days.astype(np.int64) * DAY + us, TIMESTAMP)
_operator("+", DATE, TIME, TIMESTAMP, _kernel)
_operator("*", INTERVAL, FLOAT, INTERVAL, vectorised(_scaled, INTERVAL))
_operator("*", MONTHS, FLOAT, MONTHS, on_valid(_scaled_months, MONTHS))
_operator("/", INTERVAL, FLOAT, INTERVAL, vectorised(_divided, INTERVAL))
builder("date_add")(lambda time, span: call("+", time, span))


def _with_text(sign: str, time: Expr, text: Expr) -> Expr | None:
    """Text after a time is an interval if it names a unit, and otherwise another time."""
    if time.type not in (DATE, TIMESTAMP) or not is_quoted(text) or text == Literal.of(None, TEXT):
        return None
    written = constant_of(text, TEXT, "An interval")
    is_span = read_interval(written) is not None and not written.strip().isdecimal()
    return call(sign, time, _interval(text) if is_span else cast(text, time.type))


builder("+")(partial(_with_text, "+"))
builder("-")(partial(_with_text, "-"))


def _count_of(unit: str, count: Expr) -> Expr:
    return call("*", _interval(literal(f"1 {unit}")), count)


for _unit in _UNITS.split():
    builder(f"to_{_unit}")(partial(_count_of, _unit))
