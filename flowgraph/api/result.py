"""The ways of reading rows."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.rows import RowWriter

if TYPE_CHECKING:
    import pandas as pd


class Readable:
    name: str

    @property
    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def _batches(self) -> Sequence[Batch]:
        raise NotImplementedError

    @property
    def _writer(self) -> RowWriter:
        return RowWriter(self.schema, self.name)

    def rows(self) -> list[Any]:
        """The rows as frozen msgspec Structs."""
        return self._structs(self._batches())

    def to_dicts(self) -> list[dict[str, Any]]:
        writer = self._writer
        return [row for batch in self._batches() for row in writer.dicts(batch)]

    def to_arrow(self) -> pa.Table:
        schema = self.schema
        return pa.Table.from_batches([each.to_arrow(schema) for each in self._batches()], schema)

    def to_pandas(self) -> "pd.DataFrame":
        return self.to_arrow().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _structs(self, batches: Sequence[Batch]) -> list[Any]:
        writer = self._writer
        return [row for batch in batches for row in writer.structs(batch)]


class Result(Readable, Sequence[Any]):
    """Rows as they were at one moment. It is also a sequence of them."""

    def __init__(self, name: str, schema: pa.Schema, batches: Sequence[Batch]) -> None:
        self.name, self._schema, self._content = name, schema, batches

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def _batches(self) -> Sequence[Batch]:
        return self._content

    @cached_property
    def _rows(self) -> list[Any]:
        return self.rows()

    def __len__(self) -> int:
        return sum(batch.size for batch in self._content)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._rows == list(other)

    def __repr__(self) -> str:
        return repr(self._rows) if len(self) <= 20 else f"<{len(self):,} rows of {self.name}>"

    def __await__(self) -> Generator[None, None, Self]:
        """It is ready at once, but async code may await it like the flow's other calls."""
        yield
        return self


class Snapshot(tuple[Result, ...]):
    """Several views at one step, by position or by name."""

    __slots__ = ()

    @overload
    def __getitem__(self, key: str | SupportsIndex) -> Result: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Result, ...]: ...
    def __getitem__(self, key: str | SupportsIndex | slice) -> Result | tuple[Result, ...]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for each in self:
            if each.name.casefold() == key.casefold():
                return each
        raise PlanError(f"The snapshot has no view {key}. {suggest(key, (e.name for e in self))}")
