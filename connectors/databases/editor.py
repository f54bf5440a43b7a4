"""Adds rows to a table and takes them out, within a transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import pyarrow as pa

from flowgraph.connectors.databases.database import ROWS_AT_ONCE, Database, Row, converted, quoted
from flowgraph.core.batch import Batch
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.pyvalues import python_values


class Editor:
    def __init__(
        self,
        db: Database,
        schema: pa.Schema,
        columns: dict[str, str],
        key: list[int],
        *,
        grows: bool,
        shares: bool,
    ) -> None:
        """`columns` are the table's names and types for those of the view, and `key` has places
        among them. A table that it `shares` may hold rows that are not the view's.
        """
        self._db, self._schema, self._columns, self._key = db, schema, columns, key
        self._grows, self._overwrites = grows, grows or shares
        if key:
            self._upsert = self._upsertion()

    def apply(self, batches: list[Batch]) -> None:
        """No row may be both added and retracted."""
        if self._key:
            self._apply_by_key(batches)
        else:
            self._delete(range(len(self._columns)), Counter(self._rows(batches, -1)))
            self._db.insert(list(self._columns), self._rows(batches, 1))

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
            raise PlanError(
                f"{db.link.where}: the table {db.name} has no unique index on ({key}). "
                "Add one, or leave out key=."
            ) from None
        return statement

    def _apply_by_key(self, batches: list[Batch]) -> None:
        """A changed row is updated in place, so its other columns and what refers to it stay."""
        db, overwrites = self._db, self._overwrites
        gone = set(self._rows(batches, -1, self._key))
        keys = list(self._rows(batches, 1, self._key))
        added = dict(zip(keys, self._rows(batches, 1), strict=True))
        with_null = {key for key in added if None in key}  # No index finds these in conflict.
        known = [key for key in added if (overwrites or key in gone) and key not in with_null]
        updated = [added.pop(key) for key in known]
        gone.difference_update(known)
        deleted = self._delete(self._key, dict.fromkeys(gone | with_null, 1))
        repeats = len(keys) > len(added) + len(updated) or (deleted > len(gone) and not overwrites)
        if repeats and not self._grows:
            raise ConnectorError(
                f"{db.link.where}: two rows of the view have the same key. "
                f"Add columns to key={','.join(self._schema.names[place] for place in self._key)}, "
                "or leave it out."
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

    def _rows(self, batches: list[Batch], weight: int, places: Sequence[int] = ()) -> Iterator[Row]:
        """The step's additions or retractions as the driver takes them: these columns, or all."""
        places = places or range(len(self._schema))
        types = [self._schema.field(place).type for place in places]
        makers = [(python_values(type_), self._db.dumper(type_)) for type_ in types]
        for batch in batches:
            for piece in batch.select(places).filter(batch.counts() == weight).pieces(ROWS_AT_ONCE):
                columns = zip(makers, piece.columns(), strict=True)
                yield from zip(
                    *(converted(read(each), dump) for (read, dump), each in columns), strict=True
                )
