"""CSV, as programs write it and as people save it."""

import logging
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flowgraph.connectors.formats import START, Decoder, Encoder, Format, Mark, Part
from flowgraph.connectors.formats.csv_layout import Hints, Layout, find_layout
from flowgraph.connectors.formats.csv_records import RecordReader, Records
from flowgraph.connectors.formats.lines import Lines, encoding_option, lines_of
from flowgraph.connectors.formats.survey import Speller, Tally, blanked, choose_type, note_on
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import ahead, all_ahead
from flowgraph.connectors.tables import column_names, require_columns
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.conform import fold
from flowgraph.core.connector import Chunk, Rejection, chunk_of
from flowgraph.core.errors import PlanError
from flowgraph.core.parse import Spelling
from flowgraph.core.pyvalues import python_values
from flowgraph.core.rows import RowReader
from flowgraph.core.types import BYTES, INTERVAL, TEXT, TIMESTAMP
from flowgraph.core.workers import in_worker

BLOCK = 2 << 20
_log = logging.getLogger("flowgraph")

_FORMULA = r"'*(?:[=@\t\r]|[-+].*[^\d.])"
"""What a spreadsheet would run. It is written after a ', which reading takes off again."""


def delimiter_option(options: Options) -> str | None:
    delimiter = options.text("delimiter")
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and not (
        len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n'
    ):
        raise options.error(f"delimiter={delimiter} must be one character, such as ; or tab.")
    return delimiter


class CsvDecoder(Decoder):
    can_follow = True

    def __init__(self, spec: Any, options: Options) -> None:
        self._where, self._encoding = options.where, encoding_option(options)
        self._speller = Speller(options, decimals=True)
        self._declared = None if spec is None else RowReader(spec, self._speller.timezone)
        self._hints = Hints(
            delimiter_option(options),
            options.flag("header"),
            options.count("skip", least=0),
            self._declared.schema.names if self._declared else (),
        )

        self._layouts = WeakKeyDictionary[Part, Layout]()
        self._spellings = WeakKeyDictionary[Part, Spelling]()

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        surveys = {part: self._survey(part) for part in parts if self._lay_out(part)}
        overall = self._overall = Tally()
        for tally in (each for own in surveys.values() for each in own.values()):
            if not tally.is_text:
                overall.kinds.update({k: n for k, n in tally.kinds.items() if k != "text"})
                overall.orders.update(tally.orders)
        for part, own in surveys.items():
            self._settle(part, own)
        self._reader = self._declared or RowReader(self._infer(surveys), self._speller.timezone)
        return self._reader.schema

    def adopt(self, part: Part) -> bool:
        if not self._lay_out(part, with_a_row=True):
            return False
        names, known = self._layouts[part].names, set(map(fold, self._reader.schema.names))
        require_columns(self._reader, names, part.name)
        if not self._declared and (new := [each for each in names if fold(each) not in known]):
            _log.warning("%s has new columns, which are left out: %s.", part.name, ", ".join(new))
        self._settle(part, self._survey(part))
        return True

    async def read(self, part: Part, time: str | None, mark: Mark) -> AsyncGenerator[Chunk, None]:
        if part in self._layouts:
            in_turn = ahead(self._chunks(part, self._records(part, mark)), part.aside)
            async with aclosing(
                self._shared(part, mark) if part.is_shared_out else in_turn
            ) as chunks:
                async for chunk in chunks:
                    if chunk.batch.size or chunk.rejected or part.grows:
                        yield chunk

    async def _shared(self, part: Part, mark: Mark) -> AsyncGenerator[Chunk, None]:
        """Each block is taken to begin with a record, and is decoded again if it does not."""
        reader, held = RecordReader(self._layouts[part]), None

        def decode(before: Lines | None, lines: Lines) -> tuple[Lines, list[Chunk], Lines | None]:
            records, rest = reader.go_on(before, lines)
            return lines, list(self._chunks(part, [records])), rest

        blocks = lines_of(part, BLOCK, self._encoding, mark)
        async with aclosing(all_ahead(blocks, partial(in_worker, decode, None))) as guesses:
            async for guess in guesses:
                _, chunks, held = await in_worker(decode, held, guess[0]) if held else guess
                for chunk in chunks:
                    yield chunk
        if held:
            for chunk in await in_worker(list, self._chunks(part, map(reader.finish, [held]))):
                yield chunk

    def _lay_out(self, part: Part, *, with_a_row: bool = False) -> bool:
        blocks = lines_of(part, BLOCK, self._encoding, sample=True)
        head = next((each for each in blocks if each.count), None)
        if not (head and (layout := find_layout(head, self._hints))):
            return False
        # A file that is being written may not have come as far as its header.
        has_a_row = head.data[head.starts[min(layout.start - 1, head.count)] :].strip()
        if not has_a_row and (with_a_row or (part.grows and self._declared)):
            return False
        names = column_names(bare(pa.array(layout.names), padded=False).to_pylist())
        self._layouts[part] = replace(layout, names=names)
        if self._declared:
            require_columns(self._declared, names, part.name)
        return True

    def _settle(self, part: Part, own: dict[str, Tally]) -> None:
        delimiter = self._layouts[part].delimiter
        self._spellings[part] = self._speller.settle(part.name, own, [self._overall], delimiter)

    def _records(
        self, part: Part, mark: Mark = START, *, sample: bool = False
    ) -> Generator[Records, None, None]:
        blocks = lines_of(part, BLOCK, self._encoding, mark, sample=sample)
        return RecordReader(self._layouts[part]).read(blocks)

    def _survey(self, part: Part) -> dict[str, Tally]:
        """The whole file if types are to be learned, and else only until its spelling is clear."""
        layout = self._layouts[part]
        names = layout.names
        if self._declared:
            typed = [each for each in self._declared.columns if each.kind.arrow != TEXT]
            wanted = {fold(name) for each in typed for name in (each.name, each.attribute)}
            names = [name for name in names if fold(name) in wanted]
        tallies = {name: Tally() for name in names}
        for records in self._records(part, sample=True):
            for name, tally in tallies.items():
                tally.add(records.text.column(name))
            if self._declared and self._speller.is_settled(tallies, layout.delimiter):
                break
        return tallies

    def _infer(self, surveys: dict[Part, dict[str, Tally]]) -> dict[str, pa.DataType]:
        if not surveys:
            raise PlanError(f"{self._where} is empty, so its columns are unknown. Declare them.")
        names: dict[str, str] = {}
        counts: dict[str, Counter[pa.DataType]] = defaultdict(Counter)
        words, examples = set(), {}
        for part, tallies in surveys.items():
            for written, tally in tallies.items():
                name = names.setdefault(fold(written), written)
                counts[name] += tally.types(self._spellings[part].decimal)
                if tally.is_text:
                    words.add(name)
                elif "text" in tally.examples:
                    examples[name] = tally.examples["text"]
        types = {
            name: TEXT if name in words else choose_type(name, each, self._speller.strays)
            for name, each in counts.items()
        }
        self.notes = {}
        for name, example in examples.items():
            if types[name] == TEXT and name not in words:
                self.notes |= note_on(name, counts[name], example)
        return types

    def _chunks(self, part: Part, blocks: Iterable[Records]) -> Generator[Chunk, None, None]:
        spelling, padded = self._spellings[part], self._layouts[part].padded
        for records in blocks:
            for start in range(0, max(records.text.num_rows, 1), BATCH_ROWS):
                text = records.text.slice(start, BATCH_ROWS)
                if padded or b"'" in records.lines.data:
                    columns = [bare(each, padded=padded) for each in text.columns]
                    text = pa.record_batch(columns, schema=text.schema)
                batch, bad = conform_text(self._reader, text, spelling)
                locate = partial(_locate, records, start)
                chunk = chunk_of(batch.compact(), bad, locate, progress=records.lines.progress)
                end, stop = records.end, start + BATCH_ROWS
                if stop < records.text.num_rows:
                    end = records.lines.mark(int(records.places[stop]))
                    own = [each for each in records.rejected if _line_of(each) <= end.passed]
                else:
                    own = records.rejected
                records.rejected = records.rejected[len(own) :]
                rejected = sorted([*own, *chunk.rejected], key=_line_of) if own else chunk.rejected
                yield replace(chunk, rejected=rejected, positions=[end])


