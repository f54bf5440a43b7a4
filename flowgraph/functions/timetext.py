"""strftime and strptime, with DuckDB's codes and English names whatever the machine's locale."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.expr import Expr, RowError
from flowgraph.core.time import DAY, HOUR, MINUTE, SECOND
from flowgraph.core.types import INTEGER, TEXT, TIMESTAMP
from flowgraph.functions import civil, ranges
from flowgraph.functions.civil import PARTS, Part, day_of_year, weekday
from flowgraph.functions.coercion import literal
from flowgraph.functions.kernels import Kernel, Numbers, constant, on_valid, require, texts
from flowgraph.functions.patterns import escaped
from flowgraph.functions.registry import builder, call, define_configured

_DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTHS += ["September", "October", "November", "December"]
_NUMBERS: dict[str, tuple[Part, int]] = {
    "Y": (civil.year, 4),
    "G": (civil.iso_year, 4),
    "y": (lambda us: civil.year(us) % 100, 2),
    "m": (civil.month, 2),
    "d": (civil.day, 2),
    "j": (day_of_year, 3),
    "H": (PARTS["hour"], 2),
    "I": (lambda us: (us // HOUR + 11) % 12 + 1, 2),
    "M": (PARTS["minute"], 2),
    "S": (PARTS["second"], 2),
    "g": (lambda us: us % SECOND // 1000, 3),
    "f": (lambda us: us % SECOND, 6),
    "n": (lambda us: us % SECOND * 1000, 9),
    "w": (weekday, 1),
    "u": (PARTS["isodow"], 1),
    "V": (civil.iso_week, 2),
    "U": (lambda us: (day_of_year(us) + 6 - weekday(us)) // 7, 2),
    "W": (lambda us: (day_of_year(us) + 7 - PARTS["isodow"](us)) // 7, 2),
}
_NAMES: dict[str, tuple[Part, list[str]]] = {
    "A": (weekday, _DAYS),
    "a": (weekday, [name[:3] for name in _DAYS]),
    "B": (lambda us: civil.month(us) - 1, _MONTHS),
    "b": (lambda us: civil.month(us) - 1, [name[:3] for name in _MONTHS]),
    "p": (lambda us: us % DAY // (12 * HOUR), ["AM", "PM"]),
    "z": (lambda us: us * 0, ["+00"]),
    "Z": (lambda us: us * 0, ["UTC"]),
}
_SHORT = {"%c": "%Y-%m-%d %H:%M:%S", "%x": "%Y-%m-%d", "%X": "%H:%M:%S", "%h": "%b"}
_SHORT |= {"%F": _SHORT["%x"], "%T": _SHORT["%X"]}


def _parts(form: str, codes: str) -> list[str]:
    """The format's codes, each with its %, and the text between them."""
    whole = re.sub(r"%.", lambda code: _SHORT.get(code[0], code[0]), form)
    parts: list[str] = re.findall(r"%-?.?|[^%]+", whole, re.DOTALL)
    for part in parts:
        if part[0] == "%" and not re.fullmatch(f"%[{codes}%]|%-[dmyHIMSj]", part):
            raise RowError(f"{part} is not a code here. Choose from %{', %'.join(codes)}")
    return parts


def _writer(part: str) -> Callable[[Numbers], pa.Array | str]:
    if part[0] != "%" or part == "%%":
        return lambda _: part.replace("%%", "%")
    if part[-1] in _NAMES:
        read, names = _NAMES[part[-1]]
    else:
        read, width = _NUMBERS[part[-1]]
        if width > 3:
            return lambda us: pc.ascii_lpad(arrays.column(read(us)).cast(TEXT), width, "0")
        names = [str(number).zfill(0 if "-" in part else width) for number in range(10**width)]
    table = texts(names)
    return lambda us: table.take(arrays.column(read(us)))


def _formatter(form: str) -> Kernel:
    if "%" not in form and re.search("(?i)yy|mm|dd|hh", form):
        raise RowError("the format has no codes. Write them as in '%Y-%m-%d %H:%M:%S'")
    writers = list(map(_writer, _parts(form, "".join([*_NUMBERS, *_NAMES]))))

    def run(us: Numbers) -> pa.Array:
        blank = pa.repeat(constant("", TEXT), len(us))
        return ranges.joined(blank, *[write(us) for write in writers])

    return on_valid(run, TEXT)


def _pattern(part: str) -> str:
    if part[0] != "%" or part == "%%":
        return r"\s+".join(map(escaped, re.split(r"\s+", part.replace("%%", "%"))))
    if (code := part[-1]) == "z":
        return r"(?P<z>[+-]\d\d(?::?\d\d)?|Z)"
    if code in _NAMES:
        return f"(?P<{code}>(?i:{'|'.join(_NAMES[code][1])}))"
    return rf"(?P<{code}>\d{{1,{_NUMBERS[code][1]}}})"


