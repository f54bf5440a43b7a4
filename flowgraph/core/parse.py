"""Whole columns of text read as numbers, truth values and times. What cannot be read is NULL."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays, zones
from flowgraph.core.epoch import from_epoch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.types import BOOLEAN, DATE, FLOAT, INTEGER, TEXT, TIME, TIMESTAMP, is_number

NAIVE = pa.timestamp("us")
CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)

NUMERIC_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b"
"""A date that may have either its day or its month first."""

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
# Strict, because each value that gets past these and then fails its cast costs a hundred others.
_DAY = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
_ZONE = r"(Z|[-+]\d\d(:?\d\d)?)"


@dataclass(frozen=True, slots=True)
class Spelling:
    """What text leaves open: the zone of a bare time, what 1,5 means, and what 03/04/2024 does."""

    timezone: str | None = None
    decimal: str = "."
    date_order: str | None = None


def zone_of(timezone: str) -> ZoneInfo:
    try:
        return ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = sorted(available_timezones())
        raise PlanError(f"timezone={timezone!r} is unknown. {suggest(timezone, known)}") from None


def parse(text: pa.Array, type_: pa.DataType, spelling: Spelling) -> pa.Array:
    if type_ in (DATE, TIMESTAMP) and (unreal := pc.starts_with(text, "0000")).true_count:
        text = pc.if_else(unreal, pa.nulls(len(text), TEXT), text)  # Python has no year 0.
    if type_ == TIMESTAMP:
        return _timestamps(text, spelling)
    if spelling.decimal == "." or not is_number(type_):
        try:
            return text.cast(type_)
        except CAST_ERRORS:
            pass
    text = pc.utf8_trim_whitespace(text)
    if is_number(type_):
        return _numbers(text, type_, spelling.decimal)
    if type_ == BOOLEAN:
        return pc.match_substring_regex(
            _only(pc.utf8_lower(text), "true|false|t|f|yes|no|y|n|1|0"), "^[ty1]"
        )
    if type_ == DATE:
        days = pc.replace_substring_regex(_iso(text, spelling), r"[ T]00:00(:00(\.0*)?)?$", "")
        return cast_or_null(_only(days, _DAY), DATE)
    if type_ == TIME:
        stamped = pc.replace_substring_regex(text, r"^(\d\d?:)", r"1970-01-01 \1")
        return _timestamps(_only(stamped, "1970-01-01 [^-+Z]*"), Spelling()).view(TIME)
    return pa.nulls(len(text), type_)


def cast_or_null(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Arrow's checked cast fails as a whole, so halve the column until the failures stand alone."""
    try:
        return array.cast(type_)
    except pa.ArrowInvalid:
        if len(array) > 1:
            halves = array[: len(array) // 2], array[len(array) // 2 :]
            return pa.concat_arrays([cast_or_null(half, type_) for half in halves])
    except CAST_ERRORS:
        pass
    return pa.nulls(len(array), type_)


def localize(naive: pa.Array, timezone: str | None) -> pa.Array:
    """As Python does: a repeated hour is the first, and a skipped one keeps the earlier offset."""
    if timezone is None:
        return naive.view(TIMESTAMP)
    valid, wall = arrays.validity(naive), arrays.values(naive)
    micros = zones.to_instant(timezone, wall if valid is None else wall * valid)
    return arrays.column(micros, TIMESTAMP, valid)


def _only(text: pa.Array, pattern: str) -> pa.Array:
    matches = pc.match_substring_regex(text, f"^(?:{pattern})$")
    return pc.if_else(matches, text, pa.nulls(len(text), TEXT))


def _numbers(text: pa.Array, type_: pa.DataType, decimal: str) -> pa.Array:
    group = "[.' \u00a0\u202f]" if decimal == "," else "[,' \u00a0\u202f]"
    grouped = pc.match_substring_regex(
        text, rf"^[-+]?[1-9]\d?\d?({group}\d\d\d)+([{decimal}]\d*)?$"
    )
    if grouped.true_count:
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    text = pc.replace_substring(text, "\u2212", "-")
    text = _only(
        text, rf"(?i)[-+]?((\d+[{decimal}]?\d*|[{decimal}]\d+)(e[-+]?\d+)?|nan|inf|infinity)"
    )
    text = pc.replace_substring(pc.utf8_ltrim(text, "+"), ",", ".")
    if type_ != INTEGER:
        return cast_or_null(text, type_)
    whole = cast_or_null(_only(pc.replace_substring_regex(text, r"\.0*$", ""), r"-?\d+"), INTEGER)
    return pc.coalesce(whole, whole_numbers(_only(text, ".*[eE].*").cast(FLOAT)))


def whole_numbers(floats: pa.Array) -> pa.Array:
    values, valid = arrays.values(floats), arrays.validity(floats)
    whole = (np.abs(values) < 2.0**63) & (np.floor(values) == values)
    integers = np.where(whole, values, 0).astype(np.int64)
    return arrays.column(integers, INTEGER, whole if valid is None else whole & valid)


def _timestamps(text: pa.Array, spelling: Spelling) -> pa.Array:
    # A failing cast is slow, so the first value says which one is worth a try.
    for type_ in (NAIVE, TIMESTAMP):
        try:
            text.drop_null()[:1].cast(type_)
            times = text.cast(type_)
        except pa.ArrowInvalid:
            continue
        return localize(times, spelling.timezone) if type_ == NAIVE else times
    text = pc.utf8_trim_whitespace(text)
    whole, fractional = _only(text, r"\d{9,19}"), _only(text, r"\d{9,16}\.\d+")
    counted = pc.coalesce(
        from_epoch(cast_or_null(whole, INTEGER)), from_epoch(fractional.cast(FLOAT))
    )
    if counted.null_count == text.null_count:
        return counted
    text = _iso(text, spelling)
    bare = cast_or_null(_only(text, f"{_DAY}([ T]{_CLOCK})?"), NAIVE)
    zoned = cast_or_null(_only(text, f"{_DAY}[ T]{_CLOCK}{_ZONE}"), TIMESTAMP)
    return pc.coalesce(localize(bare, spelling.timezone), zoned, counted)


def _iso(text: pa.Array, spelling: Spelling) -> pa.Array:
    """Respell dates and times as ISO 8601, as far as that takes no guess."""

    def has(pattern: str) -> bool:
        return bool(pc.match_substring_regex(text, pattern).true_count)

    def respell(pattern: str, replacement: str) -> None:
        nonlocal text
        text = pc.replace_substring_regex(text, pattern, replacement)

    text = pc.ascii_upper(text)
    if has(f"(?i){'|'.join(_MONTHS)}"):
        respell(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", "")
        respell(r"^([A-Z]+)\.? (\d\d?)(?:ST|ND|RD|TH)?,? ", r"\2 \1 ")
        for number, month in enumerate(_MONTHS, 1):
            written = (
                rf"(?i)^(\d\d?)(?:ST|ND|RD|TH|\.)?[- /]{month}[A-Z]*[.,]?[- /](\d{{4}}|\d\d)\b"
            )
            respell(written, rf"\2_{number}_\1")
    if spelling.date_order:
        respell(NUMERIC_DATE, r"\3_\2_\1" if spelling.date_order == "dmy" else r"\3_\1_\2")
    respell(r"^(69|[7-9]\d)_", r"19\1_")
    respell(r"^(\d\d)_", r"20\1_")
    respell(r"^(\d{4})[-/._](\d\d?)[-/._](\d\d?)(,? +|T|$)", r"\1-0\2-0\3 0")
    respell(r"^(\d{4})-0?(\d\d)-0?(\d\d) (?:0$|0?(\d\d:))", r"\1-\2-\3 \4")
    respell(r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2")
    respell(r" ?(?:UTC|GMT|Z)$", "Z")
    respell(r" (?:UTC|GMT)?([-+]\d\d(:?\d\d)?)$", r"\1")
    if has("[AP]M"):
        respell(r" 12(:[\d:.]+)[ \x{202f}]?([AP]M)", r" 00\1\2")
        for hour in range(12):
            respell(rf" {hour:02}(:[\d:.]+)[ \x{{202f}}]?PM", rf" {hour + 12}\1")
        respell(r"[ \x{202f}]?AM", "")
    return pc.utf8_rtrim_whitespace(text)
