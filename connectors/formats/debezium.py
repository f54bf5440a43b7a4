"""Debezium's change events, as the upserts and deletes of a table with a primary key."""

from base64 import b64decode
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from flowgraph.connectors.formats import Decoder, Format, Mark, Part, format_module
from flowgraph.connectors.formats.coerce import check_loosely
from flowgraph.connectors.formats.json_rows import object_in
from flowgraph.connectors.formats.lines import encoding_option, lines_of
from flowgraph.connectors.formats.messages import (
    Decoded,
    MessageDecoder,
    MessageFormat,
    Payload,
    message_decoder,
)
from flowgraph.connectors.formats.records import load_each, spans
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns, ahead
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold
from flowgraph.core.connector import Chunk, Terms
from flowgraph.core.link import Link
from flowgraph.core.rows import RowReader
from flowgraph.core.time import to_datetime
from flowgraph.core.types import DATE

_BLOCK = 256 << 10
_NOTHING = (b"", b"null")
_LEFT_OUT = "__debezium_unavailable_value"


def _day(days: int) -> date:
    return date(1970, 1, 1) + timedelta(days)


def _moment(micros: int) -> datetime:
    return to_datetime(micros).replace(tzinfo=None)


def _clock(micros: int) -> time:
    return _moment(micros).time()


_LOGICAL: dict[str, Callable[[int], Any]] = {
    "Date": _day,
    "Timestamp": lambda count: _moment(count * 1000),
    "MicroTimestamp": _moment,
    "NanoTimestamp": lambda count: _moment(count // 1000),
    "Time": lambda count: _clock(count * 1000),
    "MicroTime": _clock,
    "NanoTime": lambda count: _clock(count // 1000),
}


def _decimal(encoded: str, scale: int) -> str:
    return f"{Decimal(f'{int.from_bytes(b64decode(encoded), signed=True)}e{-scale}'):f}"


def _apply_schema(schema: Any, side: str, row: dict[str, Any]) -> None:
    """Give each value the meaning that the schema in its message names."""
    fields = (f for each in schema["fields"] if each["field"] == side for f in each["fields"])
    for each in fields:
        name, kind = each["field"], (each.get("name") or "").rpartition(".")[2]
        if (value := row.get(name)) is None:
            continue
        if kind in _LOGICAL:
            row[name] = _LOGICAL[kind](value)
        elif kind == "Decimal" and isinstance(value, str):
            row[name] = _decimal(value, int(each["parameters"]["scale"]))
        elif kind == "VariableScaleDecimal":
            row[name] = _decimal(value["value"], value["scale"])


class ChangeDecoder(MessageDecoder):
    """The events are JSON, or Avro where there is a `registry`."""

    deletes = True

    def __init__(self, spec: Any, options: Options) -> None:
        super().__init__(spec, options)
        self._options = options
        self._avro = format_module("avro").Framed(options) if options.text("registry") else None
        self._types = {fold(each.name): each.type for each in self.schema}

    def open(self, terms: Terms, link: Link | None = None) -> None:
        if not terms.primary_key:
            raise self._options.error("its changes replace and delete rows. Add primary_key=.")
        self._key = set(map(fold, terms.primary_key))
        fields = [each.with_nullable(fold(each.name) not in self._key) for each in self.schema]
        self._key_reader = RowReader(pa.schema(fields), self._spelling.timezone)
        if self._avro and link:
            self._avro.registry.link = link

    async def decode(self, payloads: Sequence[Payload]) -> Decoded:
        if self._avro:
            await self._avro.prepare(payloads)
        turns, bad = Turns(), dict[int, str]()
        batches, places = [Batch.empty(self.schema.types)], list[int]()
        for span in spans(range(len(payloads))):
            # The tombstone after a delete says nothing new.
            filled = (place for place in span if (payloads[place] or b"").strip() not in _NOTHING)
            changes, unread = load_each(self._change, payloads, filled)
            bad |= unread
            for weight, reader in ((1, self._reader), (-1, self._key_reader)):
                rows = {place: row for place, (sign, row) in changes.items() if sign == weight}
                checked, unfit = check_loosely(rows, reader, self._spelling)
                batches.append(
                    Batch.of(reader.to_batch(checked).columns(), np.full(len(checked), weight))
                )
                places += (place for place in rows if place not in unfit)
                bad |= unfit
            await turns.share()
        return Decoded(Batch.concat(batches).take(np.argsort(places)), sorted(places), bad)

    def _change(self, payload: bytes) -> tuple[int, dict[str, Any]]:
        """The weight and the row. A weight of 0 is no change."""
        whole = self._avro.load(payload) if self._avro else object_in(payload)
        if (event := whole.get("payload", whole)) is None:
            return 0, {}
        op = event.get("op") if isinstance(event, dict) else None
        if op == "t":
            raise ValueError("it truncates the table, which a flow cannot follow. Start afresh.")
        side = "before" if op == "d" else "after"
        if op not in ("c", "r", "u", "d") or not isinstance(row := event.get(side), dict):
            raise ValueError(f"it is not a Debezium change, with an op and a row in `{side}`.")
        # Beside its key, a deleted row may hold mere placeholders.
        wanted = self._key if op == "d" else self._types
        row = {name: value for name, value in row.items() if fold(name) in wanted}
        try:
            if whole.get("schema"):
                _apply_schema(whole["schema"], side, row)
            for name, value in row.items():
                if type(value) is int and self._types[fold(name)] == DATE:
                    row[name] = _day(value)
                elif value == _LEFT_OUT:
                    raise ValueError(f"{name} was left out. Set the table's REPLICA IDENTITY FULL")
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ValueError(f"a value of its row cannot be read: {error}.") from None
        return -1 if op == "d" else 1, row


class ChangeFileDecoder(Decoder):
    """An event on each line."""

    can_follow = True

    def __init__(self, spec: Any, options: Options) -> None:
        self._encoding, self._changes = encoding_option(options), message_decoder(spec, options)

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        return self._changes.schema

    def open(self, terms: Terms) -> None:
        self._changes.open(terms)

    async def read(self, part: Part, time: str | None, mark: Mark) -> AsyncGenerator[Chunk, None]:
        async with aclosing(
            ahead(lines_of(part, _BLOCK, self._encoding, mark), part.aside)
        ) as blocks:
            async for lines in blocks:
                decoded = await self._changes.decode(lines.data.split(b"\n"))
                chunk = decoded.chunk(lines.locate, progress=lines.progress)
                rejected = [*lines.rejected, *chunk.rejected]
                yield replace(chunk, rejected=rejected, positions=[lines.mark(lines.count)])


def _no_encoder(options: Options, extension: str = "") -> NoReturn:
    raise options.error("format=debezium can only be read. To write changes, use mode=changes.")


FORMAT = Format(ChangeFileDecoder, _no_encoder)
MESSAGES = MessageFormat(ChangeDecoder, _no_encoder)
