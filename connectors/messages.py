"""Makes a source of a broker's `Reader`, and a sink of its `Writer`."""

import logging
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import msgspec
import numpy as np
import pyarrow as pa

from flowgraph.connectors import envelope
from flowgraph.connectors.broker import Messages, Reader, Writer
from flowgraph.connectors.connection import Connection
from flowgraph.connectors.formats.messages import message_decoder
from flowgraph.connectors.message_sink import MessageSink
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.connectors.registry import Connector
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Position, Rejection, Source, Terms, empty_chunk
from flowgraph.core.declared import Wider

_log = logging.getLogger("flowgraph")
_FORMAT = {
    "format": "json (the default), msgpack, csv, arrow, avro or, to read, debezium",
    "registry": "for Avro, the URL of a Confluent schema registry",
}
KEY_OPTION = {"key": "the column, or columns with commas, that is each message's key"}
_WITNESSED = "witnessed"


def broker_connector(
    reader: Callable[[str, Options], Reader] | None = None,
    writer: Callable[[str, Options], Writer] | None = None,
    **about: Any,
) -> Connector:
    """`about` are the other fields of `Connector`. The options that all brokers share are added."""
    own = Connector(**about)
    shared = _FORMAT | KEY_OPTION if getattr(writer, "keyed", False) else _FORMAT
    return replace(
        own,
        source=partial(MessageSource, reader) if reader else None,
        sink=partial(MessageSink, writer) if writer else None,
        source_options={**own.source_options, **_FORMAT, **envelope.OPTIONS} if reader else {},
        sink_options={**own.sink_options, **shared} if writer else {},
    )


