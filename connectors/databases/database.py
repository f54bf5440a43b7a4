"""What differs between databases. All of it blocks, and so runs in a thread."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

import pyarrow as pa

from flowgraph.connectors.options import Options
from flowgraph.core.threads import in_thread

Row = tuple[Any, ...]
Convert = Callable[[Any], Any]
"""Takes a value that is not None."""
LEDGER, UNDO = "_flowgraph_runs", "_flowgraph_undo"
ROWS_AT_ONCE = 2048
_Result = TypeVar("_Result")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def converted(values: Iterable[Any], convert: Convert | None) -> Iterable[Any]:
    return [None if each is None else convert(each) for each in values] if convert else values


class Database:
    """One table, and a connection that is made when it is needed."""

    failure: type[Exception]
    """The base of the driver's errors."""

    def __init__(self, options: Options) -> None:
        self.name = options.text("table") or ""
        if not self.name or "\0" in self.name:
            raise options.error("name the table, as in ?table=visits.")
        self.table, self.ledger, self.undo = quoted(self.name), LEDGER, UNDO
        self.link = options.link()
        self.link.where += f"?table={self.name}"  # Several sinks may share a database.
        self._connection: Any = None
        self._busy = threading.Lock()  # The thread of a cancelled call may still be at work.

    async def persist(self, work: Callable[[], _Result], *, writing: bool) -> _Result:
        """Do the work in a thread, again after each outage."""
        return await self.link.persist(lambda: in_thread(self.attempt, work, writing))

    def attempt(self, work: Callable[[], _Result], writing: bool) -> _Result:
        """Do the work in one transaction. An outage is raised as a ConnectionError."""
        with self._busy:
            try:
                self._connection = self._connection or self._connect(writing)
                with self._transaction(writing):
                    return work()
            except self.failure as error:
                self._disconnect()
                if self.is_outage(error):
                    raise ConnectionError(" ".join(str(error).split())) from None
                raise

    async def close(self) -> None:
        if self._busy.locked() and (connection := self._connection):
            with suppress(OSError, self.failure):
                self._interrupt(connection)
        await in_thread(self.release)

    def release(self) -> None:
        with self._busy:
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def run(self, statement: str, *values: object) -> Any:
        """Returns the cursor."""
        return self._connection.execute(statement, values)

    def run_many(self, statement: str, rows: Iterable[Row]) -> int:
        """Returns how many rows of the table it touched."""
        cursor = self._connection.cursor()
        cursor.executemany(statement, rows)
        return int(cursor.rowcount)

    def insertion(self, columns: Sequence[str]) -> str:
        marks = ", ".join(self.mark(place + 1) for place in range(len(columns)))
        return f"INSERT INTO {self.table} ({', '.join(map(quoted, columns))}) VALUES ({marks})"

    def insert(self, columns: Sequence[str], rows: Iterable[Row]) -> None:
        self.run_many(self.insertion(columns), rows)

    def scan(self, selected: Sequence[str]) -> Iterator[list[Row]]:
        cursor = self._scanner()
        try:
            cursor.execute(f"SELECT {', '.join(selected)} FROM {self.table}")
            yield from iter(lambda: cursor.fetchmany(ROWS_AT_ONCE), [])
        finally:
            cursor.close()

    def _scanner(self) -> Any:
        return self._connection.cursor()

    def _connect(self, writing: bool) -> Any:
        raise NotImplementedError

    def _transaction(self, writing: bool) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def _interrupt(self, connection: Any) -> None:
        """Make the statement that another thread waits for fail. It must not block."""
        raise NotImplementedError

    def is_outage(self, error: Exception) -> bool:
        raise NotImplementedError

    def mark(self, number: int) -> str:
        """The placeholder of a statement's value, counted from 1."""
        raise NotImplementedError

    def columns(self, table: str) -> dict[str, str]:
        """The declared type of each column of `self.table` or one of our own, if that exists."""
        raise NotImplementedError

    def prepare(self, names: Sequence[str]) -> None:
        """Called before tables are made, for a view with these columns."""

    def type_name(self, type_: pa.DataType) -> str:
        raise NotImplementedError

    def dumper(self, type_: pa.DataType) -> Convert | None:
        """What makes a Python value of this type fit for the driver, and hashable."""
        raise NotImplementedError

    def index(self, columns: dict[str, str], *, unique: bool) -> None:
        """Index these columns: as a key, or else so that `deletion` finds whole rows."""
        raise NotImplementedError

    def deletion(self, equal: dict[str, str], null: dict[str, str]) -> str:
        """A statement that takes a value for each `equal` column, and the most rows to delete."""
        raise NotImplementedError

    def reading(self, name: str, declared: str) -> tuple[str, pa.DataType]:
        """How to select a column, and the type that suits it."""
        raise NotImplementedError

    def loader(self, type_: pa.DataType) -> Convert | None:
        """What turns the driver's value into one of this type, where it can."""
        return None
