"""Event time: microseconds since the epoch, and the ways in which people write a length of it."""

import re
from datetime import UTC, datetime, timedelta

from flowgraph.core.errors import PlanError

BEGINNING = -(2**62)
"""The watermark before anything is known. A watermark w promises no further row before w."""
END = 2**62
"""The watermark of a stream that has ended. Both leave room to add or subtract a duration."""

MILLISECOND = 1_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

Duration = str | timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SPELLINGS = {
    7 * DAY: "w week weeks",
    DAY: "d day days",
    HOUR: "h hr hrs hour hours",
    MINUTE: "m min mins minute minutes",
    SECOND: "s sec secs second seconds",
    MILLISECOND: "ms millisecond milliseconds",
    1: "us microsecond microseconds",
}
UNITS = {word: length for length, words in _SPELLINGS.items() for word in words.split()}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"


def parse_duration(value: object, name: str) -> int:
    """Microseconds in "10s", "1h 30m", "2 days" or a timedelta. `name` is for the error."""
    length = None
    if isinstance(value, timedelta):
        length = value // _MICROSECOND
    elif (text := str(value).strip().lower()) in ("0", "0.0"):
        length = 0
    elif re.fullmatch(f"(?:{_PART})+", text):
        parts = re.findall(_PART, text)
        if all(unit in UNITS for _, unit in parts):
            length = round(sum(float(number) * UNITS[unit] for number, unit in parts))
    if length is None or not 0 <= length < END // 4:
        raise PlanError(
            f"{name}={value!r} is not a length of time. "
            "Write a number and a unit, such as 500ms, 10s, 5m, 2h or 1d."
        )
    return length


def format_duration(length: int) -> str:
    if not length:
        return "0 s"
    units = (
        (DAY, "d"),
        (HOUR, "h"),
        (MINUTE, "min"),
        (SECOND, "s"),
        (MILLISECOND, "ms"),
        (1, "us"),
    )
    return next(f"{length // size} {unit}" for size, unit in units if length % size == 0)


def to_micros(time: datetime) -> int:
    """A time without a zone is UTC."""
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def shift(watermark: int, by: int) -> int:
    """Move a watermark, but leave the beginning and the end as they are."""
    return watermark if watermark in (BEGINNING, END) else watermark + by