class MessageSource(Source):
    def __init__(
        self, make: Callable[[str, Options], Reader], location: str, spec: Any, options: Options
    ) -> None:
        with options.link().explained():
            self._reader = reader = make(location, options)
        self.link = reader.link = options.link(*reader.outages)
        self.finite, self.seekable = reader.finite, type(reader).seek is not Reader.seek
        self._options, self._decoder = options, message_decoder(spec, options)
        self._envelope = envelope.Envelope(self._decoder.schema, options)
        self.schema, self.can_gain_columns = self._envelope.schema, self._decoder.by_name
        self._spec, self._gained = spec, list[pa.Field]()
        self._terms, self.resumes = Terms(), reader.resumes
        self._opened_with: Terms | None = None
        self._keys: envelope.Keys | None = None
        """Set where a tombstone deletes a row."""
        self._read_to: dict[str, Position] = {}
        self._run = None if self.seekable else uuid.uuid4().hex
        """The witness of positions that mean nothing to a later run."""
        self._connection, self._ended = Connection(reader, self._open_reader), False
        self._acknowledging: anyio.CancelScope | None = None

    def seek(self, positions: Mapping[str, Position]) -> None:
        self._read_to = dict(positions)

    def widen(self, gained: Sequence[pa.Field]) -> None:
        self._decoder = message_decoder(Wider(self._spec, gained), self._options)
        self._gained = list(gained)
        if self._opened_with:
            self._prepare(self._opened_with)

    def _prepare(self, terms: Terms) -> None:
        self._opened_with = terms
        self._decoder.open(terms, self.link)
        if terms.primary_key and not self._decoder.deletes:
            schema = pa.schema([*self.schema, *self._gained])
            self._keys = envelope.Keys(terms.primary_key, schema, self._options)

    async def open(self, terms: Terms) -> None:
        # A checkpoint needs every partition, and itself knows which windows were delivered.
        as_stateful = replace(terms, stateful=True, acknowledges=True, acknowledges_at_end=False)
        self._terms = as_stateful if terms.checkpointed else terms
        self._prepare(terms)
        await self._connection.try_once()

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        reader, link = self._reader, self._reader.link
        try:
            while True:
                with link.explained():
                    try:
                        await self._connection.open()
                        async with aclosing(reader.read()) as batches:
                            async for messages in batches:
                                yield await self._chunk(messages)
                        return
                    except link.outages as error:
                        await self.close()
                        await link.back_off(error)
        finally:
            self._ended = True

    async def acknowledge(
        self, partition: str, position: Position, receipts: Sequence[Any]
    ) -> None:
        link, (position, witness) = self._reader.link, _apart(position)
        if self._run and self._terms.checkpointed and witness != self._run:
            return None
        while True:
            with (
                anyio.CancelScope() as self._acknowledging,
                link.explained(),
                suppress(*link.outages),
            ):
                if self._connection.is_open:
                    return await self._reader.acknowledge(partition, position, receipts)
            if self._ended:
                return _log.warning("%s is down, so its last rows will come again.", link.where)
            await anyio.sleep(0.1)  # It is `read` that reconnects.

    async def close(self) -> None:
        if self._acknowledging:
            self._acknowledging.cancel()
        await self._connection.close()

    async def _open_reader(self) -> None:
        if self.seekable and self._read_to:
            pairs = {partition: _apart(each) for partition, each in self._read_to.items()}
            self._reader.witnesses = {partition: each[1] for partition, each in pairs.items()}
            self._reader.seek({partition: each[0] for partition, each in pairs.items()})
        await self._reader.open(self._terms)

    async def _chunk(self, messages: Messages) -> Chunk:
        partition, positions, payloads = messages.partition, messages.positions, messages.payloads
        if not payloads:
            nothing = replace(empty_chunk(self.schema), partition=partition)
            is_placed = self._terms.checkpointed and messages.after is not None
            kept = self._keep(messages, [messages.after]) if is_placed else ()
            return replace(nothing, backlog=messages.backlog, positions=kept)

        def locate(place: int) -> tuple[str, Any]:
            where = f"partition {partition}, " if partition else ""
            return f"{where}position {positions[place]}", payloads[place]

        keys, gained = self._keys, len(self._gained)  # It may be widened meanwhile.
        decoded = await self._decoder.decode(payloads)
        batch, origins = decoded.batch, decoded.origins
        places = np.arange(batch.size) if origins == range(batch.size) else np.array(origins, int)
        bad = {place: why for place, why in decoded.bad.items() if payloads[place] is not None}
        tombstones = keys is not None and None in payloads
        if tombstones and messages.keys:
            messages = replace(messages, keys=list(messages.keys))  # They are read twice.
        if added := self._envelope.columns(messages):
            own, first = range(batch.width), batch.width - gained
            order = [*own[:first], *range(batch.width, batch.width + len(added)), *own[first:]]
            batch = batch.beside(Batch.of(added).take(places)).select(order)
        if tombstones and keys:
            batch, places = await _with_deletions(batch, places, messages, keys, bad)
        found = ((*locate(place), bad[place]) for place in sorted(bad))
        return Chunk(
            batch,
            lambda row: locate(int(places[row])),
            [Rejection(where, reason, content) for where, content, reason in found],
            partition,
            backlog=messages.backlog,
            positions=self._keep(messages, positions),
            receipts=messages.receipts,
            places=places,
        )

    def _keep(self, messages: Messages, positions: Sequence[Position]) -> Sequence[Position]:
        """Note the last one. A checkpoint takes only that, so only that one gets its witness."""
        witness = self._run or messages.witness
        if self._terms.checkpointed and witness is not None:
            positions = [*positions[:-1], {_WITNESSED: [positions[-1], witness]}]
        self._read_to[messages.partition] = positions[-1]
        return positions


def _apart(position: Position) -> Sequence[Any]:
    """The reader's own position, and its witness or None."""
    is_pair = isinstance(position, dict) and _WITNESSED in position
    pair: Sequence[Any] = position[_WITNESSED] if is_pair else (position, None)
    return pair


async def _with_deletions(
    batch: Batch, places: Indices, messages: Messages, keys: envelope.Keys, bad: dict[int, str]
) -> tuple[Batch, Indices]:
    """Each tombstone becomes a row of weight -1 in its place, or else a reason in `bad`."""
    deletions, turns = dict[int, Batch](), Turns()
    given = messages.keys or [None] * len(messages.payloads)
    for place, (payload, key) in enumerate(zip(messages.payloads, given, strict=True)):
        if payload is None:
            try:
                deletions[place] = Batch.of(keys.row(key), np.array([-1]))
            except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
                bad[place] = f"the key of a tombstone must be the primary key, but {key!r}: {error}"
            await turns.share()
    places = np.concatenate([places, np.array(list(deletions), int)])
    order = places.argsort(kind="stable")
    return Batch.concat([batch, *deletions.values()]).take(order), places[order]
