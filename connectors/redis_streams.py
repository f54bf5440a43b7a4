"""`redis://HOST:PORT/STREAM`, on redis-py."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec
import redis
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from flowgraph.connectors.address import address_of
from flowgraph.connectors.broker import Client, Messages, Writer
from flowgraph.connectors.log_reader import LogReader
from flowgraph.connectors.options import Options
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError

_BATCH = 2048
_BLOCK_MS, _TIMEOUT = 5000, 15
_START = "0-0"
_SETTLED = ":flowgraph"
"""Ends the name of a hash beside the stream: for each group, how far its windows have closed."""


class _Connection(Client):
    outages = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)

    def __init__(self, location: str, options: Options) -> None:
        self._address = address = address_of(location, options, "STREAM")
        self._stream, self._field = address.path, (options.text("field") or "data").encode()
        self._db = options.count("db", least=0) or 0
        self._redis: Any = None

    async def _connect(self) -> None:
        address = self._address
        self._redis = Redis(
            host=address.host,
            port=address.port or 6379,
            db=self._db,
            username=address.user,
            password=address.password,
            ssl=address.scheme == "rediss",
            protocol=2,
            socket_timeout=_TIMEOUT,
            retry=Retry(NoBackoff(), 0),
        )
        try:
            kind = await self._redis.type(self._stream)
        except redis.AuthenticationError as error:  # To redis-py, that is a lost connection.
            raise ConnectorError(
                f"{self.link.where}: {error} Check the user and password."
            ) from None
        if kind not in (b"stream", b"none"):
            problem = f"{self._stream} is a {kind.decode()}, and not a stream. Name another key."
            raise ConnectorError(f"{self.link.where}: {problem}")
        self._exists = kind == b"stream"

    async def close(self) -> None:
        await self._redis.aclose()


class RedisReader(_Connection, LogReader):
    """Reads the stream as a log, and keeps its place as a consumer group's last delivered ID. So
    nothing is pending in Redis, however many rows the flow holds, and rows come again in order.
    """

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        LogReader.__init__(self, options)
        self._counts: dict[str, int | None] = {}
        """How many entries were ever added up to an ID. IDs have gaps, so only that tells whether
        trimming took unread entries. Redis 6 does not count."""

    async def open(self, terms: Terms) -> None:
        self._terms = terms
        await self._connect()
        about = await self._redis.xinfo_stream(self._stream) if self._exists else {}
        end = about.get("last-generated-id", _START.encode()).decode()
        if terms.checkpointed and self._after:
            self._take_up(about, end)
        start = self._after or (end if self._from_latest else _START)
        self._counts.setdefault(end, about.get("entries-added") if about else 0)
        self._end, kept = self._end or end, self._group and await self._join(start)
        self._after = self._after or kept or start

    def _take_up(self, about: dict[str, Any], end: str) -> None:
        """A new stream has later IDs too, but has not counted as many entries up to there."""
        after, count = self._after, self.witnesses.get("")
        is_new = _order(after) > _order(end)
        if count and (added := about.get("entries-added")) is not None:
            is_before = not about["length"] or _order(after) < _order(
                about["first-entry"][0].decode()
            )
            is_new |= added - about["length"] * is_before < count
        if is_new:
            self._report_new_log()
            self._after, count = _START, None
        self._counts = {self._after: count} if count is not None else {}

    async def _join(self, start: str) -> str:
        """Where the group has got to. It is made if it is new."""
        try:
            await self._redis.xgroup_create(
                self._stream, self._group, start, True, self._counts.get(start)
            )
        except redis.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise
        groups = await self._redis.xinfo_groups(self._stream)
        [group] = (each for each in groups if each["name"] == str(self._group).encode())
        if group["consumers"]:
            raise ConnectorError(
                f"{self.link.where}: the group {self._group} has other consumers, from whom the "
                "flow would take entries. Give it a group of its own."
            )
        kept: str = group["last-delivered-id"].decode()
        self._counts.setdefault(kept, group.get("entries-read"))
        note = await self._redis.hget(f"{self._stream}{_SETTLED}", self._group) or b""
        place, _, settled = note.decode().partition(" ")
        if place == kept:  # Else someone has moved the group since.
            self._terms.settled = max(self._terms.settled, int(settled))
        return kept

    async def read(self) -> AsyncGenerator[Messages, None]:
        """On a connection of its own, so that the server prepares a batch while the flow works."""
        connection = await self._redis.connection_pool.get_connection()
        backlog, after, field = True, self._after, self._field
        count, sent = self._counts.get(after), await self._ask(connection, after, wait=False)
        if self._terms.checkpointed:
            yield Messages("", backlog=True, after=after, witness=count)
        while backlog or not self.finite:
            entries, about = [await connection.read_response() for _ in range(sent)][-1]
            if isinstance(entries, Exception):
                raise entries
            ids = [id_.decode() for id_, _ in entries]
            payloads = [f[1] if f[0] == field else _payload(f, field) for _, f in entries]
            if not isinstance(about, Exception):  # Else there is no such stream yet.
                count = self._count(
                    after, count, ids, dict(zip(about[::2], about[1::2], strict=True))
                )
            elif after == _START:
                count = 0
            backlog, after = len(ids) == _BATCH, ids[-1] if ids else after
            self._counts = {after: count}
            sent = await self._ask(connection, after, wait=not (backlog or self.finite))
            yield Messages(
                "",
                ids,
                payloads,
                backlog,
                receipts=range(count - len(ids) + 1, count + 1) if count and self._group else (),
                headers=(_other_fields(fields, field) for _, fields in entries),
                timestamps=(_order(id_)[0] for id_ in ids),
                after=after,
                witness=count,
            )

    async def _ask(self, connection: Any, after: str, *, wait: bool) -> int:
        """For entries, and the stream's state at that same moment. Returns how many commands."""
        end = self._end if self.finite else "+"
        commands = [
            *[("XREAD", "COUNT", 1, "BLOCK", _BLOCK_MS, "STREAMS", self._stream, after)] * wait,
            ("MULTI",),
            ("XRANGE", self._stream, f"({after}", end, "COUNT", _BATCH),
            ("XINFO", "STREAM", self._stream),
            ("EXEC",),
        ]
        await connection.send_packed_command(connection.pack_commands(commands))
        return len(commands)

    def _count(
        self, after: str, count: int | None, ids: list[str], about: dict[bytes, Any]
    ) -> int | None:
        """The count after `ids`, from the one before them. Reports what was trimmed in between."""
        added: int | None = about.get(b"entries-added")
        last = about[b"last-generated-id"].decode()
        first = about[b"first-entry"][0].decode() if about[b"length"] else last
        gone = None if added is None else added - about[b"length"]
        if _order(after) < _order(first):
            is_lost = after != _START if count is None or gone is None else gone > count
            if is_lost and not (self.finite and after == self._end):
                self._report_loss(after)
            count = gone
        if added is None or (ids[-1] if ids else after) == last:
            return added
        return None if count is None else count + len(ids)

    async def acknowledge(self, partition: str, position: str, receipts: Sequence[Any]) -> None:
        if self._group:
            count = receipts[-1] if receipts else None
            together = self._redis.pipeline().xgroup_setid(
                self._stream, self._group, position, count
            )
            if self._terms.stateful and not self._terms.checkpointed:
                note = f"{position} {self._terms.settled}"
                together.hset(f"{self._stream}{_SETTLED}", self._group, note)
            await together.execute()


class RedisWriter(_Connection, Writer):
    most_at_once = 256

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(location, options)
        self._maxlen = options.count("maxlen")

    async def open(self) -> None:
        await self._connect()

    async def write(
        self, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        pipeline = self._redis.pipeline()
        for payload in payloads:
            pipeline.xadd(self._stream, {self._field: payload}, maxlen=self._maxlen)
        await pipeline.execute()


def _order(id_: str) -> list[int]:
    return [int(part) for part in id_.split("-")]


def _other_fields(fields: list[bytes], field: bytes) -> list[tuple[str, bytes]]:
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [(name.decode(errors="replace"), value) for name, value in pairs if name != field]


def _payload(fields: list[bytes], field: bytes) -> bytes:
    """The field's value or, where there is no such field, all the fields as a JSON object."""
    if field in (names := fields[::2]):
        return fields[2 * names.index(field) + 1]
    try:
        return msgspec.json.encode(
            dict(zip(map(bytes.decode, names), map(bytes.decode, fields[1::2]), strict=True))
        )
    except UnicodeError:
        return b" ".join(fields)  # To be rejected, with its bytes.
