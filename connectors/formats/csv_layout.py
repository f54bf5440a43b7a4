"""Where a CSV file's header is, and what separates its values."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flowgraph.connectors.formats.lines import NOT_UTF8, Lines, is_utf8
from flowgraph.connectors.formats.survey import kind_of
from flowgraph.connectors.tables import column_names
from flowgraph.core.conform import fold
from flowgraph.core.errors import PlanError

_DELIMITERS = "\t;|,"  # In a tie the rarer one wins, since commas also turn up within values.
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    start: int
    """The number of the first line after the header."""
    header: bytes = b""
    padded: bool = False
    """Whether spaces round the values are only for looks."""


@dataclass(frozen=True)
class Hints:
    """What the user has said of the layout."""

    delimiter: str | None
    header: bool | None
    skip: int | None
    declared: Sequence[str]


def find_layout(head: Lines, hints: Hints) -> Layout | None:
    """None if the file is blank. `csv.Sniffer` is no help here: a title misleads it."""
    skip = min(hints.skip or 0, head.count)
    sample = [head.raw(line) for line in range(skip, min(head.count, skip + _SAMPLE_LINES))]
    _require_utf8(head, skip, sample)
    text = [raw.decode(errors="replace") for raw in sample]
    readings = {each: _records(text, each) for each in hints.delimiter or _DELIMITERS}
    delimiter = max(
        readings,
        key=lambda each: (
            _agreement(readings[each]),
            each == "," and not _agreement(readings[each]),
        ),
    )
    if not (records := readings[delimiter]):
        return None
    declared = set(map(fold, hints.declared))
    matches = [len(declared & set(map(fold, cells))) for _, _, cells in records]
    place = matches.index(max(matches)) if any(matches) else _first_full(records)
    if hints.skip is not None:
        place = 0
    elif hints.header is not False and not any(matches) and _follows_header(records, place):
        place -= 1
    begin, end, cells = records[place]
    header = hints.header
    if header is None:
        header = any(matches) or not _is_data(cells, [each[2] for each in records[place + 1 :]])
        if not header and not declared:
            raise PlanError(
                f"{head.name}:{skip + begin + 1}: {text[begin].strip():.80} looks like a row, not "
                "like column names. Add ?header=false or ?header=true, or declare the columns."
            )
    if not header:
        if declared and len(cells) != len(declared):
            raise PlanError(
                f"{head.name} has no header and {len(cells)} columns, but the schema declares "
                f"{len(declared)}. Declare them all, in order."
            )
        names = list(hints.declared) or column_names([""] * len(cells))
        return Layout(delimiter, names, skip + 1)
    raw = b"".join(sample[begin:end])
    if not is_utf8(raw) or b"\0" in raw:
        raise PlanError(f"{head.name}:{skip + begin + 1}: {NOT_UTF8}")
    width = max(_filled_width(cells), _usual_width(records[place:]))
    padded = any(each != each.strip() for each in cells) or f"{delimiter} " in text[begin]
    return Layout(delimiter, column_names(cells[:width]), skip + end + 1, raw, padded)


Record = tuple[int, int, list[str]]


def _require_utf8(head: Lines, skip: int, sample: list[bytes]) -> None:
    """One bad line is a bad row. Several, and few good ones beyond ASCII, are another encoding."""
    bad = [line for line, raw in enumerate(sample) if not is_utf8(raw) or b"\0" in raw]
    if len(bad) > 2 and 2 * len(bad) > sum(not raw.isascii() for raw in sample):
        raise PlanError(f"{head.name}:{skip + bad[0] + 1}: {NOT_UTF8}")


def _records(text: list[str], delimiter: str) -> list[Record]:
    """Each record that is not blank, with its first line and the line after its last."""
    reader, records, begin = csv.reader(text, delimiter=delimiter, skipinitialspace=True), [], 0
    while begin < len(text):
        try:
            cells = next(reader)
        except csv.Error:
            cells = []
        if _filled_width(cells):
            records.append((begin, reader.line_num, cells))
        begin = reader.line_num
    return records


def _filled_width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _usual_width(records: list[Record]) -> int:
    widths = Counter(_filled_width(cells) for _, _, cells in records)
    return max(widths, key=lambda width: (widths[width], width))


def _agreement(records: list[Record]) -> int:
    """How many records have the same number of fields, if that is more than one."""
    widths = Counter(len(cells) for _, _, cells in records)
    most = max((count for width, count in widths.items() if width > 1), default=0)
    return most if 2 * most >= min(len(records), 2 * 8) or 1 not in widths else 0


def _first_full(records: list[Record]) -> int:
    """Titles and notes above the header fill fewer cells than the rows do."""
    usual = _usual_width(records)
    for place, (_, _, cells) in enumerate(records):
        is_full = _filled_width(cells) >= usual and not cells[0].startswith("# ")
        if is_full and (len(cells) > 1 or len(records[-1][2]) == 1 or place == len(records) - 1):
            return place
    return 0


def _follows_header(records: list[Record], place: int) -> bool:
    """Whether the first full record is a row, under a header that leaves a column unnamed."""
    above = [kind_of(cell) for cell in records[place - 1][2]] if place else []
    is_row = _is_data(records[place][2], [cells for _, _, cells in records[place + 1 :]])
    return is_row and above.count("text") > 1 and "data" not in above


def _is_data(cells: list[str], following: list[list[str]]) -> bool:
    """Whether it holds numbers or times, and no word that stands above a column of them."""
    kinds = [kind_of(cell) for cell in cells]
    below = {p for row in following[:5] for p, cell in enumerate(row) if kind_of(cell) == "data"}
    return "data" in kinds and not any(k == "text" and p in below for p, k in enumerate(kinds))
