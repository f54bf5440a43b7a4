"""`nats://HOST:PORT/SUBJECT`: NATS JetStream, on nats-py."""

import re
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import anyio
import msgspec
from nats import errors
from nats.aio.msg import Msg
from nats.js import api
from nats.js import errors as js_errors

from flowgraph.connectors.broker import Messages, Writer
from flowgraph.connectors.jetstream_connection import Connection, check_status
from flowgraph.connectors.log_reader import LogReader
from flowgraph.connectors.options import Options
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError

_BUCKET = "flowgraph"
_BATCH, _BATCH_BYTES = 4096, 16 << 20
_PULL_SECONDS, _FORGOTTEN_AFTER = 5, 300


class JetStreamReader(Connection, LogReader):
    """Reads the stream as a log, through a consumer that takes no acknowledgements, and keeps its
    place in a key-value bucket. So no limit or timer of the server's applies to the rows that the
    flow holds, and they come again in order.
    """

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        LogReader.__init__(self, options)
        self._created: str | None = None
        self._consumer: str | None = None
        self._done: int | None = None
        self._clear: dict[int, int] = {}
        """From the last message read, to how far the stream is known to have only other subjects.
        Their expiry is no loss."""

    async def open(self, terms: Terms) -> None:
        self._terms = terms
        await self._connect()
        about = await self._js.stream_info(self._stream)
        if about.config.retention != api.RetentionPolicy.LIMITS:
            raise ConnectorError(
                f"{self.link.where}: the stream {self._stream} drops messages once they are read, "
                "so a flow could lose them. Read a stream whose retention is limits."
            )
        last, self._created = about.state.last_seq, str(about.created)
        if witness := self.witnesses.get(""):
            self._take_up(about.state.first_seq, *witness)
        kept = await self._kept_place() if self._group else None
        if self._after is None:
            self._after = (last if self._from_latest else 0) if kept is None else kept
            self._done = self._after
        if self._after > last:
            raise ConnectorError(
                f"{self.link.where}: the flow is at message {self._after}, but the stream ends at "
                f"{last}. It has lost messages, or was made anew. Start again, in a new group."
            )
        if kept is None and self._end is None and self._from_latest:
            # Or the next run would skip what came since.
            await self.acknowledge("", self._after, ())
        self._check_kept(self._after, about.state.first_seq)
        if terms.checkpointed and not self._after:  # What is dropped from now on is a loss.
            self._clear = {0: max(0, about.state.first_seq - 1)}
        self._end = last if self._end is None else self._end
        consumer = await self._js.add_consumer(
            self._stream,
            filter_subject=self._subject,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._after + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=_FORGOTTEN_AFTER,
            mem_storage=True,
            num_replicas=1,
        )
        self._consumer, self._backlog = consumer.name, bool(consumer.num_pending)

    def _take_up(self, first: int, created: str, clear: int) -> None:
        if created != self._created:
            self._report_new_log()
            self._after, self._clear = 0, {}
            return
        if not clear and first > 1:  # It was empty then, and so has dropped what came since.
            self._report_loss(0)
        self._clear = {self._after: max(clear, self._clear.get(self._after, 0))}

    def _witness(self) -> list[Any]:
        return [self._created, self._clear.get(self._after, self._after)]

    def _news_of_none(self) -> Messages:
        return Messages("", backlog=self._backlog, after=self._after, witness=self._witness())

    async def _kept_place(self) -> int | None:
        try:
            self._bucket = await self._js.key_value(_BUCKET)
        except js_errors.BucketNotFoundError:
            self._bucket = await self._js.create_key_value(bucket=_BUCKET)
        parts = (self._stream, str(self._group), self._subject)
        self._key = ".".join(re.sub(r"[^\w-]", _escaped, each, flags=re.ASCII) for each in parts)
        with suppress(js_errors.KeyNotFoundError):
            kept = msgspec.json.decode((await self._bucket.get(self._key)).value or b"")
            if kept["created"] == self._created:  # Else it is of an earlier stream of this name.
                self._terms.settled = max(self._terms.settled, kept["settled"])
                return int(kept["sequence"])
        return None

    async def read(self) -> AsyncGenerator[Messages, None]:
        yield self._news_of_none()
        delivered = owed = 0
        while self._backlog or not self.finite:
            owed = owed or await self._pull()
            taken = await self._take()
            if not taken[-1].reply:  # A status, which ends the request.
                check_status(taken.pop())
                owed = len(taken)
            owed, delivered = owed - len(taken), delivered + len(taken)
            if not taken:
                self._backlog = False
                await self._pass_other_subjects(delivered)
                yield self._news_of_none()
                continue
            newest = taken[-1].metadata
            if newest.sequence.consumer != delivered:
                raise ConnectionError("messages went missing on their way")
            owed, self._backlog = owed or await self._pull(), bool(newest.num_pending)
            messages = self._messages(taken)
            await self._advance(messages.positions)
            yield replace(messages, witness=self._witness())
        await self._clear_to(self._end or 0)
        yield self._news_of_none()

    async def _advance(self, positions: Sequence[int]) -> None:
        """A gap is other subjects' messages, unless the stream no longer reaches back to it."""
        if positions and positions[-1] - self._after != len(positions):
            steps = pairwise([self._after, *positions])
            if gap := next((one for one, next_ in steps if one and next_ > one + 1), None):
                self._check_kept(gap, (await self._js.stream_info(self._stream)).state.first_seq)
        self._after = positions[-1] if positions else self._after

    def _check_kept(self, after: int, first: int) -> None:
        if 0 < self._clear.get(after, after) < first - 1:
            self._report_loss(after)
            self._clear = {after: first - 1}

    async def _pass_other_subjects(self, delivered: int) -> None:
        state = (await self._js.stream_info(self._stream)).state
        consumer = await self._js.consumer_info(self._stream, str(self._consumer))
        self._check_kept(self._after, state.first_seq)
        if not consumer.num_pending and getattr(consumer.delivered, "consumer_seq", 0) == delivered:
            await self._clear_to(state.last_seq)

    async def _clear_to(self, sequence: int) -> None:
        after: int = self._after
        if sequence > self._clear.get(after, after):
            self._clear = {after: sequence}
            if self._done == after:
                await self.acknowledge("", after, ())

    async def _pull(self) -> int:
        """nats-py's own `fetch` may wait to fill a batch."""
        size = max(_BATCH_BYTES, 2 * self._nats.max_payload)
        request = {"batch": _BATCH, "max_bytes": size, "expires": _PULL_SECONDS * 10**9}
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
        await self._nats.publish(subject, msgspec.json.encode(request), self._inbox)
        return _BATCH

    def _messages(self, taken: list[Msg]) -> Messages:
        first, last = (taken[place].metadata.sequence.stream for place in (0, -1))
        positions: Sequence[int] = range(first, last + 1)
        if len(positions) != len(taken):
            positions = [each.metadata.sequence.stream for each in taken]
        if self.finite and self._end is not None and last >= self._end:
            positions = [each for each in positions if each <= self._end]
            taken, self._backlog = taken[: len(positions)], False
        return Messages(
            "",
            positions,
            [each.data for each in taken],
            self._backlog,
            keys=(each.subject for each in taken),
            headers=((each.headers or {}).items() for each in taken),
            timestamps=(int(each.metadata.timestamp.timestamp() * 1000) for each in taken),
        )

    async def acknowledge(self, partition: str, position: int, receipts: Sequence[Any]) -> None:
        self._done = position
        if self._group:
            place = {"sequence": self._clear.get(position, position), "created": self._created}
            kept = place | {"settled": self._terms.settled}
            await self._bucket.put(self._key, msgspec.json.encode(kept))

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        with anyio.move_on_after(0.3), suppress(errors.Error):
            if consumer and self._nats.is_connected:
                await self._js.delete_consumer(self._stream, consumer)
        await super().close()


class JetStreamWriter(Connection, Writer):
    """Each message has an ID, by which the server drops one that is sent again."""

    most_at_once = 256

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        if {"*", ">"} & set(self._subject.split(".")):
            raise options.error("a subject with wildcards cannot be written to.")
        self._run, self._stored = uuid.uuid4().hex, 0

    async def open(self) -> None:
        await self._connect()

    async def write(
        self, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        for number, payload in enumerate(payloads, self._stored):
            headers = {"Nats-Msg-Id": f"{self._run}-{number}"}
            await self._nats.publish(self._subject, payload or b"", self._inbox, headers)
        owed = len(payloads)
        while owed:
            for answer in await self._take():
                check_status(answer)
                if error := msgspec.json.decode(answer.data).get("error"):
                    raise js_errors.APIError.from_error(error)
                owed -= 1
        self._stored += len(payloads)


def _escaped(found: re.Match[str]) -> str:
    return "=" + found[0].encode().hex()
