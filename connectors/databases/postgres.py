"""`postgresql://USER:PASSWORD@HOST:PORT/DATABASE?table=NAME`, on psycopg."""

import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.array import ListDumper

from flowgraph.connectors.databases.database import LEDGER, UNDO, Convert, Database, Row, quoted
from flowgraph.connectors.formats.json_rows import JSON
from flowgraph.connectors.options import Options
from flowgraph.core import types
from flowgraph.core.errors import PlanError

_TYPE_NAMES = {
    types.BOOLEAN: "boolean",
    types.INTEGER: "bigint",
    types.FLOAT: "double precision",
    types.TEXT: "text",
    types.BYTES: "bytea",
    types.DATE: "date",
    types.TIME: "time without time zone",
    types.TIMESTAMP: "timestamp with time zone",
    types.INTERVAL: "interval",
}
_TYPES = {name: type_ for type_, name in _TYPE_NAMES.items()} | {
    "smallint": types.INTEGER,
    "integer": types.INTEGER,
    "real": types.FLOAT,
    "numeric": types.FLOAT,
    "timestamp without time zone": types.TIMESTAMP,
}
_LONG = ("text", "bytea")
_LONGEST_NAME, _MOST_INDEXED = 63, 32
_PASSING = ("08", "25006", "25P03", "40", "53", "55P03", "57P")
"""Connections, a standby, deadlocks, a lack of resources, locks and shutdowns."""
_REFUSED = re.compile("authentication failed|no password|does not exist|pg_hba|denied|invalid")


class Postgres(Database):
    failure = psycopg.Error

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(options)
        *schema, self._bare_name = self.name.split(".", 1)
        self.table = ".".join(map(quoted, [*schema, self._bare_name]))
        self.ledger = ".".join(map(quoted, [*schema, LEDGER]))
        self.undo = ".".join(map(quoted, [*schema, UNDO]))
        try:
            given = conninfo_to_dict("postgresql://" + location.partition("://")[2])
        except psycopg.Error:  # Its message would repeat a part of the password.
            raise options.error("the URL is malformed. Percent-encode its password.") from None
        if "@" in str(given.get("host")) + str(given.get("dbname")):
            raise options.error("write an @ in the password as %40, and a / as %2F.")
        for setting in psycopg.pq.Conninfo.get_defaults():
            if value := options.text(name := setting.keyword.decode()):
                given[name] = value
        # A thread that is connecting cannot be interrupted, and the process waits for it to end.
        usual = {"connect_timeout": 2, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        self._settings: dict[str, Any] = usual | given | {"client_encoding": "UTF8"}

    def _connect(self, writing: bool) -> Any:
        connection = psycopg.connect(
            autocommit=True, cursor_factory=psycopg.RawCursor, **self._settings
        )
        connection.adapters.register_dumper(tuple, _TupleDumper)
        return connection

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[None]:
        with self._connection.transaction():
            settings = "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; "
            if writing:  # A plan that was made for a small table is kept while the table grows.
                settings += "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
            self._connection.execute(settings, prepare=False)
            yield

    def _interrupt(self, connection: Any) -> None:
        with socket.socket(fileno=os.dup(connection.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)

    def _scanner(self) -> Any:
        return psycopg.RawServerCursor(self._connection, "flowgraph")

    def is_outage(self, error: Exception) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_PASSING))
        return isinstance(error, psycopg.OperationalError) and not _REFUSED.search(str(error))

    def mark(self, number: int) -> str:
        return f"${number}"

    def insert(self, columns: Sequence[str], rows: Iterable[Row]) -> None:
        statement = f"COPY {self.table} ({', '.join(map(quoted, columns))}) FROM STDIN"
        with self._connection.cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row(row)

    def columns(self, table: str) -> dict[str, str]:
        found = self.run(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            table,
        )
        return dict(found.fetchall())

    def prepare(self, names: Sequence[str]) -> None:
        for name in (self._bare_name, *names):
            if len(name.encode()) > _LONGEST_NAME:
                problem = f"PostgreSQL would cut the name {name} to {_LONGEST_NAME} bytes."
                raise PlanError(f"{self.link.where}: {problem} Give a shorter one.")
        self.run("SELECT pg_advisory_xact_lock(hashtext($1))", LEDGER)  # Flows that start at once.

    def type_name(self, type_: pa.DataType) -> str:
        if _is_array(type_):
            return f"{self.type_name(type_.value_type)}[]"
        if pa.types.is_decimal(type_):
            return f"numeric({type_.precision},{type_.scale})"
        return "jsonb" if pa.types.is_nested(type_) else _TYPE_NAMES.get(type_, "text")

    def dumper(self, type_: pa.DataType) -> Convert | None:
        if _is_array(type_):
            return tuple
        return (lambda value: JSON.encode(value).decode()) if pa.types.is_nested(type_) else None

    def index(self, columns: dict[str, str], *, unique: bool) -> None:
        if unique:
            self.run(f"CREATE UNIQUE INDEX ON {self.table} ({', '.join(map(quoted, columns))})")
        elif terms := [_digest(quoted(name), type_) for name, type_ in columns.items()]:
            self.run(f"CREATE INDEX ON {self.table} ({', '.join(terms[:_MOST_INDEXED])})")

    def deletion(self, equal: dict[str, str], null: dict[str, str]) -> str:
        tests = [f"{_digest(quoted(name), type_)} IS NULL" for name, type_ in null.items()]
        tests += [f"{quoted(name)} IS NULL" for name in null]
        for number, (name, type_) in enumerate(equal.items(), 1):
            column, value = quoted(name), f"CAST(${number} AS {type_})"  # As it was when stored.
            tests.append(f"{column} = {value}")
            if (digest := _digest(column, type_)) != column:
                tests.append(f"{digest} = {_digest(value, type_)}")
        where = f"FROM {self.table} WHERE {' AND '.join(tests)}"
        # The partitions of a table share their ctids, so the tests are repeated.
        return f"DELETE {where} AND ctid = ANY(ARRAY(SELECT ctid {where} LIMIT ${len(equal) + 1}))"

    def reading(self, name: str, declared: str) -> tuple[str, pa.DataType]:
        item = declared.removesuffix("[]")
        type_ = _TYPES.get(re.sub(r"\(.*\)", "", item), types.TEXT)
        if (digits := re.fullmatch(r"numeric\((\d+),(\d+)\)", item)) and int(digits[1]) <= 38:
            type_ = pa.decimal128(int(digits[1]), int(digits[2]))
        if item != declared:
            return f"{quoted(name)}::{self.type_name(type_)}[]", pa.list_(type_)
        # As text, a time that Python lacks, such as infinity, costs only its own row.
        as_text = type_ in (types.TEXT, types.DATE, types.TIME, types.TIMESTAMP)
        return quoted(name) + "::text" * as_text, type_


class _TupleDumper(ListDumper):
    """An array, of whatever type its column has."""

    def get_key(self, obj: Any, format: Any) -> Any:
        return self.cls

    def dump(self, obj: Any) -> Any:
        return super().dump(list(obj))


def _is_array(type_: pa.DataType) -> bool:
    return pa.types.is_list(type_) and not pa.types.is_nested(type_.value_type)


def _digest(value: str, type_: str) -> str:
    """What stands for a value in an index, whose entries must be short."""
    if type_ in _LONG:
        return f"md5({value})"
    if type_.endswith("[]"):
        return f"hash_array({value})"
    return f"jsonb_hash({value})" if type_ == "jsonb" else value
