"""Learns what columns of text hold: their types, decimal mark and order of day and month."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.connectors.options import Options
from flowgraph.core import arrays
from flowgraph.core.conform import fold
from flowgraph.core.errors import PlanError
from flowgraph.core.parse import NUMERIC_DATE, Spelling, parse
from flowgraph.core.types import BOOLEAN, DATE, FLOAT, INTEGER, TEXT, TIME, TIMESTAMP, sql_name

BLANKS = ("", "na", "n/a", "#n/a", "null", "none", "\\n", "-")
"""In any letter case, these are NULL in a column that is not text."""

_SIGN, _SPACE = "[-+\u2212]?", "' \u00a0\u202f"
_KINDS = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in {
        "blank": "|".join(map(re.escape, BLANKS)),
        "code": rf"{_SIGN}01+|{_SIGN}1{{20,}}|\+1{{9,}}",  # Zip codes, long ids, phone numbers.
        "long": rf"{_SIGN}1{{19}}",
        "integer": rf"{_SIGN}(0|1+|1{{1,3}}(['\u00a0\u202f]111)+)",
        "1.234": rf"{_SIGN}1{{1,3}}\.111",
        "1,234": rf"{_SIGN}1{{1,3}},111",
        "1.234.567": rf"{_SIGN}1{{1,3}}(\.111)+",
        "1,234,567": rf"{_SIGN}1{{1,3}}(,111)+",
        "1.5": rf"{_SIGN}((\d+|1{{1,3}}([,{_SPACE}]111)+)\.\d*|\.\d+)(e[-+]?\d+)?",
        "1,5": rf"{_SIGN}(\d+|1{{1,3}}([.{_SPACE}]111)+),\d+(e[-+]?\d+)?",
        "float": rf"{_SIGN}(1+e[-+]?1{{1,3}}|nan|inf|infinity)",
        "boolean": "true|false",
        "time": r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?",
        "when": r"(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|"
        r"\d\d[-.]\d\d[-.]\d\d"
        r"|(\w{0,9}[-/,. ]+){0,2}(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*[-/,. ]+\d).*",
    }.items()
]
_PLAIN = {
    "integer": INTEGER,
    "float": FLOAT,
    "boolean": BOOLEAN,
    "time": TIME,
    "date": DATE,
    "timestamp": TIMESTAMP,
}
_TYPES = {
    ".": _PLAIN | {"1.5": FLOAT, "1.234": FLOAT, "1,234": INTEGER, "1,234,567": INTEGER},
    ",": _PLAIN | {"1,5": FLOAT, "1,234": FLOAT, "1.234": INTEGER, "1.234.567": INTEGER},
}


@lru_cache(maxsize=4096)
def _kind_of(shape: str) -> str:
    shape = shape.strip()
    kinds = (kind for kind, pattern in _KINDS if len(shape) < 64 and pattern.fullmatch(shape))
    return next(kinds, "text")


def _shapes(text: pa.Array) -> pa.Array:
    """Each value with every digit but a leading zero made 1. A column has few shapes."""
    offsets = arrays.buffer(text, np.int32, extra=1)
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8, offsets[-1])
    shaped = data - (data - ord("0") < 10) * (data - ord("1"))
    firsts = offsets[:-1][np.diff(offsets) > 0]
    shaped[firsts[data.take(firsts) == ord("0")]] = ord("0")
    return pa.Array.from_buffers(TEXT, len(text), [None, *map(pa.py_buffer, (offsets, shaped))])


@dataclass
class Tally:
    """How many values of each kind a column holds, and an example of each."""

    kinds: Counter[str] = field(default_factory=Counter)
    orders: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        """Whether there is no point in looking further."""
        words = self.kinds["text"]
        return bool(self.kinds["code"]) or (words > 50 and 2 * words > self.kinds.total())

    def add(self, text: pa.Array) -> None:
        text = text.drop_null()
        for piece in (text[:256], text[256:]):
            if len(piece) and not self.is_text:
                spaced = (np.frombuffer(piece.buffers()[2] or b"", np.uint8) <= ord(" ")).any()
                self._add(pc.ascii_trim_whitespace(piece) if spaced else piece)

    def _add(self, text: pa.Array) -> None:
        shapes = _shapes(text).dictionary_encode()
        kinds = np.array([_kind_of(shape) for shape in shapes.dictionary.to_pylist()])
        for kind in sorted(set(kinds.tolist())):
            values = text
            if not (chosen := kinds == kind).all():
                rows = chosen[arrays.buffer(shapes.indices, np.int32)]
                values = text.filter(arrays.column(rows, BOOLEAN))
            if kind == "when":
                self._add_dates(values)
            elif kind in ("long", "time"):
                read = parse(values, TIME if kind == "time" else INTEGER, Spelling()).is_valid()
                self._note("time" if kind == "time" else "integer", values.filter(read))
                self._note("text" if kind == "time" else "code", values.filter(pc.invert(read)))
            else:
                self._note(kind, values)

    def _add_dates(self, text: pa.Array) -> None:
        times = parse(text, TIMESTAMP, Spelling(date_order="dmy"))
        read = times.is_valid()
        if pc.match_substring_regex(text, NUMERIC_DATE).true_count:
            others = parse(text, TIMESTAMP, Spelling(date_order="mdy"))
            self.orders["dmy"] += pc.and_not(read, others.is_valid()).true_count
            self.orders["mdy"] += pc.and_not(others.is_valid(), read).true_count
            if len(open_ := text.filter(pc.not_equal(times, others))):
                example = self.examples.setdefault("either", open_[0].as_py())
                self.orders["dmy" if "." in example[:3] else "either"] += 1  # Nobody writes m.d.y.
            read = pc.or_(read, others.is_valid())
        clock = pc.match_substring(text, ":").true_count
        self._note("timestamp" if clock else "date", text.filter(read))
        self._note("text", text.filter(pc.invert(read)))

    def _note(self, kind: str, values: pa.Array) -> None:
        if len(values):
            self.kinds[kind] += len(values)
            self.examples.setdefault(kind, values[0].as_py()[:80])

    def types(self, decimal: str) -> Counter[pa.DataType]:
        counts: Counter[pa.DataType] = Counter()
        for kind, count in self.kinds.items():
            if kind != "blank":
                counts[_TYPES[decimal].get(kind, TEXT)] += count
        return counts


def choose_type(name: str, counts: Mapping[pa.DataType, int], strays: str | None) -> pa.DataType:
    """The type for a column that holds so many values of each type.

    Integers widen to floats, and dates to timestamps. Any other mixture is text, which loses
    nothing, save that a few strays among measurements or times are taken for bad rows.
    """
    votes = +Counter(counts)
    for narrow, wide in ((INTEGER, FLOAT), (DATE, TIMESTAMP)):
        if narrow in votes and wide in votes:
            votes[wide] += votes.pop(narrow)
    if not votes:
        return TEXT
    [(best, most)] = votes.most_common(1)
    others = votes.total() - most
    if strays is None:
        few = others <= max(2, most // 20) and (best != INTEGER or fold(name) == "ts")
    else:
        few = strays == "reject"
    return best if not others or (few and others < most) else TEXT


def note_on(name: str, counts: Mapping[pa.DataType, int], example: object) -> dict[str, str]:
    """For a text column that mostly holds something else, why it is text."""
    usual = choose_type(name, counts, "reject")
    note = (
        f"Column {name} is read as text, because it holds {example!r:.80} among its "
        f"{sql_name(usual)} values. Add ?strays=reject to reject such rows instead."
    )
    return {} if usual == TEXT else {name: note}


class Speller:
    """Settles what the text leaves open, from the options or else from the values."""

    def __init__(self, options: Options, *, decimals: bool) -> None:
        self.timezone = options.text("timezone")
        self.strays = options.choice("strays", ("text", "reject"))
        self._date_order = options.choice("date_order", ("dmy", "mdy"))
        self._decimal = options.choice("decimal", (".", ",")) if decimals else "."

    def settle(
        self, where: str, own: Mapping[str, Tally], others: Iterable[Tally], delimiter: str = ","
    ) -> Spelling:
        """One file's spelling. Where its own columns do not tell, those of other files may."""
        doubtful = {name: tally for name, tally in own.items() if not tally.is_text}
        decimal, order = self._decimal, self._date_order
        for tallies in (doubtful.values(), others):
            kinds, orders = Counter[str](), Counter[str]()
            for tally in tallies:
                if not tally.is_text:
                    kinds.update(tally.kinds)
                    orders.update(tally.orders)
            dots, commas = kinds["1.5"] + kinds["1,234,567"], kinds["1,5"] + kinds["1.234.567"]
            if delimiter == "," and not kinds["1,5"]:
                commas = 0
            decimal = decimal or _winner({".": dots, ",": commas})
            order = order or _winner({"dmy": orders["dmy"], "mdy": orders["mdy"]})
            if decimal and order:
                break
        for name, tally in doubtful.items():
            if choose_type(name, tally.types(decimal or "."), "reject") == TEXT:
                continue
            if not order and tally.orders["either"]:
                raise PlanError(
                    f"{where}: in column {name}, {tally.examples['either']} may have its day or "
                    "its month first. Add ?date_order=dmy or ?date_order=mdy."
                )
            for kind in {",": (), ";": ("1,234", "1.234")}.get(delimiter, ("1,234",)):
                if not decimal and tally.kinds[kind]:
                    raise PlanError(
                        f"{where}: in column {name}, {tally.examples[kind]} may have a decimal "
                        "mark or a thousands separator. Add ?decimal=. or ?decimal=,"
                    )
        return Spelling(self.timezone, decimal or ".", order)

    def is_settled(self, own: Mapping[str, Tally], delimiter: str = ",") -> bool:
        try:
            self.settle("", own, (), delimiter)
        except PlanError:
            return False
        return True


def _winner(votes: Mapping[str, int]) -> str | None:
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] else None


def blanked(text: pa.Array) -> pa.Array:
    """The text with NULL for each way of writing "no value"."""
    words = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    return pc.if_else(pc.is_in(words, pa.array(BLANKS)), pa.nulls(len(text), TEXT), text)


def kind_of(value: str) -> str:
    """What one value looks like: "text", "blank", or "data" for a number, a time and so on."""
    kind = _kind_of(re.sub("[0-9]", "1", value))
    return kind if kind in ("text", "blank") else "data"
