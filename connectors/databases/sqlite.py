"""`sqlite://PATH?table=NAME`."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from flowgraph.connectors.databases.database import Convert, Database, quoted
from flowgraph.connectors.formats.json_rows import JSON
from flowgraph.connectors.options import Options
from flowgraph.core import types

_MICROSECOND = timedelta(microseconds=1)
_TYPE_NAMES = {
    types.BOOLEAN: "BOOLEAN",
    types.INTEGER: "INTEGER",
    types.FLOAT: "REAL",
    types.BYTES: "BLOB",
    types.DATE: "DATE",
    types.TIME: "TIME",
    types.TIMESTAMP: "TIMESTAMP",
    types.INTERVAL: "MICROSECONDS",
}
_TYPES = {name: type_ for type_, name in _TYPE_NAMES.items()} | {
    "BOOL": types.BOOLEAN,
    "DATETIME": types.TIMESTAMP,
}
_DUMPERS: dict[pa.DataType, Convert] = {
    types.FLOAT: lambda value: value if value == value else "NaN",  # SQLite would make it NULL.
    types.DATE: str,
    types.TIME: str,
    types.TIMESTAMP: str,
    types.INTERVAL: lambda value: value // _MICROSECOND,
}


class Sqlite(Database):
    failure = sqlite3.Error

    def __init__(self, location: str, options: Options) -> None:
        super().__init__(options)
        written = re.sub(r"^/+(?=/|\w:)", "", unquote(location.partition("://")[2]))
        self._path = path = Path(written).expanduser().absolute()
        # To SQLAlchemy, sqlite:///app.db is a relative path.
        if not path.is_file() and (path.is_dir() or not path.parent.is_dir() or _is_at_root(path)):
            raise options.error(
                f"{path} is no place for a database. Write sqlite://app.db for a relative path, or "
                "sqlite:///var/lib/app.db for an absolute one, in a folder that exists."
            )

    def _connect(self, writing: bool) -> Any:
        is_new = not self._path.exists()
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode={'rwc' if writing else 'ro'}",
            uri=True,
            timeout=0.5,
            isolation_level=None,
            check_same_thread=False,
        )
        if is_new:
            connection.execute("PRAGMA journal_mode = WAL")  # Readers then hold nothing up.
        connection.text_factory = _text
        return connection

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[None]:
        with self._connection:
            self.run("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield

    def _interrupt(self, connection: Any) -> None:
        connection.interrupt()

    def is_outage(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))

    def mark(self, number: int) -> str:
        return "?"

    def columns(self, table: str) -> dict[str, str]:
        return {name: type_ for _, name, type_, *_ in self.run(f"PRAGMA table_xinfo({table})")}

    def type_name(self, type_: pa.DataType) -> str:
        if pa.types.is_decimal(type_):  # Without TEXT in its name, it would be stored as a float.
            return f"DECIMAL_TEXT({type_.precision},{type_.scale})"
        return _TYPE_NAMES.get(type_, "TEXT")

    def dumper(self, type_: pa.DataType) -> Convert | None:
        if pa.types.is_nested(type_):
            return lambda value: JSON.encode(value).decode()
        return "{:f}".format if pa.types.is_decimal(type_) else _DUMPERS.get(type_)

    def index(self, columns: dict[str, str], *, unique: bool) -> None:
        name, terms = quoted(f"_flowgraph_{self.name}"), ", ".join(map(quoted, columns))
        self.run(f"CREATE {'UNIQUE ' * unique}INDEX {name} ON {self.table} ({terms})")

    def deletion(self, equal: dict[str, str], null: dict[str, str]) -> str:
        tests = [f"{quoted(name)} = ?" for name in equal]
        tests += [f"{quoted(name)} IS NULL" for name in null]
        found = f"SELECT _rowid_ FROM {self.table} WHERE {' AND '.join(tests)} LIMIT ?"
        return f"DELETE FROM {self.table} WHERE _rowid_ IN ({found})"

    def reading(self, name: str, declared: str) -> tuple[str, pa.DataType]:
        """A column may hold anything, so unless its type says more, its values decide."""
        column, declared = quoted(name), declared.upper()
        if digits := re.fullmatch(r"DECIMAL_TEXT\((\d+),(\d+)\)", declared):
            return column, pa.decimal128(int(digits[1]), int(digits[2]))
        if declared in _TYPES:
            return column, _TYPES[declared]
        found = self.run(f"SELECT DISTINCT typeof({column}) FROM {self.table}")
        kinds = {kind.upper() for (kind,) in found} - {"NULL"} or {_affinity(declared)}
        kind = "REAL" if kinds == {"INTEGER", "REAL"} else "".join(kinds)
        return column, _TYPES.get(kind, types.TEXT)

    def loader(self, type_: pa.DataType) -> Convert | None:
        if type_ == types.INTERVAL:
            return lambda value: value * _MICROSECOND if type(value) is int else value
        return (
            (lambda value: {0: False, 1: True}.get(value, value))
            if type_ == types.BOOLEAN
            else None
        )


def _is_at_root(path: Path) -> bool:
    return path.parent == Path(path.anchor) != Path.cwd()


def _affinity(declared: str) -> str:
    return (
        "INTEGER"
        if "INT" in declared
        else "REAL"
        if re.search("FLOA|DOUB|NUM|DEC", declared)
        else "TEXT"
    )


def _text(stored: bytes) -> str:
    """Text that is not UTF-8 then costs only its own row."""
    return stored.decode(errors="surrogateescape")