def _number(code: str, text: pa.Array) -> Numbers:
    if code == "z":
        digits = pc.ascii_rpad(pc.replace_substring_regex(text, r"\D", ""), 4, "0")
        hours, minutes = np.divmod(arrays.values(digits.cast(INTEGER)), 100)
        sign = 1 - 2 * arrays.truth(pc.starts_with(text, "-"))
        offset: Numbers = sign * (hours * HOUR + minutes * MINUTE)
        return offset
    if code in _NAMES:
        names = texts([name.lower() for name in _NAMES[code][1]])
        return arrays.values(pc.index_in(pc.ascii_lower(text), names).cast(INTEGER))
    if code in "gfn":
        return arrays.values(pc.ascii_rpad(text, 9, "0").cast(INTEGER))
    return arrays.values(text.cast(INTEGER))


def _fixed_fields(parts: list[str], text: pa.Array) -> dict[str, Numbers]:
    """The fields, if they are numbers of full width in every row, which needs no regex."""
    coded = [part[0] == "%" and part[-1] in _NUMBERS for part in parts]
    widths = [
        _NUMBERS[p[-1]][1] if c else len(p.encode()) for p, c in zip(parts, coded, strict=True)
    ]
    if (ranges.lengths(text) != sum(widths)).any():
        return {}
    start, fields = int(ranges.offsets(text)[0]), {}
    data = np.frombuffer(text.buffers()[2], np.uint8, len(text) * sum(widths), start)
    blocks = np.split(data.reshape(len(text), -1).T.copy(), np.cumsum(widths)[:-1])
    for part, is_code, block in zip(parts, coded, blocks, strict=True):
        if is_code and (digits := block - ord("0")).max() < 10:
            powers = np.arange(len(block))[::-1] + (9 - len(block)) * (part[-1] in "gfn")
            fields[part[-1]] = (digits * 10 ** powers[:, None]).sum(axis=0)
        elif part[0] == "%" or (np.frombuffer(part.encode(), np.uint8) != block.T).any():
            return {}
    return fields


def _assembled(fields: dict[str, Numbers], size: int) -> tuple[Numbers, Numbers]:
    zero = np.zeros(size, np.int64)

    def field(codes: str, default: int = 0) -> Numbers:
        return next((fields[code] for code in codes if code in fields), zero + default)

    year = (fields["y"] + 31) % 100 + 1969 if "y" in fields else field("Y", 1900)
    month = fields["m"] if "m" in fields else field("bB") + 1
    us, good = civil.from_date(year, month, field("d", 1))
    if "j" in fields:
        us = civil.month_start(year * 12) + (fields["j"] - 1) * DAY
        good &= civil.year(us) == year
    hour, minute, second = field("HI"), field("M"), field("S")
    if "I" in fields or "p" in fields:
        good &= (hour <= 12) & (field("I", 1) > 0)
    if "p" in fields:
        hour = hour % 12 + 12 * fields["p"]
    us = us + hour * HOUR + minute * MINUTE + second * SECOND + (field("gfn") + 500) // 1000
    return us - field("z"), good & (hour < 24) & (minute < 60) & (second < 60)


def _parser(strict: bool, form: str) -> Kernel:
    parts = _parts(form.strip(), "YymdjHIMSgfnAaBbpz")
    codes = [part[-1] for part in parts if part[0] == "%" and part != "%%"]
    if not codes or len(set(codes)) < len(codes):
        raise RowError("the format needs codes, each at most once, as in '%Y-%m-%d %H:%M:%S'")
    regex = rf"^\s*{''.join(map(_pattern, parts))}\s*$"

    def run(text: pa.Array) -> pa.Array:
        good, us = np.ones(len(text), np.bool_), np.zeros(len(text), np.int64)
        if not (fields := _fixed_fields(parts, text)):
            found = pc.extract_regex(text, regex)
            good, found = good & arrays.truth(found.is_valid()), found.drop_null()
            fields = {code: _number(code, found.field(code)) for code in codes}
        rows = good.nonzero()[0]
        us[rows], good[rows] = _assembled(fields, len(rows))
        if strict:
            require(good, f"the text is not a time of the form {form}")
        return arrays.column(us, TIMESTAMP, good)

    return on_valid(run, TIMESTAMP)


define_configured("strftime", [TIMESTAMP, TEXT], TEXT, _formatter)
define_configured("strptime", [TEXT, TEXT], TIMESTAMP, partial(_parser, True), True)
define_configured("try_strptime", [TEXT, TEXT], TIMESTAMP, partial(_parser, False))
builder("dayname")(lambda time: call("strftime", time, literal("%A")))
builder("monthname")(lambda time: call("strftime", time, literal("%B")))


@builder("strftime")
def _format_first(form: Expr, time: Expr) -> Expr | None:
    swapped = form.type == TEXT and pa.types.is_temporal(time.type)
    return call("strftime", time, form) if swapped else None
