"""`redis://HOST:PORT/STREAM`, on redis-py."""

import logging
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

_log = logging.getLogger("flowgraph")
_BATCH = 2048
_BLOCK_MS, _TIMEOUT = 5000, 15
_START = "0-0"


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

    async def open(self, terms: Terms) -> None:
        await self._connect()
        about = await self._redis.xinfo_stream(self._stream) if self._exists else {}
        end = about.get("last-generated-id", _START.encode()).decode()
        start = self._after or (end if self._from_latest else _START)
        self._end, kept = self._end or end, self._group and await self._join(start)
        self._after = self._after or kept or start
        first = about["first-entry"][0].decode() if about.get("length") else end
        if self._after != _START and _order(self._after) < _order(first):
            _log.warning(
                "%s was trimmed past %s, where the flow had got to. Entries may be missing.",
                *(self.link.where, self._after),
            )

    async def _join(self, start: str) -> str:
        """Where the group has got to. It is made if it is new."""
        try:
            await self._redis.xgroup_create(self._stream, self._group, start, mkstream=True)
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
        return str(group["last-delivered-id"].decode())

    async def read(self) -> AsyncGenerator[Messages, None]:
        """On a connection of its own, so that the server prepares a batch while the flow works."""
        connection = await self._redis.connection_pool.get_connection()
        backlog, after, field = True, self._after, self._field
        await connection.send_command(*self._request(after, wait=False))
        while backlog or not self.finite:
            found = await connection.read_response()
            entries = found[0][1] if found and not self.finite else found or []
            ids = [id_.decode() for id_, _ in entries]
            payloads = [f[1] if f[0] == field else _payload(f, field) for _, f in entries]
            backlog, after = len(ids) == _BATCH, ids[-1] if ids else after
            await connection.send_command(*self._request(after, wait=not backlog))
            yield Messages(
                "",
                ids,
                payloads,
                backlog,
                headers=(_other_fields(fields, field) for _, fields in entries),
                timestamps=(_order(id_)[0] for id_ in ids),
            )

    def _request(self, after: str | None, *, wait: bool) -> tuple[object, ...]:
        if self.finite:
            return "XRANGE", self._stream, f"({after}", self._end, "COUNT", _BATCH
        return (
            "XREAD",
            "COUNT",
            _BATCH,
            *("BLOCK", _BLOCK_MS) * wait,
            "STREAMS",
            self._stream,
            after,
        )

    async def acknowledge(self, partition: str, position: str, receipts: Sequence[Any]) -> None:
        if self._group:
            await self._redis.xgroup_setid(self._stream, self._group, position)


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
