"""Makes a source of a broker's `Reader`, and a sink of its `Writer`."""

import logging
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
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
from flowgraph.connectors.formats.messages import message_decoder, message_encoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.connectors.registry import Connector
from flowgraph.connectors.write_ahead import WriteAhead, cannot_carry_on
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Position, Rejection, Sink, Source, Terms, empty_chunk
from flowgraph.core.threads import in_thread

_log = logging.getLogger("flowgraph")
_FORMAT = {
    "format": "json (the default), msgpack, csv, arrow, avro or, to read, debezium",
    "registry": "for Avro, the URL of a Confluent schema registry",
}
KEY_OPTION = {"key": "the column, or columns with commas, that is each message's key"}
_KEYS_A_TURN = 1024
_WITNESSED = "witnessed"
_Bytes = Sequence[bytes | None]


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
        self.schema = self._envelope.schema
        self._terms, self.resumes = Terms(), reader.resumes
        self._keys: envelope.Keys | None = None
        """Set where a tombstone deletes a row."""
        self._read_to: dict[str, Position] = {}
        self._run = None if self.seekable else uuid.uuid4().hex
        """The witness of positions that mean nothing to a later run."""
        self._connection, self._ended = Connection(reader, self._open_reader), False
        self._acknowledging: anyio.CancelScope | None = None

    def seek(self, positions: Mapping[str, Position]) -> None:
        self._read_to = dict(positions)

    async def open(self, terms: Terms) -> None:
        # A checkpoint needs every partition, and itself knows which windows were delivered.
        as_stateful = replace(terms, stateful=True, acknowledges=True, acknowledges_at_end=False)
        self._terms = as_stateful if terms.checkpointed else terms
        self._decoder.open(terms, self.link)
        if terms.primary_key and not self._decoder.deletes:
            self._keys = envelope.Keys(terms.primary_key, self.schema, self._options)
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

        decoded = await self._decoder.decode(payloads)
        batch, origins = decoded.batch, decoded.origins
        places = np.arange(batch.size) if origins == range(batch.size) else np.array(origins, int)
        bad = {place: why for place, why in decoded.bad.items() if payloads[place] is not None}
        tombstones = self._keys is not None and None in payloads
        if tombstones and messages.keys:
            messages = replace(messages, keys=list(messages.keys))  # They are read twice.
        if added := self._envelope.columns(messages):
            batch = batch.beside(Batch.of(added).take(places))
        if tombstones and self._keys:
            batch, places = await _with_deletions(batch, places, messages, self._keys, bad)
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


class MessageSink(Sink):
    """With a key, a changing view is a compacted topic: a key's row, or a tombstone for it."""

    def __init__(
        self, make: Callable[[str, Options], Writer], location: str, options: Options
    ) -> None:
        with options.link().explained():
            self._writer = writer = make(location, options)
        self.link = writer.link = options.link(*writer.outages)
        self._ahead = WriteAhead(self._commit)
        self.transactions = None if type(writer).commit is Writer.commit else self._ahead
        self._committed: int | None = None
        """The number that the broker held when last heard from."""
        self._options, self._encoder = options, message_encoder(options)
        self._key = options.text("key") if writer.keyed else None
        self.takes_changes = bool(self._key)
        self._keys: envelope.Keys | None = None
        self._gone: dict[bytes | None, None] = {}
        """The keys whose rows this step has retracted, and not replaced so far."""
        self._connection = Connection(writer, self._open_writer)

    async def open(self, schema: pa.Schema) -> None:
        self._schema, self._ahead.early = schema, self.delivery == "at_least_once"
        if self._ahead.holds_back:
            self._writer.transactional_id = self._ahead.name
        self._encoder.open(self._writer.link)
        if self._key:
            self._keys = envelope.Keys(self._key.split(","), schema, self._options)
        await self._connection.try_once()

    async def write(self, batch: Batch) -> None:
        if self._keys and batch.weights is not None:
            gone = await self._keys_of(batch.filter(batch.weights < 0))
            self._gone |= dict.fromkeys(gone or ())
            batch = batch.filter(batch.weights > 0).weighted(None)
        if batch.size:
            keys = await self._keys_of(batch)
            for key in (self._gone and keys) or ():
                self._gone.pop(key, None)
            await self._send(await self._encoder.encode(self._schema, batch), keys)

    async def flush(self) -> None:
        self._gone.pop(None, None)
        if gone := list(self._gone):
            self._gone.clear()
            await self._send([None] * len(gone), gone)

    async def close(self, *, complete: bool) -> None:
        await self._connection.close()

    async def _keys_of(self, batch: Batch) -> list[bytes | None] | None:
        if self._keys is None:
            return None
        keys, turns = list[bytes | None](), Turns()
        for piece in batch.pieces(_KEYS_A_TURN):
            keys += self._keys.of(piece)
            await turns.share()
        return keys

    async def _send(self, payloads: _Bytes, keys: _Bytes | None) -> None:
        if not self._ahead.holds_back:
            return await self._write(payloads, keys)
        if self._committed is None:  # No ticket may hold rows before the broker holds a number.
            await self._persist(anyio.lowlevel.checkpoint)
        columns = [payloads, keys] if keys else [payloads]
        return self._ahead.add(Batch.of([pa.array(each, pa.binary()) for each in columns]))

    async def _write(self, payloads: _Bytes, keys: _Bytes | None) -> None:
        size = self._writer.most_at_once or len(payloads) or 1
        for start in range(0, len(payloads), size):
            part = slice(start, start + size)
            await self._persist(partial(self._writer.write, payloads[part], keys and keys[part]))

    async def _commit(self, number: int, messages: Batch) -> None:
        payloads, *keyed = await in_thread(_as_lists, messages)
        keys = keyed[0] if keyed else None

        async def attempt() -> None:
            if self._committed != number:
                await self._writer.commit(number, payloads, keys)
                self._committed = number

        await (self._write(payloads, keys) if self._ahead.early else self._persist(attempt))

    async def _persist(self, work: Callable[[], Awaitable[None]]) -> None:
        async def attempt() -> None:
            try:
                await self._connection.open()
                await work()
            except self._writer.link.outages:
                await self.close(complete=False)
                raise

        await self._writer.link.persist(attempt)

    async def _open_writer(self) -> None:
        writer, ahead = self._writer, self._ahead
        await writer.open()
        if not ahead.holds_back:
            return
        is_first = self._committed is None
        number = None if is_first and ahead.was_early else await writer.committed()
        if number is None:
            if is_first and ahead.shown < ahead.number:
                problem = "no longer records whether it has the checkpoint's last messages"
                choice = "Send them again by one run with delivery=at_least_once"
                raise cannot_carry_on(writer.link.where, problem, choice)
            await writer.commit(number := ahead.shown, [], None)
        ahead.check(writer.link.where, number)
        self._committed = number


def _as_lists(messages: Batch) -> list[list[bytes | None]]:
    """In pieces, between which the loop gets the GIL."""
    lists: list[list[bytes | None]] = [[] for _ in range(messages.width)]
    for piece in messages.pieces(8192):
        for values, column in zip(lists, piece.columns(), strict=True):
            values += column.to_numpy(zero_copy_only=False).tolist()
    return lists
