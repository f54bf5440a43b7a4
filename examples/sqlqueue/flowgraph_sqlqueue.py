"""A whole flowgraph plugin: a durable queue with one consumer, in a SQLite file."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import closing
from typing import Any

from flowgraph.connectors import Messages, Options, Reader, Writer, broker_connector

TABLE = "CREATE TABLE IF NOT EXISTS queue (id INTEGER PRIMARY KEY AUTOINCREMENT, payload BLOB)"


class Queue(Reader, Writer):
    outages = (sqlite3.OperationalError,)  # Such as a file that another process has locked.

    def __init__(self, location: str, options: Options) -> None:
        self.path, self.after = location.partition("://")[2], 0
        self.poll = (options.count("poll") or 50) / 1000

    def seek(self, positions: Mapping[str, int]) -> None:
        self.after = positions[""]

    async def open(self, *_: object) -> None:
        await asyncio.to_thread(self.run, TABLE, ())

    async def read(self) -> AsyncGenerator[Messages, None]:
        query = "SELECT id, payload FROM queue WHERE id > ? ORDER BY id LIMIT 5000"
        while True:
            if rows := await asyncio.to_thread(self.run, query, (self.after,)):
                ids, payloads = zip(*rows, strict=True)
                self.after = ids[-1]
                yield Messages("", ids, payloads)
            else:
                await asyncio.sleep(self.poll)

    async def acknowledge(self, partition: str, position: int, receipts: Sequence[Any]) -> None:
        await asyncio.to_thread(self.run, "DELETE FROM queue WHERE id <= ?", (position,))

    async def write(self, payloads: Sequence[bytes | None], keys: object) -> None:
        await asyncio.to_thread(self.run, "INSERT INTO queue VALUES (NULL, ?)", *zip(payloads))

    def run(self, sql: str, *arguments: Sequence[object]) -> list[Any]:
        with closing(sqlite3.connect(self.path, timeout=0.2)) as db, db:
            return [row for each in arguments for row in db.execute(sql, each)]


connector = broker_connector(
    Queue,
    Queue,
    summary="sqlqueue://PATH: a durable queue in a SQLite file",
    source_options={"poll": "the milliseconds between looks at an empty queue (50)"},
)