def _line_of(rejection: Rejection) -> int:
    return int(rejection.position.rpartition(":")[2])


def conform_text(
    reader: RowReader, text: pa.RecordBatch, spelling: Spelling
) -> tuple[Batch, dict[int, str]]:
    batch, bad = reader.conform(text, spelling)
    if not bad:
        return batch, bad
    typed = {fold(each.name) for each in reader.schema if each.type != TEXT}
    named = zip(text.schema.names, text.columns, strict=True)
    columns = [blanked(each) if fold(name) in typed else each for name, each in named]
    return reader.conform(pa.record_batch(columns, schema=text.schema), spelling)


def _locate(records: Records, start: int, row: int) -> tuple[str, Any]:
    return records.locate(start + row)


def bare(text: pa.Array, *, padded: bool) -> pa.Array:
    if padded:
        text = pc.utf8_trim_whitespace(text)
        text = pc.if_else(pc.equal(text, ""), pa.nulls(len(text), TEXT), text)
    if pc.starts_with(text, "'").true_count:
        text = pc.replace_substring_regex(text, f"(?s)^'({_FORMULA})", r"\1")
    return text


class CsvEncoder(Encoder):
    def __init__(self, options: Options, extension: str) -> None:
        delimiter = delimiter_option(options) or ("\t" if extension == ".tsv" else ",")
        self._options = arrow_csv.WriteOptions(include_header=False, delimiter=delimiter)
        self._defuse = options.choice("formulas", ("escape", "keep")) != "keep"

    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._stream = stream
        self.write(pa.record_batch([pa.array([name]) for name in schema.names], schema.names))

    def write(self, data: pa.RecordBatch) -> None:
        self._stream.write(self.encoded(data))

    def encoded(self, data: pa.RecordBatch) -> pa.Buffer:
        cells = pa.record_batch([self._cells(each) for each in data.columns], data.schema.names)
        encoded = pa.BufferOutputStream()
        arrow_csv.write_csv(cells, encoded, self._options)
        return encoded.getvalue()

    def _cells(self, column: pa.Array) -> pa.Array:
        type_ = column.type
        if type_ == TEXT and self._defuse:
            if pc.match_substring_regex(column, r"^['=@\t\r+-]").true_count:
                return pc.replace_substring_regex(column, f"(?s)^({_FORMULA})", r"'\1")
        elif type_ == TIMESTAMP:
            text = column.view(pa.timestamp("us")).cast(TEXT)
            text = pc.replace_substring(pc.replace_substring(text, " ", "T"), ".000000", "")
            return pc.binary_join_element_wise(text, "Z", "")
        elif type_ in (BYTES, INTERVAL) or pa.types.is_nested(type_):
            return pa.array(map(_as_json, python_values(type_)(column)), TEXT)
        return column


def _as_json(value: Any) -> str | None:
    plain = msgspec.to_builtins(value)
    return plain if plain is None or isinstance(plain, str) else msgspec.json.encode(plain).decode()


FORMAT = Format(CsvDecoder, CsvEncoder)
