"""A table that is kept equal to a view."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import pyarrow as pa

from flowgraph.connectors.databases.database import ROWS_AT_ONCE, Database, Row, converted, quoted
from flowgraph.connectors.options import Options
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold
from flowgraph.core.connector import Sink
from flowgraph.core.errors import ConnectorError, suggest
from flowgraph.core.pyvalues import python_values


class TableSink(Sink):
    """Each step is one transaction, which also counts the step in a ledger beside the table.

    So a commit whose answer was lost is not repeated, a flow notices that another has replaced its
    rows, and the next run can tell whether the table holds more rows than flows have put there.
    State: the rows of one step.
    """

    takes_changes = True

    def __init__(self, database: Database, options: Options) -> None:
        self._db, self._options, self.link = database, options, database.link
        self._key_names = options.names("key")
        self._existing = options.choice("existing", ("replace", "keep"))
        self._run, self._step = uuid.uuid4().hex, 0
        self._grows = self._resumes = False
        self._pending: list[Batch] = []

    def expect(self, *, grows: bool, resumes: bool) -> None:
        self._grows, self._resumes = grows, resumes

    async def open(self, schema: pa.Schema) -> None:
        self._schema, folded = schema, [fold(name) for name in schema.names]
        for name in self._key_names:
            if fold(name) not in folded:
                raise self._options.error(
                    f"key={name} names no column. {suggest(name, schema.names)}"
                )
        self._key = [folded.index(fold(name)) for name in self._key_names]
        try:
            await self._db.persist(self._take_table, writing=True)
        except BaseException:
            await self._db.close()
            raise

    async def write(self, batch: Batch) -> None:
        self._pending.append(batch)

    async def flush(self) -> None:
        if self._pending:
            self._step += 1
            await self._db.persist(self._apply, writing=True)
            self._pending = []

    async def close(self, *, complete: bool) -> None:
        try:
            if complete and not (self._step or self._resumes):
                await self._db.persist(self._claim, writing=True)
        finally:
            await self._db.close()

    def _take_table(self) -> None:
        db, schema = self._db, self._schema
        db.prepare(schema.names)
        if not db.columns(db.ledger):
            db.run(
                f"CREATE TABLE {db.ledger} "
                "(run TEXT PRIMARY KEY, name TEXT, step BIGINT, written BIGINT)"
            )
        found = db.columns(db.table) or self._create()
        spelled = {fold(name): name for name in found} | {name: name for name in found}
        self._columns = {}
        for name in schema.names:
            if not (theirs := spelled.get(name) or spelled.get(fold(name))):
                raise self._options.error(
                    f"the table {db.name} has no column {name}. Add it, or name another table."
                )
            self._columns[theirs] = found[theirs]
        if self._key:
            self._upsert = self._upsertion()
        self._has_other_columns = len(found) > len(schema)
        # A finite run leaves the old rows until it has new ones. A live view may long stay empty.
        if self._resumes:
            self._claim()
        else:
            self._refuse_strange_rows()

    def _create(self) -> dict[str, str]:
        db, names = self._db, self._schema.names
        columns = {each.name: db.type_name(each.type) for each in self._schema}
        declared = ", ".join(f"{quoted(name)} {type_}" for name, type_ in columns.items())
        db.run(f"CREATE TABLE {db.table} ({declared})")
        if self._key:
            db.index({names[place]: columns[names[place]] for place in self._key}, unique=True)
        elif not self._grows:
            db.index(columns, unique=False)
        return db.columns(db.table)

    def _upsertion(self) -> str:
        db, names = self._db, [quoted(name) for name in self._columns]
        key = ", ".join(names[place] for place in self._key)
        updates = ", ".join(f"{name} = excluded.{name}" for name in names)
        statement = (
            f"{db.insertion(list(self._columns))} ON CONFLICT ({key}) DO UPDATE SET {updates}"
        )
        try:
            db.run(f"EXPLAIN {statement}", *[None] * len(names)).fetchall()
        except db.failure as error:
            if "ON CONFLICT" not in str(error):
                raise
            raise self._options.error(
                f"the table {db.name} has no unique index on ({key}). Add one, or leave out key=."
            ) from None
        return statement

    def _refuse_strange_rows(self) -> None:
        if self._existing:
            return
        db = self._db
        total = f"SELECT coalesce(sum(written), 0) FROM {db.ledger} WHERE name = {db.mark(1)}"
        [(held, written)] = db.run(f"SELECT count(*), ({total}) FROM {db.table}", db.name)
        if held > written or (held and self._has_other_columns and not self._continues):
            raise self._options.error(
                f"the table {db.name} holds data that no flow wrote. Add existing=keep to "
                f"leave its {held:,} rows there, or existing=replace to delete them."
            )

    def _claim(self) -> None:
        """Deal with the old rows and enter this run in the ledger, unless that is done."""
        if self._recorded_step() is not None:
            return
        db = self._db
        self._refuse_strange_rows()
        if self._existing == "replace" or not (self._existing or self._continues):
            db.run(f"DELETE FROM {db.ledger} WHERE name = {db.mark(1)}", db.name)
            db.run(f"DELETE FROM {db.table}")  # Second, so that another flow's step has ended.
        marks = f"{db.mark(1)}, {db.mark(2)}"
        db.run(f"INSERT INTO {db.ledger} VALUES ({marks}, 0, 0)", self._run, db.name)

    @property
    def _continues(self) -> bool:
        """Whether the rows of an earlier run are results that this one will not give again."""
        return self._grows and self._resumes

    def _recorded_step(self) -> int | None:
        db = self._db
        found = db.run(f"SELECT step FROM {db.ledger} WHERE run = {db.mark(1)}", self._run)
        return next((step for (step,) in found.fetchall()), None)

    def _apply(self) -> None:
        db, change = self._db, sum(int(batch.counts().sum()) for batch in self._pending)
        if self._step == 1 and not self._resumes:
            self._claim()
        counted = db.run(
            f"UPDATE {db.ledger} SET step = step + 1, written = written + {db.mark(1)} "
            f"WHERE run = {db.mark(2)} AND step = {db.mark(3)}",
            *(change, self._run, self._step - 1),
        )
        if not counted.rowcount:
            if self._recorded_step() == self._step:
                return
            raise ConnectorError(
                f"{db.link.where}: the table {db.name} has lost this flow's rows, to another sink "
                "or a restored backup. Give each sink its own table, and start the flow again."
            )
        if self._key:
            self._apply_by_key()
        else:
            self._delete(range(len(self._columns)), Counter(self._rows(-1)))
            db.insert(list(self._columns), self._rows(1))

    def _apply_by_key(self) -> None:
        """A changed row is updated in place, so its other columns and what refers to it stay."""
        db, overwrites = self._db, self._grows or self._existing == "keep"
        gone = set(self._rows(-1, self._key))
        keys = list(self._rows(1, self._key))
        added = dict(zip(keys, self._rows(1), strict=True))
        with_null = {key for key in added if None in key}  # No index finds these in conflict.
        known = [key for key in added if (overwrites or key in gone) and key not in with_null]
        updated = [added.pop(key) for key in known]
        gone.difference_update(known)
        deleted = self._delete(self._key, dict.fromkeys(gone | with_null, 1))
        repeats = len(keys) > len(added) + len(updated) or (deleted > len(gone) and not overwrites)
        if repeats and not self._grows:
            raise ConnectorError(
                f"{db.link.where}: two rows of the view have the same key. "
                f"Add columns to key={','.join(self._key_names)}, or leave it out."
            )
        if updated:
            db.run_many(self._upsert, updated)
        if added:
            db.insert(list(self._columns), added.values())

    def _delete(self, places: Sequence[int], counts: Mapping[Row, int]) -> int:
        """Delete as many rows with each of these values. An index cannot serve one statement for
        NULL and other values alike, so each pattern of NULLs has its own.
        """
        by_pattern: dict[tuple[bool, ...], list[Row]] = defaultdict(list)
        for row, count in counts.items():
            present = tuple(value is not None for value in row)
            by_pattern[present].append((*compress(row, present), count))
        columns, deleted = [list(self._columns.items())[place] for place in places], 0
        for present, rows in by_pattern.items():
            equal = dict(compress(columns, present))
            null = {name: type_ for name, type_ in columns if name not in equal}
            deleted += self._db.run_many(self._db.deletion(equal, null), rows)
        return deleted

    def _rows(self, weight: int, places: Sequence[int] = ()) -> Iterator[Row]:
        """The step's additions or retractions as the driver takes them: these columns, or all."""
        places = places or range(len(self._schema))
        types = [self._schema.field(place).type for place in places]
        makers = [(python_values(type_), self._db.dumper(type_)) for type_ in types]
        for batch in self._pending:
            for piece in batch.select(places).filter(batch.counts() == weight).pieces(ROWS_AT_ONCE):
                columns = zip(makers, piece.columns(), strict=True)
                yield from zip(
                    *(converted(read(each), dump) for (read, dump), each in columns), strict=True
                )
