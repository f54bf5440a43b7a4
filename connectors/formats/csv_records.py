"""The records of a CSV file, as columns of text that know their lines."""

import re
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flowgraph.connectors.formats import START, Mark
from flowgraph.connectors.formats.csv_layout import Layout
from flowgraph.connectors.formats.lines import LONGEST_ROW, NOT_UTF8, Lines, is_utf8
from flowgraph.core import arrays
from flowgraph.core.connector import Rejection
from flowgraph.core.types import BOOLEAN, TEXT

_UNPAIRED = 'its quotes do not pair up, or it holds a bare return. Write " in a value as "".'


@dataclass
class Records:
    """Row i of `text` starts on line `places[i]` of `lines`, and takes `spans.get(line, 1)`."""

    lines: Lines
    text: pa.RecordBatch
    places: Any
    spans: dict[int, int] = field(default_factory=dict)
    rejected: list[Rejection] = field(default_factory=list)
    end: Mark = START
    """The place after all that it accounts for."""

    def locate(self, row: int) -> tuple[str, Any]:
        line = int(self.places[row])
        return self.lines.locate(line, self.spans.get(line, 1))


class _UnfinishedError(Exception):
    """A quoted value is still open where the block ends."""


class RecordReader:
    """Arrow parses the lines that are plainly records. The few others are looked at first, since
    Arrow lets a stray quote swallow the lines after it, and does not tell a row's line.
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
        mark, pad = rf"\x{ord(layout.delimiter):02x}", "" if layout.delimiter == " " else " *"
        cell = rf'(?:"(?:[^"]|"")*"|{pad}(?:[^" {mark}\r\n][^{mark}\r\n]*)?)'
        self._plain = rf"^{mark.join([cell] * len(names))}\r?\n$"
        self._blank = rf'^(?:[\s{mark}]|"")*$'
        quoted = rf'{pad}"((?:[^"]++|"")*+)(?:"{pad}|\Z)'
        self._cell = re.compile(
            rf'(?:{quoted}|(?!{pad}")([^{mark}\r\n]*+))({mark}|\r?\n|\Z)'.encode()
        )
        self._beside_quote = np.isin(np.arange(256), list(f'{layout.delimiter}"\r\n'.encode()))

    def read(self, blocks: Iterable[Lines]) -> Generator[Records, None, None]:
        held: Lines | None = None
        for lines in blocks:
            records, held = self.go_on(held, lines)
            yield records
        if held:
            yield self.finish(held)

    def go_on(self, held: Lines | None, lines: Lines) -> tuple[Records, Lines | None]:
        """A block's records, and its last lines if a quoted value goes on after them. `held` has
        those of the block before.
        """
        if held and lines.count:
            data, offset = held.data + lines.data, lines.offset - len(held.data)
            lines, held = replace(lines, data=data, first=held.first, offset=offset), None
        if lines.first < self._layout.start:
            lines = _after(lines, min(self._layout.start - lines.first, lines.count))
        records, used = self._split(lines, last=False)
        if used < lines.count:
            held = replace(_after(lines, used), rejected=())
        return replace(records, end=held.mark(0) if held else lines.mark(used)), held

    def finish(self, held: Lines) -> Records:
        return replace(self._split(held, last=True)[0], end=held.mark(held.count))

    def alone(self, data: bytes) -> bytes:
        """Bytes that should be exactly one record, ready for `parse`, or a ValueError."""
        try:
            record = self._record(data := data.rstrip(b"\r\n") + b"\n", 0)
        except _UnfinishedError:
            raise ValueError(_UNPAIRED) from None
        if record.count(b"\n") < data.count(b"\n"):
            raise ValueError("it holds more than one record.")
        return record

    def _split(self, lines: Lines, *, last: bool) -> tuple[Records, int]:
        """The records, and how many lines they use: a quoted value may go on in the next block."""
        data, header, valid = lines.data, self._layout.header, is_utf8(lines.data)
        # Files joined end to end repeat their header. In a single column it may well be a value.
        repeats_header = bool(header) and len(self._layout.names) > 1 and header in data
        if valid and not repeats_header and self._quotes_are_plain(data):
            with suppress(pa.ArrowInvalid):
                text = self.parse(data)
                if text.num_rows == lines.count and not _may_have_blank_rows(text):
                    places = range(lines.count)
                    return Records(lines, text, places, {}, [*lines.rejected]), lines.count
        array = lines.array()
        skipped = arrays.truth(pc.match_substring_regex(array, self._blank))
        if repeats_header:
            skipped |= arrays.truth(pc.equal(array, pa.scalar(header, array.type)))
        plain = arrays.truth(pc.match_substring_regex(array, self._plain)) & ~skipped
        if not valid:
            plain &= [is_utf8(raw) for raw in array.to_pylist()]
        return self._mend(lines, plain, np.flatnonzero(~plain & ~skipped).tolist(), last=last)

    def _quotes_are_plain(self, data: bytes) -> bool:
        """Whether each quote opens a value, closes one, or is doubled within one."""
        if b'"' not in data:
            return True
        text = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(text == ord('"'))
        outer = text[np.append(quotes[::2] - 1, quotes[1::2] + 1)]  # At -1 there is a newline too.
        return len(quotes) % 2 == 0 and bool(self._beside_quote[outer].all())

    def _mend(
        self, lines: Lines, plain: arrays.Mask, odd: list[int], *, last: bool
    ) -> tuple[Records, int]:
        used, after = lines.count, 0
        mended, spans, rejected = [], {}, list(lines.rejected)
        for line in odd:
            if line < after:
                continue
            try:
                record = self._record(lines.data, start := int(lines.starts[line]))
            except _UnfinishedError:
                if not last and len(lines.data) - start <= LONGEST_ROW:
                    used = line
                    break
                rejected.append(lines.reject(line, _UNPAIRED))
            except ValueError as error:
                rejected.append(lines.reject(line, str(error)))
            else:
                mended.append(record)
                spans[line] = record.count(b"\n")
                after = line + spans[line]
                plain[line:after] = False
        plain[used:] = False
        kept = lines.array().filter(arrays.column(plain, BOOLEAN))
        data = kept.buffers()[2][: arrays.buffer(kept, np.int64, 1)[-1]] if len(kept) else b""
        text = self.parse(b"".join((data, *mended)))
        places = np.append(np.flatnonzero(plain), np.array(list(spans), np.int64))
        if spans:
            order = places.argsort()
            text, places = text.take(arrays.column(order)), places[order]
        return Records(lines, text, places, spans, rejected), used

    def _record(self, data: bytes, start: int) -> bytes:
        """The record that starts here, with each value in quotes, or a ValueError."""
        delimiter, width = self._layout.delimiter.encode(), len(self._layout.names)
        cells, end = [], delimiter
        while end == delimiter:
            if not (match := self._cell.match(data, start)):
                raise ValueError(_UNPAIRED)
            (quoted, bare, end), start = match.groups(), match.end()
            cells.append(bare.replace(b'"', b'""') if quoted is None else quoted)
        if not end:
            raise _UnfinishedError
        if len(cells) < width or b"".join(cells[width:]).strip():
            raise ValueError(f"it has {len(cells)} fields, but there are {width} columns.")
        if not is_utf8(record := delimiter.join(b'"%b"' % each for each in cells[:width])):
            raise ValueError(NOT_UTF8)
        return record + b"\n"

    def parse(self, data: bytes) -> pa.RecordBatch:
        if not data:
            return self._empty
        reading = arrow_csv.ReadOptions(
            column_names=self._layout.names, use_threads=False, block_size=len(data) + 1
        )
        table = arrow_csv.read_csv(pa.BufferReader(data), reading, self._parsing, self._converting)
        return next(iter(table.combine_chunks().to_batches()), self._empty)


def _after(lines: Lines, count: int) -> Lines:
    data, offset = lines.data[lines.starts[count] :], lines.mark(count).offset
    return replace(lines, data=data, first=lines.first + count, offset=offset)


def _may_have_blank_rows(text: pa.RecordBatch) -> bool:
    return all(column.null_count or pc.ascii_is_space(column).true_count for column in text.columns)
