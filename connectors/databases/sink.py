"""A table that is kept equal to a view."""

import uuid
from functools import partial

import pyarrow as pa

from flowgraph.connectors.databases.database import Database, quoted
from flowgraph.connectors.databases.editor import Editor
from flowgraph.connectors.databases.undo import UndoLog
from flowgraph.connectors.options import Options
from flowgraph.connectors.write_ahead import WriteAhead, cannot_carry_on
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold
from flowgraph.core.connector import Sink
from flowgraph.core.errors import ConnectorError, suggest
from flowgraph.core.saved import Saved


class TableSink(Sink):
    """Each step is one transaction, which also counts the step in a ledger beside the table.

    So a commit whose answer was lost is not repeated, a flow notices that another has replaced its
    rows, and the next run can tell whether the table holds more rows than flows have put there.
    With a checkpoint, a run lasts through restarts, and a step is all that lies between two
    checkpoints. State: the rows of one step.
    """

    takes_changes = True

    def __init__(self, database: Database, options: Options) -> None:
        self._db, self._options, self.link = database, options, database.link
        self._key_names = options.names("key")
        self._existing = options.choice("existing", ("replace", "keep"))
        self._run, self._step = uuid.uuid4().hex, 0
        self._grows = self._resumes = False
        self._pending: list[Batch] = []
        self._ahead, self.transactions = WriteAhead(self._deliver, self._merge), self
        self._forgotten = 0
        """The last step that can no longer be undone."""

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
        self._undo, ahead = UndoLog(self._db, self._run, schema), self._ahead
        try:
            self._step = await self._db.persist(self._take_table, writing=True)
            if self._step > ahead.number:
                ahead.number = ahead.shown = self._step
        except BaseException:
            await self._db.close()
            raise

    async def write(self, batch: Batch) -> None:
        (self._ahead.add if self._ahead.holds_back else self._pending.append)(batch)

    async def flush(self) -> None:
        if self._pending:
            await self._db.persist(
                partial(self._apply, self._step + 1, self._pending), writing=True
            )
            self._step, self._pending = self._step + 1, []

    async def begin(self, name: str, ticket: Saved) -> None:
        self._run, self._ahead.early = name, self.delivery == "at_least_once"
        if ticket is not None:  # The first run may have died before it replaced the old rows.
            self._resumes = ticket["resumes"]
        await self._ahead.begin(name, ticket)

    async def prepare(self) -> Saved:
        if self._ahead.early:
            self._ahead.number = self._ahead.shown = self._step
        return await self._ahead.prepare() | {"resumes": self._resumes}

    async def commit(self, ticket: Saved) -> None:
        await self._ahead.commit(ticket)
        if self._keeps_undo and ticket["number"] > self._forgotten:
            await self._db.persist(partial(self._undo.forget, ticket["number"]), writing=True)
            self._forgotten = ticket["number"]

    async def close(self, *, complete: bool) -> None:
        try:
            if complete and not (self._step or self._resumes):
                await self._db.persist(self._claim, writing=True)
        finally:
            await self._db.close()

    async def _deliver(self, step: int, rows: Batch) -> None:
        if step > self._step:
            await self._db.persist(partial(self._apply, step, [rows]), writing=True)
            self._step = step

    def _merge(self, batches: list[Batch]) -> Batch:
        if self._grows:
            return Batch.concat(batches)
        from flowgraph.core.state.netting import consolidate

        return consolidate(batches).expanded().compact()

    @property
    def _keeps_undo(self) -> bool:
        return self._ahead.early and not self._grows

    def _take_table(self) -> int:
        """Returns the step that it is at."""
        db, schema = self._db, self._schema
        db.prepare(schema.names)
        if not db.columns(db.ledger):
            db.run(
                f"CREATE TABLE {db.ledger} "
                "(run TEXT PRIMARY KEY, name TEXT, step BIGINT, written BIGINT)"
            )
        recorded = self._recorded_step()
        if (recorded or self._ahead.shown) and not db.columns(db.table):
            raise cannot_carry_on(db.link.where, "has been dropped since the checkpoint")
        found = db.columns(db.table) or self._create()
        spelled = {fold(name): name for name in found} | {name: name for name in found}
        columns = {}
        for name in schema.names:
            if not (theirs := spelled.get(name) or spelled.get(fold(name))):
                raise self._options.error(
                    f"the table {db.name} has no column {name}. Add it, or name another table."
                )
            columns[theirs] = found[theirs]
        self._editor = Editor(
            db, schema, columns, self._key, grows=self._grows, shares=self._existing == "keep"
        )
        self._has_other_columns = len(found) > len(schema)
        if self._keeps_undo:
            self._undo.create()
        if recorded is not None:
            return self._carry_on(recorded)
        self._ahead.check(db.link.where, 0)
        # A finite run leaves the old rows until it has new ones. A live view may long stay empty.
        if self._resumes:
            self._claim()
        else:
            self._refuse_strange_rows()
        return 0

    def _carry_on(self, recorded: int) -> int:
        db, ahead = self._db, self._ahead
        if not self._grows:
            own = f"SELECT written FROM {db.ledger} WHERE run = {db.mark(1)}"
            [(held, written)] = db.run(f"SELECT count(*), ({own}) FROM {db.table}", self._run)
            if held < written:
                raise cannot_carry_on(db.link.where, "has lost rows since the checkpoint")
        if recorded > ahead.number:
            if self._grows and (ahead.early or ahead.was_early):
                return recorded
            if len(opposites := self._undo.after(ahead.number)) == recorded - ahead.number:
                self._advance(recorded, ahead.number, [self._merge(opposites)])
                self._undo.forget(recorded)
                return ahead.number
        ahead.check(db.link.where, recorded)
        return recorded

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

    def _apply(self, step: int, batches: list[Batch]) -> None:
        if step == 1 and not self._resumes:
            self._claim()
        if self._advance(step - 1, step, batches) and self._keeps_undo:
            self._undo.add(step, Batch.concat(batches))

    def _advance(self, before: int, after: int, batches: list[Batch]) -> bool:
        """False if that has been done."""
        db, change = self._db, sum(int(batch.counts().sum()) for batch in batches)
        counted = db.run(
            f"UPDATE {db.ledger} SET step = {db.mark(1)}, written = written + {db.mark(2)} "
            f"WHERE run = {db.mark(3)} AND step = {db.mark(4)}",
            *(after, change, self._run, before),
        )
        if not counted.rowcount:
            if self._recorded_step() == after:
                return False
            raise ConnectorError(
                f"{db.link.where}: the table {db.name} has lost this flow's rows, to another sink "
                "or a restored backup. Give each sink its own table, and start the flow again."
            )
        self._editor.apply(batches)
        return True
