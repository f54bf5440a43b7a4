"""Formats for brokers, where each message is bytes of its own, and a bad one harms no other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from flowgraph.connectors.formats import format_module
from flowgraph.connectors.formats.lines import LONGEST_ROW
from flowgraph.connectors.formats.survey import Speller
from flowgraph.connectors.options import Options
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Rejection, Terms
from flowgraph.core.link import Link
from flowgraph.core.rows import RowReader

MESSAGE_FORMATS = {
    "json": "json_messages",
    "csv": "csv_messages",
    **{name: name for name in ("msgpack", "arrow", "avro", "debezium")},
}
"""Each format's module in this package."""

Payload = bytes | None
"""None is a message with no value, such as a Kafka tombstone."""


@dataclass(frozen=True, slots=True)
class Decoded:
    batch: Batch
    origins: Sequence[int]
    """For each row, the place of its payload. It never falls. A payload may give several rows, or
    none, and `origins` is `range(len(payloads))` where each gave one."""
    bad: dict[int, str] = field(default_factory=dict)
    """By place, the reason for each payload that was rejected. Those give no rows."""

    @classmethod
    def one_each(cls, batch: Batch, bad: dict[int, str]) -> "Decoded":
        """Where every payload that is not bad has given one row."""
        places = range(batch.size + len(bad))
        return cls(batch, [place for place in places if place not in bad] if bad else places, bad)

    def chunk(self, locate: Callable[[int], tuple[str, Any]], progress: float | None) -> Chunk:
        """`locate` gives the position and the content of a payload."""
        found = ((*locate(place), self.bad[place]) for place in sorted(self.bad))
        rejected = [Rejection(position, reason, content) for position, content, reason in found]
        return Chunk(self.batch, lambda row: locate(self.origins[row]), rejected, progress=progress)


class MessageDecoder:
    deletes = False
    """Whether its rows replace and delete others, and so need a table with a primary key."""
    by_name = True
    """Whether a message names its columns, and so may lack some."""
    decimals = False
    """Whether numbers are text, which may have decimal commas."""

    def __init__(self, spec: Any, options: Options) -> None:
        self._spelling = Speller(options, decimals=self.decimals).settle(options.where, {}, ())
        self._reader = RowReader(spec, self._spelling.timezone)
        self.schema: pa.Schema = self._reader.schema

    def open(self, terms: Terms, link: Link | None = None) -> None:
        """Called before `decode`. An outage of a schema registry shows in `link`."""

    async def decode(self, payloads: Sequence[Payload]) -> Decoded:
        """It shares the loop as it works, and never raises for what a payload holds."""
        raise NotImplementedError


class MessageEncoder:
    def __init__(self, options: Options) -> None:
        pass

    def open(self, link: Link) -> None:
        """Called before `encode`. An outage of a schema registry shows in `link`."""

    async def encode(self, schema: pa.Schema, batch: Batch) -> list[bytes]:
        """A payload for each row, in order."""
        raise NotImplementedError


@dataclass(frozen=True)
class MessageFormat:
    decoder: Callable[[Any, Options], MessageDecoder]
    encoder: Callable[[Options], MessageEncoder]


def message_decoder(spec: Any, options: Options) -> MessageDecoder:
    """The decoder that `format=` names, JSON by default, for rows of the declared schema."""
    format_ = _load(options)
    if spec is None:
        raise options.error(
            "the columns of messages must be declared. Give a class of its rows, or CREATE TABLE."
        )
    return format_.decoder(spec, options)


def message_encoder(options: Options) -> MessageEncoder:
    """The encoder that `format=` names, JSON by default."""
    return _load(options).encoder(options)


def require_content(payload: Payload) -> bytes:
    """The payload, or a ValueError if it is too small or too large to be decoded."""
    if not payload:
        raise ValueError("the message is empty.")
    if len(payload) > LONGEST_ROW:
        raise ValueError(f"the message is over {LONGEST_ROW >> 20} MB long.")
    return payload


def _load(options: Options) -> MessageFormat:
    module = MESSAGE_FORMATS[options.choice("format", MESSAGE_FORMATS) or "json"]
    format_: MessageFormat = format_module(module).MESSAGES
    return format_
