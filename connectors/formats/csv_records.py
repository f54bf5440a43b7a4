"""The layout of a CSV file, and its records as columns of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flowgraph.connectors.formats.lines import NOT_UTF8, Lines, is_utf8
from flowgraph.connectors.formats.survey import kind_of
from flowgraph.connectors.tables import distinct_names
from flowgraph.core import arrays
from flowgraph.core.conform import fold
from flowgraph.core.connector import Rejection
from flowgraph.core.errors import PlanError
from flowgraph.core.types import BOOLEAN, TEXT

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
    place = place if hints.skip is None else 0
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
        names = list(hints.declared) or distinct_names([""] * len(cells))
        return Layout(delimiter, names, skip + 1)
    raw = b"".join(sample[begin:end])
    if not is_utf8(raw):
        raise PlanError(f"{head.name}:{skip + begin + 1}: {NOT_UTF8}")
    width = max(_filled_width(cells), _usual_width(records[place:]))
    padded = any(each != each.strip() for each in cells) or f"{delimiter} " in text[begin]
    return Layout(delimiter, distinct_names(cells[:width]), skip + end + 1, raw, padded)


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


def _is_data(cells: list[str], following: list[list[str]]) -> bool:
    """Whether it holds numbers or times, and no word that stands above a column of them."""
    kinds = [kind_of(cell) for cell in cells]
    below = {p for row in following[:5] for p, cell in enumerate(row) if kind_of(cell) == "data"}
    return "data" in kinds and not any(k == "text" and p in below for p, k in enumerate(kinds))


@dataclass
class Records:
    """Row i of `text` starts on line `places[i]` of `lines`, and takes `spans.get(line, 1)`."""

    lines: Lines
    text: pa.RecordBatch
    places: Any
    spans: dict[int, int] = field(default_factory=dict)
    rejected: list[Rejection] = field(default_factory=list)

    def locate(self, row: int) -> tuple[str, Any]:
        line = int(self.places[row])
        return self.lines.locate(line, self.spans.get(line, 1))


class RecordReader:
    """Arrow parses the lines that are plainly records. The few others go through `csv`, so that a
    line with a stray quote is rejected alone, and does not swallow those after it.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, names = layout, layout.names
        self._parsing = arrow_csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True)
        self._converting = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        self._empty = pa.record_batch([pa.nulls(0, TEXT)] * len(names), names=names)
        mark = rf"\x{ord(layout.delimiter):02x}"
        cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {mark}\r\n][^{mark}\r\n]*)?)'
        self._plain = rf"^{mark.join([cell] * len(names))}\r?\n$"
        self._blank = rf'^(?:[\s{mark}]|"")*$'

    def read(self, blocks: Iterable[Lines]) -> Generator[Records, None, None]:
        held: Lines | None = None
        for lines in blocks:
            if held and lines.count:
                joined = held.data + lines.data, held.first, held.count + lines.count
                lines, held = Lines(lines.name, *joined, lines.progress, lines.rejected), None
            if lines.first < self._layout.start:
                lines = _after(lines, min(self._layout.start - lines.first, lines.count))
            records, used = self._split(lines, last=False)
            if used < lines.count:
                held = replace(_after(lines, used), rejected=())
            yield records
        if held:
            yield self._split(held, last=True)[0]

    def _split(self, lines: Lines, *, last: bool) -> tuple[Records, int]:
        """The records, and how many lines they use: a quoted value may go on in the next block."""
        data, header, valid = lines.data, self._layout.header, is_utf8(lines.data)
        repeats_header = bool(header) and header in data
        if valid and b'"' not in data and not repeats_header:
            try:
                text = self._parse(data)
                if text.num_rows == lines.count and not _may_have_blank_rows(text):
                    return Records(
                        lines, text, range(lines.count), {}, [*lines.rejected]
                    ), lines.count
            except pa.ArrowInvalid:
                pass
        array = lines.array()
        skipped = arrays.truth(pc.match_substring_regex(array, self._blank))
        if repeats_header:
            skipped |= arrays.truth(pc.equal(array, pa.scalar(header, array.type)))
        plain = arrays.truth(pc.match_substring_regex(array, self._plain)) & ~skipped
        if not valid:
            plain &= [is_utf8(raw) for raw in array.to_pylist()]
        return self._mend(lines, plain, np.flatnonzero(~plain & ~skipped).tolist(), last=last)

    def _mend(
        self, lines: Lines, plain: arrays.Mask, odd: list[int], *, last: bool
    ) -> tuple[Records, int]:
        width, used, after = len(self._layout.names), lines.count, 0
        mended, spans, rejected = io.StringIO(), {}, list(lines.rejected)
        writer = csv.writer(mended, delimiter=self._layout.delimiter, quoting=csv.QUOTE_ALL)
        for line in odd:
            if line < after:
                continue
            reader = csv.reader(
                self._text_from(lines, line),
                delimiter=self._layout.delimiter,
                skipinitialspace=True,
                strict=True,
            )
            try:
                cells = next(reader)
                problem = f"it has {len(cells)} fields, but the header has {width}."
                fits = len(cells) >= width >= _filled_width(cells)
            except UnicodeDecodeError:
                problem, fits = NOT_UTF8, False
            except csv.Error as error:
                if "end of data" in str(error) and not last:
                    used = line
                    break
                problem, fits = (
                    f'its quotes do not pair up ({error}). Write " in a value as "".',
                    False,
                )
            if fits:
                writer.writerow(cells[:width])
                spans[line], after = reader.line_num, line + reader.line_num
                plain[line:after] = False
            else:
                rejected.append(lines.reject(line, problem))
        plain[used:] = False
        kept = lines.array().filter(arrays.column(plain, BOOLEAN))
        data = kept.buffers()[2][: arrays.buffer(kept, np.int64, 1)[-1]] if len(kept) else b""
        text = self._parse(b"".join((data, mended.getvalue().encode())))
        places = np.append(np.flatnonzero(plain), np.array(list(spans), np.int64))
        if spans:
            order = places.argsort()
            text, places = text.take(arrays.column(order)), places[order]
        return Records(lines, text, places, spans, rejected), used

    def _text_from(self, lines: Lines, start: int) -> Iterator[str]:
        for line in range(start, lines.count):
            text = lines.raw(line).decode()
            if self._layout.padded:
                text = re.sub(rf'" +(?={re.escape(self._layout.delimiter)}|\r?$)', '"', text)
            yield text

    def _parse(self, data: bytes) -> pa.RecordBatch:
        if not data:
            return self._empty
        reading = arrow_csv.ReadOptions(
            column_names=self._layout.names, use_threads=False, block_size=len(data) + 1
        )
        table = arrow_csv.read_csv(pa.BufferReader(data), reading, self._parsing, self._converting)
        return next(iter(table.combine_chunks().to_batches()), self._empty)


def _after(lines: Lines, count: int) -> Lines:
    data = lines.data[lines.starts[count] :]
    return replace(lines, data=data, first=lines.first + count, count=lines.count - count)


def _may_have_blank_rows(text: pa.RecordBatch) -> bool:
    return all(column.null_count or pc.ascii_is_space(column).true_count for column in text.columns)
