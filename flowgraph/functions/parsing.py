"""Values from text, or NULL. Arrow reads the usual forms, and Python the few that are left."""

import datetime as dt
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import time, types
from flowgraph.functions.coercion import decimal_shape
from flowgraph.functions.kernels import Kernel, only, per_value
from flowgraph.functions.ranges import cut_bytes

EXACT = Context(100, ROUND_HALF_UP)
MONTHS_IN = {
    word: months
    for months, words in {
        1: "month months mon mons",
        3: "quarter quarters",
        12: "year years y yr yrs",
        120: "decade decades",
        1200: "century centuries",
    }.items()
    for word in words.split()
}

_DIGITS = r"\d+(?:_\d+)*"
_NUMBER = rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?\d+)?"
_CLOCK = r"(\d{1,2}):(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?"
_ZONE = r"(?:Z| UTC|([+-])(\d\d)(?::?(\d\d))?)?"
_MOMENT = re.compile(rf"(\d{{2,4}})([-/ ])(\d\d?)\2(\d\d?)(?:[T ]\s*{_CLOCK}{_ZONE})?", re.ASCII)
_SPAN = re.compile(r"\s*([+-]?)(?:(\d+):(\d+)(?::(\d+\.?\d*))?|(\d+\.?\d*)\s*([a-z]*))", re.ASCII)
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def parser(target: pa.DataType) -> Kernel | None:
    if pa.types.is_decimal(target):
        whole, scale = decimal_shape(target)
        usual = rf"-?\d{{1,{whole}}}(\.\d{{0,{scale}}})?" if whole else "0"
        return partial(_parse, target, usual, partial(_decimal, whole=whole, scale=scale))
    return partial(_parse, target, *_FORMS[target]) if target in _FORMS else None


def _parse(target: pa.DataType, form: str, read: Callable[[str], Any], text: pa.Array) -> pa.Array:
    usual = pc.match_substring_regex(text, f"^(?:{form})$")
    try:
        result = _arrow(only(text, usual), target) if usual.true_count else None
    except pa.ArrowInvalid:  # Such as 30 February.
        result = None
    if result is not None and not usual.false_count:
        return result
    slowly = per_value(partial(_or_null, read), target)
    if result is None:
        return slowly(text)
    return pc.coalesce(result, slowly(only(text, pc.invert(usual))))


def _arrow(text: pa.Array, target: pa.DataType) -> pa.Array:
    if target == types.DATE:
        return cut_bytes(text, 0, 10).cast(target)
    if target != types.TIMESTAMP:
        return text.cast(target)
    zoned = pc.match_substring_regex(text, r"(Z|:\d\d[.\d]*[+-][\d:]+)$")
    plain = only(text, pc.invert(zoned)).cast(pa.timestamp("us")).view(target)
    return pc.coalesce(plain, only(text, zoned).cast(target))


def _or_null(read: Callable[[str], Any], text: str) -> Any:
    try:
        return read(text)
    except (ValueError, ArithmeticError):
        return None


def _decimal(text: str, whole: int, scale: int) -> Decimal | None:
    if not re.fullmatch(_NUMBER, text := text.strip(), re.ASCII):
        return None
    value = Decimal(text).quantize(Decimal(1).scaleb(-scale), context=EXACT)
    return value if value.copy_abs() < 10**whole else None


def _integer(text: str) -> int | None:
    based = re.fullmatch(r"\s*0(x[0-9a-f_]+|b[01_]+)", text, re.IGNORECASE)
    value = int(text, 0) if based else _decimal(text, 19, 0)
    return int(value) if value is not None and -(2**63) <= value < 2**63 else None


def _micros(hour: str, minute: str, second: str | None, fraction: str | None) -> int:
    seconds = (int(hour) * 60 + int(minute)) * 60 + int(second or 0)
    if int(minute) > 59 or int(second or 0) > 59 or seconds > 86_400:
        raise ValueError
    return seconds * time.SECOND + int((fraction or "").ljust(6, "0")[:6])


def _timestamp(text: str) -> dt.datetime | None:
    if not (match := _MOMENT.fullmatch(text.strip())):
        return None
    year, _, month, day, hour, minute, second, fraction, sign, hours, minutes = match.groups()
    micros = _micros(hour, minute, second, fraction) if hour else 0
    if sign:
        micros -= int(sign + "1") * _micros(hours, minutes or "0", None, None)
    return dt.datetime(int(year), int(month), int(day)) + dt.timedelta(microseconds=micros)


def _date(text: str) -> dt.date | None:
    match = _MOMENT.fullmatch(text.strip())
    return dt.date(*map(int, match.group(1, 3, 4))) if match and _timestamp(text) else None


def _time(text: str) -> int | None:
    match = re.fullmatch(rf"(?:\d+-\d+-\d+[T ])?{_CLOCK}{_ZONE}", text.strip(), re.ASCII)
    micros = _micros(*match.groups()[:4]) if match else time.DAY
    return micros if micros < time.DAY else None


def read_interval(text: str) -> tuple[int, int] | None:
    """The months and microseconds in text such as '1 year 2 days 03:00'."""
    text, months, micros, at = text.strip().lower(), 0, Decimal(0), 0
    ago, text = -1 if text.endswith(" ago") else 1, text.removesuffix(" ago")
    while match := _SPAN.match(text, at):
        sign, hours, minutes, seconds, count, unit = match.groups()
        factor, at = int(sign + "1") * ago, match.end()
        if hours:
            length = (int(hours) * 60 + int(minutes)) * 60 + Decimal(seconds or 0)
            micros += factor * length * time.SECOND
        elif unit in MONTHS_IN:
            whole, part = divmod(factor * Decimal(count) * MONTHS_IN[unit], 1)
            months, micros = months + int(whole), micros + int(part * 30) * time.DAY
        elif unit in time.UNITS or count == text:
            micros += factor * Decimal(count) * time.UNITS[unit or "s"]
        else:
            return None
    fits = abs(months) < 2**31 and abs(micros) < 2**63
    return (months, int(micros)) if fits and 0 < at == len(text) else None


def _duration(text: str) -> int | None:
    months, micros = read_interval(text) or (1, 0)
    return None if months else micros


def _blob(text: str) -> bytes | None:
    valid = re.fullmatch(r"(?:[^\\]|\\x[0-9a-fA-F]{2})*", text)
    return text.encode("ascii").decode("unicode_escape").encode("latin-1") if valid else None


_ISO_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-][01]\d(:[0-5]\d)?)?"
_ISO = rf"[1-9]\d{{3}}-\d\d-\d\d([T ]{_ISO_CLOCK})?"
_FORMS: dict[pa.DataType, tuple[str, Callable[[str], Any]]] = {
    types.BOOLEAN: ("true|false|0|1", lambda text: _TRUTH.get(text.lower())),
    types.INTEGER: (r"-?\d{1,18}", _integer),
    types.FLOAT: (r"-?\d+(\.\d*)?([eE][+-]?\d\d?)?", lambda t: float(t) if t.isascii() else None),
    types.DATE: (_ISO, _date),
    types.TIMESTAMP: (_ISO, _timestamp),
    types.TIME: (r"\b\B", _time),
    types.INTERVAL: (r"\b\B", _duration),
    types.BYTES: (r"[ -\[\]-~]*", _blob),
}
