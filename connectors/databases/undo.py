"""Takes a changing view's table back to the checkpoint, where it was written ahead of that."""

import pyarrow as pa

from flowgraph.connectors.databases.database import Database
from flowgraph.core import arrays, types
from flowgraph.core.batch import Batch


class UndoLog:
    """The opposite of each step since the last checkpoint, in a table beside the ledger.

    A restarted flow may reach the same answer by other steps, so it cannot just repeat them.
    """

    def __init__(self, db: Database, run: str, schema: pa.Schema) -> None:
        self._db, self._run = db, run
        self._schema = schema.append(pa.field("_weight", types.INTEGER))
        self._own = f"FROM {db.undo} WHERE run = {db.mark(1)}"

    def create(self) -> None:
        if not (db := self._db).columns(db.undo):
            blob = db.type_name(types.BYTES)
            db.run(f"CREATE TABLE {db.undo} (run TEXT, step BIGINT, changes {blob})")

    def add(self, step: int, rows: Batch) -> None:
        db, data = self._db, rows.beside([arrays.column(-rows.counts())]).to_arrow(self._schema)
        marks = ", ".join(map(db.mark, (1, 2, 3)))
        db.run(f"INSERT INTO {db.undo} VALUES ({marks})", self._run, step, bytes(data.serialize()))

    def forget(self, step: int) -> None:
        """Up to and including this one."""
        self._db.run(f"DELETE {self._own} AND step <= {self._db.mark(2)}", self._run, step)

    def after(self, step: int) -> list[Batch]:
        if not (db := self._db).columns(db.undo):
            return []
        found = db.run(f"SELECT changes {self._own} AND step > {db.mark(2)}", self._run, step)
        stored = [pa.ipc.read_record_batch(each, self._schema).columns for (each,) in found]
        return [Batch.of(columns, weights.to_numpy()) for *columns, weights in stored]
