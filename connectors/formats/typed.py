"""What the file formats share that say their own column types."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from flowgraph.connectors.formats import Decoder, Mark, Part
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import ahead
from flowgraph.connectors.tables import column_names, require_columns
from flowgraph.core.conform import canonical, fold
from flowgraph.core.connector import Chunk
from flowgraph.core.rows import RowReader
from flowgraph.core.types import TEXT, TIMESTAMP


class TypedDecoder(Decoder):
    def __init__(self, spec: Any, options: Options) -> None:
        self._spec, self._timezone = spec, options.text("timezone")

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        self._parts = parts
        declared = None if self._spec is None else RowReader(self._spec, self._timezone)
        columns: dict[str, tuple[str, pa.DataType]] = {}
        for part in parts:
            if declared and part.is_empty:
                continue
            schema = self._schema_of(part)
            names = column_names(schema.names)
            if declared:
                require_columns(declared, names, part.name)
                continue
            for name, type_ in zip(names, map(canonical, schema.types), strict=True):
                name, so_far = columns.get(fold(name), (name, type_))
                columns[fold(name)] = name, _common_type(so_far, type_)
        self._reader = declared or RowReader(dict(columns.values()), self._timezone)
        return self._reader.schema

    async def read(self, part: Part, time: str | None, mark: Mark) -> AsyncGenerator[Chunk, None]:
        passed = mark.passed
        async with aclosing(self._read(part, time, passed)) as chunks:
            async for chunk in chunks:
                passed += chunk.batch.size + len(chunk.rejected)
                yield replace(chunk, positions=[Mark(passed)])

    def _read(self, part: Part, time: str | None, start: int) -> AsyncGenerator[Chunk, None]:
        return ahead(self._chunks(part, time, start), part.aside)

    def _schema_of(self, part: Part) -> pa.Schema:
        raise NotImplementedError

    def _chunks(self, part: Part, time: str | None, start: int) -> Iterator[Chunk]:
        """From row `start` on. Runs in a thread."""
        raise NotImplementedError


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """For a column whose type differs between files."""
    if {one, other} == {pa.date32(), TIMESTAMP}:
        return TIMESTAMP
    try:
        schemas = [pa.schema([("column", each)]) for each in (one, other)]
        return canonical(pa.unify_schemas(schemas, promote_options="permissive").field(0).type)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return TEXT
