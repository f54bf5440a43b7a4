"""Makes a sink of a broker's `Writer`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio
import pyarrow as pa

from flowgraph.connectors import envelope
from flowgraph.connectors.broker import Writer
from flowgraph.connectors.connection import Connection
from flowgraph.connectors.formats.messages import message_encoder
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.connectors.write_ahead import WriteAhead, cannot_carry_on
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink
from flowgraph.core.threads import in_thread

_KEYS_A_TURN = 1024
_Bytes = Sequence[bytes | None]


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
